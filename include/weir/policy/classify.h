/*
 * Which rule takes a packet that has no flow. The slow path, fragments and `explain` ask here for
 * each packet, and the fast paths keep answers that hold for many. It reads only the snapshot.
 */
#pragma once

#include "weir/net/packet.h"
#include "weir/policy/drop.h"
#include "weir/policy/nat_rules.h"

/* Who has sent a packet, before any translation. */
struct initiator {
    struct addr addr;
    uint8_t port; /* that it came in on */
};

/* All of a packet that bears on its rule. */
struct classify_key {
    const struct tuple *tuple;
    const struct addr *sender; /* the tuple's source, but for an ICMP error from a router */
    enum packet_kind kind;
    uint8_t port;   /* that it came in on */
    bool trackable; /* as in a packet */
    bool opens;     /* a SYN, a UDP datagram or an echo request */
    bool fragment;
    bool from_host;
    bool looped;                    /* it has been translated to an address of weir's own */
    uint8_t icmp_type;              /* of KIND_OTHER, if it is ICMP and whole */
    const struct initiator *client; /* of a looped one, unless it is a reply or the host's */
};

/* For the first packet of a flow with this tuple. */
static inline struct classify_key classify_key_of(const struct tuple *tuple, unsigned port)
{
    enum packet_kind kind = tuple->protocol == IPPROTO_TCP    ? KIND_TCP
                            : tuple->protocol == IPPROTO_UDP  ? KIND_UDP
                            : tuple->protocol == IPPROTO_ICMP ? KIND_ECHO_REQUEST
                                                              : KIND_OTHER;

    return (struct classify_key){tuple,
                                 &tuple->src,
                                 kind,
                                 port,
                                 .trackable = kind != KIND_OTHER,
                                 .opens = kind != KIND_OTHER};
}

enum action {
    /* These open a flow. */
    ACTION_SERVICE, /* also for a later segment, which may bear a cookie */
    ACTION_SNAT,
    ACTION_POOL,           /* through a mapping, if there is one */
    ACTION_STATIC_HAIRPIN, /* to `to`, for a client whose answers would bypass the rule */
    ACTION_ROUTE,          /* as `to` by `route`, with no port changed */
    ACTION_TRACK,          /* as `to`, only so that its answers get back */
    /* These leave as `to`, by `route`. Without one they turn back into weir. */
    ACTION_STATIC,
    ACTION_FORWARD,
    ACTION_FROM_HOST,

    ACTION_TO_LINK, /* the host's, as it is, on its own port */
    ACTION_TO_HOST,
    ACTION_COOKIE,
    ACTION_PING,
    ACTION_REASSEMBLE,
    ACTION_IGNORE,
};

struct verdict {
    enum action action;
    enum drop refusal; /* unless DROP_NONE, the packet is dropped in place of the action */
    bool resets;       /* and a stray segment's sender is told */
    bool stateless;    /* no flow could claim it, so any worker may deal with it */
    bool shadowed;     /* a service has its outside port, so it may be a flow's */
    bool to_sender;    /* an answer goes to the MAC that it came from */
    bool inbound;      /* to the servers of `protect` */
    const struct protect_rule *protect; /* for TCP only */
    const struct service *service;
    const struct nat_rule *rule;
    const struct route *route;
    const struct firewall_rule *firewall_rule; /* that has decided, if it is known yet */
    struct tuple to;
};

void classify(const struct snapshot *snapshot, const struct classify_key *key,
              struct verdict *verdict);

/* For the first packet of a flow with this tuple, as it comes in on the port. */
static inline void classify_first(const struct snapshot *snapshot, const struct tuple *tuple,
                                  unsigned port, struct verdict *verdict)
{
    classify(snapshot, (struct classify_key[]){classify_key_of(tuple, port)}, verdict);
}

static inline bool addresses_are_routable(const struct tuple *tuple)
{
    return addr_is_routable(&tuple->src) && addr_is_routable(&tuple->dst);
}

/* False if the verdict is certain not to be `stateless`, which spares working it out twice. */
static inline bool classify_may_be_stateless(const struct snapshot *snapshot,
                                             const struct tuple *tuple)
{
    return snapshot->static_rule_count || !addresses_are_routable(tuple);
}

/* What the allow and deny lists say. */
static inline enum drop service_screen(const struct service *service, const struct addr *client)
{
    if (service->deny && prefix_table_find(service->deny, client) != PREFIX_NONE)
        return DROP_DENIED;
    if (service->allow && prefix_table_find(service->allow, client) == PREFIX_NONE)
        return DROP_NOT_ALLOWED;
    return DROP_NONE;
}

/* Under a firewall: a rule that denies the client, if it is denied every backend. Else NULL. */
const struct firewall_rule *firewall_bars_service(const struct snapshot *snapshot,
                                                  const struct service *service,
                                                  struct initiator client, uint32_t protocol,
                                                  be16 port);

static inline bool service_screens(const struct service *service)
{
    return service->allow || service->deny || service->firewall_sample_count;
}

/* Once one SYN has got ACTION_COOKIE: whether a routable client's to the same endpoint does. */
static inline bool classify_cookie_again(const struct snapshot *snapshot,
                                         const struct service *service, const struct tuple *tuple,
                                         unsigned port)
{
    return service_screen(service, &tuple->src) == DROP_NONE &&
           !(service->firewall_sample_count &&
             firewall_bars_service(snapshot, service, (struct initiator){tuple->src, port},
                                   IPPROTO_TCP, tuple->dst_port));
}

/* Whether to look for the packet's flow. Only a firewall opens flows of other protocols. */
static inline bool packet_may_have_flow(const struct snapshot *snapshot,
                                        const struct packet *packet)
{
    return likely(packet->trackable) || (snapshot->firewall && tuple_is_portless(&packet->tuple));
}

static inline bool action_opens_flow(enum action action)
{
    return action <= ACTION_TRACK;
}

static inline bool verdict_is_plain_static(const struct verdict *verdict)
{
    return verdict->action == ACTION_STATIC && verdict->refusal == DROP_NONE && verdict->stateless;
}

static inline uint32_t verdict_id(const struct verdict *verdict)
{
    return verdict->service ? verdict->service->id : verdict->rule ? verdict->rule->id : ID_NONE;
}

/* A few words for a trace, for the actions that open no flow. */
const char *action_note(enum action action);
