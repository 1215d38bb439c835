/*
 * Several DPDK ports as one, by DPDK's bonding driver. Queue N of the bond is queue N of every
 * member, and its bursts take no lock. LACP itself runs on the EAL's interrupt thread, and trades
 * frames with the bursts over a pair of multi-producer rings for each member.
 */
#include "bond.h"

#include <rte_errno.h>
#include <rte_eth_bond.h>
#include <rte_eth_bond_8023ad.h>
#include <rte_ethdev.h>
#include <rte_version.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/config/words.h"

#include "io/eal/eal.h"

#if RTE_VERSION < RTE_VERSION_NUM(23, 11, 0, 0)
#define rte_eth_bond_member_add rte_eth_bond_slave_add
#define rte_eth_bond_member_remove rte_eth_bond_slave_remove
#define rte_eth_bond_8023ad_member_info rte_eth_bond_8023ad_slave_info
#endif

struct bond {
    enum bond_mode mode;
    unsigned count;
    struct member {
        struct nic nic;          /* its name is the whole device, as the file has it */
        enum member_state state; /* as last logged */
    } members[BOND_MEMBERS_MAX];
};

const char *member_state_name(enum member_state state)
{
    static const char *const names[] = {[MEMBER_DOWN] = "down",
                                        [MEMBER_NEGOTIATING] = "negotiating",
                                        [MEMBER_STANDBY] = "standby",
                                        [MEMBER_ACTIVE] = "active"};

    return names[state];
}

struct nic *nic_card(struct nic *nic, unsigned index)
{
    if (!nic->bond)
        return index == 0 ? nic : NULL;
    return index < nic->bond->count ? &nic->bond->members[index].nic : NULL;
}

static bool join(const struct nic *nic, const struct nic *card, struct error *error)
{
    eal_forget_errors();
    return rte_eth_bond_member_add(nic->port, card->port) == 0 ||
           fail(error, "member %s cannot join%s", card->name, eal_errors());
}

static bool add_member(struct nic *nic, const struct config_device *device, struct error *error)
{
    struct nic *card = &nic->bond->members[nic->bond->count++].nic;
    struct error cause;

    *card = (struct nic){
        .port_name = nic->port_name, .name = config_device_text(device), .platform = nic->platform};
    if (!ethdev_claim(card, device, &cause))
        return fail(error, "member %s: %s", card->name, cause.text);
    return join(nic, card, error);
}

/*
 * Under LACP the driver gives the bond's MAC only to members whose link is up by then (DPDK bug
 * 1426), and a real card's is not. Nor does it help a member that may not change its MAC.
 */
static void share_mac(struct nic *nic, const struct nic *card)
{
    struct rte_ether_addr *wanted = (struct rte_ether_addr *)&nic->mac, own;

    if (rte_eth_macaddr_get(card->port, &own) == 0 && rte_is_same_ether_addr(&own, wanted))
        return;
    if (rte_eth_dev_default_mac_addr_set(card->port, wanted) == 0)
        return;
    nic->promiscuous = ethdev_accept_all(nic);
    if (rte_eth_promiscuous_get(card->port) != 1)
        log_warning("port %s: member %s takes no other MAC and has no promiscuous mode, so frames "
                    "for %s may not arrive there",
                    nic->port_name, card->name, mac_text(&nic->mac).text);
}

static bool create(struct nic *nic, struct error *error)
{
    bool is_lacp = nic->bond->mode == BOND_LACP;
    char name[RTE_ETH_NAME_MAX_LEN];

    snprintf(name, sizeof(name), "net_bonding%u", OWN_VDEV_NUMBER(nic));
    eal_forget_errors();

    int port = rte_eth_bond_create(name, is_lacp ? BONDING_MODE_8023AD : BONDING_MODE_ACTIVE_BACKUP,
                                   nic->platform->node[0]);

    if (port < 0)
        return fail(error, "DPDK cannot create a bond%s", eal_errors());
    nic->port = port;
    nic->has_port = true;
    nic->needs_lacp_tick = nic->flow_rules.lacp = is_lacp;
    /* By MACs, the default, all that goes to one router would take one member. */
    rte_eth_bond_xmit_policy_set(nic->port, BALANCE_XMIT_POLICY_LAYER34);
    return true;
}

static bool open_bond(struct nic *nic, const struct config_device *device, struct error *error)
{
    nic->bond = xcalloc(1, sizeof(*nic->bond));
    nic->bond->mode = device->mode;
    if (!create(nic, error))
        return false;
    for (size_t i = 0; i < device->members.count; i++)
        if (!add_member(nic, &device->members.items[i], error))
            return false;
    if (!ethdev_start(nic, error))
        return false;
    /* The driver would take another MAC once all members had left to be reset. */
    rte_eth_bond_mac_address_set(nic->port, (struct rte_ether_addr *)&nic->mac);
    for (unsigned i = 0; i < nic->bond->count && device->mode == BOND_LACP; i++)
        share_mac(nic, nic_card(nic, i));
    return true;
}

/* The driver complains that the member is not stopped, which it cannot be while workers use it. */
void bond_remove_member(struct nic *nic, struct nic *card)
{
    eal_log_openly(false);
    rte_eth_bond_member_remove(nic->port, card->port);
    eal_log_openly(true);
}

bool bond_reset_member(struct nic *nic, struct nic *card, struct error *error)
{
    int code = rte_eth_dev_reset(card->port);

    if (code != 0)
        return fail(error, "cannot reset member %s: %s", card->name, rte_strerror(abs(code)));
    /* The driver would give the rules to the member before it has queues. */
    flow_rules_clear(&nic->flow_rules, nic->port);
    /* Without members it has stopped polling their links, and only a start resumes that. */
    if (nic->out_of_service)
        rte_eth_dev_stop(nic->port);
    if (!join(nic, card, error))
        return false;
    if (nic->out_of_service && rte_eth_dev_start(nic->port) != 0) {
        bond_remove_member(nic, card);
        return fail(error, "cannot start member %s", card->name);
    }
    if (nic->bond->mode == BOND_LACP)
        share_mac(nic, card);
    return true;
}

static enum member_state state_of(const struct nic *nic, const struct member *member)
{
    struct rte_eth_bond_8023ad_member_info lacp;

    if (!ethdev_link_is_up(&member->nic))
        return MEMBER_DOWN;
    if (nic->bond->mode == BOND_ACTIVE_BACKUP)
        return rte_eth_bond_primary_get(nic->port) == member->nic.port ? MEMBER_ACTIVE
                                                                       : MEMBER_STANDBY;
    if (rte_eth_bond_8023ad_member_info(nic->port, member->nic.port, &lacp) == 0 &&
        (lacp.actor_state & STATE_DISTRIBUTING))
        return MEMBER_ACTIVE;
    return MEMBER_NEGOTIATING;
}

/* The driver calls the bond up before LACP has agreed, when it still carries nothing. */
static bool link_is_up(const struct nic *nic)
{
    for (unsigned i = 0; i < nic->bond->count; i++)
        if (state_of(nic, &nic->bond->members[i]) == MEMBER_ACTIVE)
            return true;
    return false;
}

bool bond_watch(struct nic *nic)
{
    bool moved = false;

    for (unsigned i = 0; nic->bond && i < nic->bond->count; i++) {
        struct member *member = &nic->bond->members[i];
        enum member_state state = state_of(nic, member);

        if (state == member->state)
            continue;
        log_line(state < member->state ? LOG_LEVEL_WARNING : LOG_LEVEL_INFO,
                 "port %s: member %s is %s", nic->port_name, member->nic.name,
                 member_state_name(state));
        member->state = state;
        if (state == MEMBER_ACTIVE) {
            share_mac(nic, &member->nic);
            moved |= nic->bond->mode == BOND_ACTIVE_BACKUP;
        }
    }
    return moved;
}

bool bond_member_status(struct nic *nic, unsigned index, struct member_status *status)
{
    if (!nic->bond || index >= nic->bond->count)
        return false;

    struct member *member = &nic->bond->members[index];

    *status = (struct member_status){
        .device = member->nic.name,
        .state = state_of(nic, member),
        .nic = {.numa_node = rte_eth_dev_socket_id(member->nic.port),
                .link_up = ethdev_link_is_up(&member->nic)},
    };
    ethdev_status(&member->nic, &status->nic);
    return true;
}

static void close_bond(struct nic *nic)
{
    ethdev_close(nic);
    for (unsigned i = 0; i < nic->bond->count; i++) {
        ethdev_close(&nic->bond->members[i].nic);
        free(nic->bond->members[i].nic.name);
    }
    free(nic->bond);
}

const struct nic_kind bond_nic = {
    .shares_mbufs = true,
    .held_mbufs = ethdev_held_mbufs,
    .open = open_bond,
    .accept_all = ethdev_accept_all,
    .link_is_up = link_is_up,
    .status = ethdev_status,
    .close = close_bond,
};
