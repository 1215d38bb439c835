/* Runs every check, and counts and prints their findings. */
#include <stdlib.h>

#include "weir/base/list.h"
#include "weir/base/log.h"
#include "weir/config/words.h"

#include "checks.h"

static const struct check_row {
    const char *name;
    void (*of_machine)(struct doctor *doctor);
    void (*of_device)(struct doctor *doctor, const char *label, const struct config_device *device);
} checks[] = {
    {"cpus", .of_machine = check_cpus},
    {"features", .of_machine = check_features},
    {"memory", .of_machine = check_memory},
    {"hugepages", .of_machine = check_hugepages},
    {"iommu", .of_device = check_iommu},
    {"device", .of_device = check_device},
    {"numa", .of_device = check_numa},
    {"siblings", .of_machine = check_siblings},
    {"isolation", .of_machine = check_isolation},
    {"interrupts", .of_machine = check_interrupts},
    {"timers", .of_machine = check_timers},
    {"sockets", .of_machine = check_sockets},
    {"key", .of_machine = check_key},
};

void doctor_add_finding(struct doctor *doctor, enum finding_level level, char *text)
{
    make_printable(text);
    *APPEND(doctor->findings) = (struct finding){doctor->check, level, text, NULL};
}

void doctor_add_fix(struct doctor *doctor, char *command)
{
    make_printable(command);
    doctor->findings.items[doctor->findings.count - 1].command = command;
}

void fix_at_boot(struct doctor *doctor, const char *parameters)
{
    fix(doctor,
        "mkdir -p /etc/default/grub.d && echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX %s\"' > "
        "/etc/default/grub.d/weir-%s.cfg && update-grub",
        parameters, doctor->check);
}

static struct doctor begin(const struct requirements *requirements)
{
    struct doctor doctor = {
        .requirements = requirements, .config = requirements->config, .root = requirements->root};

    doctor.online = file_cpus(doctor.root, CPU_DIRECTORY "/online");
    for (size_t i = 0; i < doctor.config->workers.count; i++)
        CPU_SET(doctor.config->workers.items[i], &doctor.workers);
    CPU_AND(&doctor.workers, &doctor.workers, &doctor.online);
    return doctor;
}

static void check_port(struct doctor *doctor, const struct check_row *check,
                       const struct config_port *port)
{
    for (size_t i = 0; i < config_part_count(&port->device); i++) {
        const struct config_device *device = config_part(&port->device, i);
        char *name = config_device_text(device);
        char *label = xasprintf("port %s, %s", port->name, name);

        check->of_device(doctor, label, device);
        free(label);
        free(name);
    }
}

struct findings doctor_check(const struct requirements *requirements)
{
    struct doctor doctor = begin(requirements);

    for (const struct check_row *check = checks; check < checks + ARRAY_SIZE(checks); check++) {
        doctor.check = check->name;
        if (check->of_machine)
            check->of_machine(&doctor);
        for (size_t i = 0; check->of_device && i < doctor.config->ports.count; i++)
            check_port(&doctor, check, &doctor.config->ports.items[i]);
    }
    return doctor.findings;
}

void findings_free(struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        free(findings->items[i].text);
        free(findings->items[i].command);
    }
    free(findings->items);
}

void findings_print(const struct findings *findings, FILE *out)
{
    static const char *const words[] = {
        [FINDING_OK] = "ok", [FINDING_WARNING] = "warning", [FINDING_ERROR] = "error"};

    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];

        fprintf(out, "%-8s %-11s %s\n", words[finding->level], finding->check, finding->text);
        if (finding->command)
            fprintf(out, "%20s $ %s\n", "", finding->command);
    }
}

size_t findings_count(const struct findings *findings, enum finding_level level)
{
    size_t count = 0;

    for (size_t i = 0; i < findings->count; i++)
        count += findings->items[i].level == level;
    return count;
}

static bool fail_with(const struct finding *finding, struct error *error)
{
    if (!finding->command)
        return fail(error, "%s", finding->text);
    return fail(error, "%s; run `%s`", finding->text, finding->command);
}

void findings_explain_failure(const struct findings *findings, struct error *error)
{
    size_t left = findings_count(findings, FINDING_ERROR);

    for (size_t i = 0; i < findings->count; i++) {
        if (findings->items[i].level != FINDING_ERROR)
            continue;
        fail_with(&findings->items[i], error);
        if (--left)
            log_error("%s", error->text);
    }
}

bool doctor_finds_hugepages(const struct requirements *requirements, struct error *lack)
{
    struct doctor doctor = begin(requirements);
    bool found = true;

    report_hugepages(&doctor, FINDING_ERROR);
    for (size_t i = 0; found && i < doctor.findings.count; i++)
        if (doctor.findings.items[i].level != FINDING_OK)
            found = fail_with(&doctor.findings.items[i], lack);
    findings_free(&doctor.findings);
    return found;
}
