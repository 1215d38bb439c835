/*
 * One request a connection. libevent's HTTP server is not used, because it bounds neither its
 * connections, nor how long one may trickle, nor what it reads while its answer waits.
 */
#include "http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/io/sockets.h"

#include "prometheus.h"

enum { VISITORS_MAX = 64, SCRAPES_MAX = 4, REQUEST_MAX = 8192 };
/* Seconds for the whole request, or for any progress with the answer; and for the whole answer. */
enum { PATIENCE_S = 10, SCRAPE_S = 120 };

struct visitor {
    TAILQ_ENTRY(visitor) link;
    struct metrics *metrics;
    struct bufferevent *stream;
    struct event *deadline, *turn;
    size_t request_size;
    const char *refusal;           /* the status that the request's first line has earned */
    struct exposition *exposition; /* makes it a scrape, until the answer has been read */
};

struct metrics {
    const struct running *running;
    struct event_base *events;
    int listener;
    struct acceptor *acceptor;
    TAILQ_HEAD(, visitor) visitors; /* the oldest first */
    unsigned visitor_count, scrapes;
};

static void dismiss(struct visitor *visitor)
{
    struct metrics *metrics = visitor->metrics;

    TAILQ_REMOVE(&metrics->visitors, visitor, link);
    metrics->visitor_count--;
    if (visitor->exposition) {
        metrics->scrapes--;
        exposition_free(visitor->exposition);
    }
    event_free(visitor->deadline);
    event_free(visitor->turn);
    bufferevent_free(visitor->stream);
    free(visitor);
}

/* Takes the body over. */
static void answer(struct visitor *visitor, const char *status, struct evbuffer *body)
{
    struct evbuffer *output = bufferevent_get_output(visitor->stream);

    evbuffer_add_printf(output,
                        "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                        "Content-Length: %zu\r\nConnection: close\r\n\r\n",
                        status, evbuffer_get_length(body));
    evbuffer_add_buffer(output, body);
    evbuffer_free(body);
}

static void on_turn(evutil_socket_t unused, short what, void *argument)
{
    struct visitor *visitor = argument;
    struct evbuffer *page = exposition_step(visitor->exposition, visitor->metrics->running);

    (void)unused, (void)what;
    if (page)
        answer(visitor, "200 OK", page);
    else
        evtimer_add(visitor->turn, &(struct timeval){0});
}

static void end_request(struct visitor *visitor, const char *refusal)
{
    struct metrics *metrics = visitor->metrics;

    bufferevent_disable(visitor->stream, EV_READ);
    if (!refusal && metrics->scrapes == SCRAPES_MAX)
        refusal = "503 Too many scrapes at once";
    if (refusal) {
        struct evbuffer *body = evbuffer_new();

        evbuffer_add_printf(body, "%s\n", refusal);
        answer(visitor, refusal, body);
        return;
    }
    metrics->scrapes++;
    visitor->exposition = exposition_create();
    evtimer_add(visitor->deadline, &(struct timeval){.tv_sec = SCRAPE_S});
    evtimer_add(visitor->turn, &(struct timeval){0});
}

static const char *judge_request_line(char *line)
{
    const char *method = strsep(&line, " "), *target = strsep(&line, " ");

    if (!line || strncmp(line, "HTTP/1.", strlen("HTTP/1.")) != 0)
        return "400 Bad Request";
    if (strcmp(method, "GET") != 0)
        return "501 Only GET is served";

    struct evhttp_uri *uri = evhttp_uri_parse_with_flags(target, EVHTTP_URI_NONCONFORMANT);
    bool found = uri && strcmp(evhttp_uri_get_path(uri), "/metrics") == 0;

    if (uri)
        evhttp_uri_free(uri);
    return found ? NULL : "404 Only /metrics is served";
}

/* False if no whole line has come. `*last` is set by the empty one that ends the request. */
static bool read_line(struct visitor *visitor, struct evbuffer *input, bool *last)
{
    size_t before = evbuffer_get_length(input);
    char *line = evbuffer_readln(input, NULL, EVBUFFER_EOL_CRLF);

    if (!line)
        return false;
    *last = !*line;
    if (!visitor->request_size)
        visitor->refusal = judge_request_line(line);
    visitor->request_size += before - evbuffer_get_length(input);
    free(line);
    return true;
}

static void on_readable(struct bufferevent *stream, void *argument)
{
    struct visitor *visitor = argument;
    struct evbuffer *input = bufferevent_get_input(stream);
    bool whole = false;

    while (!whole && read_line(visitor, input, &whole))
        continue;
    if (visitor->request_size + (whole ? 0 : evbuffer_get_length(input)) > REQUEST_MAX)
        end_request(visitor, "431 A request takes at most 8 KiB");
    else if (whole)
        end_request(visitor, visitor->refusal);
}

static void on_written(struct bufferevent *stream, void *visitor)
{
    (void)stream;
    dismiss(visitor);
}

static void on_end(struct bufferevent *stream, short what, void *visitor)
{
    (void)stream, (void)what;
    dismiss(visitor);
}

static void on_deadline(evutil_socket_t unused, short what, void *visitor)
{
    (void)unused, (void)what;
    dismiss(visitor);
}

/* The oldest that is no scrape makes way, so that silent connections keep nobody out. */
static void make_room(struct metrics *metrics)
{
    struct visitor *visitor = TAILQ_FIRST(&metrics->visitors);

    while (visitor->exposition)
        visitor = TAILQ_NEXT(visitor, link);
    dismiss(visitor);
}

static void on_connection(void *argument, int descriptor, const struct addr *caller)
{
    struct metrics *metrics = argument;
    struct visitor *visitor = xcalloc(1, sizeof(*visitor));
    const struct timeval patience = {.tv_sec = PATIENCE_S};

    (void)caller;
    if (metrics->visitor_count == VISITORS_MAX)
        make_room(metrics);
    *visitor = (struct visitor){
        .metrics = metrics,
        .stream = bufferevent_socket_new(metrics->events, descriptor, BEV_OPT_CLOSE_ON_FREE),
        .deadline = evtimer_new(metrics->events, on_deadline, visitor),
        .turn = evtimer_new(metrics->events, on_turn, visitor),
    };
    bufferevent_setcb(visitor->stream, on_readable, on_written, on_end, visitor);
    bufferevent_set_timeouts(visitor->stream, NULL, &patience);
    bufferevent_set_max_single_write(visitor->stream, 256 << 10);
    bufferevent_enable(visitor->stream, EV_READ);
    evtimer_add(visitor->deadline, &patience);
    TAILQ_INSERT_TAIL(&metrics->visitors, visitor, link);
    metrics->visitor_count++;
}

struct metrics *metrics_create(struct event_base *events, const struct running *running,
                               struct error *error)
{
    const struct endpoint *where = &running->config->control.metrics;
    int listener = socket_listen(where, BIND_PRESENT);

    if (listener < 0) {
        fail(error, "cannot serve metrics on %s: %m. Change control.metrics",
             backend_text(where).text);
        return NULL;
    }

    struct metrics *metrics = xcalloc(1, sizeof(*metrics));

    *metrics = (struct metrics){
        .running = running,
        .events = events,
        .listener = listener,
        .acceptor = acceptor_create(events, listener, on_connection, metrics),
    };
    TAILQ_INIT(&metrics->visitors);
    return metrics;
}

void metrics_free(struct metrics *metrics)
{
    if (!metrics)
        return;
    for (struct visitor *visitor = TAILQ_FIRST(&metrics->visitors), *next; visitor;
         visitor = next) {
        next = TAILQ_NEXT(visitor, link);
        dismiss(visitor);
    }
    acceptor_free(metrics->acceptor);
    close(metrics->listener);
    free(metrics);
}
