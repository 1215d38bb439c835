#include "sysfs.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct sysfs_path sysfs_path(const char *format, ...)
{
    struct sysfs_path path;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path.text, sizeof(path.text), format, arguments);
    va_end(arguments);
    return path;
}

bool sysfs_read(const char *path, long *numbers, unsigned count)
{
    FILE *file = fopen(path, "re");
    char line[128];

    if (!file)
        return false;

    char *at = fgets(line, sizeof(line), file);

    fclose(file);
    for (unsigned i = 0; at && i < count; i++) {
        char *end;

        numbers[i] = strtol(at, &end, 10);
        at = end == at ? NULL : end;
    }
    return at != NULL;
}

bool sysfs_write(const char *path, long number)
{
    FILE *file = fopen(path, "we");

    if (!file)
        return false;
    fprintf(file, "%ld\n", number);
    return fclose(file) == 0;
}
