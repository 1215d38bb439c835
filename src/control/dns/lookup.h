/* All the questions that it takes to find a name's addresses once. */
#pragma once

#include "weir/config/resolved.h"

#include "resolver.h"

/* It must stay as it is while a lookup runs. */
struct lookup_order {
    struct dns_name name;
    bool families[FAMILIES];
    /* The last answer. It stands in for the part of the next one that fails. */
    struct dns_records last;
    /* How much of the search list that took, or zero. Names further down are another's. */
    size_t depth;
};

struct lookup_result {
    struct dns_records records; /* the callback's to free; sorted by compare_dns_records() */
    uint32_t ttl;
    size_t depth;
    const char *failure; /* why records are missing, or are old ones; or NULL */
};

typedef void lookup_callback(void *context, struct lookup_result *result);

struct lookup;

/* It frees itself once the callback has run. */
struct lookup *lookup_start(struct resolver *resolver, const struct lookup_order *order,
                            lookup_callback *callback, void *context);
/* Takes NULL too. */
void lookup_cancel(struct lookup *lookup);

/* By address and port. */
int compare_dns_records(const void *left, const void *right);
