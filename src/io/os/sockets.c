/* Listens on, dials and accepts TCP and Unix sockets. */
#include "weir/io/sockets.h"

#include <errno.h>
#include <event2/event.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/files.h"

enum { ACCEPT_PAUSE_MS = 100 };

struct acceptor {
    struct event *listening, *pause;
    acceptor_handler *handler;
    void *context;
};

union socket_address socket_address(const struct addr *addr, uint16_t port)
{
    union socket_address address = {.ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)}};

    if (addr_family(addr) == IPV4)
        address.ipv4 = (struct sockaddr_in){AF_INET, htons(port), {addr->words[3]}, {0}};
    else
        memcpy(&address.ipv6.sin6_addr, addr, sizeof(*addr));
    return address;
}

static struct addr addr_of(const union socket_address *address)
{
    struct addr addr = {0};

    if (address->any.sa_family == AF_INET)
        addr = addr_from_ipv4(address->ipv4.sin_addr.s_addr);
    else if (address->any.sa_family == AF_INET6)
        memcpy(&addr, &address->ipv6.sin6_addr, sizeof(addr));
    return addr;
}

static void set_option(int descriptor, int level, int option, int value)
{
    setsockopt(descriptor, level, option, &value, sizeof(value));
}

static int kept_if(bool usable, int descriptor)
{
    if (usable)
        return descriptor;
    if (descriptor >= 0)
        close_keeping_errno(descriptor);
    return -1;
}

static int bound_socket(const struct addr *addr, uint16_t port, enum binding binding)
{
    union socket_address address = socket_address(addr, port);
    int descriptor = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (descriptor < 0)
        return -1;
    set_option(descriptor, SOL_SOCKET, SO_REUSEADDR, true);
    set_option(descriptor, IPPROTO_IP, IP_FREEBIND, binding == BIND_EVEN_ABSENT);
    set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, true);
    return kept_if(bind(descriptor, &address.any, sizeof(address)) == 0, descriptor);
}

int socket_listen(const struct endpoint *at, enum binding binding)
{
    int listener = bound_socket(&at->addr, at->port, binding);

    return kept_if(listener >= 0 && listen(listener, SOMAXCONN) == 0, listener);
}

int socket_dial(const struct addr *from, const struct endpoint *to)
{
    union socket_address address = socket_address(&to->addr, to->port);
    int descriptor = bound_socket(from, 0, BIND_EVEN_ABSENT);

    return kept_if(descriptor >= 0 && (connect(descriptor, &address.any, sizeof(address)) == 0 ||
                                       errno == EINPROGRESS),
                   descriptor);
}

static bool is_stale(const struct sockaddr_un *address, int type)
{
    int probe = socket(AF_UNIX, type, 0);

    if (probe < 0)
        return false;

    bool stale = connect(probe, (const struct sockaddr *)address, sizeof(*address)) != 0 &&
                 errno == ECONNREFUSED;

    close(probe);
    return stale;
}

static bool clear_path(struct sockaddr_un *address, const char *path, int type, struct error *error)
{
    size_t length = strlen(path);
    struct stat status;

    if (length == 0 || length >= sizeof(address->sun_path))
        return fail(error, "the path has %zu bytes, but a socket's takes 1 to %zu: %s", length,
                    sizeof(address->sun_path) - 1, path);
    memcpy(address->sun_path, path, length);
    if (lstat(path, &status) != 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return fail(error, "%s exists and is not a socket; move it or choose another path", path);
    if (!is_stale(address, type))
        return fail(error, "another program is already listening on %s", path);
    return unlink(path) == 0 || fail(error, "cannot remove the stale socket %s: %m", path);
}

int socket_listen_at_path(const char *path, int type, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    type |= SOCK_NONBLOCK | SOCK_CLOEXEC;
    if (!clear_path(&address, path, type, error))
        return -1;

    int listener = socket(AF_UNIX, type, 0);
    /* The file takes the socket's mode, so it is never open to others. */
    bool listens = listener >= 0 && fchmod(listener, S_IRUSR | S_IWUSR) == 0 &&
                   bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0 &&
                   listen(listener, SOMAXCONN) == 0;

    return kept_if(listens || fail(error, "cannot listen on %s: %m", path), listener);
}

/* libevent's own listener accepts until none is left, which a flood would make for ever. */
static void on_connection(evutil_socket_t listener, short what, void *argument)
{
    struct acceptor *acceptor = argument;
    union socket_address address = {0};
    int descriptor = accept4(listener, &address.any, &(socklen_t){sizeof(address)},
                             SOCK_NONBLOCK | SOCK_CLOEXEC);

    (void)what;
    if (descriptor >= 0) {
        struct addr caller = addr_of(&address);

        acceptor->handler(acceptor->context, descriptor, &caller);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        /* Out of descriptors or memory. The listener stays readable, and would spin the loop. */
        struct timeval pause = timeval_of_ms(ACCEPT_PAUSE_MS);

        event_del(acceptor->listening);
        evtimer_add(acceptor->pause, &pause);
    }
}

static void on_pause_over(evutil_socket_t unused, short what, void *argument)
{
    struct acceptor *acceptor = argument;

    (void)unused, (void)what;
    event_add(acceptor->listening, NULL);
}

struct acceptor *acceptor_create(struct event_base *events, int listener, acceptor_handler *handler,
                                 void *context)
{
    struct acceptor *acceptor = xcalloc(1, sizeof(*acceptor));

    *acceptor = (struct acceptor){
        .listening = event_new(events, listener, EV_READ | EV_PERSIST, on_connection, acceptor),
        .pause = evtimer_new(events, on_pause_over, acceptor),
        .handler = handler,
        .context = context,
    };
    event_add(acceptor->listening, NULL);
    return acceptor;
}

void acceptor_free(struct acceptor *acceptor)
{
    if (!acceptor)
        return;
    event_free(acceptor->listening);
    event_free(acceptor->pause);
    free(acceptor);
}
