/* Reading a capture of any link type as Ethernet frames. */
#pragma once

#include <net/ethernet.h>
#include <pcap/pcap.h>

#include "weir/base/error.h"
#include "weir/net/address.h"

#define NS_A_SECOND 1000000000ULL

struct captured {
    uint64_t time_ns;
    bool headless;              /* cut within its link header, so the rest is empty */
    struct ether_header header; /* made up where the link has none */
    const uint8_t *payload;
    size_t size, original_size; /* of the payload: as captured, and as it was sent */
};

struct capture {
    const char *path;
    pcap_t *pcap;
    const struct link_type *link;
    bool precise; /* its format can hold times finer than microseconds */
    bool piped;
    struct bpf_program filter;
    uint64_t count; /* of the packets read, so the number of the last */
    bool has_packet;
    struct captured packet; /* valid until the next is read */
};

/* For a zeroed one, which needs closing even after a failure. `filter` may be NULL. */
bool capture_open(struct capture *capture, const char *path, const char *filter,
                  struct error *error);
void capture_close(struct capture *capture);

/* Fails on damage. A file cut within a packet, as when tcpdump was killed, ends with a warning. */
bool capture_next(struct capture *capture, struct error *error);

/* True if it is a pipe whose writer has nothing more for now. */
bool capture_may_block(const struct capture *capture);
bool capture_is_file(const struct capture *capture, const char *path);
