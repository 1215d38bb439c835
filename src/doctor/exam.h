/* What the checks share. To add one, declare it here and give it a row in doctor.c. */
#pragma once

#include "weir/base/alloc.h"
#include "weir/doctor/doctor.h"
#include "weir/doctor/machine.h"

#include "files.h"

struct exam {
    const struct requirements *requirements;
    const struct config *config;
    const char *root;
    cpu_set_t online, workers; /* the workers' CPUs that are online */
    const char *check;
    struct findings findings;
};

/* These take their texts over. A mend belongs to the latest finding. */
void exam_find(struct exam *exam, enum verdict verdict, char *text);
void exam_mend(struct exam *exam, char *command);
#define find(exam, verdict, ...) exam_find(exam, verdict, xasprintf(__VA_ARGS__))
#define mend(exam, ...) exam_mend(exam, xasprintf(__VA_ARGS__))

/* Adds to the kernel's command line, through a file of GRUB's that is named for the check. */
void mend_at_boot(struct exam *exam, const char *parameters);

/* A check of the whole machine. */
void check_cpus(struct exam *exam);
void check_features(struct exam *exam);
void check_siblings(struct exam *exam);
void check_isolation(struct exam *exam);
void check_interrupts(struct exam *exam);
void check_timers(struct exam *exam);
void check_memory(struct exam *exam);
void check_hugepages(struct exam *exam);
void check_sockets(struct exam *exam);

/* A check of each device. `label` names its port and itself. */
void check_device(struct exam *exam, const char *label, const struct config_device *device);
void check_iommu(struct exam *exam, const char *label, const struct config_device *device);
void check_numa(struct exam *exam, const char *label, const struct config_device *device);

/* A finding for each node that weir needs memory on: `lack` if too few hugepages are free. */
void find_hugepages(struct exam *exam, enum verdict lack);

cpu_set_t cpus_without(cpu_set_t a, const cpu_set_t *b);
