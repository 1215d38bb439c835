/* Admission by `snat` and `nat64` rules, from the inside and through their mappings. */
#pragma once

#include "engine/handoff/message.h"
#include "engine/pipeline/destination.h"

struct nat_match {
    const struct nat_rule *rule; /* or NULL */
    /* The rule is for everyone, which means everyone inside. It would relay for the Internet. */
    bool outsider;
};

/* Takes the packet, and returns true, if a rule claims it. */
bool snat_admit(struct engine *engine, struct packet *packet,
                const struct destination *destination);
/* Takes a packet for a pool's port that has no flow. */
void snat_admit_inbound(struct engine *engine, struct packet *packet, const struct pool *pool);
/* Whether some rule would claim a packet between these addresses. */
bool snat_covers(const struct engine *engine, const struct tuple *tuple);
/* The rule that would translate the tuple towards `remote`, between those ports. */
struct nat_match snat_match(const struct engine *engine, const struct tuple *inside,
                            const struct addr *remote, unsigned in, unsigned out);

/* snat_setup.c: the steps that give a rule's flow its public address and port. */

enum drop snat_open(struct engine *engine, struct flow *flow, const struct nat_rule *rule);
enum drop snat_open_inbound(struct engine *engine, struct flow *flow);
/* An imported flow takes up its pairing, mapping and quota again, or goes on without. */
enum drop snat_rejoin(struct engine *engine, struct flow *flow, const struct nat_rule *rule);
enum drop snat_answered(struct engine *engine, struct flow *flow, const struct message *answer);
/* For a mapped flow, or one from a forwarded port, whose reply tuple another flow keeps. */
enum drop snat_displace(struct engine *engine, struct flow *flow);

/*
 * True if a `dnat` service on an address of the rule's pool forwards a port to the inside endpoint.
 * That becomes the destination of `outside`.
 */
bool snat_forwarded_port(const struct engine *engine, const struct nat_rule *rule,
                         const struct tuple *inside, struct tuple *outside);
