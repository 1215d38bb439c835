/* Takes a check through its steps: connect, PROXY header, TLS, request and reply. */
#include "probe.h"

#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rte_ip.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/io/sockets.h"
#include "weir/net/client_address.h"

#include "exec.h"
#include "probe_tls.h"

enum {
    READS_IN_A_TURN = 4,
    BINDS_MAX = 16,
    /* A deadline that is noticed this late has passed while weir was busy with something else. */
    STALL_MS = 50,
    /* In the kernel's ephemeral range, which pools leave to the host. */
    ECHO_ID = 49152,
};

static const struct family_facts {
    int domain, icmp;
    uint8_t echo_request, echo_reply;
} families[FAMILIES] = {
    [IPV4] = {AF_INET, IPPROTO_ICMP, ICMP_ECHO, ICMP_ECHOREPLY},
    [IPV6] = {AF_INET6, IPPROTO_ICMPV6, ICMP6_ECHO_REQUEST, ICMP6_ECHO_REPLY},
};

struct echo {
    uint8_t type, code;
    be16 checksum, id, sequence;
    uint8_t token[8];
};

enum stage { STAGE_CONNECT, STAGE_SEND, STAGE_RECEIVE };

struct probe {
    struct probe_order order;
    const struct family_facts *family;
    int fd;
    struct event *event;
    short awaited; /* EV_READ or EV_WRITE */
    enum stage stage;
    uint64_t deadline_ms;
    bool extended;
    SSL *tls;
    uint64_t *direct_slot;
    struct dialogue dialogue;
    struct http_reader *http;
    struct probe_result result;
};

bool probe_conclude(struct probe_result *result, enum outcome outcome, const char *format, ...)
{
    va_list arguments;

    if (result->outcome != OUTCOME_PENDING)
        return true;
    result->outcome = outcome;
    va_start(arguments, format);
    vsnprintf(result->cause, sizeof(result->cause), format, arguments);
    va_end(arguments);
    return true;
}

/* Here and below, true means that the probe is over. */
static bool cannot_check(struct probe *probe, const char *what, int error)
{
    return probe_conclude(&probe->result, OUTCOME_UNTRIED, "cannot %s: %s", what, strerror(error));
}

static bool socket_failed(struct probe *probe, int error)
{
    if (error == EAGAIN || error == EINTR)
        return false;
    if (error == ENOBUFS || error == ENOMEM || error == EPERM)
        return cannot_check(probe, "send", error);

    bool silent = error == EHOSTUNREACH || error == ENETUNREACH || error == ETIMEDOUT;

    return probe_conclude(&probe->result, silent ? OUTCOME_SILENT : OUTCOME_FAILED, "%s",
                          strerror(error));
}

static bool tls_failed(struct probe *probe, int returned)
{
    int system_error = errno, error = SSL_get_error(probe->tls, returned);
    const char *reason = ERR_reason_error_string(ERR_peek_error());

    if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) {
        probe->awaited = error == SSL_ERROR_WANT_READ ? EV_READ : EV_WRITE;
        return false;
    }
    if (error == SSL_ERROR_SYSCALL && system_error)
        return socket_failed(probe, system_error);
    if (probe->order.settings->verify && SSL_get_verify_result(probe->tls) != X509_V_OK)
        reason = X509_verify_cert_error_string(SSL_get_verify_result(probe->tls));
    return probe_conclude(&probe->result, OUTCOME_FAILED, "TLS: %s", reason ? reason : "closed");
}

static bool start_tls(struct probe *probe)
{
    const struct probe_order *order = &probe->order;

    probe->tls =
        tls_client_create(order->tls, order->settings, &order->target.addr, &probe->result);
    return (!probe->tls || !SSL_set_fd(probe->tls, probe->fd)) &&
           probe_conclude(&probe->result, OUTCOME_UNTRIED, "cannot set up TLS");
}

static bool begin_text(struct probe *probe)
{
    const struct config_health *settings = probe->order.settings;

    if (settings->type == HEALTH_TCP && !settings->send.size && !settings->expect.size)
        return probe_conclude(&probe->result, OUTCOME_PASSED, "passed");
    dialogue_say(&probe->dialogue, settings->send.data, settings->send.size);
    return false;
}

static bool begin_http(struct probe *probe)
{
    const struct config_health *settings = probe->order.settings;
    char *request = http_request(settings, &probe->order.target);

    probe->dialogue.request = (struct bytes){request, strlen(request)};
    probe->http = http_reader_create(settings);
    return settings->type == HEALTH_HTTPS && start_tls(probe);
}

static bool begin_dns(struct probe *probe)
{
    return !dns_ask(&probe->dialogue) && cannot_check(probe, "write the query", ENOMEM);
}

static bool begin_ping(struct probe *probe)
{
    struct echo echo = {.type = probe->family->echo_request, .id = htons(ECHO_ID)};

    evutil_secure_rng_get_bytes(echo.token, sizeof(echo.token));
    /* The kernel replaces this for IPv6. */
    echo.checksum = ~rte_raw_cksum(&echo, sizeof(echo));
    dialogue_say(&probe->dialogue, &echo, sizeof(echo));
    return false;
}

static bool judge_http(struct probe *probe, const char *data, size_t size)
{
    return http_read(probe->http, data, size, &probe->result);
}

static bool judge_udp(struct probe *probe, const char *data, size_t size)
{
    const struct bytes *expect = &probe->order.settings->expect;

    if (expect->size && !memmem(data, size, expect->data, expect->size))
        return probe_conclude(&probe->result, OUTCOME_FAILED, LACKS_TEXT);
    return probe_conclude(&probe->result, OUTCOME_PASSED, "passed");
}

/* A raw socket gets all ICMP from its peer, and for IPv4 with the IP header in front. */
static bool judge_ping(struct probe *probe, const char *data, size_t size)
{
    const struct echo *request = (const struct echo *)probe->dialogue.request.data;
    struct echo reply;

    if (size < sizeof(reply))
        return false;
    memcpy(&reply, data + size - sizeof(reply), sizeof(reply));
    return reply.type == probe->family->echo_reply &&
           memcmp(reply.token, request->token, sizeof(reply.token)) == 0 &&
           probe_conclude(&probe->result, OUTCOME_PASSED, "passed");
}

static bool judge_tcp(struct probe *probe, const char *data, size_t size)
{
    return text_read(&probe->dialogue, data, size, &probe->result);
}

static bool judge_smtp(struct probe *probe, const char *data, size_t size)
{
    return smtp_read(&probe->dialogue, data, size, &probe->result);
}

static bool judge_dns(struct probe *probe, const char *data, size_t size)
{
    return dns_read(&probe->dialogue, data, size, &probe->result);
}

static bool judge_exec(struct probe *probe, const char *data, size_t size)
{
    return exec_read(probe->order.settings, data, size, &probe->result);
}

static const struct {
    int socket_type;
    bool (*begin)(struct probe *probe); /* once connected */
    bool (*judge)(struct probe *probe, const char *data, size_t size);
} kinds[] = {
    [HEALTH_TCP] = {SOCK_STREAM, begin_text, judge_tcp},
    [HEALTH_HTTP] = {SOCK_STREAM, begin_http, judge_http},
    [HEALTH_HTTPS] = {SOCK_STREAM, begin_http, judge_http},
    [HEALTH_UDP] = {SOCK_DGRAM, begin_text, judge_udp},
    [HEALTH_PING] = {SOCK_DGRAM, begin_ping, judge_ping},
    [HEALTH_DNS] = {SOCK_DGRAM, begin_dns, judge_dns},
    [HEALTH_SMTP] = {SOCK_STREAM, begin_text, judge_smtp},
    [HEALTH_EXEC] = {SOCK_SEQPACKET, NULL, judge_exec},
};

static int open_socket(const struct probe *probe)
{
    enum health_type type = probe->order.settings->type;
    int flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
    int protocol = type == HEALTH_PING ? probe->family->icmp : 0;
    int fd = socket(probe->family->domain, kinds[type].socket_type | flags, protocol);

    /* By default, ping sockets are closed even to root. */
    if (fd < 0 && type == HEALTH_PING)
        return socket(probe->family->domain, SOCK_RAW | flags, protocol);
    if (fd < 0 || kinds[type].socket_type != SOCK_STREAM)
        return fd;
    /* Ending with a RST leaves no TIME_WAIT behind. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    /* A request must not wait for the acknowledgement of its PROXY header. */
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

/* Else the machine's own routes would win, and the check would try another path than flows do. */
static bool bind_to_origin(struct probe *probe)
{
    const struct probe_origin *origin = &probe->order.origin;
    union socket_address address = socket_address(&origin->addr, 0);

    if (!origin->interface)
        return false;
    /* Before Linux 5.7 this takes CAP_NET_RAW. */
    if (setsockopt(probe->fd, SOL_SOCKET, SO_BINDTODEVICE, origin->interface,
                   strlen(origin->interface)) != 0)
        return errno != EPERM && cannot_check(probe, "use the host interface", errno);
    if (probe->order.direct)
        return false;
    /* So that checks of different backends can share a port. */
    setsockopt(probe->fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
    return bind(probe->fd, &address.any, sizeof(address)) != 0 &&
           cannot_check(probe, "use the port's address", errno);
}

static bool open_bound(struct probe *probe)
{
    bool is_tcp = kinds[probe->order.settings->type].socket_type == SOCK_STREAM;

    if (probe->order.direct && !probe->order.origin.interface)
        return probe_conclude(&probe->result, OUTCOME_UNTRIED,
                              "cannot use the service's address: the port has no host interface "
                              "with an address of its family");
    for (unsigned binds = 1;; binds++) {
        probe->fd = open_socket(probe);
        if (probe->fd < 0)
            return cannot_check(probe, "open a socket", errno);
        if (bind_to_origin(probe))
            return true;
        if (!probe->order.direct ||
            (probe->direct_slot = direct_check_begin(&probe->order, probe->fd, is_tcp)))
            return false;
        if (errno != EADDRINUSE || binds == BINDS_MAX)
            return cannot_check(probe, "use the port's address", errno);
        close(probe->fd);
    }
}

static bool open_program(struct probe *probe)
{
    const struct probe_order *order = &probe->order;

    probe->stage = STAGE_RECEIVE;
    probe->awaited = EV_READ;
    probe->fd = exec_start(order->runner, order->settings, order->service, &order->target);
    return probe->fd < 0 && cannot_check(probe, "run the program", errno);
}

/* What fails here has sent nothing: the host lacks a descriptor, a port or a route. */
static bool open_connection(struct probe *probe)
{
    const struct endpoint *target = &probe->order.target;
    union socket_address address = socket_address(&target->addr, target->port);

    if (open_bound(probe))
        return true;
    if (connect(probe->fd, &address.any, sizeof(address)) == 0 || errno == EINPROGRESS)
        return false;
    return errno == ECONNREFUSED ? socket_failed(probe, errno)
                                 : cannot_check(probe, "connect", errno);
}

/* It names the check's own connection, which even a server that knows no LOCAL command takes. */
static bool send_proxy_header(struct probe *probe)
{
    const struct probe_order *order = &probe->order;
    bool is_v1 = order->client_address == CLIENT_ADDRESS_PROXY_V1;
    union socket_address own = {0};
    uint8_t header[PROXY_HEADER_MAX];

    if (kinds[order->settings->type].socket_type != SOCK_STREAM ||
        (!is_v1 && order->client_address != CLIENT_ADDRESS_PROXY_V2))
        return false;
    if (getsockname(probe->fd, &own.any, &(socklen_t){sizeof(own)}) != 0)
        return cannot_check(probe, "name the connection", errno);

    struct tuple tuple = {addr_from_ipv4(own.ipv4.sin_addr.s_addr), order->target.addr,
                          own.ipv4.sin_port, htons(order->target.port), IPPROTO_TCP};

    if (own.any.sa_family == AF_INET6)
        memcpy(tuple.src.bytes, &own.ipv6.sin6_addr, sizeof(tuple.src.bytes));

    unsigned size = (is_v1 ? proxy_v1_write : proxy_v2_write)(&tuple, header);

    /* A new socket has room for all of it. */
    return send(probe->fd, header, size, 0) < 0 &&
           socket_failed(probe, errno == EAGAIN ? ENOBUFS : errno);
}

static bool finish_connecting(struct probe *probe)
{
    int error = 0;

    getsockopt(probe->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    if (error)
        return socket_failed(probe, error);
    probe->stage = STAGE_SEND;
    return send_proxy_header(probe) || kinds[probe->order.settings->type].begin(probe);
}

static bool send_request(struct probe *probe)
{
    const char *data = probe->dialogue.request.data + probe->dialogue.sent;
    size_t size = probe->dialogue.request.size - probe->dialogue.sent;
    ssize_t sent =
        probe->tls ? SSL_write(probe->tls, data, (int)size) : send(probe->fd, data, size, 0);

    if (probe->tls && sent <= 0)
        return tls_failed(probe, (int)sent);
    if (sent < 0)
        return socket_failed(probe, errno);
    probe->dialogue.sent += sent;
    if (probe->dialogue.sent == probe->dialogue.request.size)
        probe->stage = STAGE_RECEIVE;
    probe->awaited = probe->stage == STAGE_RECEIVE ? EV_READ : EV_WRITE;
    return false;
}

static bool receive_reply(struct probe *probe)
{
    /* Takes any datagram or TLS record whole, so that nothing is left where epoll cannot see it. */
    char data[UINT16_MAX];

    for (unsigned reads = 0; reads < READS_IN_A_TURN; reads++) {
        ssize_t size = probe->tls ? SSL_read(probe->tls, data, sizeof(data))
                                  : recv(probe->fd, data, sizeof(data), 0);

        /* A runner that dies resets the channels that it has not read. */
        if (size < 0 && errno == ECONNRESET && probe->order.settings->type == HEALTH_EXEC)
            size = 0;
        if (size < 0)
            return probe->tls ? tls_failed(probe, (int)size) : socket_failed(probe, errno);
        if (kinds[probe->order.settings->type].judge(probe, data, size))
            return true;
        if (probe->dialogue.sent < probe->dialogue.request.size) {
            probe->stage = STAGE_SEND;
            return send_request(probe);
        }
    }
    return false;
}

static bool advance(struct probe *probe)
{
    ERR_clear_error();
    if (probe->stage == STAGE_CONNECT && finish_connecting(probe))
        return true;
    if (probe->stage == STAGE_SEND)
        return send_request(probe);
    return probe->stage == STAGE_RECEIVE && receive_reply(probe);
}

static bool out_of_time(struct probe *probe, uint64_t now)
{
    uint32_t timeout_ms = probe->order.settings->timeout_ms;

    if (now < probe->deadline_ms)
        return false;
    if (now - probe->deadline_ms >= STALL_MS && !probe->extended) {
        probe->extended = true;
        probe->deadline_ms = now + timeout_ms;
        return false;
    }
    if (probe->order.settings->type == HEALTH_TCP && probe->dialogue.received)
        return probe_conclude(&probe->result, OUTCOME_FAILED, LACKS_TEXT);

    const char *answer = probe->order.settings->type == HEALTH_EXEC ? "exit" : "answer";

    return probe_conclude(&probe->result, OUTCOME_SILENT, "no %s within %u ms",
                          probe->stage == STAGE_CONNECT ? "connection" : answer, timeout_ms);
}

static void on_event(evutil_socket_t fd, short what, void *argument);

static void await(struct probe *probe, uint64_t now)
{
    struct timeval left = timeval_of_ms(probe->deadline_ms - now);

    event_assign(probe->event, probe->order.base, probe->fd, probe->awaited, on_event, probe);
    if (event_add(probe->event, &left) < 0) {
        cannot_check(probe, "wait", errno);
        event_active(probe->event, 0, 0);
    }
}

static void on_event(evutil_socket_t fd, short what, void *argument)
{
    struct probe *probe = argument;
    bool over = !what || ((what & (EV_READ | EV_WRITE)) && advance(probe));
    uint64_t now = clock_ms();

    (void)fd;
    if (!over && !out_of_time(probe, now)) {
        await(probe, now);
        return;
    }

    struct probe_order order = probe->order;
    struct probe_result result = probe->result;

    probe_cancel(probe);
    order.done(order.context, &result);
}

struct probe *probe_start(const struct probe_order *order)
{
    struct probe *probe = xcalloc(1, sizeof(*probe));
    uint64_t now = clock_ms();

    probe->order = *order;
    probe->dialogue.settings = order->settings;
    probe->family = &families[addr_family(&order->target.addr)];
    probe->awaited = EV_WRITE;
    probe->deadline_ms = now + order->settings->timeout_ms;
    probe->event = event_new(order->base, -1, 0, on_event, probe);
    if ((order->settings->type == HEALTH_EXEC ? open_program : open_connection)(probe))
        event_active(probe->event, 0, 0);
    else
        await(probe, now);
    return probe;
}

void probe_cancel(struct probe *probe)
{
    event_free(probe->event);
    SSL_free(probe->tls);
    if (probe->fd >= 0)
        close(probe->fd);
    direct_check_end(probe->order.base, probe->direct_slot);
    http_reader_free(probe->http);
    dialogue_end(&probe->dialogue);
    free(probe);
}
