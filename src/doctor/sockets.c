#include <stdlib.h>

#include "exam.h"

/* Linux's usual limit for sending. At a round trip of 10 ms, it is ample. */
enum { BUFFER_WANTED = 4 << 20 };

/* A setting has the least, the first and the most that the kernel gives a socket. */
static bool is_enough(struct exam *exam, const char *setting)
{
    struct line line = file_line(exam->root, "/proc/sys/net/ipv4/%s", setting);
    char *rest = line.text;
    long sizes[3];

    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
        sizes[i] = strtol(rest, &rest, 10);
    if (sizes[2] <= 0 || sizes[2] >= BUFFER_WANTED)
        return sizes[2] > 0;
    find(exam, VERDICT_WARNING, "net.ipv4.%s stops at %ld KiB, which can hold replication back",
         setting, sizes[2] >> 10);
    mend(exam, "sysctl -w net.ipv4.%s='%ld %ld %d'", setting, sizes[0], sizes[1], BUFFER_WANTED);
    return false;
}

void check_sockets(struct exam *exam)
{
    if (!config_has_cluster(exam->config))
        return;

    bool receives = is_enough(exam, "tcp_rmem"), sends = is_enough(exam, "tcp_wmem");

    if (receives && sends)
        find(exam, VERDICT_OK, "TCP's buffers can grow large enough for replication");
}
