/* Joins c-ares to libevent, and keeps the number of questions under way bounded. */
#include "resolver.h"

#include <ares.h>
#include <arpa/nameser.h>
#include <string.h>
#include <sys/queue.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"

enum {
    UNDER_WAY_MAX = 128,     /* more would overflow a resolver's socket */
    FIRST_TIMEOUT_MS = 1000, /* it doubles with each try */
    TRIES = 3,
    TICK_MS = 50,
    DATAGRAM_MAX = 1232,
};

struct watched_socket {
    struct event *event;
};

struct transport {
    struct resolver *resolver;
    ares_channel channel;
    LIST(struct watched_socket) sockets;
};

struct query {
    STAILQ_ENTRY(query) link;
    struct resolver *resolver;
    char *name;
    int type;
    query_callback *callback;
    void *context;
    struct query_result result;
};

struct resolver {
    struct event_base *events;
    struct transport udp, tcp;
    struct ares_options options; /* for the search domains */
    struct event *tick;
    STAILQ_HEAD(, query) waiting;
    unsigned under_way;
};

static void on_socket(evutil_socket_t descriptor, short what, void *argument)
{
    struct transport *transport = argument;

    ares_process_fd(transport->channel, what & EV_READ ? descriptor : ARES_SOCKET_BAD,
                    what & EV_WRITE ? descriptor : ARES_SOCKET_BAD);
}

static void watch_socket(void *argument, ares_socket_t descriptor, int reads, int writes)
{
    struct transport *transport = argument;

    for (size_t i = transport->sockets.count; i-- > 0;) {
        if (event_get_fd(transport->sockets.items[i].event) == descriptor) {
            event_free(transport->sockets.items[i].event);
            transport->sockets.items[i] = transport->sockets.items[--transport->sockets.count];
        }
    }
    if (!reads && !writes)
        return;

    struct event *event = event_new(transport->resolver->events, descriptor,
                                    EV_PERSIST | (reads ? EV_READ : 0) | (writes ? EV_WRITE : 0),
                                    on_socket, transport);

    event_add(event, NULL);
    APPEND(transport->sockets)->event = event;
}

static int set_servers(ares_channel channel, const struct endpoint *servers, size_t count)
{
    struct ares_addr_port_node *nodes = xcalloc(count, sizeof(*nodes));

    for (size_t i = 0; i < count; i++) {
        const struct addr *addr = &servers[i].addr;

        nodes[i].next = i + 1 < count ? &nodes[i + 1] : NULL;
        nodes[i].family = addr_family(addr) == IPV4 ? AF_INET : AF_INET6;
        nodes[i].udp_port = nodes[i].tcp_port = servers[i].port;
        memcpy(&nodes[i].addr.addr6, addr, sizeof(*addr));
        if (addr_family(addr) == IPV4)
            nodes[i].addr.addr4.s_addr = addr_ipv4(addr);
    }

    int status = ares_set_servers_ports(channel, nodes);

    free(nodes);
    return status;
}

static int open_transport(struct transport *transport, int flags, const struct endpoint *servers,
                          size_t count)
{
    struct ares_options options = {.flags = flags,
                                   .timeout = FIRST_TIMEOUT_MS,
                                   .tries = TRIES,
                                   .ednspsz = DATAGRAM_MAX,
                                   .sock_state_cb = watch_socket,
                                   .sock_state_cb_data = transport};
    int status = ares_init_options(&transport->channel, &options,
                                   ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
                                       ARES_OPT_EDNSPSZ | ARES_OPT_SOCK_STATE_CB);

    return status == ARES_SUCCESS && count ? set_servers(transport->channel, servers, count)
                                           : status;
}

static struct query_result result_of(int status, const uint8_t *bytes, int size)
{
    struct query_result result = {.outcome = QUERY_ANSWERED};

    switch (status) {
    case ARES_SUCCESS:
        if (reply_parse(bytes, size, &result.reply))
            return result;
        reply_free(&result.reply);
        return (struct query_result){QUERY_REFUSED, .cause = "the answer is malformed"};
    case ARES_ENOTFOUND:
        return (struct query_result){QUERY_EMPTY, .cause = "there is no such name"};
    case ARES_ENODATA:
        return (struct query_result){QUERY_EMPTY, .cause = "the answer is empty"};
    case ARES_ETIMEOUT:
        return (struct query_result){QUERY_SILENT, .cause = "no resolver answers"};
    case ARES_ECONNREFUSED: /* c-ares makes one of these three */
        return (struct query_result){
            QUERY_REFUSED, .cause = "the resolver is unreachable, or answers SERVFAIL or REFUSED"};
    default:
        return (struct query_result){QUERY_REFUSED, .cause = ares_strerror(status)};
    }
}

static void finish(struct query *query)
{
    struct resolver *resolver = query->resolver;

    query->callback(query->context, &query->result);
    reply_free(&query->result.reply);
    free(query->name);
    free(query);
    resolver->under_way--;
    if (!STAILQ_EMPTY(&resolver->waiting))
        event_active(resolver->tick, EV_TIMEOUT, 0);
}

/* Where TCP is blocked, the datagram's answer stands. */
static void on_tcp_reply(void *argument, int status, int timeouts, unsigned char *bytes, int size)
{
    struct query *query = argument;
    struct query_result result = result_of(status, bytes, size);

    (void)timeouts;
    if (result.outcome == QUERY_ANSWERED) {
        reply_free(&query->result.reply);
        query->result = result;
    }
    finish(query);
}

/*
 * c-ares asks again over TCP when a datagram says that it is truncated. By default Consul cuts an
 * answer to size without saying so, and so one that is nearly full is asked for again too.
 */
static void on_reply(void *argument, int status, int timeouts, unsigned char *bytes, int size)
{
    struct query *query = argument;

    (void)timeouts;
    query->result = result_of(status, bytes, size);
    if (status == ARES_SUCCESS && size > DATAGRAM_MAX / 2 && size <= DATAGRAM_MAX)
        ares_query(query->resolver->tcp.channel, query->name, ns_c_in, query->type, on_tcp_reply,
                   query);
    else
        finish(query);
}

static struct query *take_waiting(struct resolver *resolver)
{
    struct query *query = STAILQ_FIRST(&resolver->waiting);

    STAILQ_REMOVE_HEAD(&resolver->waiting, link);
    resolver->under_way++;
    return query;
}

static void on_tick(evutil_socket_t unused, short what, void *argument)
{
    struct resolver *resolver = argument;

    (void)unused, (void)what;
    ares_process_fd(resolver->udp.channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    ares_process_fd(resolver->tcp.channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    while (resolver->under_way < UNDER_WAY_MAX && !STAILQ_EMPTY(&resolver->waiting)) {
        struct query *query = take_waiting(resolver);

        ares_query(resolver->udp.channel, query->name, ns_c_in, query->type, on_reply, query);
    }
    if (resolver->under_way)
        evtimer_add(resolver->tick, (struct timeval[]){timeval_of_ms(TICK_MS)});
}

void resolver_ask(struct resolver *resolver, const char *name, int type, query_callback *callback,
                  void *context)
{
    struct query *query = xcalloc(1, sizeof(*query));

    *query = (struct query){.resolver = resolver,
                            .name = xstrdup(name),
                            .type = type,
                            .callback = callback,
                            .context = context};
    STAILQ_INSERT_TAIL(&resolver->waiting, query, link);
    event_active(resolver->tick, EV_TIMEOUT, 0);
}

/* As resolv.conf(5) has it. ares_search() would let A and AAAA end in different domains. */
struct lines resolver_search_list(const struct resolver *resolver, const char *name)
{
    const struct ares_options *options = &resolver->options;
    bool is_absolute = name[strlen(name) - 1] == '.';
    struct lines names = {0};
    int dots = 0;

    for (const char *at = name; *at; at++)
        dots += *at == '.';

    bool comes_first = is_absolute || dots >= options->ndots;

    if (comes_first)
        *APPEND(names) = xstrdup(name);
    for (int i = 0; !is_absolute && i < options->ndomains; i++)
        if (strcmp(options->domains[i], ".") != 0)
            *APPEND(names) = xasprintf("%s.%s", name, options->domains[i]);
    if (!comes_first)
        *APPEND(names) = xstrdup(name);
    return names;
}

struct resolver *resolver_create(struct event_base *events, const struct endpoint *servers,
                                 size_t count, struct error *error)
{
    struct resolver *resolver = xcalloc(1, sizeof(*resolver));
    int status = ares_library_init(ARES_LIB_INIT_ALL);

    *resolver = (struct resolver){events, .udp.resolver = resolver, .tcp.resolver = resolver,
                                  .tick = evtimer_new(events, on_tick, resolver)};
    STAILQ_INIT(&resolver->waiting);
    if (status == ARES_SUCCESS)
        status = open_transport(&resolver->udp, ARES_FLAG_EDNS, servers, count);
    if (status == ARES_SUCCESS)
        status = open_transport(&resolver->tcp, ARES_FLAG_USEVC, servers, count);
    if (status == ARES_SUCCESS)
        status = ares_save_options(resolver->udp.channel, &resolver->options, &(int){0});
    if (status == ARES_SUCCESS)
        return resolver;
    fail(error, "cannot set up the resolver: %s", ares_strerror(status));
    resolver_free(resolver);
    return NULL;
}

static void close_transport(struct transport *transport)
{
    if (transport->channel)
        ares_destroy(transport->channel);
    free(transport->sockets.items);
}

void resolver_free(struct resolver *resolver)
{
    if (!resolver)
        return;
    while (!STAILQ_EMPTY(&resolver->waiting))
        on_reply(take_waiting(resolver), ARES_EDESTRUCTION, 0, NULL, 0);
    close_transport(&resolver->udp);
    close_transport(&resolver->tcp);
    ares_destroy_options(&resolver->options);
    event_free(resolver->tick);
    free(resolver);
    ares_library_cleanup();
}
