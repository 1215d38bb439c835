/* The kernel's files in /sys and /proc. Each path is a format, and lies under `root`. */
#pragma once

#include <glob.h>
#include <sched.h>
#include <stdbool.h>

#include "weir/config/model.h"

#define PATH_FORMAT __attribute__((format(printf, 2, 3)))
#define CPU_DIRECTORY "/sys/devices/system/cpu"
#define NODE_DIRECTORY "/sys/devices/system/node"
#define PCI_DIRECTORY "/sys/bus/pci/devices"

/* Room for any list of CPUs, and for a CPU's flags. */
struct line {
    char text[4096];
};

/* What is missing reads as empty, or as -1. */
bool file_exists(const char *root, const char *format, ...) PATH_FORMAT;
struct line file_line(const char *root, const char *format, ...) PATH_FORMAT;
long file_number(const char *root, const char *format, ...) PATH_FORMAT;
cpu_set_t file_cpus(const char *root, const char *format, ...) PATH_FORMAT;
/* The last part of a link's target. */
struct line file_link(const char *root, const char *format, ...) PATH_FORMAT;
/* What follows the first `KEY:` in a file such as /proc/meminfo. */
struct line file_value(const char *root, const char *path, const char *key);
/* The last parts of the paths that match. The caller gives them to globfree(). */
glob_t file_names(const char *root, const char *format, ...) PATH_FORMAT;
bool file_write(long number, const char *root, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* As the kernel lists CPUs: 0,2-5. */
struct line cpus_text(const cpu_set_t *cpus);
/* A PCI device's name without its driver's arguments. */
struct line card_address(const struct config_device *device);
