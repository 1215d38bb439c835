/* Looking for a vacant address and port: quick when there are many, and bounded when not. */
#pragma once

#include "state.h"

enum vacancy {
    VACANCY_NOT_OURS, /* found out without a lookup */
    VACANCY_TAKEN,
    VACANCY_CLOSED, /* a flow that is over holds it */
    VACANCY_FREE,
};

struct port_search {
    uint32_t address_count;
    struct port_range ports;
    uint32_t address, port; /* where to start, and then what was found */
    enum vacancy (*probe)(const struct port_search *search);
    /* A hash that is the same for searches that compete for the same places. */
    uint64_t (*space)(const struct port_search *search);
};

void port_search_randomise(struct engine *engine, struct port_search *search);
/* Addresses turn faster than ports, so that all of a pool is in use from the start. */
void port_search_step(struct port_search *search);
/* Returns VACANCY_FREE, VACANCY_CLOSED, or VACANCY_TAKEN if it found nothing. */
enum vacancy port_search_run(struct engine *engine, struct port_search *search);
