/* What a client writes to the metrics port. The answer may not depend on how TCP has cut it up. */
#include <event2/buffer.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "weir/io/sockets.h"

#include "control/metrics/http.h"
#include "node.h"

/* An input begins with the size of the pieces. Only the first few are that small. */
enum { PRELUDE = 1, PIECES_MAX = 16, TURNS_MAX = 1000000 };

static struct node *node;
static struct socket_file socket_file;
static struct metrics *metrics;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap dictates these names. */
__typeof__(socket_listen) __real_socket_listen, __wrap_socket_listen;

/* A UNIX socket stands in for the port, as so many TCP connections would linger. */
int __wrap_socket_listen(const struct endpoint *at, enum binding binding)
{
    return socket_file.path ? socket_file.listener : __real_socket_listen(at, binding);
}
/* NOLINTEND(bugprone-reserved-identifier) */

int LLVMFuzzerInitialize(int *argc __rte_unused, char ***argv __rte_unused)
{
    struct error error;

    signal(SIGPIPE, SIG_IGN);
    node = node_start();
    node_claim_socket(node, &socket_file);
    metrics = metrics_create(node->events, &node->running, &error);
    REQUIRE(metrics, "%s", error.text);
    node_open_flows(node);
    return 0;
}

/* 0 if there is no answer. */
static long status_of(struct evbuffer *heard)
{
    size_t size = evbuffer_get_length(heard);

    if (!size)
        return 0;
    evbuffer_add(heard, "", 1);

    const char *text = (const char *)evbuffer_pullup(heard, -1);
    const char *length = strstr(text, "Content-Length:"), *gap = strstr(text, "\r\n\r\n");

    REQUIRE(!strncmp(text, "HTTP/1.1 ", strlen("HTTP/1.1 ")) && length && gap, "%s", text);
    REQUIRE(gap + strlen("\r\n\r\n") + strtol(strchr(length, ' '), NULL, 10) == text + size, "%s",
            text);
    return strtol(strchr(text, ' '), NULL, 10);
}

static long visit(const uint8_t *request, size_t size, size_t piece)
{
    struct evbuffer *heard = evbuffer_new();
    int client = node_connect(&socket_file), count = -1;

    for (unsigned turns = 0; count > 0 || (count < 0 && (!turns || errno == EAGAIN)); turns++) {
        ssize_t sent = send(client, request, turns < PIECES_MAX ? RTE_MIN(piece, size) : size, 0);

        REQUIRE(turns < TURNS_MAX, "weir never ends the connection");
        if (sent > 0)
            request += sent, size -= sent;
        if (!size)
            shutdown(client, SHUT_WR);
        event_base_loop(node->events, EVLOOP_NONBLOCK | EVLOOP_ONCE);
        count = evbuffer_read(heard, client, -1);
    }
    close(client);

    long status = status_of(heard);

    evbuffer_free(heard);
    return status;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < PRELUDE)
        return 0;

    const uint8_t *request = data + PRELUDE;
    long whole = visit(request, size - PRELUDE, size),
         cut = visit(request, size - PRELUDE, data[0] + 1);

    REQUIRE(whole == cut, "%ld whole, %ld cut", whole, cut);
    REQUIRE(whole != 200 || !memcmp(request, "GET ", strlen("GET ")), "what is no GET is served");
    return 0;
}
