/* A kernel interface behind DPDK's af_packet driver, and what that driver leaves undone. */
#include <dirent.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_ether.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

#include "io/os/netif.h"
#include "io/os/sysfs.h"
#include "nic.h"

/* All of a device's receive rings together: enough for thousands of clients at once. */
enum { RING_BYTES = 32 << 20, RING_FRAMES_MIN = 128, FRAMES_A_BLOCK = 16 };

/*
 * The kernel gets each frame too. With these set it ignores them, rather than answering for the
 * addresses of weir's host interfaces past `host-allow`.
 */
static const char *const deafening[] = {
    "/proc/sys/net/ipv4/conf/%s/rp_filter",
    "/proc/sys/net/ipv6/conf/%s/disable_ipv6",
};

struct packet_sockets {
    int descriptors[QUEUES_MAX];
    unsigned count;
    uint64_t missed;
    bool deafened[ARRAY_SIZE(deafening)];
};

static bool may_open_sockets(struct error *error)
{
    int trial = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);

    if (trial < 0)
        return fail(error, "cannot open a packet socket: %s",
                    errno == EPERM ? "that takes root or CAP_NET_RAW" : strerror(errno));
    close(trial);
    return true;
}

/* The rings are locked in memory, so under a low RLIMIT_MEMLOCK only smaller ones fit. */
static bool probe(struct nic *nic, struct error *error)
{
    unsigned queues = nic->platform->setup.workers, slot = frame_room(nic->mtu);
    unsigned most = RTE_MAX(RING_BYTES / RTE_MIN(queues, 4U) / slot, (unsigned)RING_FRAMES_MIN);

    for (unsigned frames = most; frames >= RING_FRAMES_MIN; frames /= 4) {
        char *devargs =
            xasprintf("net_af_packet%u,iface=%s,qpairs=%u,framesz=%u,blocksz=%u,framecnt=%u",
                      OWN_VDEV_NUMBER(nic), nic->name, queues, slot, slot * FRAMES_A_BLOCK,
                      RTE_ALIGN_FLOOR(frames, FRAMES_A_BLOCK));
        bool probed = ethdev_probe(nic, devargs, error);

        free(devargs);
        if (probed && frames < most)
            log_warning("port %s: queues hold only %u frames; raise `ulimit -l` for longer ones",
                        nic->port_name, RTE_ALIGN_FLOOR(frames, FRAMES_A_BLOCK));
        if (probed)
            return true;
    }
    return false;
}

/* The driver does not give out its sockets. */
static void find_sockets(struct packet_sockets *sockets, unsigned interface)
{
    DIR *directory = opendir("/proc/self/fd");

    if (!directory)
        return;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        int descriptor = (int)strtol(entry->d_name, NULL, 10);
        struct sockaddr_ll bound = {0};
        socklen_t size = sizeof(bound);

        if (getsockname(descriptor, (struct sockaddr *)&bound, &size) == 0 &&
            bound.sll_family == AF_PACKET && bound.sll_ifindex == (int)interface &&
            sockets->count < QUEUES_MAX)
            sockets->descriptors[sockets->count++] = descriptor;
    }
    closedir(directory);
}

static void ignore_outgoing(int socket)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, SKF_AD_OFF + SKF_AD_PKTTYPE),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, 0),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
    };
    struct sock_fprog program = {ARRAY_SIZE(code), code};

    setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

/* Unlike an interface's flag, a membership ends with the process. */
static bool join(const struct nic *nic, unsigned short type)
{
    struct packet_mreq request = {.mr_ifindex = (int)nic->interface, .mr_type = type};

    return nic->sockets->count > 0 &&
           setsockopt(nic->sockets->descriptors[0], SOL_PACKET, PACKET_ADD_MEMBERSHIP, &request,
                      sizeof(request)) == 0;
}

static void deafen_kernel(struct nic *nic)
{
    if (netif_has_address(nic->name)) {
        log_warning("port %s: the kernel has an address on %s, so it answers frames there too",
                    nic->port_name, nic->name);
        return;
    }
    for (size_t i = 0; i < ARRAY_SIZE(deafening); i++) {
        struct sysfs_path path = sysfs_path(deafening[i], nic->name);
        long value;

        if (!sysfs_read(path.text, &value, 1) || value != 0)
            continue;
        nic->sockets->deafened[i] = sysfs_write(path.text, 1);
        if (!nic->sockets->deafened[i])
            log_warning("port %s: the kernel may answer frames too; set %s to 1", nic->port_name,
                        path.text);
    }
}

static bool open_af_packet(struct nic *nic, const struct config_device *device __rte_unused,
                           struct error *error)
{
    nic->sockets = xcalloc(1, sizeof(*nic->sockets));
    /* The driver refuses a larger MTU, but carries whatever fits its slots. */
    if (!may_open_sockets(error) || !nic_raise_interface(nic, error) || !probe(nic, error) ||
        !ethdev_start(nic, RTE_ETHER_MTU, error))
        return false;
    find_sockets(nic->sockets, nic->interface);
    for (unsigned i = 0; i < nic->sockets->count; i++)
        ignore_outgoing(nic->sockets->descriptors[i]);
    join(nic, PACKET_MR_ALLMULTI);
    deafen_kernel(nic);
    if (netif_merges_frames(nic->name))
        log_warning("port %s: frames will be merged past the MTU; run `ethtool -K %s gro off`",
                    nic->port_name, nic->name);
    return true;
}

static bool accept_all(struct nic *nic)
{
    return join(nic, PACKET_MR_PROMISC);
}

/* A link that goes down leaves an error on each socket, which would fail its next send. */
static bool af_packet_link_is_up(const struct nic *nic)
{
    bool up = nic_interface_is_up(nic);
    int error;

    for (unsigned i = 0; i < nic->sockets->count; i++)
        getsockopt(nic->sockets->descriptors[i], SOL_SOCKET, SO_ERROR, &error,
                   &(socklen_t){sizeof(error)});
    return up;
}

static void af_packet_status(struct nic *nic, struct device_status *status)
{
    struct packet_sockets *sockets = nic->sockets;

    ethdev_status(nic, status);
    /* Reading these zeroes them. */
    for (unsigned i = 0; i < sockets->count; i++) {
        struct tpacket_stats stats;
        socklen_t size = sizeof(stats);

        if (getsockopt(sockets->descriptors[i], SOL_PACKET, PACKET_STATISTICS, &stats, &size) == 0)
            sockets->missed += stats.tp_drops;
    }
    status->rx_missed = sockets->missed;
    status->speed_mbps = 0; /* the driver makes one up */
}

static void close_af_packet(struct nic *nic)
{
    ethdev_close(nic);
    for (size_t i = 0; i < ARRAY_SIZE(deafening); i++)
        if (nic->sockets->deafened[i])
            sysfs_write(sysfs_path(deafening[i], nic->name).text, 0);
    free(nic->sockets);
}

const struct nic_kind af_packet_nic = {
    .label = "af_packet",
    .held_mbufs = nic_holds_nothing,
    .open = open_af_packet,
    .accept_all = accept_all,
    .link_is_up = af_packet_link_is_up,
    .has_gone = nic_interface_has_gone,
    .status = af_packet_status,
    .close = close_af_packet,
};
