/* What a link carries in place of plain frames, where the device changes their headers' kind. */
#pragma once

#include "link.h"

union wide_frame {
    struct frame plain, room[WIDTH_MAX];
    struct {
        struct rte_ether_hdr ether;
        struct rte_ipv6_hdr ip;
        struct rte_udp_hdr udp;
        uint16_t id;
    } __attribute__((packed)) __rte_aligned(2) six;
    struct {
        struct rte_ether_hdr ether;
        struct rte_ipv4_hdr ip;
        rte_be16_t flags, protocol;
        uint8_t inner[FRAME_SIZE - RTE_ETHER_HDR_LEN];
    } __attribute__((packed)) __rte_aligned(2) gre;
};

/* A frame is right if writing the plain frame that was read from it gives the same bytes. */
struct form {
    /* Into zeros. Returns the size. */
    unsigned (*write)(union wide_frame *wide, const struct frame *plain);
    /* False for what the device sends of its own accord. */
    bool (*read)(const union wide_frame *wide, struct frame *plain);
    unsigned sent_size;
    size_t checksum_at;       /* of the one that the device may write as 0 or as 0xffff */
    bool clears_udp_checksum; /* as VPP's NAT64 does, and IPv4 allows */
};

/* The two sides of NAT64, for UDP. IPv6 has no ID, so both have it in the payload. */
extern const struct form ipv6_form, from_ipv6_form;
/* Reads as if the tunnel's far end had been reached by DNAT. */
extern const struct form gre_form;

/* Takes and gives plain frames, and has them cross a memif in that form. */
struct link *form_link(const struct form *form, const char *path);
