/* The host's queue on DPDK's null device, which has an RSS table. Its rules are a stand-in. */
#include <dlfcn.h>

#include <rte_ethdev.h>
#include <rte_flow.h>

#include "compiling.h"
#include "io/device/nic.h"

enum { RULES_MAX = 16, WORKERS = 2 };

#define WITH_ADDRESSES(list)  \
    "workers: [0, 1]\n"       \
    "memory: {flows: 1024}\n" \
    "ports:\n"                \
    "  wan: {device: 'vdev:net_null0', addresses: [" list "]}\n"
#define PLAIN WITH_ADDRESSES("192.0.2.1/24")

struct rte_flow {
    char text[96]; /* empty if free */
};

/* DPDK's functions below take no context. */
static struct card {
    struct rte_flow rules[RULES_MAX];
    unsigned room, created;
    bool has_no_rules, is_i40e;
} card;

static struct platform platform;
static struct rig rig;
static struct nic nic;

/* The null device takes a key, but does not say so. */
int rte_eth_dev_info_get(uint16_t port, struct rte_eth_dev_info *info)
{
    __typeof__(&rte_eth_dev_info_get) real = dlsym(RTLD_NEXT, "rte_eth_dev_info_get");
    int code = real(port, info);

    info->hash_key_size = 40;
    if (card.is_i40e)
        info->driver_name = "net_i40e";
    return code;
}

int rte_flow_validate(uint16_t port __rte_unused, const struct rte_flow_attr *attr __rte_unused,
                      const struct rte_flow_item pattern[] __rte_unused,
                      const struct rte_flow_action actions[] __rte_unused,
                      struct rte_flow_error *error __rte_unused)
{
    return card.has_no_rules ? -ENOSYS : 0;
}

static void describe(FILE *out, const struct rte_flow_item *item)
{
    const struct rte_flow_item_eth *eth = item->spec, *eth_mask = item->mask;
    const struct rte_flow_item_vlan *vlan = item->spec, *vlan_mask = item->mask;
    const struct rte_flow_item_ipv4 *ipv4 = item->spec, *ipv4_mask = item->mask;
    const struct rte_flow_item_ipv6 *ipv6 = item->spec, *ipv6_mask = item->mask;
    struct addr dst, mask;

    if (item->type == RTE_FLOW_ITEM_TYPE_ETH) {
        if (eth)
            fprintf(out, "type %x", ntohs(eth->hdr.ether_type & eth_mask->hdr.ether_type));
    } else if (item->type == RTE_FLOW_ITEM_TYPE_VLAN) {
        fprintf(out, "vlan %u ", ntohs(vlan->hdr.vlan_tci & vlan_mask->hdr.vlan_tci));
        if (vlan_mask->hdr.eth_proto)
            fprintf(out, "type %x", ntohs(vlan->hdr.eth_proto & vlan_mask->hdr.eth_proto));
    } else if (item->type == RTE_FLOW_ITEM_TYPE_TCP || item->type == RTE_FLOW_ITEM_TYPE_UDP) {
        fputs(item->type == RTE_FLOW_ITEM_TYPE_TCP ? " tcp" : " udp", out);
    } else if (item->type == RTE_FLOW_ITEM_TYPE_IPV4) {
        dst = addr_from_ipv4(ipv4->hdr.dst_addr & ipv4_mask->hdr.dst_addr);
        fputs(addr_text(&dst).text, out);
    } else {
        assert_int_equal(item->type, RTE_FLOW_ITEM_TYPE_IPV6);
        memcpy(&dst, &ipv6->hdr.dst_addr, sizeof(dst));
        memcpy(&mask, &ipv6_mask->hdr.dst_addr, sizeof(mask));
        assert_true((mask.halves[0] & mask.halves[1]) == UINT64_MAX);
        fputs(addr_text(&dst).text, out);
    }
}

struct rte_flow *rte_flow_create(uint16_t port, const struct rte_flow_attr *attr,
                                 const struct rte_flow_item pattern[],
                                 const struct rte_flow_action actions[],
                                 struct rte_flow_error *error)
{
    assert_true(port == nic.port && attr->ingress);
    assert_int_equal(actions[0].type, RTE_FLOW_ACTION_TYPE_QUEUE);
    assert_int_equal(((const struct rte_flow_action_queue *)actions[0].conf)->index, WORKERS);
    assert_int_equal(actions[1].type, RTE_FLOW_ACTION_TYPE_END);
    for (struct rte_flow *rule = card.rules; rule < card.rules + card.room; rule++) {
        if (rule->text[0])
            continue;

        FILE *out = fmemopen(rule->text, sizeof(rule->text), "w");

        for (; pattern->type != RTE_FLOW_ITEM_TYPE_END; pattern++)
            describe(out, pattern);
        fclose(out);
        card.created++;
        return rule;
    }
    error->message = "the table is full";
    return NULL;
}

int rte_flow_destroy(uint16_t port __rte_unused, struct rte_flow *flow,
                     struct rte_flow_error *error __rte_unused)
{
    assert_true(flow->text[0]);
    flow->text[0] = '\0';
    return 0;
}

static void assert_rules(const char *expected)
{
    char found[RULES_MAX * 100] = "";
    struct device_status status;

    for (const struct rte_flow *rule = card.rules; rule < card.rules + RULES_MAX; rule++)
        if (rule->text[0])
            snprintf(found + strlen(found), sizeof(found) - strlen(found), "%s;", rule->text);
    assert_string_equal(found, expected);
    nic_status(&nic, &status);
    assert_int_equal(status.host_queue, *expected != '\0');
}

/* The device is that of the first port by name. */
static void load(const char *text)
{
    struct error error;

    rig_load(&rig, text);
    for (uint32_t i = 0; i < rig.snapshot->port_count; i++)
        rig.snapshot->ports[i].has_host = rig.config->ports.items[i].host_interface != NULL;
    if (!nic.kind && !nic_open(&nic, rig.config, &rig.config->ports.items[0], &platform, &error))
        fail_msg("%s", error.text);
    nic_follow(&nic, rig.snapshot);
}

static struct rte_eth_dev_info device_info(void)
{
    struct rte_eth_dev_info info;

    assert_int_equal(rte_eth_dev_info_get(nic.port, &info), 0);
    return info;
}

TEST(the_queue_is_one_more_and_outside_the_table)
{
    struct rte_eth_rss_reta_entry64 groups[2] = {{.mask = UINT64_MAX}, {.mask = UINT64_MAX}};
    unsigned used = 0;

    load(PLAIN);
    assert_int_equal(device_info().nb_rx_queues, WORKERS + 1);
    assert_int_equal(nic_rx_sources(&nic), WORKERS + 1);
    assert_int_equal(rte_eth_dev_rss_reta_query(nic.port, groups, 128), 0);
    for (unsigned i = 0; i < 128; i++)
        used |= 1U << groups[i / 64].reta[i % 64];
    assert_int_equal(used, (1U << WORKERS) - 1);
    assert_rules("type 806;192.0.2.1;");
}

TEST(rules_cover_both_families_and_the_devices_vlans)
{
    load(WITH_ADDRESSES(
        "'2001:db8::12:3456/64', '2001:db8:1::12:3456/64'") "  wan300: {device: {parent: wan, "
                                                            "vlan: "
                                                            "300}, addresses: [10.0.0.1/24]}\n"
                                                            "  wan9: {device: {parent: wan, vlan: "
                                                            "9}, addresses: [10.1.0.1/24], "
                                                            "host-interface: none}\n"
                                                            "  yard: {device: 'tap:other', "
                                                            "addresses: [10.2.0.1/24]}\n");

    char *expected = xasprintf("type 806;2001:db8::12:3456;ff02::1:ff12:3456;%s;"
                               "2001:db8:1::12:3456;vlan 300 type 806;vlan 300 10.0.0.1;",
                               addr_text(&rig.snapshot->ports[0].link_local).text);

    assert_rules(expected);
    free(expected);
}

TEST(a_reload_changes_only_what_differs_and_spares_addresses_of_services_and_pools)
{
    load(WITH_ADDRESSES("192.0.2.1/24, 192.0.2.2/24, 192.0.2.3/24"));
    assert_rules("type 806;192.0.2.1;192.0.2.2;192.0.2.3;");
    load(WITH_ADDRESSES(
        "192.0.2.1/24, 192.0.2.2/24, 192.0.2.3/24, 192.0.2.4/24") "pools: {local: {addresses: "
                                                                  "[192.0.2.2]}}\n"
                                                                  "services: {web: {listen: "
                                                                  "'192.0.2.3:80', pool: local, "
                                                                  "backends: [192.0.2.11]}}\n");
    assert_rules("type 806;192.0.2.1;192.0.2.4;");
    assert_int_equal(card.created, 5);
}

TEST(a_refusal_leaves_no_rule_until_a_reload_fits)
{
    card.room = 2;
    load(PLAIN);
    load(WITH_ADDRESSES("192.0.2.1/24, 192.0.2.2/24"));
    assert_rules("");
    load(PLAIN);
    assert_rules("type 806;192.0.2.1;");
}

TEST(i40e_gets_a_rule_for_each_protocol)
{
    card.is_i40e = true;
    load(PLAIN);
    assert_rules("type 806;192.0.2.1;192.0.2.1 tcp;192.0.2.1 udp;");
}

TEST(lacp_gets_a_rule_that_outlasts_reloads)
{
    load(PLAIN);
    nic.flow_rules.lacp = true;
    load(PLAIN);
    load(WITH_ADDRESSES("192.0.2.1/24, 192.0.2.2/24"));
    assert_rules("type 806;192.0.2.1;type 8809;192.0.2.2;");
}

TEST(a_driver_without_rules_gets_no_queue)
{
    card.has_no_rules = true;
    load(PLAIN);
    assert_int_equal(device_info().nb_rx_queues, WORKERS);
    assert_true(nic.rss.loaded);
    assert_rules("");
}

static int plug(void **state __rte_unused)
{
    card = (struct card){.room = RULES_MAX};
    rig = (struct rig){0};
    nic = (struct nic){0};
    return 0;
}

static int unplug(void **state __rte_unused)
{
    struct rte_device *device = device_info().device;

    nic_close(&nic);
    rig_free(&rig);
    for (unsigned i = 0; i < RULES_MAX; i++)
        assert_string_equal(card.rules[i].text, "");
    return rte_dev_remove(device);
}

static int start_dpdk(void **state __rte_unused)
{
    struct config *config = config_of(PLAIN);
    struct platform_plan plan = {.config = config, .hugepages = HUGEPAGES_OFF};
    struct error error;

    if (!platform_start(&platform, &plan, &error))
        fail_msg("%s", error.text);
    config_free(config);
    return 0;
}

#define ON_A_CARD(test) cmocka_unit_test_setup_teardown(test, plug, unplug)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_A_CARD(the_queue_is_one_more_and_outside_the_table),
        ON_A_CARD(rules_cover_both_families_and_the_devices_vlans),
        ON_A_CARD(a_reload_changes_only_what_differs_and_spares_addresses_of_services_and_pools),
        ON_A_CARD(a_refusal_leaves_no_rule_until_a_reload_fits),
        ON_A_CARD(i40e_gets_a_rule_for_each_protocol),
        ON_A_CARD(lacp_gets_a_rule_that_outlasts_reloads),
        ON_A_CARD(a_driver_without_rules_gets_no_queue),
    };

    return cmocka_run_group_tests(tests, start_dpdk, NULL);
}
