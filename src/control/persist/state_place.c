/* Chooses and locks the state file's path, and finds the last run's file. */
#include "state_place.h"

#include <dirent.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/files.h"
#include "weir/base/log.h"

#define SYSTEM_STATE_DIRECTORY "/var/lib/weir"
#define NAME_FORMAT "weir-%08x-%08x-%08x-%08x.state"

static char *path_of(const char *directory, const struct instance *instance)
{
    return xasprintf("%s/" NAME_FORMAT, directory, instance->netns, instance->socket,
                     instance->file, instance->devices);
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

/* One that outlasts a reboot, where the socket's does not, and then the socket's own. */
static void add_default_paths(struct state_place *place, const char *socket)
{
    const char *of_unit = getenv("STATE_DIRECTORY");
    char *absolute = absolute_path(socket);

    if (of_unit && *of_unit == '/') {
        char *first = xasprintf("%.*s", (int)strcspn(of_unit, ":"), of_unit);

        *APPEND(place->paths) = path_of(first, &place->instance);
        free(first);
    } else if (starts_with(absolute, "/run/") || starts_with(absolute, "/var/run/")) {
        *APPEND(place->paths) = path_of(SYSTEM_STATE_DIRECTORY, &place->instance);
    }
    *APPEND(place->paths) = path_of(dirname(absolute), &place->instance);
    free(absolute);
}

/* A weir that runs holds the lock, and one's own is among those. */
static bool is_abandoned(const char *path)
{
    struct lock_file lock;
    struct error unused;
    bool taken = access(path, F_OK) == 0 && lock_file_take(&lock, path, "", &unused) == LOCK_TAKEN;

    if (taken)
        lock_file_release(&lock);
    return taken;
}

/* The name follows the socket, the file's path and the devices, and a restart may change those. */
static void add_former_paths(struct state_place *place, const char *beside)
{
    char *copy = xstrdup(beside);
    const char *directory = dirname(copy);
    DIR *listing = opendir(directory);

    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        struct instance other;

        /* NOLINTNEXTLINE(cert-err34-c): eight digits cannot overflow. */
        if (sscanf(entry->d_name, NAME_FORMAT, &other.netns, &other.socket, &other.file,
                   &other.devices) != 4 ||
            !instance_is_same(&other, &place->instance))
            continue;

        char *path = path_of(directory, &other);

        if (strcmp(path, beside) != 0 && is_abandoned(path))
            *APPEND(place->paths) = path;
        else
            free(path);
    }
    if (listing)
        closedir(listing);
    free(copy);
}

static enum lock_outcome lock(struct state_place *place, const char *path, struct error *error)
{
    if (!make_parents(path, S_IRWXU, error))
        return LOCK_FAILED;

    return lock_file_take(&place->lock, path, "using the state file", error);
}

static bool claim_named(struct state_place *place, struct error *error)
{
    place->path = place->paths.items[0];
    place->end = 1;

    enum lock_outcome outcome = lock(place, place->path, error);

    /* Better heard now than at the stop, when it is too late. */
    if (outcome == LOCK_FAILED)
        log_warning("the state file cannot be saved: %s", error->text);
    return outcome != LOCK_BUSY || fail_more(error, "; give each its own control.state-file");
}

/* Nobody asked for it, so weir starts without it if need be. */
static void claim_default(struct state_place *place, size_t defaults)
{
    struct error error;
    enum lock_outcome outcome = LOCK_FAILED;

    for (size_t i = 0; i < defaults && outcome == LOCK_FAILED; i++) {
        outcome = lock(place, place->paths.items[i], &error);
        if (outcome == LOCK_TAKEN) {
            place->first = i;
            place->end = defaults;
            place->path = place->paths.items[i];
            log_info("the state file is %s", place->path);
            return;
        }
    }
    log_warning("a restart will end all connections, as there is no place for the state file: %s; "
                "set control.state-file",
                error.text);
    /* They may be those of the weir that holds the lock. */
    while (place->paths.count)
        free(place->paths.items[--place->paths.count]);
}

bool state_place_claim(struct state_place *place, const char *config_path,
                       const struct config *config, struct error *error)
{
    const char *setting = config->control.state_file;

    *place = (struct state_place){.instance = instance_identify(config_path, config),
                                  .named = setting && strcmp(setting, STATE_FILE_OFF) != 0};
    if (place->named)
        *APPEND(place->paths) = xstrdup(setting);
    add_default_paths(place, config->control.socket);

    size_t defaults = place->paths.count;

    for (size_t i = place->named; i < defaults; i++)
        add_former_paths(place, place->paths.items[i]);
    if (!setting)
        claim_default(place, defaults);
    return !place->named || claim_named(place, error);
}

void state_place_release(struct state_place *place)
{
    lock_file_release(&place->lock);
    for (size_t i = 0; i < place->paths.count; i++)
        free(place->paths.items[i]);
    free(place->paths.items);
}

/* A rename would replace a device such as /dev/null as readily as a file. */
static bool is_replaceable(const char *path, struct error *error)
{
    struct stat status;

    return stat(path, &status) != 0 || S_ISREG(status.st_mode) ||
           fail(error, "%s is not a regular file", path);
}

/* Or every start would bring the same flows back. */
static bool is_removable(const char *path, struct error *error)
{
    char *copy = xstrdup(path);
    bool writable = access(dirname(copy), W_OK) == 0 || fail(error, "it cannot be removed: %m");

    free(copy);
    return writable;
}

static bool is_newer(const struct timespec *a, const struct timespec *b)
{
    return a->tv_sec != b->tv_sec ? a->tv_sec > b->tv_sec : a->tv_nsec > b->tv_nsec;
}

/* The newest, as a disk that failed at the stop may still have its journal. */
const char *state_place_find(const struct state_place *place)
{
    const char *found = NULL;
    struct timespec found_at = {0};
    struct error error;
    struct stat status;

    for (size_t i = 0; place->path && i < place->paths.count; i++) {
        const char *path = place->paths.items[i];

        if (stat(path, &status) != 0 || (found && !is_newer(&status.st_mtim, &found_at)))
            continue;
        if (!is_replaceable(path, &error) || !is_removable(path, &error)) {
            log_warning("not using the state file %s, because %s", path, error.text);
            continue;
        }
        found = path;
        found_at = status.st_mtim;
    }
    return found;
}

int state_place_begin(const struct state_place *place, struct error *error)
{
    return is_replaceable(place->path, error) && make_parents(place->path, S_IRWXU, error)
               ? atomic_file_begin(place->path, error)
               : -1;
}

const char *state_place_write(const struct state_place *place, bool sync, file_filler *fill,
                              void *context, struct error *error)
{
    struct error later;

    for (size_t i = place->first; i < place->end; i++) {
        const char *path = place->paths.items[i];
        struct error *cause = i == place->first ? error : &later;

        if (!is_replaceable(path, cause) || !make_parents(path, S_IRWXU, cause) ||
            !atomic_file_replace(path, sync, fill, context, cause))
            continue;
        if (i != place->first)
            log_warning("%s; the state is in %s instead", error->text, path);
        state_place_clear(place, path);
        return path;
    }
    return NULL;
}

void state_place_clear(const struct state_place *place, const char *kept)
{
    struct stat spared, status;
    bool spares = kept && stat(kept, &spared) == 0;

    /* By inode, as two of the paths may lead to one file. */
    for (size_t i = 0; i < place->paths.count; i++)
        if (stat(place->paths.items[i], &status) == 0 && S_ISREG(status.st_mode) &&
            !(spares && status.st_dev == spared.st_dev && status.st_ino == spared.st_ino))
            unlink(place->paths.items[i]);
}
