/* Hashes the namespace, paths and devices that identify this weir. */
#include "instance.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/net/keyed_hash.h"

static uint32_t hash_of(const void *data, size_t size)
{
    return (uint32_t)siphash(&(struct hash_key){0}, data, size);
}

/* Links are not followed, because a deployment may point one at each new version of a file. */
char *absolute_path(const char *path)
{
    char *directory = *path == '/' ? NULL : getcwd(NULL, 0);
    char *whole = xasprintf("%s/%s", directory ? directory : "", path);
    char *plain = xcalloc(strlen(whole) + 1, 1), *end = plain;

    for (char *rest = whole, *part; (part = strsep(&rest, "/"));) {
        if (strcmp(part, "..") == 0) {
            while (end > plain && *--end != '/')
                continue;
        } else if (*part && strcmp(part, ".") != 0) {
            *end++ = '/';
            end = stpcpy(end, part);
        }
    }
    *end = '\0';
    free(whole);
    free(directory);
    return plain;
}

static uint32_t hash_path(const char *path)
{
    char *absolute = absolute_path(path);
    uint32_t hash = hash_of(absolute, strlen(absolute));

    free(absolute);
    return hash;
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* By the name that `ip netns` knows it by, if any, since its number changes with a reboot. */
static uint32_t hash_netns(void)
{
    struct stat own, other;
    glob_t named = {0};

    if (stat("/proc/self/ns/net", &own) != 0)
        return 0;

    bool have_init = stat("/proc/1/ns/net", &other) == 0;

    if (have_init && is_same_file(&own, &other))
        return 0;

    uint32_t hash = have_init ? own.st_ino : 0;

    glob("/run/netns/*", 0, NULL, &named);
    for (size_t i = 0; i < named.gl_pathc; i++)
        if (stat(named.gl_pathv[i], &other) == 0 && is_same_file(&own, &other))
            hash = hash_path(named.gl_pathv[i]);
    globfree(&named);
    return hash;
}

static uint32_t hash_devices(const struct config *config)
{
    uint32_t hash = 0;

    for (size_t i = 0; i < config->ports.count; i++) {
        const struct config_device *device = &config->ports.items[i].device;

        for (size_t j = 0; j < config_part_count(device); j++)
            hash += hash_of(config_part(device, j)->name, strlen(config_part(device, j)->name));
    }
    return hash;
}

struct instance instance_identify(const char *config_path, const struct config *config)
{
    return (struct instance){hash_netns(), hash_path(config->control.socket),
                             hash_path(config_path), hash_devices(config)};
}

bool instance_is_same(const struct instance *a, const struct instance *b)
{
    return a->netns == b->netns &&
           (a->socket != b->socket) + (a->file != b->file) + (a->devices != b->devices) <= 1;
}

bool instance_is_other(const struct instance *a, const struct instance *b)
{
    return a->socket != b->socket && a->file != b->file &&
           (a->netns != b->netns || a->devices != b->devices);
}
