/* Rings with one writer and one reader. */
#pragma once

#include <rte_ring.h>

/*
 * For rte_free(). NULL if the socket is out of memory. rte_ring_create() would take a memzone, and
 * there are more pairs of workers than those.
 */
struct rte_ring *ring_create(unsigned element_size, unsigned count, int socket);
