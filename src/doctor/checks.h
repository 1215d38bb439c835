/* What the checks share. To add one, declare it here and give it a row in doctor.c. */
#pragma once

#include "weir/base/alloc.h"
#include "weir/doctor/doctor.h"
#include "weir/doctor/machine.h"
#include "weir/doctor/sysfs.h"

struct doctor {
    const struct requirements *requirements;
    const struct config *config;
    const char *root;
    cpu_set_t online, workers; /* the workers' CPUs that are online */
    const char *check;
    struct findings findings;
};

/* These take their texts over. A fix belongs to the latest finding. */
void doctor_add_finding(struct doctor *doctor, enum finding_level level, char *text);
void doctor_add_fix(struct doctor *doctor, char *command);
#define report(doctor, level, ...) doctor_add_finding(doctor, level, xasprintf(__VA_ARGS__))
#define fix(doctor, ...) doctor_add_fix(doctor, xasprintf(__VA_ARGS__))

/* Adds to the kernel's command line, through a file of GRUB's that is named for the check. */
void fix_at_boot(struct doctor *doctor, const char *parameters);

/* A check of the whole machine. */
void check_cpus(struct doctor *doctor);
void check_features(struct doctor *doctor);
void check_siblings(struct doctor *doctor);
void check_isolation(struct doctor *doctor);
void check_interrupts(struct doctor *doctor);
void check_timers(struct doctor *doctor);
void check_memory(struct doctor *doctor);
void check_hugepages(struct doctor *doctor);
void check_sockets(struct doctor *doctor);
void check_key(struct doctor *doctor);

/* A check of each device. `label` names its port and itself. */
void check_device(struct doctor *doctor, const char *label, const struct config_device *device);
void check_iommu(struct doctor *doctor, const char *label, const struct config_device *device);
void check_numa(struct doctor *doctor, const char *label, const struct config_device *device);

/* A finding for each node that weir needs memory on: `lack` if too few hugepages are free. */
void report_hugepages(struct doctor *doctor, enum finding_level lack);

cpu_set_t cpus_without(cpu_set_t a, const cpu_set_t *b);
