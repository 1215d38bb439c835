#include <stdlib.h>

#include "weir/base/list.h"
#include "weir/base/log.h"
#include "weir/config/words.h"

#include "exam.h"

static const struct check {
    const char *name;
    void (*of_machine)(struct exam *exam);
    void (*of_device)(struct exam *exam, const char *label, const struct config_device *device);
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
};

void exam_find(struct exam *exam, enum verdict verdict, char *text)
{
    make_printable(text);
    *APPEND(exam->findings) = (struct finding){exam->check, verdict, text, NULL};
}

void exam_mend(struct exam *exam, char *command)
{
    make_printable(command);
    exam->findings.items[exam->findings.count - 1].command = command;
}

void mend_at_boot(struct exam *exam, const char *parameters)
{
    mend(exam,
         "mkdir -p /etc/default/grub.d && echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX %s\"' > "
         "/etc/default/grub.d/weir-%s.cfg && update-grub",
         parameters, exam->check);
}

static struct exam begin(const struct requirements *requirements)
{
    struct exam exam = {
        .requirements = requirements, .config = requirements->config, .root = requirements->root};

    exam.online = file_cpus(exam.root, CPU_DIRECTORY "/online");
    for (size_t i = 0; i < exam.config->workers.count; i++)
        CPU_SET(exam.config->workers.items[i], &exam.workers);
    CPU_AND(&exam.workers, &exam.workers, &exam.online);
    return exam;
}

static void check_port(struct exam *exam, const struct check *check, const struct config_port *port)
{
    for (size_t i = 0; i < config_part_count(&port->device); i++) {
        const struct config_device *device = config_part(&port->device, i);
        char *name = config_device_text(device);
        char *label = xasprintf("port %s, %s", port->name, name);

        check->of_device(exam, label, device);
        free(label);
        free(name);
    }
}

struct findings doctor_examine(const struct requirements *requirements)
{
    struct exam exam = begin(requirements);

    for (const struct check *check = checks; check < checks + ARRAY_SIZE(checks); check++) {
        exam.check = check->name;
        if (check->of_machine)
            check->of_machine(&exam);
        for (size_t i = 0; check->of_device && i < exam.config->ports.count; i++)
            check_port(&exam, check, &exam.config->ports.items[i]);
    }
    return exam.findings;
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
        [VERDICT_OK] = "ok", [VERDICT_WARNING] = "warning", [VERDICT_ERROR] = "error"};

    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];

        fprintf(out, "%-8s %-11s %s\n", words[finding->verdict], finding->check, finding->text);
        if (finding->command)
            fprintf(out, "%20s $ %s\n", "", finding->command);
    }
}

size_t findings_count(const struct findings *findings, enum verdict verdict)
{
    size_t count = 0;

    for (size_t i = 0; i < findings->count; i++)
        count += findings->items[i].verdict == verdict;
    return count;
}

static bool fail_with(const struct finding *finding, struct error *error)
{
    if (!finding->command)
        return fail(error, "%s", finding->text);
    return fail(error, "%s; run `%s`", finding->text, finding->command);
}

void findings_blame(const struct findings *findings, struct error *error)
{
    size_t left = findings_count(findings, VERDICT_ERROR);

    for (size_t i = 0; i < findings->count; i++) {
        if (findings->items[i].verdict != VERDICT_ERROR)
            continue;
        fail_with(&findings->items[i], error);
        if (--left)
            log_error("%s", error->text);
    }
}

bool doctor_finds_hugepages(const struct requirements *requirements, struct error *lack)
{
    struct exam exam = begin(requirements);
    bool found = true;

    find_hugepages(&exam, VERDICT_ERROR);
    for (size_t i = 0; found && i < exam.findings.count; i++)
        if (exam.findings.items[i].verdict != VERDICT_OK)
            found = fail_with(&exam.findings.items[i], lack);
    findings_free(&exam.findings);
    return found;
}
