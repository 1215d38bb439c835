/* What following names and publishing their records share. */
#pragma once

#include <glib.h>
#include <sys/stat.h>

#include "dns.h"
#include "lookup.h"

/* One name of one service, since what is a good answer depends on the service. */
struct watch {
    struct dns *dns;
    char *service, *text;
    struct lookup_order order;
    struct lookup *lookup; /* or NULL */
    struct event *timer;
    uint64_t config_serial; /* of the last configuration that has it */
    unsigned failures_in_a_row;
    struct dns_status status;
};

struct dns {
    struct running *running;
    struct event_base *events;
    GHashTable *watches;
    struct resolver *resolver;     /* NULL until a name needs it */
    LIST(struct endpoint) servers; /* as it was made with */
    struct stat resolv_conf;       /* likewise */
    struct event *publish_timer;
    uint64_t rest_until_ms;
    bool is_batching, is_stuck;
    bool awaits_verdicts; /* an address serves only until another passes its check */
};

/* publish.c */

/* The caller frees it. */
char *dns_watch_key(const char *service, const char *text);
/* NULL if there is none. */
struct watch *dns_watch(const struct dns *dns, const char *service, const char *text);
/* Commits the watches' last answers shortly, and then until all that have left are forgotten. */
void dns_publish_soon(struct dns *dns);
void dns_on_publish_timer(evutil_socket_t unused, short what, void *argument);
bool dns_records_equal(const struct dns_records *a, const struct dns_records *b);
