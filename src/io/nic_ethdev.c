/* Setting up a port that DPDK drives. */
#include <rte_dev.h>
#include <rte_errno.h>
#include <rte_ethdev.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/policy/ownership.h"

#include "eal.h"
#include "nic.h"

/* The hashes that ownership_of() repeats in software. */
#define RSS_TYPES                                                                            \
    (RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_FRAG_IPV4 | RTE_ETH_RSS_NONFRAG_IPV4_OTHER |             \
     RTE_ETH_RSS_NONFRAG_IPV4_TCP | RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_IPV6 |        \
     RTE_ETH_RSS_FRAG_IPV6 | RTE_ETH_RSS_NONFRAG_IPV6_OTHER | RTE_ETH_RSS_NONFRAG_IPV6_TCP | \
     RTE_ETH_RSS_NONFRAG_IPV6_UDP)

/* From best to worst. */
enum spreading { SPREAD_WITH_OUR_KEY, SPREAD_WITH_ITS_KEY, SPREAD_NOT };

static bool refuse(const char *what, int code, struct error *error)
{
    return fail(error, "cannot %s: %s%s", what, rte_strerror(abs(code)), eal_errors());
}

bool ethdev_find(struct nic *nic, const char *devargs)
{
    char *name = xstrdup(devargs);
    struct rte_dev_iterator iterator;

    name[strcspn(name, ",")] = '\0';
    if (rte_eth_iterator_init(&iterator, name) == 0) {
        nic->port = rte_eth_iterator_next(&iterator);
        nic->has_port = nic->port < RTE_MAX_ETHPORTS;
        if (nic->has_port)
            rte_eth_iterator_cleanup(&iterator);
    }
    free(name);
    return nic->has_port;
}

bool ethdev_probe(struct nic *nic, const char *devargs, struct error *error)
{
    eal_forget_errors();
    if (rte_dev_probe(devargs) < 0 || !ethdev_find(nic, devargs))
        return fail(error, "DPDK cannot open it as a network device%s", eal_errors());
    return true;
}

/* These drivers spread frames over all their queues, so one left out would lose its share. */
static bool fills_every_queue(const struct rte_eth_dev_info *info)
{
    return strcmp(info->driver_name, "net_af_packet") == 0 ||
           strcmp(info->driver_name, "net_af_xdp") == 0;
}

static void count_queues(struct nic *nic, const struct rte_eth_dev_info *info)
{
    unsigned wanted = fills_every_queue(info) ? QUEUES_MAX : nic->platform->setup.workers;

    nic->rx_queues = RTE_MIN(wanted, (unsigned)info->max_rx_queues);
    nic->tx_queues = RTE_MIN(wanted, (unsigned)info->max_tx_queues);
}

static int configure(const struct nic *nic, const struct rte_eth_dev_info *info, unsigned mtu,
                     enum spreading spreading)
{
    struct rte_eth_conf conf = {
        .rxmode = {.mtu = mtu, .offloads = info->rx_offload_capa & RTE_ETH_RX_OFFLOAD_IPV4_CKSUM},
    };
    struct rte_eth_rss_conf *rss = &conf.rx_adv_conf.rss_conf;

    /* Fast free returns a queue's mbufs to one pool, and hand-offs mix them. */
    if (nic->platform->pools == 1)
        conf.txmode.offloads = info->tx_offload_capa & RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE;
    if (spreading != SPREAD_NOT) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        rss->rss_hf = info->flow_type_rss_offloads & RSS_TYPES;
    }
    if (spreading == SPREAD_WITH_OUR_KEY) {
        rss->rss_key = (uint8_t *)rss_key;
        rss->rss_key_len = info->hash_key_size;
    }
    return rte_eth_dev_configure(nic->port, nic_inlets(nic), nic->tx_queues, &conf);
}

static enum spreading best_spreading(const struct nic *nic, const struct rte_eth_dev_info *info)
{
    if (nic_inlets(nic) < 2 || !(info->flow_type_rss_offloads & RSS_TYPES))
        return SPREAD_NOT;
    return info->reta_size > 0 && info->hash_key_size > 0 && info->hash_key_size <= RSS_KEY_SIZE
               ? SPREAD_WITH_OUR_KEY
               : SPREAD_WITH_ITS_KEY;
}

static int set_up_queues(struct nic *nic)
{
    uint16_t rx_size = ETHDEV_DESCRIPTORS, tx_size = ETHDEV_DESCRIPTORS;
    int code = rte_eth_dev_adjust_nb_rx_tx_desc(nic->port, &rx_size, &tx_size);

    for (unsigned i = 0; code == 0 && i < RTE_MAX(nic_inlets(nic), nic->tx_queues); i++) {
        int node = nic->queues[i].node;

        nic->queues[i].port = nic->port;
        if (i < nic_inlets(nic))
            code = rte_eth_rx_queue_setup(nic->port, i, rx_size, node, NULL, nic->queues[i].mbufs);
        if (code == 0 && i < nic->tx_queues)
            code = rte_eth_tx_queue_setup(nic->port, i, tx_size, node, NULL);
    }
    return code;
}

static bool load_reta(const struct nic *nic, unsigned size)
{
    struct ownership *ownership = xcalloc(1, sizeof(*ownership));
    struct rte_eth_rss_reta_entry64 *groups =
        xcalloc(size / RTE_ETH_RETA_GROUP_SIZE + 1, sizeof(*groups));

    ownership_init(ownership, nic->platform->setup.workers);
    for (unsigned i = 0; i < size; i++) {
        struct rte_eth_rss_reta_entry64 *group = &groups[i / RTE_ETH_RETA_GROUP_SIZE];

        group->mask |= RTE_BIT64(i % RTE_ETH_RETA_GROUP_SIZE);
        group->reta[i % RTE_ETH_RETA_GROUP_SIZE] = ownership->reta[i % RETA_SIZE] % nic->rx_queues;
    }

    bool loaded = rte_eth_dev_rss_reta_update(nic->port, groups, size) == 0;

    free(groups);
    free(ownership);
    return loaded;
}

/* Some drivers learn the size of their table only as they start. */
static bool steer(const struct nic *nic)
{
    struct rte_eth_dev_info info;

    return rte_eth_dev_info_get(nic->port, &info) == 0 && load_reta(nic, info.reta_size);
}

/* Only a table of ours keeps other traffic out of the host's queue. Leaves it stopped if false. */
static bool start_with_host_queue(struct nic *nic, const struct rte_eth_dev_info *info,
                                  unsigned mtu)
{
    if (!nic->serves_host || nic->rx_queues >= info->max_rx_queues || nic->rx_queues >= QUEUES_MAX)
        return false;
    nic->has_host_queue = true;
    if (best_spreading(nic, info) == SPREAD_WITH_OUR_KEY &&
        configure(nic, info, mtu, SPREAD_WITH_OUR_KEY) == 0 && steering_is_offered(nic->port) &&
        set_up_queues(nic) == 0 && rte_eth_dev_start(nic->port) == 0) {
        nic->rss = steer(nic);
        if (nic->rss)
            return true;
        rte_eth_dev_stop(nic->port);
    }
    nic->has_host_queue = false;
    return false;
}

static bool start_plainly(struct nic *nic, const struct rte_eth_dev_info *info, unsigned mtu,
                          struct error *error)
{
    enum spreading spreading = best_spreading(nic, info);
    int code;

    eal_forget_errors();
    while ((code = configure(nic, info, mtu, spreading)) != 0 && spreading != SPREAD_NOT)
        spreading++;
    if (code != 0)
        return fail(error, "the device refuses %u queues with an MTU of %u%s", nic->rx_queues, mtu,
                    eal_errors());
    code = set_up_queues(nic);
    if (code != 0)
        return refuse("set up its queues", code, error);
    code = rte_eth_dev_start(nic->port);
    if (code != 0)
        return refuse("start it", code, error);
    nic->rss = spreading == SPREAD_WITH_OUR_KEY && steer(nic);
    return true;
}

bool ethdev_start(struct nic *nic, unsigned mtu, struct error *error)
{
    struct rte_eth_dev_info info;
    int code = rte_eth_dev_info_get(nic->port, &info);

    if (code != 0)
        return refuse("read what the device offers", code, error);
    count_queues(nic, &info);
    if (!start_with_host_queue(nic, &info, mtu) && !start_plainly(nic, &info, mtu, error))
        return false;
    rte_eth_macaddr_get(nic->port, (struct rte_ether_addr *)&nic->mac);
    return true;
}

bool ethdev_link_is_up(const struct nic *nic)
{
    struct rte_eth_link link;

    return rte_eth_link_get_nowait(nic->port, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
}

void ethdev_status(struct nic *nic, struct device_status *status)
{
    struct rte_eth_dev_info info;
    struct rte_eth_link link;
    struct rte_eth_stats stats;

    if (rte_eth_dev_info_get(nic->port, &info) == 0)
        status->driver = info.driver_name;
    if (rte_eth_link_get_nowait(nic->port, &link) == 0 &&
        link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN)
        status->speed_mbps = link.link_speed;
    if (rte_eth_stats_get(nic->port, &stats) != 0)
        return;
    status->rx_packets = stats.ipackets;
    status->rx_bytes = stats.ibytes;
    status->rx_missed = stats.imissed;
    status->rx_errors = stats.ierrors;
    status->rx_no_buffer = stats.rx_nombuf;
    status->tx_packets = stats.opackets;
    status->tx_bytes = stats.obytes;
    status->tx_errors = stats.oerrors;
}

void ethdev_close(struct nic *nic)
{
    if (!nic->has_port)
        return;
    rte_eth_dev_stop(nic->port);
    rte_eth_dev_close(nic->port);
}
