/* tcpdump's filters. They compile on a thread of their own, because a name in one is looked up. */
#pragma once

#include <rte_mbuf.h>

#include "weir/base/error.h"

struct packet_filter;

enum { FILTERS_COMPILING_MAX = 16 };

/* NULL if no further thread can be had. */
struct packet_filter *packet_filter_start(const char *expression);
/* At any time. */
void packet_filter_free(struct packet_filter *filter);

bool packet_filter_is_settled(const struct packet_filter *filter);
/* The rest are for a settled one. This gives NULL if it has compiled. */
const char *packet_filter_error(const struct packet_filter *filter);
/* From any thread. */
bool packet_filter_matches(const struct packet_filter *filter, const uint8_t *frame, uint32_t size);
/* A bit for each of up to 64 frames that matches. */
uint64_t packet_filter_select(const struct packet_filter *filter, struct rte_mbuf *const *frames,
                              unsigned count);
