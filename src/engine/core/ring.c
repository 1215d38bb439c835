/* A ring in ordinary DPDK memory. */
#include "weir/engine/ring.h"

#include <rte_malloc.h>

struct rte_ring *ring_create(unsigned element_size, unsigned count, int socket)
{
    struct rte_ring *ring =
        rte_zmalloc_socket("ring", rte_ring_get_memsize_elem(element_size, count), 0, socket);

    if (ring)
        rte_ring_init(ring, "ring", count, RING_F_SP_ENQ | RING_F_SC_DEQ);
    return ring;
}
