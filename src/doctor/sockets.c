/* Whether TCP's buffers can grow large enough for replication. */
#include <stdlib.h>

#include "checks.h"

/* Linux's usual limit for sending. At a round trip of 10 ms, it is ample. */
enum { BUFFER_WANTED = 4 << 20 };

/* A setting has the least, the first and the most that the kernel gives a socket. */
static bool is_enough(struct doctor *doctor, const char *setting)
{
    struct line line = file_line(doctor->root, "/proc/sys/net/ipv4/%s", setting);
    char *rest = line.text;
    long sizes[3];

    for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
        sizes[i] = strtol(rest, &rest, 10);
    if (sizes[2] <= 0 || sizes[2] >= BUFFER_WANTED)
        return sizes[2] > 0;
    report(doctor, FINDING_WARNING, "net.ipv4.%s stops at %ld KiB, which can hold replication back",
           setting, sizes[2] >> 10);
    fix(doctor, "sysctl -w net.ipv4.%s='%ld %ld %d'", setting, sizes[0], sizes[1], BUFFER_WANTED);
    return false;
}

void check_sockets(struct doctor *doctor)
{
    if (!config_has_cluster(doctor->config))
        return;

    bool receives = is_enough(doctor, "tcp_rmem"), sends = is_enough(doctor, "tcp_wmem");

    if (receives && sends)
        report(doctor, FINDING_OK, "TCP's buffers can grow large enough for replication");
}
