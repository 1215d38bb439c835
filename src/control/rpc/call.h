/* One JSON-RPC request, from its checks to its response. It does no input or output. */
#pragma once

#include <jansson.h>

#include "weir/base/error.h"
#include "weir/control/commands.h"

#include "control/util/json.h"

struct call {
    const struct command *command;
    json_t *params; /* an object that agrees with the command's parameters */
    json_t *id;     /* NULL for a notification */
    json_t *result, *error;
    char *result_text; /* in place of `result`, where building that would take too long */
    /*
     * A handler that gives neither result nor error is run again after `pause_ms`, and other work
     * goes on in between. With a pause it is only waiting, and ends if its client leaves.
     */
    unsigned pause_ms;
    bool must_finish; /* it pauses on its way to a change */
    /* For the handler to keep things in between its runs. They are freed with the call. */
    void *state;
    json_t *partial;
    void (*release)(void *state); /* if set, for what `state` holds */

    /* A call that streams sends notifications until it is done. */
    char *notice;
    bool streaming;
    bool congested; /* its client is far behind, so nothing should be sent */
    bool batched;
};

enum { BATCH_MAX = 256 };

/* What one line asked for. Calls that are not valid have their error already. */
struct rpc_message {
    struct call *calls;
    size_t count;
    bool batch;
};

struct rpc_message rpc_message_parse(const char *line, size_t size);
/* Stands for a line that could not be read. */
struct rpc_message rpc_message_invalid(enum rpc_code code, const char *cause);
void rpc_message_free(struct rpc_message *message);

bool call_is_done(const struct call *call);
/* Empties a call that is done. The caller frees the response, which is NULL for a notification. */
char *call_finish(struct call *call);

/* A parameter's value, or what stands for its absence: NULL, `absent` or false. */
const char *call_text(const struct call *call, const char *name);
int64_t call_number(const struct call *call, const char *name, int64_t absent);
bool call_flag(const struct call *call, const char *name);

/* Returns false. A malformed value is rejected, and what weir will not do is refused. */
bool call_fail(struct call *call, enum rpc_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define call_reject(call, ...) call_fail(call, RPC_INVALID_PARAMS, __VA_ARGS__)
bool call_refuse(struct call *call, enum refusal reason, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Of an error as a call or a peer's answer has it. */
enum refusal refusal_of(const json_t *error);

/* Rejects the call if notifications would land in the middle of a batch's answer. */
bool call_may_stream(struct call *call);
/* Takes events as JSON, between commas, at most once a run. Only the first may be sent empty. */
void call_notify(struct call *call, const char *events);
