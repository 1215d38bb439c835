/* Whether the workers' CPUs exist, suit the build, and are left to them. */
#include <stdlib.h>
#include <string.h>

#include "weir/base/buffer.h"
#include "weir/base/words.h"

#include "checks.h"

#define IRQ_DIRECTORY "/proc/irq"

static cpu_set_t both(cpu_set_t a, const cpu_set_t *b)
{
    CPU_AND(&a, &a, b);
    return a;
}

cpu_set_t cpus_without(cpu_set_t a, const cpu_set_t *b)
{
    cpu_set_t common = both(a, b);

    CPU_XOR(&a, &a, &common);
    return a;
}

static bool is_empty(cpu_set_t cpus)
{
    return CPU_COUNT(&cpus) == 0;
}

/* The CPU and its sibling threads. */
static cpu_set_t core_of(const struct doctor *doctor, unsigned cpu)
{
    cpu_set_t core =
        file_cpus(doctor->root, CPU_DIRECTORY "/cpu%u/topology/thread_siblings_list", cpu);

    CPU_SET(cpu, &core);
    return core;
}

/* What should be kept free of other work: the workers' whole cores, but for the control CPU. */
static cpu_set_t reserved_cpus(const struct doctor *doctor)
{
    cpu_set_t reserved;

    CPU_ZERO(&reserved);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (CPU_ISSET(cpu, &doctor->workers)) {
            cpu_set_t core = core_of(doctor, cpu);

            CPU_OR(&reserved, &reserved, &core);
        }
    }
    CPU_CLR(doctor->config->control.cpu, &reserved);
    CPU_OR(&reserved, &reserved, &doctor->workers);
    return reserved;
}

static bool report_missing(struct doctor *doctor, const char *setting, unsigned cpu)
{
    if (CPU_ISSET(cpu, &doctor->online))
        return false;
    if (file_number(doctor->root, CPU_DIRECTORY "/cpu%u/online", cpu) == 0)
        report(doctor, FINDING_ERROR, "`%s` names CPU %u, which is offline", setting, cpu);
    else
        report(doctor, FINDING_ERROR, "`%s` names CPU %u, which this machine lacks; it has %s",
               setting, cpu, cpus_text(&doctor->online).text);
    return true;
}

void check_cpus(struct doctor *doctor)
{
    const struct config *config = doctor->config;

    if (is_empty(doctor->online)) {
        report(doctor, FINDING_WARNING, "cannot read " CPU_DIRECTORY "/online; is /sys mounted?");
        return;
    }

    bool missing = report_missing(doctor, "control.cpu", config->control.cpu);

    for (size_t i = 0; i < config->workers.count; i++)
        missing |= report_missing(doctor, "workers", config->workers.items[i]);
    if (missing)
        return;
    if ((size_t)CPU_COUNT(&doctor->workers) < config->workers.count ||
        CPU_ISSET(config->control.cpu, &doctor->workers))
        report(doctor, FINDING_WARNING,
               "threads share a CPU; give each of `workers`, and `control.cpu`, its own");
    else
        report(doctor, FINDING_OK, "workers are on CPU %s, and control on CPU %u",
               cpus_text(&doctor->workers).text, config->control.cpu);
}

void check_features(struct doctor *doctor)
{
    static const struct {
        const char *flag;
        enum finding_level level;
        const char *effect;
    } features[] = {
        {"sse4_2", FINDING_ERROR, "DPDK needs it"},
#ifdef __AVX2__
        {"avx2", FINDING_ERROR, "this build needs it; the Debian package does not"},
#endif
        {"aes", FINDING_WARNING, "SYN cookies take longer to make"},
        {"constant_tsc", FINDING_WARNING, "busy shares and pauses follow the CPU's speed"},
    };
    /* Only x86 calls them flags. */
    struct line flags = file_value(doctor->root, "/proc/cpuinfo", "flags");
    size_t before = doctor->findings.count;

    if (!flags.text[0])
        return;
    for (size_t i = 0; i < ARRAY_SIZE(features); i++)
        if (!has_word(flags.text, features[i].flag))
            report(doctor, features[i].level, "the CPU lacks %s: %s", features[i].flag,
                   features[i].effect);
    if (doctor->findings.count == before)
        report(doctor, FINDING_OK, "the CPU has all that weir uses");
}

void check_siblings(struct doctor *doctor)
{
    cpu_set_t used = doctor->workers, seen;
    size_t before = doctor->findings.count;

    CPU_SET(doctor->config->control.cpu, &used);
    CPU_ZERO(&seen);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &doctor->workers) || CPU_ISSET(cpu, &seen))
            continue;

        cpu_set_t siblings = both(core_of(doctor, cpu), &used);

        CPU_OR(&seen, &seen, &siblings);
        if (CPU_COUNT(&siblings) > 1)
            report(
                doctor, FINDING_WARNING,
                "CPUs %s are threads of one core, and slow each other; use only one in `workers` "
                "and `control.cpu` (`lscpu -e` lists the cores)",
                cpus_text(&siblings).text);
    }
    if (doctor->findings.count == before && !is_empty(doctor->workers))
        report(doctor, FINDING_OK, "no two of weir's CPUs share a core");
}

static cpu_set_t tickless_cpus(const struct doctor *doctor)
{
    return file_cpus(doctor->root, CPU_DIRECTORY "/nohz_full");
}

void check_isolation(struct doctor *doctor)
{
    cpu_set_t isolated = file_cpus(doctor->root, CPU_DIRECTORY "/isolated");
    cpu_set_t tickless = tickless_cpus(doctor), wanted = reserved_cpus(doctor);
    cpu_set_t scheduled = cpus_without(wanted, &isolated),
              ticking = cpus_without(doctor->workers, &tickless);

    if (is_empty(doctor->workers))
        return;
    if (is_empty(scheduled) && is_empty(ticking)) {
        report(doctor, FINDING_OK, "CPU %s is isolated and has no tick", cpus_text(&wanted).text);
        return;
    }
    /* The new parameters replace the old, so they keep what is isolated for others. */
    CPU_OR(&wanted, &wanted, &isolated);
    CPU_OR(&wanted, &wanted, &tickless);
    if (is_empty(cpus_without(doctor->online, &wanted))) {
        report(doctor, FINDING_WARNING,
               "the workers cannot be isolated, as no CPU would be left for the system");
        return;
    }
    if (is_empty(scheduled))
        report(doctor, FINDING_WARNING,
               "the timer tick interrupts CPU %s; mending it takes a reboot",
               cpus_text(&ticking).text);
    else
        report(doctor, FINDING_WARNING, "other tasks may run on CPU %s; mending it takes a reboot",
               cpus_text(&scheduled).text);

    struct line list = cpus_text(&wanted);
    char *parameters = xasprintf("isolcpus=managed_irq,domain,%s nohz_full=%s rcu_nocbs=%s",
                                 list.text, list.text, list.text);

    fix_at_boot(doctor, parameters);
    free(parameters);
}

/* One that no driver has asked for has no directory for a handler. */
static bool hits_worker(const struct doctor *doctor, const char *irq)
{
    glob_t handlers = file_names(doctor->root, IRQ_DIRECTORY "/%s/*/.", irq);
    bool handled = handlers.gl_pathc > 0;
    cpu_set_t targets = file_cpus(doctor->root, IRQ_DIRECTORY "/%s/effective_affinity_list", irq);

    globfree(&handlers);
    if (is_empty(targets))
        targets = file_cpus(doctor->root, IRQ_DIRECTORY "/%s/smp_affinity_list", irq);
    return handled && !is_empty(both(targets, &doctor->workers));
}

/* IRQ 0 is the timer of the boot, which is silent later and cannot be moved. */
static char *interrupts_on_workers(const struct doctor *doctor)
{
    glob_t irqs = file_names(doctor->root, IRQ_DIRECTORY "/[1-9]*");
    struct buffer list;

    buffer_open(&list);
    for (size_t i = 0; i < irqs.gl_pathc; i++) {
        const char *irq = irqs.gl_pathv[i];

        if (!irq[strspn(irq, "0123456789")] && hits_worker(doctor, irq))
            fprintf(list.out, " %s", irq);
    }
    globfree(&irqs);
    return buffer_close(&list);
}

void check_interrupts(struct doctor *doctor)
{
    cpu_set_t reserved = reserved_cpus(doctor), others = cpus_without(doctor->online, &reserved);
    cpu_set_t isolated = file_cpus(doctor->root, CPU_DIRECTORY "/isolated");

    if (is_empty(doctor->workers) || !file_exists(doctor->root, IRQ_DIRECTORY))
        return;
    if (!is_empty(cpus_without(others, &isolated)))
        others = cpus_without(others, &isolated);

    char *irqs = interrupts_on_workers(doctor);

    if (!*irqs)
        report(doctor, FINDING_OK, "no device interrupts a worker");
    else
        report(doctor, FINDING_WARNING, "devices interrupt the workers, with IRQ%s", irqs);
    if (*irqs && !is_empty(others))
        fix(doctor, "for irq in%s; do echo %s > " IRQ_DIRECTORY "/$irq/smp_affinity_list; done",
            irqs, cpus_text(&others).text);
    free(irqs);
}

/* Migration moves timers to busy CPUs, such as a worker's, but away from those without a tick. */
void check_timers(struct doctor *doctor)
{
    long migrates = file_number(doctor->root, "/proc/sys/kernel/timer_migration");
    cpu_set_t tickless = tickless_cpus(doctor);
    bool should = is_empty(cpus_without(doctor->workers, &tickless));

    if (migrates < 0 || is_empty(doctor->workers))
        return;
    if (migrates == should) {
        report(doctor, FINDING_OK, "the kernel moves no timers to the workers");
        return;
    }
    report(doctor, FINDING_WARNING, "%s",
           should ? "timers stay on the workers' CPUs, and bring their tick back"
                  : "the kernel moves timers from idle CPUs to busy ones, such as the workers'");
    fix(doctor, "sysctl -w kernel.timer_migration=%d", should);
}
