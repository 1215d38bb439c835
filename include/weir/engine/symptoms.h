/* What workers notice of faults in the network around weir. The control core judges and logs it. */
#pragma once

#include "weir/engine/engines.h"
#include "weir/net/tuple.h"

enum symptom_kind {
    SYMPTOM_CLAIM,        /* another host gives its MAC for an address that weir answers for */
    SYMPTOM_SHARED_CLAIM, /* for one of VRRP's master, as the peer does in a hand-over */
    SYMPTOM_TOO_BIG,      /* a sender repeats a segment that it has been told is too big */
    SYMPTOM_BLACK_HOLE,   /* large segments never arrive, while small ones do */
    SYMPTOM_REFUSAL,      /* a backend refuses a connection */
    SYMPTOM_SILENCE,      /* it has left a SYN unanswered, which is now repeated */
    SYMPTOM_KINDS
};

/* Of each kind, a worker keeps so many until they are taken. Further ones only count. */
enum { SYMPTOM_EXAMPLES = 16 };

struct symptom {
    uint64_t at_ms;
    struct tuple tuple; /* from the sender to the receiver; a claim has only `src` */
    struct mac mac;     /* that claims it */
    uint16_t port;      /* that a claim or a segment too big came in on, or a lost one left by */
    uint32_t size, mtu;
    uint32_t id; /* of a backend, which is the sender */
    enum connect_failure cause;
};

/* From any thread. */
uint64_t engines_symptom_count(const struct engines *engines, enum symptom_kind kind);
/* From one thread only: hands over the examples that the workers have kept. */
void engines_take_symptoms(const struct engines *engines, enum symptom_kind kind,
                           void (*take)(void *context, const struct symptom *symptom),
                           void *context);

/* These two run on the worker's thread. */

/* Asks the link who else has an address, if weir answers for it there. An answer is a claim. */
void engine_probe_address(struct engine *engine, const struct link_address *own);
/* Looks at the next few flows for connections that stall, and starts to watch those. */
void engine_search_stalls(struct engine *engine);
