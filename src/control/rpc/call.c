/* Parses and checks JSON-RPC requests, and writes their responses. */
#include "call.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/alloc.h"

static void set_error(struct call *call, enum rpc_code code, const char *format, va_list arguments)
{
    struct error cause;

    vsnprintf(cause.text, sizeof(cause.text), format, arguments);
    call->error = json_pack("{si so}", "code", code, "message", json_text(cause.text));
}

bool call_fail(struct call *call, enum rpc_code code, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_error(call, code, format, arguments);
    va_end(arguments);
    return false;
}

bool call_refuse(struct call *call, enum refusal reason, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_error(call, RPC_REFUSED, format, arguments);
    va_end(arguments);
    json_object_set_new(call->error, "data", json_pack("{ss}", "reason", refusal_names[reason]));
    return false;
}

enum refusal refusal_of(const json_t *error)
{
    const char *name = json_string_value(json_object_get(json_object_get(error, "data"), "reason"));

    for (enum refusal reason = 0; name && reason < REFUSAL_COUNT; reason++)
        if (!strcmp(name, refusal_names[reason]))
            return reason;
    return REFUSAL_FAILED;
}

static bool is_array_of_strings(const json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!json_is_string(json_array_get(value, i)))
            return false;
    return json_is_array(value);
}

static bool check_value(struct call *call, const struct parameter *parameter, const json_t *value)
{
    const char *name = parameter->name;
    json_int_t number = json_is_integer(value) ? json_integer_value(value) : -1;

    switch (parameter->type) {
    case PARAMETER_NUMBER:
        return (number >= 0 && number <= parameter->max) ||
               call_reject(call, "`%s` must be a whole number from 0 to %lld", name,
                           (long long)parameter->max);
    case PARAMETER_FLAG:
        return json_is_boolean(value) || call_reject(call, "`%s` must be true or false", name);
    case PARAMETER_FLAG_OR_DURATION:
        return json_is_boolean(value) || json_is_string(value) ||
               call_reject(call, "`%s` must be true, false or a duration such as \"30s\"", name);
    case PARAMETER_TEXTS:
        return is_array_of_strings(value) ||
               call_reject(call, "`%s` must be an array of strings", name);
    case PARAMETER_FILE:
        return call_reject(call, "`%s` is weirctl's own: weir writes no file", name);
    default:
        return json_is_string(value) || call_reject(call, "`%s` must be a string", name);
    }
}

/* Strict, because a mistyped or null filter must not widen a flush to every flow. */
static bool check_params(struct call *call, json_t *params)
{
    const struct command *command = call->command;
    const char *name;
    json_t *value;

    if (json_array_size(params))
        return call_reject(call, "parameters go by name, in an object");
    json_object_foreach(params, name, value) {
        const struct parameter *parameter = command_parameter(command, name);

        if (!parameter)
            return call_reject(call, "%s has no parameter `%s`", command->method, name);
        if (!check_value(call, parameter, value))
            return false;
    }
    for (const struct parameter *const *at = command->parameters; *at; at++)
        if ((*at)->use == USE_ARGUMENT && (*at)->type != PARAMETER_UPLOAD &&
            !json_object_get(params, (*at)->name))
            return call_reject(call, "%s needs the parameter `%s`", command->method, (*at)->name);
    return true;
}

static bool is_valid_id(const json_t *id)
{
    return json_is_string(id) || json_is_number(id) || json_is_null(id);
}

/* What makes this no request at all, or NULL. */
static const char *request_fault(const json_t *request)
{
    const char *version = json_string_value(json_object_get(request, "jsonrpc"));
    const json_t *id = json_object_get(request, "id");
    const json_t *params = json_object_get(request, "params");

    if (!json_is_object(request))
        return "a request must be an object";
    if (!version || strcmp(version, "2.0") != 0)
        return "`jsonrpc` must be \"2.0\"";
    if (!json_is_string(json_object_get(request, "method")))
        return "`method` must be a string";
    if (id && !is_valid_id(id))
        return "`id` must be a string, a number or null";
    if (params && !json_is_object(params) && !json_is_array(params))
        return "`params` must be an object";
    return NULL;
}

/* Keeps only what has passed its checks, so a waiting call holds little more than its line. */
static void call_init(struct call *call, const json_t *request, bool batched)
{
    const char *fault = request_fault(request);
    const char *method = json_string_value(json_object_get(request, "method"));
    json_t *id = json_object_get(request, "id");
    json_t *params = json_object_get(request, "params");

    call->batched = batched;
    call->id = is_valid_id(id) ? json_incref(id) : fault ? json_null() : NULL;
    if (fault) {
        call_fail(call, RPC_INVALID_REQUEST, "%s", fault);
        return;
    }
    call->command = command_find(method);
    if (!call->command)
        call_fail(call, RPC_METHOD_NOT_FOUND, "there is no method `%s`", method);
    else if (check_params(call, params))
        call->params = json_is_object(params) ? json_incref(params) : json_object();
}

struct rpc_message rpc_message_invalid(enum rpc_code code, const char *cause)
{
    struct rpc_message message = {.calls = xcalloc(1, sizeof(struct call)), .count = 1};

    message.calls->id = json_null();
    call_fail(message.calls, code, "%s", cause);
    return message;
}

static struct rpc_message message_from(const json_t *document)
{
    struct rpc_message message = {.batch = json_is_array(document)};
    struct error error;

    message.count = message.batch ? json_array_size(document) : 1;
    if (message.count < 1 || message.count > BATCH_MAX) {
        fail(&error, "a batch must hold from 1 to %d requests", BATCH_MAX);
        return rpc_message_invalid(RPC_INVALID_REQUEST, error.text);
    }
    message.calls = xcalloc(message.count, sizeof(struct call));
    for (size_t i = 0; i < message.count; i++)
        call_init(&message.calls[i], message.batch ? json_array_get(document, i) : document,
                  message.batch);
    return message;
}

struct rpc_message rpc_message_parse(const char *line, size_t size)
{
    json_error_t problem;
    json_t *document = json_loadb(line, size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &problem);

    if (!document)
        return rpc_message_invalid(RPC_PARSE_ERROR, problem.text);

    struct rpc_message message = message_from(document);

    json_decref(document);
    return message;
}

static void call_clear(struct call *call)
{
    json_decref(call->params);
    json_decref(call->id);
    json_decref(call->result);
    free(call->result_text);
    json_decref(call->error);
    json_decref(call->partial);
    free(call->notice);
    if (call->release)
        call->release(call->state);
    free(call->state);
    *call = (struct call){0};
}

void rpc_message_free(struct rpc_message *message)
{
    for (size_t i = 0; i < message->count; i++)
        call_clear(&message->calls[i]);
    free(message->calls);
    *message = (struct rpc_message){0};
}

bool call_is_done(const struct call *call)
{
    return call->result || call->result_text || call->error;
}

char *call_finish(struct call *call)
{
    const json_t *outcome = call->error ? call->error : call->result;
    char *response = NULL;

    if (call->id) {
        char *id = json_dumps(call->id, JSON_ENCODE_ANY);
        char *dumped = outcome ? json_dumps(outcome, JSON_COMPACT) : NULL;
        const char *text = outcome ? dumped : call->result_text;

        response = xasprintf("{\"jsonrpc\":\"2.0\",\"id\":%s,\"%s\":%s}", id,
                             call->error ? "error" : "result", text ? text : "null");
        free(dumped);
        free(id);
    }
    call_clear(call);
    return response;
}

const char *call_text(const struct call *call, const char *name)
{
    return json_string_value(json_object_get(call->params, name));
}

int64_t call_number(const struct call *call, const char *name, int64_t absent)
{
    const json_t *value = json_object_get(call->params, name);

    return value ? json_integer_value(value) : absent;
}

bool call_flag(const struct call *call, const char *name)
{
    return json_is_true(json_object_get(call->params, name));
}

bool call_may_stream(struct call *call)
{
    return !call->batched || call_reject(call, "a request that streams cannot be in a batch");
}

void call_notify(struct call *call, const char *events)
{
    if (*events || !call->streaming)
        call->notice =
            xasprintf("{\"jsonrpc\":\"2.0\",\"method\":\"%s\",\"params\":{\"events\":[%s]}}",
                      call->command->method, events);
    call->streaming = true;
}
