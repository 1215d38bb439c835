/* tcpdump's filters. They compile on a thread of their own, because a name in one is looked up. */
#pragma once

#include <stdint.h>

#include "weir/base/error.h"

struct filter;

enum { FILTERS_COMPILING_MAX = 16 };

/* NULL if no further thread can be had. */
struct filter *filter_start(const char *expression);
/* At any time. */
void filter_free(struct filter *filter);

bool filter_is_settled(const struct filter *filter);
/* The rest are for a settled one. This gives NULL if it has compiled. */
const char *filter_error(const struct filter *filter);
/* From any thread. */
bool filter_matches(const struct filter *filter, const uint8_t *frame, uint32_t size);
