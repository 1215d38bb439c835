/* ARP and IPv6 neighbor discovery as one kind of message. */
#pragma once

#include "weir/net/packet.h"

struct discovery {
    bool request;
    bool solicited;     /* a reply that somebody asked for */
    bool overrides;     /* it may replace a MAC that is known */
    struct addr sender; /* the address whose MAC it gives; unset in a probe for duplicates */
    struct mac mac;
    struct addr target; /* a request's subject; whom a reply is for, if any */
};

bool discovery_parse_arp(const struct rte_mbuf *frame, struct discovery *message);
bool discovery_parse_icmp(const struct packet *packet, struct discovery *message);

/* Builds the whole frame. `to` is the requester's MAC, or NULL to reach whoever it concerns. */
void discovery_build(struct rte_mbuf *frame, const struct discovery *message, const struct mac *to);
