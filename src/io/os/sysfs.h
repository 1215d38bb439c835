/* The kernel's small files under /sys and /proc. */
#pragma once

#include <stdbool.h>

struct sysfs_path {
    char text[192];
};

struct sysfs_path sysfs_path(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Reads `count` numbers from the first line. False if the file or a number is missing. */
bool sysfs_read(const char *path, long *numbers, unsigned count);
bool sysfs_write(const char *path, long number);
