/* Derives the EAL's arguments, starts it, and takes over its log. */
#include "eal.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include <rte_bus_vdev.h>
#include <rte_devargs.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_hypervisor.h>
#include <rte_log.h>

#include "weir/base/alloc.h"
#include "weir/base/buffer.h"
#include "weir/base/list.h"
#include "weir/base/log.h"

/* DPDK has one log for the process. */
static struct {
    bool open;
    bool verbose;    /* the operator gave --log-level */
    int real_stderr; /* while that is muted; else 0 */
    char errors[320];
    char quoted[340];
} dpdk_log;

typedef LIST(char *) argument_list;

static void keep_error(const char *line)
{
    size_t used = strlen(dpdk_log.errors);

    if (!strstr(dpdk_log.errors, line))
        snprintf(dpdk_log.errors + used, sizeof(dpdk_log.errors) - used, "%s%s", used ? "; " : "",
                 line);
}

static ssize_t write_log(void *cookie __rte_unused, const char *text, size_t size)
{
    bool is_error = rte_log_cur_msg_loglevel() <= (int)RTE_LOG_ERR;
    bool is_fatal = rte_log_cur_msg_loglevel() == (int)RTE_LOG_CRIT; /* abort() comes next */
    char line[256];

    snprintf(line, sizeof(line), "%.*s", (int)size, text);
    line[strcspn(line, "\n")] = '\0';
    if (is_fatal && dpdk_log.real_stderr > 0)
        eal_unmute(stderr, dpdk_log.real_stderr);
    if (dpdk_log.verbose || is_fatal || (dpdk_log.open && is_error))
        log_info("dpdk: %s", line);
    if (is_error && !dpdk_log.open)
        keep_error(line);
    return (ssize_t)size;
}

void eal_forget_errors(void)
{
    dpdk_log.errors[0] = '\0';
}

const char *eal_errors(void)
{
    if (!dpdk_log.errors[0])
        return "";
    snprintf(dpdk_log.quoted, sizeof(dpdk_log.quoted), " (DPDK: %s)", dpdk_log.errors);
    return dpdk_log.quoted;
}

void eal_log_openly(bool openly)
{
    dpdk_log.open = openly;
}

static bool operator_gave(const struct config *config, const char *option)
{
    for (size_t i = 0; i < config->eal_args.count; i++)
        if (strncmp(config->eal_args.items[i], option, strlen(option)) == 0)
            return true;
    return false;
}

static char *lcore_map(const struct config *config)
{
    struct buffer map;

    buffer_open(&map);
    fprintf(map.out, "--lcores=0@%u", config->control.cpu);
    for (unsigned worker = 0; worker < config->workers.count; worker++)
        fprintf(map.out, ",%u@%u", WORKER_LCORE(worker), config->workers.items[worker]);
    return buffer_close(&map);
}

/* Without an allow-list DPDK would take every PCI device that it can. */
static void add_pci_devices(argument_list *arguments, const struct config *config)
{
    bool listed = operator_gave(config, "-a") || operator_gave(config, "--allow");

    for (size_t i = 0; i < config->ports.count; i++) {
        const struct config_device *device = &config->ports.items[i].device;

        for (size_t part = 0; part < config_part_count(device); part++) {
            if (config_part(device, part)->kind == DEVICE_PCI) {
                *APPEND(*arguments) = xasprintf("--allow=%s", config_part(device, part)->name);
                listed = true;
            }
        }
    }
    if (!listed)
        *APPEND(*arguments) = xstrdup("--no-pci");
}

static argument_list derive_arguments(const struct platform_plan *plan, bool hugepages,
                                      size_t megabytes)
{
    argument_list arguments = {0};

    *APPEND(arguments) = xstrdup("weir");
    *APPEND(arguments) = xstrdup("--no-telemetry");
    *APPEND(arguments) = xstrdup(hugepages ? "--in-memory" : "--no-shconf");
    if (!hugepages) {
        *APPEND(arguments) = xstrdup("--no-huge");
        *APPEND(arguments) = xasprintf("-m%zu", megabytes);
    }
    if (!plan->live) {
        *APPEND(arguments) = xasprintf("--lcores=0@%d", sched_getcpu());
        *APPEND(arguments) = xstrdup("--no-pci");
        return arguments;
    }
    *APPEND(arguments) = lcore_map(plan->config);
    add_pci_devices(&arguments, plan->config);
    for (size_t i = 0; i < plan->config->eal_args.count; i++)
        *APPEND(arguments) = xstrdup(plan->config->eal_args.items[i]);
    return arguments;
}

/* Asks the kernel, because an isolated CPU is usable though not in the inherited mask. */
static bool check_cpu(unsigned cpu, const char *setting, struct error *error)
{
    cpu_set_t before, wanted;

    CPU_ZERO(&wanted);
    CPU_SET(cpu, &wanted);
    sched_getaffinity(0, sizeof(before), &before);
    if (sched_setaffinity(0, sizeof(wanted), &wanted) != 0)
        return fail(error, "`%s` names CPU %u, which this machine lacks or does not let weir use",
                    setting, cpu);
    sched_setaffinity(0, sizeof(before), &before);
    return true;
}

int eal_mute(FILE *stream)
{
    if (dpdk_log.verbose && stream == stderr)
        return -1;

    int saved = dup(fileno(stream));
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);

    fflush(stream);
    if (nowhere >= 0) {
        dup2(nowhere, fileno(stream));
        close(nowhere);
    }
    if (stream == stderr)
        dpdk_log.real_stderr = saved;
    return saved;
}

void eal_unmute(FILE *stream, int saved)
{
    fflush(stream);
    if (stream == stderr)
        dpdk_log.real_stderr = 0;
    if (saved >= 0) {
        dup2(saved, fileno(stream));
        close(saved);
    }
}

/*
 * On Hyper-V this driver would take the machine's interfaces unasked. An argument for it stops the
 * EAL where it is not installed, so it is told here: after drivers are loaded, before its own scan.
 */
static void restrain_netvsc(void *unused __rte_unused)
{
    size_t used = strlen(dpdk_log.errors);

    rte_devargs_add(RTE_DEVTYPE_VIRTUAL, "net_vdev_netvsc,ignore=1");
    dpdk_log.errors[used] = '\0';
}

/* The EAL prints its usage and its alerts past its own log. */
static bool init_quietly(const argument_list *arguments)
{
    char **shuffled = memcpy(xcalloc(arguments->count + 1, sizeof(char *)), arguments->items,
                             arguments->count * sizeof(char *));
    int out = eal_mute(stdout);
    int err = eal_mute(stderr);
    bool started = rte_eal_init((int)arguments->count, shuffled) >= 0;

    eal_unmute(stdout, out);
    eal_unmute(stderr, err);
    free(shuffled);
    return started;
}

static bool explain_failure(const struct platform_plan *plan, bool hugepages, struct error *error)
{
    const char *cause = rte_strerror(rte_errno);

    if (plan->live && plan->config->eal_args.count > 0)
        cause = "check `eal-args`";
    else if (hugepages && (rte_errno == ENOMEM || rte_errno == EACCES))
        cause = "it cannot use the hugepages; `memory.hugepages: off` does without";
    return fail(error, "DPDK did not start: %s%s", cause, eal_errors());
}

bool eal_start(const struct platform_plan *plan, bool hugepages, size_t megabytes,
               struct error *error)
{
    for (size_t i = 0; plan->live && i < plan->config->workers.count; i++)
        if (!check_cpu(plan->config->workers.items[i], "workers", error))
            return false;
    if (plan->live && !check_cpu(plan->config->control.cpu, "control.cpu", error))
        return false;

    argument_list arguments = derive_arguments(plan, hugepages, megabytes);

    dpdk_log.verbose = plan->live && operator_gave(plan->config, "--log-level");
    rte_openlog_stream(fopencookie(NULL, "w", (cookie_io_functions_t){.write = write_log}));
    if (rte_hypervisor_get() == RTE_HYPERVISOR_HYPERV)
        rte_vdev_add_custom_scan(restrain_netvsc, NULL);

    bool started = init_quietly(&arguments) || explain_failure(plan, hugepages, error);

    for (size_t i = 0; i < arguments.count; i++)
        free(arguments.items[i]);
    free(arguments.items);
    return started;
}
