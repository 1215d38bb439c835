/*
 * Health checks that go to a service's address by way of one backend. The kernel's packets do not
 * say which, so the control core notes it here by the socket's port before it connects.
 */
#pragma once

#include "weir/net/address.h"

/* One word, which only the control core writes. All zeroes is none. */
union direct_check {
    struct {
        uint32_t backend; /* its id */
        uint16_t service_port;
        uint8_t protocol;
        uint8_t port; /* of weir's, whose address and host interface the socket has */
    };
    uint64_t word;
};

struct direct_checks {
    uint64_t by_source_port[UINT16_MAX + 1];
};

static inline union direct_check direct_check_at(const uint64_t *slot)
{
    return (union direct_check){.word = __atomic_load_n(slot, __ATOMIC_ACQUIRE)};
}

static inline void direct_check_put(uint64_t *slot, union direct_check check)
{
    __atomic_store_n(slot, check.word, __ATOMIC_RELEASE);
}
