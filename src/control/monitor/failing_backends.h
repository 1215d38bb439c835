/* Names backends that accept no connection, though no check has failed. It takes none out. */
#pragma once

#include "weir/engine/symptoms.h"

#include "control/state/running.h"

/* Starts zeroed. The owner frees `items`. */
struct suspect_backends {
    struct suspect_backend {
        struct symptom latest;
        uint16_t accepted;         /* the backend's count when it came under suspicion */
        uint64_t replies;          /* likewise, of its packets */
        uint64_t passes, failures; /* of its check, when the latest round began */
        uint64_t round_ms;
        unsigned rounds;
        bool is_named;
    } * items;
    size_t count;
};

/* Ten times a second. */
void failing_backends_work(struct suspect_backends *suspects, struct running *running);
