/* Single questions to the resolvers, on the event loop. Nothing here waits. */
#pragma once

#include <event2/event.h>

#include "weir/config/load.h"

#include "reply.h"

enum query_outcome {
    QUERY_ANSWERED,
    QUERY_EMPTY,   /* there is no such name or record */
    QUERY_REFUSED, /* or a resolver has failed in another way, at once */
    QUERY_SILENT,
};

struct query_result {
    enum query_outcome outcome;
    const char *cause;  /* unless it is answered; the text lasts */
    struct reply reply; /* empty unless it is answered */
};

typedef void query_callback(void *context, const struct query_result *result);

struct resolver;

/* With no servers it takes the system's. The search domains are the system's either way. */
struct resolver *resolver_create(struct event_base *events, const struct endpoint *servers,
                                 size_t count, struct error *error);
/* Fails the questions that are open, whose callbacks must ask no more. Takes NULL too. */
void resolver_free(struct resolver *resolver);

/* The full names that this one may stand for, in the order in which to try them. */
struct lines resolver_search_list(const struct resolver *resolver, const char *name);
/* The callback runs once, and never before this returns. */
void resolver_ask(struct resolver *resolver, const char *name, int type, query_callback *callback,
                  void *context);
