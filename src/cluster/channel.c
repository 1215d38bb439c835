#include "channel.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <stdarg.h>
#include <stdlib.h>
#include <unistd.h>

#include "weir/base/alloc.h"

enum {
    FRAME_HEADER_SIZE = 3,
    STAGE_SIZE = 16384, /* a TLS record */
    UNREAD_MAX = 1 << 20,
    STEP_MAX = 1 << 18, /* bytes either way in one turn of the event loop */
    LISTEN_BACKLOG = 64,
};

struct channel {
    struct bufferevent *stream;
    struct event *wake;
    bool secure;
    struct error failure; /* empty while there is none */
    struct codec out, in;
    uint8_t *frame; /* the one that is being written */
    uint8_t outgoing[STAGE_SIZE], incoming[STAGE_SIZE];
};

union socket_address {
    struct sockaddr any;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
};

static union socket_address socket_address(const struct addr *addr, uint16_t port)
{
    union socket_address address = {.ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

    if (addr_family(addr) == IPV4)
        address.ipv4 = (struct sockaddr_in){AF_INET, htons(port), {addr->words[3]}, {0}};
    else
        memcpy(&address.ipv6.sin6_addr, addr, sizeof(*addr));
    return address;
}

static void enable(int descriptor, int level, int option)
{
    setsockopt(descriptor, level, option, &(int){1}, sizeof(int));
}

/* Bound even if the host does not have the address yet, as early in a boot. */
static int bound_socket(const struct addr *addr, uint16_t port)
{
    union socket_address address = socket_address(addr, port);
    int descriptor = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (descriptor < 0)
        return -1;
    enable(descriptor, SOL_SOCKET, SO_REUSEADDR);
    enable(descriptor, IPPROTO_IP, IP_FREEBIND);
    enable(descriptor, IPPROTO_TCP, TCP_NODELAY);
    if (bind(descriptor, &address.any, sizeof(address)) == 0)
        return descriptor;
    close(descriptor);
    return -1;
}

int channel_listen(const struct endpoint *at, struct error *error)
{
    int listener = bound_socket(&at->addr, at->port);

    if (listener >= 0 && listen(listener, LISTEN_BACKLOG) == 0)
        return listener;
    fail(error, "cannot listen for peers on %s: %m", backend_text(at).text);
    if (listener >= 0)
        close(listener);
    return -1;
}

void channel_fail(struct channel *channel, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (!channel_failure(channel))
        vsnprintf(channel->failure.text, sizeof(channel->failure.text), format, arguments);
    va_end(arguments);
}

static void explain(struct channel *channel, int error_number)
{
    unsigned long code = 0;

    for (unsigned long next; (next = bufferevent_get_openssl_error(channel->stream));)
        code = ERR_GET_LIB(next) == ERR_LIB_SSL ? next : code;
    if (code && !channel->secure && ERR_GET_REASON(code) != SSL_R_UNEXPECTED_EOF_WHILE_READING)
        channel_fail(channel, "the TLS handshake failed (%s): is the key the same?",
                     ERR_reason_error_string(code));
    else if (!code && error_number && error_number != EAGAIN)
        channel_fail(channel, "%s", strerror(error_number));
    else
        channel_fail(channel, "the connection was closed");
    ERR_clear_error();
}

static void on_input(struct bufferevent *stream, void *channel)
{
    (void)stream;
    event_active(((struct channel *)channel)->wake, EV_TIMEOUT, 0);
}

static void on_event(struct bufferevent *stream, short what, void *argument)
{
    struct channel *channel = argument;

    if (!(what & BEV_EVENT_CONNECTED))
        explain(channel, what & BEV_EVENT_ERROR ? errno : 0);
    else if (SSL_session_reused(bufferevent_openssl_get_ssl(stream)))
        channel->secure = true;
    else
        channel_fail(channel, "it did not use the key");
    on_input(stream, channel);
}

static struct channel *create(struct event *wake, SSL_CTX *tls, int descriptor,
                              enum bufferevent_ssl_state role)
{
    struct channel *channel = xcalloc(1, sizeof(*channel));

    channel->wake = wake;
    channel->out =
        (struct codec){channel->outgoing, channel->outgoing + STAGE_SIZE, .writing = true};
    channel->in = (struct codec){.at = channel->incoming, .end = channel->incoming};
    if (descriptor >= 0)
        channel->stream = bufferevent_openssl_socket_new(event_get_base(wake), descriptor,
                                                         SSL_new(tls), role, BEV_OPT_CLOSE_ON_FREE);
    if (!channel->stream) {
        channel_fail(channel, "%s", strerror(errno));
        return channel;
    }
    /* No authority is trusted, so a server that shows a certificate in place of the key fails. */
    if (role == BUFFEREVENT_SSL_CONNECTING)
        SSL_set_verify(bufferevent_openssl_get_ssl(channel->stream), SSL_VERIFY_PEER, NULL);
    bufferevent_setcb(channel->stream, on_input, NULL, on_event, channel);
    bufferevent_setwatermark(channel->stream, EV_READ, 0, UNREAD_MAX);
    bufferevent_set_max_single_read(channel->stream, STEP_MAX);
    bufferevent_set_max_single_write(channel->stream, STEP_MAX);
    bufferevent_enable(channel->stream, EV_READ | EV_WRITE);
    return channel;
}

struct channel *channel_accept(struct event *wake, SSL_CTX *tls, int listener, struct addr *caller)
{
    union socket_address address = {0};
    int descriptor = accept4(listener, &address.any, &(socklen_t){sizeof(address)},
                             SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (descriptor < 0)
        return NULL;
    if (address.any.sa_family == AF_INET)
        *caller = addr_from_ipv4(address.ipv4.sin_addr.s_addr);
    else
        memcpy(caller, &address.ipv6.sin6_addr, sizeof(*caller));
    return create(wake, tls, descriptor, BUFFEREVENT_SSL_ACCEPTING);
}

struct channel *channel_dial(struct event *wake, SSL_CTX *tls, const struct addr *from,
                             const struct endpoint *to)
{
    union socket_address address = socket_address(&to->addr, to->port);
    int descriptor = bound_socket(from, 0);

    if (descriptor >= 0 && connect(descriptor, &address.any, sizeof(address)) != 0 &&
        errno != EINPROGRESS) {
        close(descriptor);
        descriptor = -1;
    }
    return create(wake, tls, descriptor, BUFFEREVENT_SSL_CONNECTING);
}

void channel_free(struct channel *channel)
{
    if (channel && channel->stream)
        bufferevent_free(channel->stream);
    free(channel);
}

bool channel_is_secure(const struct channel *channel)
{
    return channel->secure;
}

const char *channel_failure(const struct channel *channel)
{
    return channel->failure.text[0] ? channel->failure.text : NULL;
}

void channel_flush(struct channel *channel)
{
    size_t size = channel->out.at - channel->outgoing;

    if (size && bufferevent_write(channel->stream, channel->outgoing, size) != 0)
        channel_fail(channel, "no memory for its queue");
    channel->out.at = channel->outgoing;
}

struct codec *channel_begin(struct channel *channel, uint8_t kind)
{
    if (channel->out.end - channel->out.at < FRAME_HEADER_SIZE + FRAME_BODY_MAX)
        channel_flush(channel);
    channel->frame = channel->out.at;
    channel->frame[0] = kind;
    channel->out.at += FRAME_HEADER_SIZE;
    return &channel->out;
}

void channel_end(struct channel *channel)
{
    *(any_u16 *)(channel->frame + 1) = htons(channel->out.at - channel->frame - FRAME_HEADER_SIZE);
}

size_t channel_backlog(const struct channel *channel)
{
    return evbuffer_get_length(bufferevent_get_output(channel->stream));
}

static void refill(struct channel *channel)
{
    size_t left = channel->in.end - channel->in.at;

    memmove(channel->incoming, channel->in.at, left);
    channel->in.at = channel->incoming;
    channel->in.end =
        channel->incoming + left +
        bufferevent_read(channel->stream, channel->incoming + left, STAGE_SIZE - left);
}

bool channel_next(struct channel *channel, uint8_t *kind, struct codec *body)
{
    struct codec *in = &channel->in;

    if (!channel->secure)
        return false;
    if (in->end - in->at < FRAME_HEADER_SIZE + FRAME_BODY_MAX)
        refill(channel);
    if (in->end - in->at < FRAME_HEADER_SIZE)
        return false;

    uint16_t size = ntohs(*(const any_u16 *)(in->at + 1));

    if (size > FRAME_BODY_MAX)
        channel_fail(channel, "it sent a frame of %u bytes", size);
    if (size > FRAME_BODY_MAX || in->end - in->at < FRAME_HEADER_SIZE + size)
        return false;
    *kind = in->at[0];
    *body =
        (struct codec){.at = in->at + FRAME_HEADER_SIZE, .end = in->at + FRAME_HEADER_SIZE + size};
    in->at = body->end;
    return true;
}
