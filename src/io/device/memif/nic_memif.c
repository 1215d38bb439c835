/*
 * A memif server. DPDK's driver does the same, but costs more than all else that a packet needs,
 * and unmaps the rings under a worker when its client goes.
 */
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_ether.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/base/thread.h"
#include "weir/io/sockets.h"

#include "io/device/nic.h"
#include "memif_session.h"

enum { HANDSHAKE_PATIENCE_MS = 5000, PAUSE_US = 1000 };

/* A thread of its own attends to the socket. */
struct memif_server {
    struct memif_handover handover;
    const char *port_name;
    int listener, control;
    struct memif_session *session; /* while there is a client */
    pthread_t thread;
    bool started, closing;
};

static struct memif_server *server_of(const struct nic *nic)
{
    return container_of(nic->queues[0].memif, struct memif_server, handover);
}

static bool is_closing(const struct memif_server *server)
{
    return __atomic_load_n(&server->closing, __ATOMIC_ACQUIRE);
}

static void send_away(int control, const char *reason)
{
    struct memif_message message = {.type = MEMIF_DISCONNECT};

    snprintf(message.disconnect.reason, sizeof(message.disconnect.reason), "%.95s", reason);
    memif_send_message(control, &message, -1);
    close(control);
}

/* Returns once the worker has it. The workers have stopped before a device closes. */
static void hand_over(struct memif_server *server, struct memif_session *session)
{
    __atomic_store_n(&server->handover.offered, session, __ATOMIC_RELEASE);
    while (__atomic_load_n(&server->handover.taken, __ATOMIC_ACQUIRE) != session &&
           !is_closing(server))
        usleep(PAUSE_US);
}

static void end_session(struct memif_server *server, const char *reason)
{
    hand_over(server, NULL);
    send_away(server->control, reason);
    memif_session_free(server->session);
    server->session = NULL;
    server->control = -1;
}

static void refuse(struct memif_server *server, const char *cause)
{
    log_warning("port %s: a memif client is refused: %s", server->port_name, cause);
    end_session(server, cause);
}

static void admit(struct memif_server *server)
{
    int control = accept4(server->listener, NULL, NULL, SOCK_CLOEXEC);
    struct memif_message hello = memif_hello();

    if (control < 0) {
        usleep(PAUSE_US); /* as when out of descriptors */
    } else if (server->session) {
        send_away(control, "the port has a client already");
    } else {
        server->control = control;
        server->session = memif_session_create();
        memif_send_message(control, &hello, -1);
    }
}

static void converse(struct memif_server *server)
{
    struct memif_message message;
    struct error cause;
    int file;

    if (!memif_receive_message(server->control, &message, &file) ||
        message.type == MEMIF_DISCONNECT) {
        end_session(server, "");
    } else if (!memif_session_answer(server->session, &message, file, &cause)) {
        refuse(server, cause.text);
    } else {
        /* A client sends as soon as it hears that it is connected, so the worker has it first. */
        if (server->session->connected)
            hand_over(server, server->session);
        memif_send_message(server->control, &message, -1);
    }
    if (file >= 0)
        close(file);
}

static void *serve(void *argument)
{
    struct memif_server *server = argument;

    while (!is_closing(server)) {
        struct pollfd sockets[] = {{server->control, POLLIN, 0}, {server->listener, POLLIN, 0}};
        bool shaking_hands = server->session && !server->session->connected;

        if (poll(sockets, RTE_DIM(sockets), shaking_hands ? HANDSHAKE_PATIENCE_MS : -1) == 0)
            refuse(server, "it did not finish its handshake");
        else if (server->session && sockets[0].revents)
            converse(server);
        else if (sockets[1].revents)
            admit(server);
    }
    if (server->session)
        end_session(server, "weir is stopping");
    return NULL;
}

static const struct queue_driver memif_driver = {memif_receive, memif_send};

static bool open_memif(struct nic *nic, const struct config_device *device __rte_unused,
                       struct error *error)
{
    struct memif_server *server = xcalloc(1, sizeof(*server));

    server->port_name = nic->port_name;
    server->control = -1;
    nic->queues[0].driver = &memif_driver;
    nic->queues[0].memif = &server->handover;
    nic->rx_queues = nic->tx_queues = 1;
    rte_eth_random_addr(nic->mac.bytes);
    server->listener = socket_listen_at_path(nic->name, SOCK_SEQPACKET, error);
    server->started =
        server->listener >= 0 && thread_start(&server->thread, "weir-memif", serve, server, error);
    return server->started;
}

static bool memif_link_is_up(const struct nic *nic)
{
    return __atomic_load_n(&server_of(nic)->handover.offered, __ATOMIC_RELAXED) != NULL;
}

static void memif_status(struct nic *nic, struct device_status *status)
{
    status->rx_errors = counter_read(&server_of(nic)->handover.rx_errors);
}

static void close_memif(struct nic *nic)
{
    struct memif_server *server = server_of(nic);

    if (server->listener >= 0)
        unlink(nic->name);
    if (server->started) {
        __atomic_store_n(&server->closing, true, __ATOMIC_RELEASE);
        shutdown(server->listener, SHUT_RDWR); /* wakes the thread */
        pthread_join(server->thread, NULL);
    }
    if (server->listener >= 0)
        close(server->listener);
    free(server);
}

const struct nic_kind memif_nic = {
    .open = open_memif,
    .link_is_up = memif_link_is_up,
    .status = memif_status,
    .close = close_memif,
};
