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

int setsockopt(int fd, int level, int optname, const void *optval, socklen_t optlen)
{
    uint32_t fanout;

    if (level == SOL_PACKET && optname == PACKET_FANOUT && optlen == sizeof(fanout)) {
        fanout = *(const uint32_t *)optval & ~((uint32_t)PACKET_FANOUT_FLAG_DEFRAG << 16);
        optval = &fanout;
    }
    return (int)syscall(SYS_setsockopt, fd, level, optname, optval, optlen);
}
