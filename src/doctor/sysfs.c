/* Reads lines, numbers, links and lists of CPUs from /sys and /proc. */
#include "weir/doctor/sysfs.h"

#include <ctype.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Declares `path` in a function that takes `root`, `format` and its arguments. */
#define MAKE_PATH()                                                 \
    char path[PATH_MAX];                                            \
    int used = snprintf(path, sizeof(path) / 2, "%.2000s", root);   \
    va_list arguments;                                              \
    va_start(arguments, format);                                    \
    vsnprintf(path + used, sizeof(path) - used, format, arguments); \
    va_end(arguments)

/* The first line that starts with `key` and a colon, from there on; without a key, the first. */
static struct line read_line(const char *path, const char *key)
{
    FILE *file = fopen(path, "re");
    struct line line, found = {""};

    while (file && fgets(line.text, sizeof(line.text), file)) {
        const char *at = line.text + strspn(line.text, " ");

        if (key && strncmp(at, key, strlen(key)) != 0)
            continue;
        at += key ? strlen(key) + strspn(at + strlen(key), " \t") : 0;
        if (key && *at++ != ':')
            continue;
        at += strspn(at, " \t");
        snprintf(found.text, sizeof(found.text), "%.*s", (int)strcspn(at, "\n"), at);
        break;
    }
    if (file)
        fclose(file);
    return found;
}

bool file_exists(const char *root, const char *format, ...)
{
    MAKE_PATH();
    return access(path, F_OK) == 0;
}

struct line file_line(const char *root, const char *format, ...)
{
    MAKE_PATH();
    return read_line(path, NULL);
}

long file_number(const char *root, const char *format, ...)
{
    MAKE_PATH();

    struct line line = read_line(path, NULL);
    char *end;
    long number = strtol(line.text, &end, 0);

    return end == line.text ? -1 : number;
}

bool file_write(long number, const char *root, const char *format, ...)
{
    MAKE_PATH();

    FILE *file = fopen(path, "we");

    if (!file)
        return false;
    fprintf(file, "%ld\n", number);
    return fclose(file) == 0;
}

cpu_set_t file_cpus(const char *root, const char *format, ...)
{
    MAKE_PATH();

    struct line line = read_line(path, NULL);
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    for (char *at = line.text; isdigit((unsigned char)*at); at += *at == ',') {
        unsigned long first = strtoul(at, &at, 10);
        unsigned long last = *at == '-' ? strtoul(at + 1, &at, 10) : first;

        for (unsigned long cpu = first; cpu <= last && cpu < CPU_SETSIZE; cpu++)
            CPU_SET(cpu, &cpus);
    }
    return cpus;
}

static void keep_last_part(char *path)
{
    memmove(path, basename(path), strlen(basename(path)) + 1);
}

struct line file_link(const char *root, const char *format, ...)
{
    MAKE_PATH();

    struct line target = {""};

    if (readlink(path, target.text, sizeof(target.text) - 1) > 0)
        keep_last_part(target.text);
    return target;
}

struct line file_value(const char *root, const char *path, const char *key)
{
    char whole[PATH_MAX];

    snprintf(whole, sizeof(whole), "%s%s", root, path);
    return read_line(whole, key);
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(*(char *const *)a, *(char *const *)b);
}

glob_t file_names(const char *root, const char *format, ...)
{
    MAKE_PATH();

    char pattern[2 * PATH_MAX], *end = pattern;
    glob_t names = {0};

    /* The root is no pattern, whatever it holds. */
    for (int i = 0; i == 0 || path[i - 1]; i++) {
        if (i < used && path[i] != '/')
            *end++ = '\\';
        *end++ = path[i];
    }
    if (glob(pattern, GLOB_NOSORT, NULL, &names) != 0)
        return names;
    for (size_t i = 0; i < names.gl_pathc; i++)
        keep_last_part(names.gl_pathv[i]);
    qsort(names.gl_pathv, names.gl_pathc, sizeof(char *), compare_names);
    return names;
}

struct line cpus_text(const cpu_set_t *cpus)
{
    struct line line = {""};
    char *end = line.text;

    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        bool continues = cpu > 0 && CPU_ISSET(cpu - 1, cpus);

        if (CPU_ISSET(cpu, cpus) && !(continues && CPU_ISSET(cpu + 1, cpus)))
            end += sprintf(end, "%s%u", continues ? "-" : end == line.text ? "" : ",", cpu);
    }
    return line;
}

struct line card_address(const struct config_device *device)
{
    struct line line;

    snprintf(line.text, sizeof(line.text), "%.*s", (int)strcspn(device->name, ","), device->name);
    return line;
}
