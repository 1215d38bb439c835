#include "state_file.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/files.h"
#include "weir/base/log.h"
#include "weir/engine/inspect.h"

#include "replace.h"
#include "state_format.h"

/* More than the largest flow table can fill. */
enum { SIZE_MAX_GIB = 128 };

struct saving {
    const struct running *running;
    uint64_t flows;
};

static bool fill(int descriptor, void *context, struct error *error)
{
    struct saving *saving = context;

    return state_write(saving->running, descriptor, &saving->flows) ||
           fail(error, "cannot write %s: %m", saving->running->config->control.state_file);
}

bool state_file_save(const struct running *running, struct error *error)
{
    const char *path = running->config->control.state_file;
    struct saving saving = {.running = running};
    uint64_t started = clock_ms();
    struct error cause;

    if (!replace_file(path, fill, &saving, &cause))
        return fail(error, "cannot save the state file: %s", cause.text);
    log_info("saved %" PRIu64 " flows to %s in %" PRIu64 " ms", saving.flows, path,
             clock_ms() - started);
    return true;
}

static void report(const struct running *running, uint64_t flows, const char *path,
                   uint64_t elapsed_ms)
{
    struct counters counters;

    crew_counters(running->crew, &counters);
    log_info("restored %" PRIu64 " of %" PRIu64 " flows from %s in %" PRIu64 " ms",
             counters.flows_active, flows, path, elapsed_ms);
    if (counters.flows_active < flows && counters.flows_active >= counters.flows_capacity * 0.9)
        log_warning("the flow table is too small for them all: raise memory.flows");
}

static bool restore_from(struct running *running, struct codec content, const char *path,
                         struct error *error)
{
    uint64_t started = clock_ms(), flows;

    if (!state_check(content, &flows, error))
        return false;
    /* Before it is used, or every start after a crash would bring the same flows back. */
    if (unlink(path) != 0)
        return fail(error, "it cannot be removed: %m");
    state_read(running, content);
    report(running, flows, path, clock_ms() - started);
    return true;
}

static bool use_file(struct running *running, int descriptor, const char *path, struct error *error)
{
    struct stat status;

    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return fail(error, "it cannot be read: %m");
    if (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH))
        return fail(error, "others can write to it");
    if (status.st_size == 0)
        return fail(error, "it is empty");
    if (status.st_size > (off_t)SIZE_MAX_GIB << 30)
        return fail(error, "it is larger than %d GiB", SIZE_MAX_GIB);

    uint8_t *data = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);

    if (data == MAP_FAILED)
        return fail(error, "it cannot be read: %m");

    bool used = restore_from(running, (struct codec){.at = data, .end = data + status.st_size},
                             path, error);

    munmap(data, status.st_size);
    return used;
}

/* Beside any that were set aside before, so that none is lost. */
static void set_aside(const char *path, const char *cause)
{
    for (unsigned number = 1;; number++) {
        char *aside = xasprintf("%s.rejected.%u", path, number);
        bool taken = access(aside, F_OK) == 0;

        if (!taken && rename(path, aside) == 0)
            log_warning("not using the state file %s, because %s; it is now %s", path, cause,
                        aside);
        else if (!taken)
            log_warning("not using the state file %s, because %s; it cannot be moved: %m", path,
                        cause);
        free(aside);
        if (!taken)
            return;
    }
}

/* Better heard now than at the stop, when it is too late. */
static void prepare_directory(const char *path)
{
    char *copy = xstrdup(path);
    const char *directory = dirname(copy);
    struct error error;

    if (!make_parents(path, S_IRWXU, &error))
        log_warning("the state file cannot be saved: %s", error.text);
    else if (access(directory, W_OK) != 0)
        log_warning("the state file cannot be saved in %s: %m", directory);
    free(copy);
}

void state_file_restore(struct running *running)
{
    /* A copy, because the drains replace the configuration. */
    char *path = xstrdup(running->config->control.state_file);
    struct error error;
    struct stat status;

    prepare_directory(path);
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        log_warning("the state file %s is not a regular file", path);
    } else if (access(path, F_OK) == 0) {
        int descriptor = open(path, O_RDONLY | O_CLOEXEC);

        if (!use_file(running, descriptor, path, &error))
            set_aside(path, error.text);
        if (descriptor >= 0)
            close(descriptor);
    }
    free(path);
}
