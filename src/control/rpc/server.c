/*
 * A client runs one step of one call in each turn of the event loop, so clients take turns with
 * each other and with timers. One that does not read its answers is not served until it does.
 */
#include "server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/io/sockets.h"

enum {
    UNSENT_PAUSE = 64 << 10,     /* a client with more than this unsent gets no further answer */
    UNSENT_TOTAL_MAX = 64 << 20, /* over all clients, beside the newest answer */
    UNSENT_STREAM_MAX = 4 << 20, /* beyond it, a stream's events are lost */
};

struct client {
    TAILQ_ENTRY(client) link;
    struct server *server;
    struct bufferevent *stream;
    struct event *turn;
    struct rpc_message message;
    size_t next_call; /* of the message */
    size_t scanned;   /* bytes of input that are known to hold no newline */
    bool answered;    /* some response to this message has been written */
    bool skipping;    /* the rest of a line that was too long */
    bool input_ended;
    bool deaf; /* writing failed; what it has sent still runs */
};

struct server {
    struct event_base *events;
    struct acceptor *acceptor;
    server_handler *handler;
    void *context;
    TAILQ_HEAD(, client) clients; /* the one that was served longest ago comes first */
    unsigned client_count;
};

static void client_free(struct client *client)
{
    TAILQ_REMOVE(&client->server->clients, client, link);
    client->server->client_count--;
    rpc_message_free(&client->message);
    event_free(client->turn);
    bufferevent_free(client->stream);
    free(client);
}

static size_t unsent(const struct client *client)
{
    return client->deaf ? 0 : evbuffer_get_length(bufferevent_get_output(client->stream));
}

/* Closes the clients that have left their answers unread for longest. */
static void limit_unsent(struct server *server, const struct client *spared)
{
    struct client *client, *next;
    size_t total = 0;

    TAILQ_FOREACH(client, &server->clients, link)
        if (client != spared)
            total += evbuffer_get_length(bufferevent_get_output(client->stream));
    for (client = TAILQ_FIRST(&server->clients); client && total > UNSENT_TOTAL_MAX;
         client = next) {
        size_t size = evbuffer_get_length(bufferevent_get_output(client->stream));

        next = TAILQ_NEXT(client, link);
        if (client != spared && size > UNSENT_PAUSE) {
            total -= size;
            client_free(client);
        }
    }
}

static void send_text(struct client *client, const char *text)
{
    if (!client->deaf)
        bufferevent_write(client->stream, text, strlen(text));
}

/* Frees the text. */
static void send_message(struct client *client, char *text)
{
    send_text(client, text);
    free(text);
    limit_unsent(client->server, client);
}

static void finish_call(struct client *client, struct call *call)
{
    char *response = call_finish(call);

    if (response) {
        if (client->message.batch)
            send_text(client, client->answered ? "," : "[");
        send_message(client, response);
        client->answered = true;
    }
    if (++client->next_call < client->message.count)
        return;
    if (client->answered)
        send_text(client, client->message.batch ? "]\n" : "\n");
    rpc_message_free(&client->message);
    client->next_call = 0;
    client->answered = false;
}

/* The size of the first line with its newline, or 0. A trickle is not searched twice. */
static size_t find_line(struct client *client, struct evbuffer *input)
{
    size_t size = evbuffer_get_length(input);
    struct evbuffer_ptr at;

    if (client->scanned < size) {
        evbuffer_ptr_set(input, &at, client->scanned, EVBUFFER_PTR_SET);
        at = evbuffer_search(input, "\n", 1, &at);
        if (at.pos >= 0)
            return at.pos + 1;
        client->scanned = size;
    }
    return client->input_ended ? size : 0;
}

static bool is_blank(const char *line, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (line[i] != ' ' && line[i] != '\t' && line[i] != '\r' && line[i] != '\n')
            return false;
    return true;
}

/* Consumes a line, or as much of one as is too long. False if there is neither yet. */
static bool take_line(struct client *client)
{
    struct evbuffer *input = bufferevent_get_input(client->stream);
    size_t size = find_line(client, input);
    bool whole = size > 0;

    if (!whole)
        size = evbuffer_get_length(input);
    if (!whole && size <= RPC_MESSAGE_MAX)
        return false;
    if (!client->skipping && size > RPC_MESSAGE_MAX) {
        client->message = rpc_message_invalid(RPC_INVALID_REQUEST, "a message takes at most 1 MiB");
    } else if (!client->skipping) {
        const char *line = (const char *)evbuffer_pullup(input, (ssize_t)size);

        if (!is_blank(line, size))
            client->message = rpc_message_parse(line, size);
    }
    evbuffer_drain(input, size);
    client->scanned = 0;
    client->skipping = !whole;
    return true;
}

/* A client that has only shut down its sending half still waits for its answers. */
static bool has_left(const struct client *client)
{
    struct pollfd probe = {.fd = bufferevent_getfd(client->stream)};

    return poll(&probe, 1, 0) > 0 && (probe.revents & POLLHUP);
}

/* What acts runs whether or not it can be answered. Looking and waiting are only for the answer. */
static bool is_pointless(const struct client *client, const struct call *call)
{
    if (call->command->kind == COMMAND_ACTS && (!call->pause_ms || call->must_finish))
        return false;
    return !call->id || client->deaf || has_left(client);
}

/* Returns the pause before the next step. */
static unsigned step_call(struct client *client)
{
    struct server *server = client->server;
    struct call *call = &client->message.calls[client->next_call];

    TAILQ_REMOVE(&server->clients, client, link);
    TAILQ_INSERT_TAIL(&server->clients, client, link);
    if (!call_is_done(call) && is_pointless(client, call))
        call_refuse(call, REFUSAL_INTERRUPTED, "nobody waits for the answer");
    call->congested = unsent(client) > UNSENT_STREAM_MAX;
    if (!call_is_done(call))
        server->handler(server->context, call);
    if (call->notice) {
        send_message(client, call->notice);
        send_text(client, "\n");
        call->notice = NULL;
    }
    if (!call_is_done(call))
        return call->pause_ms;
    finish_call(client, call);
    return 0;
}

static bool is_streaming(const struct client *client)
{
    return client->message.count && client->message.calls[client->next_call].streaming;
}

static void on_turn(evutil_socket_t unused, short what, void *argument)
{
    struct client *client = argument;

    (void)unused, (void)what;
    if (unsent(client) > UNSENT_PAUSE && !is_streaming(client))
        return;
    if (client->message.count || take_line(client)) {
        struct timeval pause = timeval_of_ms(client->message.count ? step_call(client) : 0);

        evtimer_add(client->turn, &pause);
    } else if (client->input_ended && !unsent(client)) {
        client_free(client);
    } else if (!client->input_ended) {
        bufferevent_enable(client->stream, EV_READ);
    }
}

static void on_progress(struct bufferevent *stream, void *argument)
{
    struct client *client = argument;

    (void)stream;
    if (!evtimer_pending(client->turn, NULL))
        evtimer_add(client->turn, &(struct timeval){0});
}

static void on_readable(struct bufferevent *stream, void *argument)
{
    /* With a watermark instead, libevent would call back without pause while the input is full. */
    if (evbuffer_get_length(bufferevent_get_input(stream)) > RPC_MESSAGE_MAX)
        bufferevent_disable(stream, EV_READ);
    on_progress(stream, argument);
}

static void on_end(struct bufferevent *stream, short what, void *argument)
{
    struct client *client = argument;

    if (what & BEV_EVENT_WRITING)
        client->deaf = true;
    else
        client->input_ended = true;
    on_progress(stream, client);
}

static void client_create(struct server *server, int descriptor)
{
    struct client *client = xcalloc(1, sizeof(*client));

    client->server = server;
    client->stream = bufferevent_socket_new(server->events, descriptor, BEV_OPT_CLOSE_ON_FREE);
    client->turn = evtimer_new(server->events, on_turn, client);
    bufferevent_setcb(client->stream, on_readable, on_progress, on_end, client);
    bufferevent_set_max_single_write(client->stream, 256 << 10);
    bufferevent_enable(client->stream, EV_READ);
    TAILQ_INSERT_TAIL(&server->clients, client, link);
    server->client_count++;
}

/* The longest idle client makes room, so that leaked connections never lock the operator out. */
static void make_room(struct server *server)
{
    struct client *client;

    TAILQ_FOREACH(client, &server->clients, link)
        if (!client->message.count)
            break;
    client_free(client ? client : TAILQ_FIRST(&server->clients));
}

static void on_connection(void *argument, int descriptor, const struct addr *caller)
{
    struct server *server = argument;

    (void)caller;
    if (server->client_count == CLIENTS_MAX)
        make_room(server);
    client_create(server, descriptor);
}

struct server *server_create(struct event_base *events, int listener, server_handler *handler,
                             void *context)
{
    struct server *server = xcalloc(1, sizeof(*server));

    *server = (struct server){.events = events, .handler = handler, .context = context};
    TAILQ_INIT(&server->clients);
    server->acceptor = acceptor_create(events, listener, on_connection, server);
    return server;
}

void server_free(struct server *server)
{
    for (struct client *client = TAILQ_FIRST(&server->clients), *next; client; client = next) {
        next = TAILQ_NEXT(client, link);
        client_free(client);
    }
    acceptor_free(server->acceptor);
    free(server);
}
