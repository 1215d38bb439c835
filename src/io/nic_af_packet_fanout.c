/*
 * DPDK's af_packet driver always asks the kernel to reassemble IPv4 fragments, and then cuts the
 * datagram to the size of a frame. It has no option against that, so this stands in for the C
 * library's setsockopt() and clears that one flag.
 */
#include <linux/if_packet.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int setsockopt(int socket, int level, int name, const void *value, socklen_t size)
{
    uint32_t fanout;

    if (level == SOL_PACKET && name == PACKET_FANOUT && size == sizeof(fanout)) {
        fanout = *(const uint32_t *)value & ~((uint32_t)PACKET_FANOUT_FLAG_DEFRAG << 16);
        value = &fanout;
    }
    return (int)syscall(SYS_setsockopt, socket, level, name, value, size);
}
