/* The generator's link over a packet socket. */
#include <err.h>
#include <errno.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "link.h"

enum { RECEIVE_BUFFER = 8 << 20 };

struct packet_socket {
    struct link link;
    int descriptor;
    struct iovec vectors[BATCH];
    struct mmsghdr messages[BATCH];
};

static struct packet_socket *aimed_at(struct link *link, const struct frame *frames, unsigned count)
{
    struct packet_socket *self = container_of(link, struct packet_socket, link);

    for (unsigned i = 0; i < count; i++) {
        self->vectors[i] = (struct iovec){(void *)&frames[i], FRAME_SIZE};
        self->messages[i].msg_hdr = (struct msghdr){.msg_iov = &self->vectors[i], .msg_iovlen = 1};
    }
    return self;
}

static void send_frames(struct link *link, const struct frame *frames, unsigned count)
{
    struct packet_socket *self = aimed_at(link, frames, count);

    if (sendmmsg(self->descriptor, self->messages, count, 0) != (int)count)
        err(EXIT_FAILURE, "cannot send");
}

static unsigned receive_frames(struct link *link, struct frame *frames, unsigned *sizes,
                               unsigned most)
{
    struct packet_socket *self = aimed_at(link, frames, most);
    int count = recvmmsg(self->descriptor, self->messages, most, MSG_DONTWAIT, NULL);

    if (count < 0 && errno != EAGAIN)
        err(EXIT_FAILURE, "cannot receive");
    for (int i = 0; i < count; i++)
        sizes[i] = self->messages[i].msg_len;
    return RTE_MAX(count, 0);
}

struct link *packet_link(const char *interface)
{
    struct packet_socket *self = calloc(1, sizeof(*self));
    struct sockaddr_ll address = {AF_PACKET, RTE_BE16(RTE_ETHER_TYPE_IPV4),
                                  .sll_ifindex = if_nametoindex(interface)};
    int descriptor = socket(AF_PACKET, SOCK_RAW, 0), size = RECEIVE_BUFFER;

    if (!self || !address.sll_ifindex || descriptor < 0 ||
        setsockopt(descriptor, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)) != 0 ||
        bind(descriptor, (struct sockaddr *)&address, sizeof(address)) != 0)
        err(EXIT_FAILURE, "cannot open %s", interface);
    self->link = (struct link){send_frames, receive_frames};
    self->descriptor = descriptor;
    return &self->link;
}
