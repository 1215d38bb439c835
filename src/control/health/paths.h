/* Whether weir can reach an address: its routes, links and next hops, and its own workers. */
#pragma once

#include <event2/event.h>

#include "weir/io/dataplane.h"

struct paths;

/*
 * `changed` runs from the event loop after a link or a next hop has come or gone. With `watchful`,
 * next hops are asked all the time, and not only by paths_explain_silence(). So they are on a port
 * whose routes have rivals.
 */
struct paths *paths_create(struct event_base *events, struct dataplane *dataplane,
                           const struct snapshot *snapshot, bool watchful,
                           void (*changed)(void *context), void *context);
/* Takes NULL too. */
void paths_free(struct paths *paths);
/* After every publication. The snapshot stays valid until the next call. */
void paths_follow(struct paths *paths, const struct snapshot *snapshot);

/* From best to worst. */
enum path_state {
    PATH_UP,
    PATH_SILENT, /* the link is up, but no neighbor on it answers */
    PATH_DOWN,   /* there is no route, no link, or no answer from the gateway */
};

enum path_state paths_to(const struct paths *paths, const struct addr *addr);
enum path_state paths_port(const struct paths *paths, unsigned port);
/* The gateways of the port's routes that do not answer. Without a link, that is all of them. */
unsigned paths_lost_gateways(const struct paths *paths, unsigned port);

/* The gateways that are asked all the time. */
void paths_visit_watched(const struct paths *paths,
                         void (*visit)(void *context, struct link_address gateway, bool answers),
                         void *context);
/* Of the ports where another route can stand in. The caller frees `silent`. */
struct gateway_states paths_gateway_states(const struct paths *paths);

/* What a socket must bind to, to go the way that flows go. */
struct probe_origin {
    const char *interface; /* NULL if the host has no way there through weir */
    struct addr addr;
    unsigned port;
};

/* For a socket that connects to `peer` by way of `addr`. Mostly they are the same. */
struct probe_origin paths_origin(const struct paths *paths, const struct addr *addr,
                                 const struct addr *peer);
/* The address has answered a socket with that origin. */
void paths_note_answer(struct paths *paths, const struct addr *addr);

enum silence {
    SILENCE_UNDECIDED,
    SILENCE_REMOTE,    /* the path works */
    SILENCE_AMBIGUOUS, /* its whole link is silent: every host there has died, or weir is cut off */
    SILENCE_NEW_LINK,  /* likewise, but a switch may not be forwarding on the link yet */
    SILENCE_OURS,
};

/*
 * Why the address has not answered since `since_ms`. Asks its neighbors if need be; then call again
 * until `last` is set. For the last two answers, `cause` says what is wrong.
 */
enum silence paths_explain_silence(struct paths *paths, const struct addr *addr, uint64_t since_ms,
                                   bool last, struct error *cause);
