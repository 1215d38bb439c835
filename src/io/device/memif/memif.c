/* Sends and receives memif's control messages, with their files. */
#include "weir/io/memif.h"

#include <string.h>
#include <sys/socket.h>

union rights {
    struct cmsghdr header;
    /* Without the padding, which would let a second file in. */
    char room[CMSG_LEN(sizeof(int))];
};

bool memif_send_message(int control, const struct memif_message *message, int file)
{
    union rights rights = {.room = ""};
    struct msghdr envelope = {.msg_iov = &(struct iovec){(void *)message, sizeof(*message)},
                              .msg_iovlen = 1,
                              .msg_control = &rights,
                              .msg_controllen = file < 0 ? 0 : sizeof(rights.room)};

    rights.header = (struct cmsghdr){sizeof(rights.room), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(&rights.header), &file, sizeof(file));
    return sendmsg(control, &envelope, MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof(*message);
}

bool memif_receive_message(int control, struct memif_message *message, int *file)
{
    union rights rights = {.room = ""};
    struct msghdr envelope = {.msg_iov = &(struct iovec){message, sizeof(*message)},
                              .msg_iovlen = 1,
                              .msg_control = &rights,
                              .msg_controllen = sizeof(rights.room)};

    *message = (struct memif_message){0};
    *file = -1;

    ssize_t size = recvmsg(control, &envelope, MSG_CMSG_CLOEXEC);

    if (rights.header.cmsg_type == SCM_RIGHTS)
        memcpy(file, CMSG_DATA(&rights.header), sizeof(*file));
    return size > 0;
}
