/* Creates a tap, or attaches to a persistent one. */
#include "tap.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <linux/virtio_net.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#include "weir/base/files.h"
#include "weir/net/keyed_hash.h"

#ifndef TUN_F_USO4 /* since Linux 6.2 */
#define TUN_F_USO4 0x20
#define TUN_F_USO6 0x40
#endif

static bool attach(int tap, const char *name, int flags)
{
    struct ifreq request = {.ifr_flags = (short)(IFF_TAP | IFF_NO_PI | flags)};

    snprintf(request.ifr_name, IFNAMSIZ, "%s", name);
    return ioctl(tap, TUNSETIFF, &request) == 0;
}

/* A tap that is not persistent exists only because another process has it open. */
static bool attach_to_persistent(int tap, const char *name, int flags)
{
    struct ifreq request = {0};
    bool attached =
        attach(tap, name, flags) || (errno == EINVAL && attach(tap, name, flags ^ IFF_MULTI_QUEUE));

    if (attached && ioctl(tap, TUNGETIFF, &request) == 0 && (request.ifr_flags & IFF_PERSIST))
        return true;
    if (attached || errno == EINVAL)
        errno = EBUSY;
    return false;
}

/* Far above those that the kernel counts out, and within the 16 bits that some programs keep. */
static unsigned free_index_for(const char *name)
{
    enum { FIRST = 32768, COUNT = 32768, TRIES = 64 };
    uint64_t hash = siphash(&(struct hash_key){0}, name, strlen(name));

    for (unsigned try = 0; try < TRIES; try++) {
        unsigned index = FIRST + (hash + try) % COUNT;

        if (!if_indextoname(index, (char[IFNAMSIZ]){0}))
            return index;
    }
    return 0;
}

/* With an index of zero, the kernel chooses. A persistent tap keeps the one that it has. */
static int open_at(const char *name, enum tap_use use, unsigned index)
{
    int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    int flags = use == TAP_ALONE ? 0 : IFF_MULTI_QUEUE | IFF_VNET_HDR;

    if (tap < 0)
        return -1;
    if (index)
        ioctl(tap, TUNSETIFINDEX, &index);
    if (attach(tap, name, use == TAP_NEXT_QUEUE ? flags : flags | IFF_TUN_EXCL) ||
        (errno == EBUSY && attach_to_persistent(tap, name, flags)))
        return tap;
    close_keeping_errno(tap);
    return -1;
}

int tap_open(const char *name, enum tap_use use)
{
    return open_at(name, use, 0);
}

int tap_open_numbered(const char *name, enum tap_use use, const char *final_name)
{
    return open_at(name, use, free_index_for(final_name));
}

bool tap_start_offloads(int tap)
{
    unsigned long tcp = TUN_F_CSUM | TUN_F_TSO4 | TUN_F_TSO6 | TUN_F_TSO_ECN;
    struct ifreq request = {0};

    if (ioctl(tap, TUNGETIFF, &request) != 0)
        return false;
    /* A persistent tap keeps its flags while another process has a queue of it. */
    if (!(request.ifr_flags & IFF_VNET_HDR)) {
        errno = EBUSY;
        return false;
    }
    return ioctl(tap, TUNSETVNETHDRSZ, &(int){sizeof(struct virtio_net_hdr)}) == 0 &&
           (ioctl(tap, TUNSETOFFLOAD, tcp | TUN_F_USO4 | TUN_F_USO6) == 0 ||
            ioctl(tap, TUNSETOFFLOAD, tcp) == 0);
}

void tap_stop_offloads(int tap)
{
    ioctl(tap, TUNSETOFFLOAD, 0UL);
}

bool tap_name(int tap, char name[IFNAMSIZ])
{
    struct ifreq request = {0};
    bool known = ioctl(tap, TUNGETIFF, &request) == 0;

    memcpy(name, request.ifr_name, IFNAMSIZ);
    return known;
}

const char *tap_strerror(int number)
{
    switch (number) {
    case EBUSY:
        return "another interface or another running weir has that name";
    case EPERM:
    case EACCES:
        return "that takes root, or CAP_NET_ADMIN and access to /dev/net/tun";
    case ENOENT:
    case ENODEV:
        return "/dev/net/tun is missing; load the tun module, or pass the device to the container";
    default:
        return strerror(number);
    }
}
