/* Finds other hosts that claim weir's addresses. */
#pragma once

#include "weir/engine/symptoms.h"

#include "control/state/running.h"

/* Starts zeroed. Times are by the engines' clock. */
struct conflicts {
    uint32_t next_probed; /* among the snapshot's announced addresses */
    uint64_t round_ms;
    uint64_t confirmed;
    uint64_t transitions; /* of VRRP's role, at the last look */
    /* A claim on a shared address, while it may yet turn out to be the peer's in a hand-over. */
    struct symptom suspect;
    enum { SUSPECT_NONE, SUSPECT_HEARD, SUSPECT_ASKED, SUSPECT_REPEATED } stage;
    uint64_t stage_ms;
};

/* Ten times a second. */
void conflicts_work(struct conflicts *conflicts, struct running *running);
