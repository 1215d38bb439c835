/* An open device of any kind. */
#pragma once

#include "weir/io/dataplane.h"
#include "weir/io/platform.h"
#include "weir/io/worker.h"

#include "flow_rules.h"
#include "rss.h"

struct bond;

/* From best to worst. */
enum spreading { SPREAD_WITH_OUR_KEY, SPREAD_WITH_ITS_KEY, SPREAD_NOT };

enum card_event {
    CARD_ASKS_FOR_RESET = 1,
    CARD_RECOVERING = 2, /* the driver is resetting it by itself, and takes no calls meanwhile */
    CARD_RESTARTED = 4,  /* that has ended, and its flow rules and table are lost */
};

struct nic {
    const struct nic_kind *kind;
    char *port_name; /* of its untagged port, for messages */
    char *name;      /* as the file has it, after the colon */
    unsigned index, mtu;
    const struct platform *platform;

    struct mac mac;
    unsigned rx_queues, tx_queues;
    struct queue *queues; /* QUEUES_MAX of them; queue N is worker N's, modulo the workers */
    bool promiscuous, link_up;
    unsigned rounds_up; /* of the control core, since the link came up */
    unsigned interface; /* the kernel's index of the one that it is attached to, or 0 */
    bool gone;          /* that has been deleted, and a new one of its name is not this device */
    bool needs_pulse;   /* its driver sends frames of its own, but only within a transmit burst */

    bool serves_host;    /* a port of it has a host interface */
    bool has_host_queue; /* one more receive queue, after `rx_queues` and outside the RSS table */
    struct steering steering;

    bool has_port; /* DPDK has probed it as `port` */
    uint16_t port;
    enum spreading spreading;
    bool fills_every_queue; /* of its driver, so one that is left out would lose its share */
    struct rss rss;
    unsigned events;        /* what its driver has told, from any thread, as card_event's bits */
    bool out_of_service;    /* until a reset succeeds; nothing may ask the driver */
    unsigned resets_failed; /* since it went out of service */

    uint64_t rx_missed;   /* af_packet only */
    unsigned sysctls_set; /* likewise: a bit for each that must be put back */
    struct bond *bond;    /* a bond only */
};

static inline unsigned nic_rx_sources(const struct nic *nic)
{
    return nic->rx_queues + nic->has_host_queue;
}

struct nic_kind {
    const char *label;
    bool shares_mbufs; /* its driver needs mbufs in the EAL's own memory */
    /* The most mbufs that it holds for one worker. NULL for none. */
    unsigned (*held_mbufs)(const struct config_device *device, const struct platform_plan *plan);
    bool (*open)(struct nic *nic, const struct config_device *device, struct error *error);
    /* Lets in frames for other MACs than the device's own, or fails. NULL if it has no filter. */
    bool (*accept_all)(struct nic *nic);
    bool (*link_is_up)(const struct nic *nic);
    bool (*has_gone)(const struct nic *nic); /* NULL if it cannot be deleted */
    void (*status)(struct nic *nic, struct device_status *status);
    /* Also after `open` has failed. */
    void (*close)(struct nic *nic);
};

extern const struct nic_kind pci_nic, vdev_nic, af_xdp_nic, af_packet_nic, tap_nic, bond_nic,
    memif_nic;

/* What the kinds that DPDK drives have in common. */
enum { ETHDEV_DESCRIPTORS = 2048 };
/* For the names of the vdevs that weir makes, well clear of those that a file gives. */
#define OWN_VDEV_NUMBER(nic) (9000 + (nic)->index)

unsigned ethdev_held_mbufs(const struct config_device *device, const struct platform_plan *plan);
bool ethdev_probe(struct nic *nic, const char *devargs, struct error *error);
bool ethdev_start(struct nic *nic, struct error *error);
/* True once for each time that the driver has told of it. */
bool ethdev_take_event(struct nic *nic, enum card_event event);
bool ethdev_takes_calls(const struct nic *nic);
/* Resets a port that no worker uses, and starts it again with the queues that it had. */
bool ethdev_reset(struct nic *nic, struct error *error);
bool ethdev_link_is_up(const struct nic *nic);
void ethdev_status(struct nic *nic, struct device_status *status);
void ethdev_close(struct nic *nic);

/* Sets `port` to that of a pci or vdev device. */
bool ethdev_claim(struct nic *nic, const struct config_device *device, struct error *error);
bool ethdev_accept_all(struct nic *nic);
void ethdev_accept_multicast(struct nic *nic);

/* What carries its frames: a bond's members, or else itself. NULL past the last. */
struct nic *nic_card(struct nic *nic, unsigned index);

/* Workers leave the member alone from their next turn on. */
void bond_remove_member(struct nic *nic, struct nic *card);
/* Resets a member that was removed, and adds it again. */
bool bond_reset_member(struct nic *nic, struct nic *card, struct error *error);
/* Logs changes of a bond's members. True if its MAC has moved to another. False for no bond. */
bool bond_watch(struct nic *nic);
bool bond_member_status(struct nic *nic, unsigned index, struct member_status *status);

/* Checks that a kernel interface exists, and brings it up with at least the device's MTU. */
bool nic_raise_interface(struct nic *nic, struct error *error);
bool nic_interface_is_up(const struct nic *nic);
bool nic_interface_has_gone(const struct nic *nic);

/* For the dataplane. */
const struct nic_kind *nic_kind_of(const struct config_port *port); /* NULL for a VLAN */
bool nic_serves_host(const struct config *config, unsigned device);
/* Needs nic_close() even after a failure. */
bool nic_open(struct nic *nic, const struct config *config, const struct config_port *port,
              const struct platform *platform, struct error *error);
void nic_close(struct nic *nic);
/* Makes sure that the frames of the device's ports arrive. */
void nic_follow(struct nic *nic, const struct snapshot *snapshot);
bool nic_link_is_up(const struct nic *nic);
void nic_status(struct nic *nic, struct device_status *status);
/* Workers leave the card's queues alone from their next turn on. */
void nic_withdraw(struct nic *nic, struct nic *card);
/* After that turn: resets it and, if that succeeds, gives it back to the workers. */
void nic_restore(struct nic *nic, struct nic *card, const struct snapshot *snapshot);
/* Gives a card that its driver has restarted what it has lost. */
void nic_refit(struct nic *nic, const struct snapshot *snapshot);
