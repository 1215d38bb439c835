/* Commands whose events keep coming: `flows --follow`, `trace`, `capture` and `top`. */
#pragma once

#include <stdio.h>

#include "arguments.h"

/* Where events go. Only `take` is needed. */
struct stream_sink {
    /* Once weir has agreed. `path` is that of --write, or NULL. */
    bool (*open)(void **state, const char *path, struct error *error);
    /* Returns once the connection is readable, or false if the user has had enough. */
    bool (*wait)(void *state, int connection);
    void (*take)(void *state, const json_t *event);
    /* After each batch of events. */
    bool (*flush)(void *state, struct error *error);
    void (*close)(void *state);
};

extern const struct stream_sink pcapng_sink, top_sink;

bool stream_is_asked_for(const struct invocation *invocation);

/*
 * Runs until weir or the user ends the stream. After a failure, either `refusal` is weir's error,
 * which the caller releases, or `error` has the cause.
 */
bool stream_run(const struct invocation *invocation, FILE *connection, json_t **refusal,
                struct error *error);
