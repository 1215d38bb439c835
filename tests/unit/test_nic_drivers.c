/*
 * Setting up cards that nobody has here. Each row has what DPDK 22.11's source says of a driver,
 * and the functions below play it in front of the null device. Bonds are DPDK's own.
 */
#include <dlfcn.h>

#include <rte_eth_bond.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_thash.h>

#include "compiling.h"
#include "io/device/nic.h"

enum { TABLE_MAX = 512, FLOWS = 512 };

#define PORT_TYPES                                                                                \
    (RTE_ETH_RSS_NONFRAG_IPV4_TCP | RTE_ETH_RSS_NONFRAG_IPV4_UDP | RTE_ETH_RSS_NONFRAG_IPV6_TCP | \
     RTE_ETH_RSS_NONFRAG_IPV6_UDP)
#define ALL_TYPES (RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP | RTE_ETH_RSS_L3_SRC_ONLY)

struct driver {
    const char *name;
    unsigned key_size, table_size, queues;
    uint64_t types;
    uint16_t queues_granted; /* if fewer than it offers */
    bool powers_of_two;      /* it starts only with so many queues */
    bool table_shrinks;    /* once started, to as many slots as queues, if that is a power of two */
    bool table_comes_late; /* it has no slots until it is configured */
    bool keeps_its_mac;
    bool keeps_its_key; /* and does not say so */
    bool mtu_by_call, no_rules;
};

static const struct driver
    ixgbe = {"net_ixgbe", 40, 128, 64, .types = ALL_TYPES},
    ixgbe_82599_vf = {"net_ixgbe_vf", 40, 0, 4, ALL_TYPES, .powers_of_two = true, .no_rules = true},
    ixgbe_x550_vf = {"net_ixgbe_vf", 40, 64, 4, ALL_TYPES, .powers_of_two = true, .no_rules = true},
    i40e = {"net_i40e", 52, 512, 320, .types = PORT_TYPES | RTE_ETH_RSS_FRAG_IPV4},
    ice = {"net_ice", 52, 512, 256, .types = ALL_TYPES},
    ice_safe_mode = {"net_ice", 52, 512, 256, .types = 0},
    iavf = {"net_iavf", 52, 64, 256, ALL_TYPES, .queues_granted = 16},
    mlx5 = {"mlx5_pci", 40, 512, 1024, ALL_TYPES, .table_shrinks = true},
    bnxt = {"net_bnxt", 40, 64, 64, ALL_TYPES, .table_comes_late = true},
    untrusted_vf = {"net_iavf", 52, 64, 16, ALL_TYPES, .keeps_its_mac = true},
    ena = {"net_ena", 40, 128, 8, PORT_TYPES, .mtu_by_call = true, .no_rules = true},
    ena_fixed_key = {"net_ena", 40, 128, 8, PORT_TYPES, .keeps_its_key = true, .no_rules = true},
    virtio = {"net_virtio", 40, 128, 8, ALL_TYPES, .no_rules = true};

/* DPDK's functions take no context. */
static struct card {
    const struct driver *driver;
    unsigned queues, mtu, table_size, blocking_queues;
    uint32_t key[RSS_KEY_SIZE / sizeof(uint32_t)];
    uint16_t table[TABLE_MAX];
    bool promiscuous;
} cards[RTE_MAX_ETHPORTS];

static struct platform platform;
static struct config *config;
static struct nic nic;

static bool is_bond(uint16_t port)
{
    char name[RTE_ETH_NAME_MAX_LEN];

    return rte_eth_dev_get_name_by_port(port, name) == 0 && strstr(name, "bonding");
}

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

int rte_eth_dev_info_get(uint16_t port, struct rte_eth_dev_info *info)
{
    const struct card *card = &cards[port];

    if (is_bond(port))
        return REAL(rte_eth_dev_info_get)(port, info);
    *info = (struct rte_eth_dev_info){
        .driver_name = card->driver->name,
        .min_mtu = RTE_ETHER_MIN_MTU,
        .max_mtu = 9000,
        .max_rx_pktlen = 9018,
        .max_rx_queues = card->driver->queues,
        .max_tx_queues = card->driver->queues,
        .rx_desc_lim = {.nb_max = 4096, .nb_align = 1},
        .tx_desc_lim = {.nb_max = 4096, .nb_align = 1},
        .hash_key_size = card->driver->key_size,
        .reta_size = card->driver->table_comes_late && !card->queues ? 0 : card->table_size,
        .flow_type_rss_offloads = card->driver->types,
    };
    return 0;
}

int rte_eth_dev_configure(uint16_t port_id, uint16_t nb_rx_queue, uint16_t nb_tx_queue,
                          const struct rte_eth_conf *eth_conf)
{
    const struct rte_eth_rss_conf *rss = &eth_conf->rx_adv_conf.rss_conf;
    struct card *card = &cards[port_id];

    if (is_bond(port_id))
        return REAL(rte_eth_dev_configure)(port_id, nb_rx_queue, nb_tx_queue, eth_conf);
    assert_int_equal(rss->rss_hf & (~card->driver->types | RTE_ETH_RSS_L3_SRC_ONLY), 0);
    if (card->driver->queues_granted &&
        RTE_MAX(nb_rx_queue, nb_tx_queue) > card->driver->queues_granted)
        return -EINVAL;
    assert_int_equal(rss->rss_hf & PORT_TYPES,
                     nb_rx_queue > 1 ? card->driver->types & PORT_TYPES : 0);
    memset(card->key, 0x35, sizeof(card->key));
    if (rss->rss_key && !card->driver->keeps_its_key) {
        assert_int_equal(rss->rss_key_len, card->driver->key_size);
        memcpy(card->key, rss->rss_key, rss->rss_key_len);
    }
    card->queues = nb_rx_queue;
    card->mtu = card->driver->mtu_by_call ? RTE_ETHER_MTU : eth_conf->rxmode.mtu;
    return 0;
}

int rte_eth_dev_set_mtu(uint16_t port, uint16_t mtu)
{
    if (!cards[port].driver->mtu_by_call)
        return nic.bond ? 0 : -EBUSY;
    cards[port].mtu = mtu;
    return 0;
}

int rte_eth_rx_queue_setup(uint16_t port_id, uint16_t rx_queue_id, uint16_t nb_rx_desc,
                           unsigned socket_id, const struct rte_eth_rxconf *rx_conf,
                           struct rte_mempool *mb_pool)
{
    if (is_bond(port_id))
        return REAL(rte_eth_rx_queue_setup)(port_id, rx_queue_id, nb_rx_desc, socket_id, rx_conf,
                                            mb_pool);
    cards[port_id].blocking_queues += !rx_conf || !rx_conf->rx_drop_en;
    return 0;
}

int rte_eth_tx_queue_setup(uint16_t port_id, uint16_t tx_queue_id, uint16_t nb_tx_desc,
                           unsigned socket_id, const struct rte_eth_txconf *tx_conf)
{
    if (is_bond(port_id))
        return REAL(rte_eth_tx_queue_setup)(port_id, tx_queue_id, nb_tx_desc, socket_id, tx_conf);
    return 0;
}

/* The null device behind it stays stopped, so its link is down, as a real card's is at first. */
int rte_eth_dev_start(uint16_t port)
{
    struct card *card = &cards[port];

    if (is_bond(port))
        return REAL(rte_eth_dev_start)(port);
    if (card->driver->powers_of_two && !rte_is_power_of_2(card->queues))
        return -EIO;
    if (card->driver->table_shrinks && rte_is_power_of_2(card->queues))
        card->table_size = card->queues;
    return 0;
}

int rte_eth_dev_rss_reta_update(uint16_t port_id, struct rte_eth_rss_reta_entry64 *reta_conf,
                                uint16_t reta_size)
{
    struct card *card = &cards[port_id];

    if (is_bond(port_id))
        return REAL(rte_eth_dev_rss_reta_update)(port_id, reta_conf, reta_size);
    if (reta_size != card->table_size && !card->driver->table_shrinks)
        return -EINVAL;
    card->table_size = reta_size;
    for (unsigned i = 0; i < reta_size; i++) {
        assert_true(reta_conf[i / 64].mask & RTE_BIT64(i % 64));
        card->table[i] = reta_conf[i / 64].reta[i % 64];
    }
    return 0;
}

int rte_eth_dev_default_mac_addr_set(uint16_t port_id, struct rte_ether_addr *mac_addr)
{
    if (cards[port_id].driver->keeps_its_mac)
        return -EPERM;
    return REAL(rte_eth_dev_default_mac_addr_set)(port_id, mac_addr);
}

/* The null device is always promiscuous. */
int rte_eth_promiscuous_enable(uint16_t port_id)
{
    cards[port_id].promiscuous = true;
    return is_bond(port_id) ? REAL(rte_eth_promiscuous_enable)(port_id) : 0;
}

int rte_eth_allmulticast_enable(uint16_t port_id __rte_unused)
{
    return 0;
}

int rte_flow_validate(uint16_t port, const struct rte_flow_attr *attr __rte_unused,
                      const struct rte_flow_item pattern[] __rte_unused,
                      const struct rte_flow_action actions[] __rte_unused,
                      struct rte_flow_error *error __rte_unused)
{
    return cards[port].driver->no_rules ? -ENOSYS : 0;
}

static bool plug_as(const struct driver *driver, bool bonded, unsigned workers, unsigned mtu,
                    struct error *error)
{
    static unsigned serial;
    char *device = bonded ? xasprintf("{mode: lacp, bond: ['vdev:net_null%u', 'vdev:net_null%u']}",
                                      serial, serial + 1)
                          : xasprintf("'vdev:net_null%u'", serial);
    char *text =
        xasprintf("ports: {wan: {device: %s, mtu: %u, addresses: [192.0.2.1/24]}}", device, mtu);

    serial += 2;
    for (size_t i = 0; i < ARRAY_SIZE(cards); i++)
        cards[i] = (struct card){.driver = driver, .table_size = driver->table_size};
    platform.setup.workers = workers;
    platform.setup.reta_size = 0;
    config = config_of(text);
    free(text);
    free(device);
    if (!nic_open(&nic, config, &config->ports.items[0], &platform, error))
        return false;
    rss_agree(&platform.setup, &nic, 1);
    return true;
}

static bool plug(const struct driver *driver, unsigned workers, unsigned mtu, struct error *error)
{
    return plug_as(driver, false, workers, mtu, error);
}

static void must_bond(const struct driver *driver, unsigned workers)
{
    struct error error;

    if (!plug_as(driver, true, workers, RTE_ETHER_MTU, &error))
        fail_msg("a bond of %s: %s", driver->name, error.text);
}

/* A bond's members are the two ports after it. */
static struct card *card_of(unsigned member)
{
    return &cards[nic.bond ? nic.port + 1 + member : nic.port];
}

static void must_plug(const struct driver *driver, unsigned workers, unsigned mtu)
{
    struct error error;

    if (!plug(driver, workers, mtu, &error))
        fail_msg("%s with %u workers: %s", driver->name, workers, error.text);
}

static void unplug(void)
{
    nic_close(&nic);
    if (nic.kind == &bond_nic)
        rte_eth_bond_free("net_bonding9000");
    config_free(config);
}

/* A datagram from this port, on the queue that the card's key and table choose. */
static void receive(uint16_t port)
{
    const struct card *card = card_of(port % 2);
    struct rte_mbuf *frame = rte_pktmbuf_alloc(platform.setup.worker[0].mbufs);
    struct {
        struct rte_ether_hdr ethernet;
        struct rte_ipv4_hdr ip;
        struct rte_udp_hdr udp;
    } bytes = {.ethernet.ether_type = htons(RTE_ETHER_TYPE_IPV4),
               .ip = {.version_ihl = RTE_IPV4_VHL_DEF,
                      .next_proto_id = IPPROTO_UDP,
                      .src_addr = htonl(0xc0000207),
                      .dst_addr = htonl(0xcb00710a)},
               .udp = {.src_port = htons(port), .dst_port = htons(53)}};
    uint32_t input[] = {0xc0000207, 0xcb00710a, (uint32_t)port << 16 | 53};
    uint32_t hash = rte_softrss(input, ARRAY_SIZE(input), (const uint8_t *)card->key);

    memcpy(rte_pktmbuf_append(frame, sizeof(bytes)), &bytes, sizeof(bytes));
    rss_sample(&nic.queues[card->table[hash % card->table_size]], &frame, 1);
    rte_pktmbuf_free(frame);
}

static struct device_status after_traffic(void)
{
    struct device_status status;

    for (unsigned flow = 0; nic.rss.loaded && flow < FLOWS; flow++) {
        rss_watch(&nic);
        receive(1024 + 97 * flow);
    }
    nic_status(&nic, &status);
    return status;
}

TEST(each_card_gets_the_most_queues_that_it_takes_and_hashes_as_predicted)
{
    static const struct {
        const struct driver *driver;
        unsigned workers, queues;
        bool rss, host_queue;
    } rows[] = {
        {&ixgbe, 6, 6, true, true},
        {&ixgbe_82599_vf, 3, 2, false, false},
        {&ixgbe_x550_vf, 3, 2, true, false},
        {&ixgbe_x550_vf, 4, 4, true, false},
        {&i40e, 12, 12, true, true},
        {&ice, 63, 63, true, true},
        {&ice_safe_mode, 4, 4, false, false},
        {&iavf, 6, 6, true, true},
        {&iavf, 16, 16, true, false},
        {&iavf, 20, 16, true, false},
        {&mlx5, 3, 3, true, true},
        {&mlx5, 7, 7, true, true},
        {&bnxt, 6, 6, true, true},
        {&ena, 5, 5, true, false},
        {&ena, 12, 8, true, false},
        {&virtio, 3, 3, true, false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        must_plug(rows[i].driver, rows[i].workers, 9000);

        struct device_status status = after_traffic();

        print_message("%s with %u workers\n", rows[i].driver->name, rows[i].workers);
        assert_int_equal(status.queues, rows[i].queues);
        assert_int_equal(card_of(0)->queues, rows[i].queues + rows[i].host_queue);
        assert_int_equal(status.rss, rows[i].rss);
        assert_int_equal(status.rss_checked > FLOWS / 2, rows[i].rss);
        assert_int_equal(status.rss_misplaced, 0);
        assert_int_equal(card_of(0)->mtu, 9000);
        assert_int_equal(card_of(0)->blocking_queues, 0);
        unplug();
    }
}

TEST(a_bond_has_the_ways_of_its_members)
{
    const struct driver *drivers[] = {&ixgbe, &i40e, &bnxt, &mlx5};

    for (size_t i = 0; i < ARRAY_SIZE(drivers); i++) {
        must_bond(drivers[i], 3);

        struct device_status status = after_traffic();

        print_message("a bond of %s\n", drivers[i]->name);
        assert_true(status.rss && nic.has_host_queue);
        assert_in_range(status.rss_checked, FLOWS / 2, FLOWS);
        assert_int_equal(status.rss_misplaced, 0);
        assert_int_equal(nic.flow_rules.by_protocol, drivers[i] == &i40e);
        assert_true(nic.flow_rules.lacp);
        unplug();
    }
}

TEST(members_take_the_bonds_frames_before_their_links_are_up)
{
    struct mac mac;

    must_bond(&ixgbe, 2);
    assert_false(nic.link_up);
    assert_int_equal(rte_eth_macaddr_get(nic.port + 2, (struct rte_ether_addr *)&mac), 0);
    assert_memory_equal(&mac, &nic.mac, sizeof(mac));
    assert_false(card_of(1)->promiscuous);
    unplug();

    must_bond(&untrusted_vf, 2);
    assert_true(card_of(1)->promiscuous);
    unplug();
}

TEST(a_card_that_keeps_its_key_is_found_out)
{
    must_plug(&ena_fixed_key, 4, RTE_ETHER_MTU);
    assert_true(nic.rss.loaded);

    struct device_status status = after_traffic();

    assert_false(status.rss);
    assert_in_range(status.rss_misplaced, status.rss_checked / 2, status.rss_checked);
    unplug();
}

TEST(workers_look_at_no_more_frames_than_are_wanted)
{
    must_plug(&ixgbe, 2, RTE_ETHER_MTU);
    for (unsigned round = 0; round < 5; round++)
        rss_watch(&nic);
    for (unsigned flow = 0; flow < FLOWS; flow++)
        receive(1024 + flow);
    assert_int_equal(rss_counts(&nic).checked, 2 * 8);
    unplug();
}

TEST(an_mtu_beyond_the_cards_is_named)
{
    struct error error;

    assert_false(plug(&ena, 2, 9001, &error));
    assert_non_null(strstr(error.text, "takes an `mtu` from 68 to 9000, not 9001"));
    unplug();
}

static int start_dpdk(void **state __rte_unused)
{
    struct config *small = config_of("memory: {flows: 1024}\n" PORTS);
    struct platform_plan plan = {.config = small, .hugepages = HUGEPAGES_OFF};
    struct error error;

    if (!platform_start(&platform, &plan, &error))
        fail_msg("%s", error.text);
    for (unsigned worker = 1; worker < WORKERS_MAX; worker++)
        platform.setup.worker[worker] = platform.setup.worker[0];
    config_free(small);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_card_gets_the_most_queues_that_it_takes_and_hashes_as_predicted),
        cmocka_unit_test(a_bond_has_the_ways_of_its_members),
        cmocka_unit_test(members_take_the_bonds_frames_before_their_links_are_up),
        cmocka_unit_test(a_card_that_keeps_its_key_is_found_out),
        cmocka_unit_test(workers_look_at_no_more_frames_than_are_wanted),
        cmocka_unit_test(an_mtu_beyond_the_cards_is_named),
    };

    return cmocka_run_group_tests(tests, start_dpdk, NULL);
}
