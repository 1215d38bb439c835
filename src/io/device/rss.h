/* Making a card spread frames as their owners are spread, and noticing when it does not. */
#pragma once

#include "weir/engine/engines.h"
#include "weir/io/queue.h"
#include "weir/policy/ownership.h"

struct nic;

struct rss {
    bool loaded;    /* the card has accepted weir's key and table */
    bool disproved; /* frames have shown that it spreads them otherwise */
    bool watched;
    unsigned offered_size, table_size; /* before it was configured; the smallest in use */
    struct ownership *ownership;
    struct rss_counts judged; /* up to the last verdict */
};

/* For a started device. Sets `loaded` if it has weir's key, and each card takes the table. */
void rss_load_table(struct nic *nic);
/* Once all are open: narrows the engines' table to the smallest card's, and gives that to each. */
void rss_agree(struct engines_setup *setup, struct nic *nics, unsigned count);
/* Judges the frames sampled so far, and asks the workers for a few more. */
void rss_watch(struct nic *nic);
struct rss_counts rss_counts(const struct nic *nic);

/* On the queue's own thread, while samples are wanted. */
void rss_sample(struct queue *queue, struct rte_mbuf *const *frames, unsigned count);
