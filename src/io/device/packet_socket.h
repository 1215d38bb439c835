/* A queue that is one AF_PACKET socket. It receives through a ring that the kernel shares. */
#pragma once

#include "weir/base/error.h"
#include "weir/io/queue.h"

/*
 * The kernel spreads an interface's frames over the sockets of one fanout group. This joins that of
 * `first`, or starts one if `queue` is the first. It needs closing even after a failure.
 */
bool packet_socket_open(struct queue *queue, const struct queue *first, unsigned interface,
                        unsigned slot_size, unsigned slots, struct error *error);
/*
 * It receives nothing before this. While the group grows, a flow's frames go now to one socket and
 * now to another, and would be read out of order.
 */
bool packet_socket_listen(const struct queue *queue, struct error *error);
void packet_socket_close(struct queue *queue);

/* PACKET_MR_PROMISC or the like. Unlike an interface's flag, it ends with the process. */
bool packet_socket_join(const struct queue *queue, unsigned interface, unsigned short membership);
/* Frames lost to a full ring since the last call. */
unsigned packet_socket_take_missed(const struct queue *queue);
/* A link that goes down leaves an error on the socket, which would fail its next send. */
void packet_socket_clear_error(const struct queue *queue);
