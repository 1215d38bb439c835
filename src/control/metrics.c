#include "metrics.h"

#include <errno.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <stdlib.h>

#include "weir/base/alloc.h"

#include "exposition.h"

enum { SCRAPES_MAX = 4, PATIENCE_S = 10, HEADERS_MAX = 8192 };

/* Lasts as long as its connection, because that holds the text until it has been read. */
struct scrape {
    struct metrics *metrics;
    struct evhttp_request *request; /* until it is answered */
    struct exposition *exposition;
    struct event *turn;
};

struct metrics {
    struct event_base *events;
    const struct running *running;
    struct evhttp *http;
    unsigned scrapes;
};

static void on_turn(evutil_socket_t unused, short what, void *argument)
{
    struct scrape *scrape = argument;
    struct evhttp_request *request = scrape->request;

    (void)unused, (void)what;
    if (!exposition_step(scrape->exposition, scrape->metrics->running,
                         evhttp_request_get_output_buffer(request))) {
        evtimer_add(scrape->turn, &(struct timeval){0});
        return;
    }
    scrape->request = NULL;
    evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
                      "text/plain; version=0.0.4; charset=utf-8");
    evhttp_add_header(evhttp_request_get_output_headers(request), "Connection", "close");
    evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

static void on_closed(struct evhttp_connection *connection, void *argument)
{
    struct scrape *scrape = argument;

    (void)connection;
    /* libevent leaves an unanswered request to us once it has cut it loose. */
    if (scrape->request && !evhttp_request_get_connection(scrape->request))
        evhttp_request_free(scrape->request);
    scrape->metrics->scrapes--;
    exposition_free(scrape->exposition);
    event_free(scrape->turn);
    free(scrape);
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct metrics *metrics = argument;

    if (metrics->scrapes == SCRAPES_MAX) {
        evhttp_send_error(request, HTTP_SERVUNAVAIL, "Too many scrapes at once");
        return;
    }

    struct scrape *scrape = xcalloc(1, sizeof(*scrape));

    *scrape = (struct scrape){metrics, request, exposition_create(),
                              evtimer_new(metrics->events, on_turn, scrape)};
    metrics->scrapes++;
    evhttp_connection_set_closecb(evhttp_request_get_connection(request), on_closed, scrape);
    evtimer_add(scrape->turn, &(struct timeval){0});
}

static void accept_again(evutil_socket_t unused, short what, void *listener)
{
    (void)unused, (void)what;
    evconnlistener_enable(listener);
}

/* Out of descriptors, the listener stays readable, and would spin the loop and flood the log. */
static void on_accept_error(struct evconnlistener *listener, void *unused)
{
    (void)unused;
    evconnlistener_disable(listener);
    event_base_once(evconnlistener_get_base(listener), -1, EV_TIMEOUT, accept_again, listener,
                    &(struct timeval){.tv_sec = 1});
}

static bool listen_at(struct metrics *metrics, const struct endpoint *where, struct error *error)
{
    struct evhttp_bound_socket *bound =
        evhttp_bind_socket_with_handle(metrics->http, addr_text(&where->addr).text, where->port);

    if (!bound)
        return fail(error, "cannot serve metrics on %s: %s. Change control.metrics",
                    endpoint_text(&where->addr, where->port).text, strerror(errno));
    evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(bound), on_accept_error);
    return true;
}

struct metrics *metrics_create(struct event_base *events, const struct running *running,
                               struct error *error)
{
    const struct endpoint *where = &running->config->control.metrics;
    struct metrics *metrics = xcalloc(1, sizeof(*metrics));

    *metrics = (struct metrics){.events = events, .running = running, .http = evhttp_new(events)};
    evhttp_set_allowed_methods(metrics->http, EVHTTP_REQ_GET);
    evhttp_set_timeout(metrics->http, PATIENCE_S);
    evhttp_set_max_headers_size(metrics->http, HEADERS_MAX);
    evhttp_set_max_body_size(metrics->http, 0);
    evhttp_set_cb(metrics->http, "/metrics", on_request, metrics);
    if (!where->port || listen_at(metrics, where, error))
        return metrics;
    metrics_free(metrics);
    return NULL;
}

void metrics_free(struct metrics *metrics)
{
    evhttp_free(metrics->http);
    free(metrics);
}
