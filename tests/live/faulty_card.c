/*
 * Preloaded into `weir run`, this gives its devices faults that no virtual device has.
 *
 * FAULT_MBUFS      the pool has only this many
 * FAULT_FIXED_KEY  a device takes any key and table, and ignores them
 * FAULT_RESET      a directory. A file there makes the first port tell of an event, from a timer as
 *                  ena does: `ask` to be reset, `recovering` or `recovered`. `ask2` is for the
 *                  second port. Resets fail while `refuse` exists.
 * FAULT_HYPER_V    the machine is a guest of Hyper-V
 * FAULT_MISSING    the driver with this in its file's name is not installed
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rte_ethdev.h>
#include <rte_hypervisor.h>
#include <rte_timer.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static struct {
    struct rte_timer timer;
    struct listener {
        rte_eth_dev_cb_fn callback;
        void *argument;
    } listeners[2];
    unsigned count;
    int directory;
} watchdog;

struct rte_mempool *rte_pktmbuf_pool_create(const char *name, unsigned n, unsigned cache_size,
                                            uint16_t priv_size, uint16_t data_room_size,
                                            int socket_id)
{
    const char *few = getenv("FAULT_MBUFS");

    return REAL(rte_pktmbuf_pool_create)(name, few ? strtoul(few, NULL, 10) : n,
                                         few ? 0 : cache_size, priv_size, data_room_size,
                                         socket_id);
}

int rte_eth_dev_info_get(uint16_t port_id, struct rte_eth_dev_info *dev_info)
{
    int code = REAL(rte_eth_dev_info_get)(port_id, dev_info);

    if (getenv("FAULT_FIXED_KEY")) {
        dev_info->hash_key_size = 40;
        dev_info->reta_size = 128;
        dev_info->flow_type_rss_offloads = RTE_ETH_RSS_IP | RTE_ETH_RSS_TCP | RTE_ETH_RSS_UDP;
    }
    return code;
}

int rte_eth_dev_rss_reta_update(uint16_t port_id __rte_unused,
                                struct rte_eth_rss_reta_entry64 *reta_conf __rte_unused,
                                uint16_t reta_size __rte_unused)
{
    return 0;
}

static void tell(const char *file, unsigned index, enum rte_eth_event_type event)
{
    if (index < watchdog.count && unlinkat(watchdog.directory, file, 0) == 0)
        watchdog.listeners[index].callback(0, event, watchdog.listeners[index].argument, NULL);
}

static void bark(struct rte_timer *timer __rte_unused, void *argument __rte_unused)
{
    tell("ask", 0, RTE_ETH_EVENT_INTR_RESET);
    tell("ask2", 1, RTE_ETH_EVENT_INTR_RESET);
    tell("recovering", 0, RTE_ETH_EVENT_ERR_RECOVERING);
    tell("recovered", 0, RTE_ETH_EVENT_RECOVERY_SUCCESS);
}

int rte_eth_dev_callback_register(uint16_t port_id, enum rte_eth_event_type event,
                                  rte_eth_dev_cb_fn cb_fn, void *cb_arg)
{
    const char *directory = getenv("FAULT_RESET");

    if (directory && event == RTE_ETH_EVENT_INTR_RESET &&
        watchdog.count < RTE_DIM(watchdog.listeners)) {
        if (watchdog.count == 0) {
            watchdog.directory = open(directory, O_DIRECTORY | O_CLOEXEC);
            rte_timer_subsystem_init();
            rte_timer_init(&watchdog.timer);
            rte_timer_reset(&watchdog.timer, 1, PERIODICAL, rte_lcore_id(), bark, NULL);
        }
        watchdog.listeners[watchdog.count++] = (struct listener){cb_fn, cb_arg};
    }
    return REAL(rte_eth_dev_callback_register)(port_id, event, cb_fn, cb_arg);
}

/* DPDK logs an error for each burst on a stopped port, which the test looks for. */
int rte_eth_dev_reset(uint16_t port_id)
{
    rte_eth_dev_stop(port_id);
    return faccessat(watchdog.directory, "refuse", F_OK, 0) == 0 ? -EAGAIN : 0;
}

enum rte_hypervisor rte_hypervisor_get(void)
{
    return getenv("FAULT_HYPER_V") ? RTE_HYPERVISOR_HYPERV : REAL(rte_hypervisor_get)();
}

void *dlopen(const char *file, int mode)
{
    const char *missing = getenv("FAULT_MISSING");

    return REAL(dlopen)(file && missing && strstr(file, missing) ? NULL : file, mode);
}
