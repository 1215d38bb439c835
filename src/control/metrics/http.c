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

enum { HTTP_CLIENTS_MAX = 64, SCRAPES_MAX = 4, REQUEST_MAX = 8192 };
/* Seconds for the whole request, or for any progress with the answer; and for the whole answer. */
enum { PATIENCE_S = 10, SCRAPE_S = 120 };

struct http_client {
    TAILQ_ENTRY(http_client) link;
    struct metrics *metrics;
    struct bufferevent *stream;
    struct event *deadline, *turn;
    size_t request_size;
    const char *refusal;           /* the status that the request's first line has earned */
    struct prometheus *prometheus; /* makes it a scrape, until the answer has been read */
};

struct metrics {
    const struct running *running;
    struct event_base *events;
    int listener;
    struct acceptor *acceptor;
    TAILQ_HEAD(, http_client) http_clients; /* the oldest first */
    unsigned http_client_count, scrapes;
};

static void dismiss(struct http_client *http_client)
{
    struct metrics *metrics = http_client->metrics;

    TAILQ_REMOVE(&metrics->http_clients, http_client, link);
    metrics->http_client_count--;
    if (http_client->prometheus) {
        metrics->scrapes--;
        prometheus_free(http_client->prometheus);
    }
    event_free(http_client->deadline);
    event_free(http_client->turn);
    bufferevent_free(http_client->stream);
    free(http_client);
}

/* Takes the body over. */
static void answer(struct http_client *http_client, const char *status, struct evbuffer *body)
{
    struct evbuffer *output = bufferevent_get_output(http_client->stream);

    evbuffer_add_printf(output,
                        "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
                        "Content-Length: %zu\r\nConnection: close\r\n\r\n",
                        status, evbuffer_get_length(body));
    evbuffer_add_buffer(output, body);
    evbuffer_free(body);
}

static void on_turn(evutil_socket_t unused, short what, void *argument)
{
    struct http_client *http_client = argument;
    struct evbuffer *page = prometheus_step(http_client->prometheus, http_client->metrics->running);

    (void)unused, (void)what;
    if (page)
        answer(http_client, "200 OK", page);
    else
        evtimer_add(http_client->turn, &(struct timeval){0});
}

static void end_request(struct http_client *http_client, const char *refusal)
{
    struct metrics *metrics = http_client->metrics;

    bufferevent_disable(http_client->stream, EV_READ);
    if (!refusal && metrics->scrapes == SCRAPES_MAX)
        refusal = "503 Too many scrapes at once";
    if (refusal) {
        struct evbuffer *body = evbuffer_new();

        evbuffer_add_printf(body, "%s\n", refusal);
        answer(http_client, refusal, body);
        return;
    }
    metrics->scrapes++;
    http_client->prometheus = prometheus_create();
    evtimer_add(http_client->deadline, &(struct timeval){.tv_sec = SCRAPE_S});
    evtimer_add(http_client->turn, &(struct timeval){0});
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
static bool read_line(struct http_client *http_client, struct evbuffer *input, bool *last)
{
    size_t before = evbuffer_get_length(input);
    char *line = evbuffer_readln(input, NULL, EVBUFFER_EOL_CRLF);

    if (!line)
        return false;
    *last = !*line;
    if (!http_client->request_size)
        http_client->refusal = judge_request_line(line);
    http_client->request_size += before - evbuffer_get_length(input);
    free(line);
    return true;
}

static void on_readable(struct bufferevent *stream, void *argument)
{
    struct http_client *http_client = argument;
    struct evbuffer *input = bufferevent_get_input(stream);
    bool whole = false;

    while (!whole && read_line(http_client, input, &whole))
        continue;
    if (http_client->request_size + (whole ? 0 : evbuffer_get_length(input)) > REQUEST_MAX)
        end_request(http_client, "431 A request takes at most 8 KiB");
    else if (whole)
        end_request(http_client, http_client->refusal);
}

static void on_written(struct bufferevent *stream, void *http_client)
{
    (void)stream;
    dismiss(http_client);
}

static void on_end(struct bufferevent *stream, short what, void *http_client)
{
    (void)stream, (void)what;
    dismiss(http_client);
}

static void on_deadline(evutil_socket_t unused, short what, void *http_client)
{
    (void)unused, (void)what;
    dismiss(http_client);
}

/* The oldest that is no scrape makes way, so that silent connections keep nobody out. */
static void make_room(struct metrics *metrics)
{
    struct http_client *http_client = TAILQ_FIRST(&metrics->http_clients);

    while (http_client->prometheus)
        http_client = TAILQ_NEXT(http_client, link);
    dismiss(http_client);
}

static void on_connection(void *argument, int descriptor, const struct addr *caller)
{
    struct metrics *metrics = argument;
    struct http_client *http_client = xcalloc(1, sizeof(*http_client));
    const struct timeval patience = {.tv_sec = PATIENCE_S};

    (void)caller;
    if (metrics->http_client_count == HTTP_CLIENTS_MAX)
        make_room(metrics);
    *http_client = (struct http_client){
        .metrics = metrics,
        .stream = bufferevent_socket_new(metrics->events, descriptor, BEV_OPT_CLOSE_ON_FREE),
        .deadline = evtimer_new(metrics->events, on_deadline, http_client),
        .turn = evtimer_new(metrics->events, on_turn, http_client),
    };
    bufferevent_setcb(http_client->stream, on_readable, on_written, on_end, http_client);
    bufferevent_set_timeouts(http_client->stream, NULL, &patience);
    bufferevent_set_max_single_write(http_client->stream, 256 << 10);
    bufferevent_enable(http_client->stream, EV_READ);
    evtimer_add(http_client->deadline, &patience);
    TAILQ_INSERT_TAIL(&metrics->http_clients, http_client, link);
    metrics->http_client_count++;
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
    TAILQ_INIT(&metrics->http_clients);
    return metrics;
}

void metrics_free(struct metrics *metrics)
{
    if (!metrics)
        return;
    for (struct http_client *http_client = TAILQ_FIRST(&metrics->http_clients), *next; http_client;
         http_client = next) {
        next = TAILQ_NEXT(http_client, link);
        dismiss(http_client);
    }
    acceptor_free(metrics->acceptor);
    close(metrics->listener);
    free(metrics);
}
