/* When the state file is restored, checkpointed, saved or set aside. */
#include "state_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/cluster/cluster.h"
#include "weir/config/edit.h"
#include "weir/engine/inspect.h"

#include "state_format.h"
#include "state_place.h"

enum {
    SIZE_MAX_GIB = 128, /* more than the largest flow table can fill */
    STALE_MINUTES = 60, /* by then the ends have given up on most connections */
    MS_PER_MINUTE = 60000,
    /* A larger checkpoint would slow each command down, so it is written after a pause. */
    PROMPT_CHECKPOINT_MAX = 256 << 10,
    PROMPT_SERVICES_MAX = 1000, /* for the first, whose size is not known yet */
    CHECKPOINT_PAUSE_MS = 1000,
};

struct state_file {
    struct state_place place;
    const char *used; /* the file that was restored, until this run takes over */
    bool used_was_stale;
    uint64_t backed_up_ms;  /* for cluster_note_backed_up() */
    bool taken_over;        /* what runs is now newer than any file */
    size_t checkpoint_size; /* zero while there is none */
    struct event *timer;
};

/* The caller frees the order's configuration. */
static struct state_order plan_saving(const struct running *running, bool checkpoint)
{
    struct state_order order = {running, running->state_file->place.instance, checkpoint,
                                .config = running_export(running)};

    if (config_equal(running->on_disk, order.config)) {
        config_free(order.config);
        order.config = NULL;
    }
    return order;
}

/* Not synced, because health checks and peers would wait for the disk. */
static void write_checkpoint(evutil_socket_t unused, short what, void *argument)
{
    struct running *running = argument;
    struct state_file *file = running->state_file;
    struct state_order order = plan_saving(running, true);
    bool needed = order.config || running->runtime->node_drained;
    struct error error;
    bool written = needed && state_place_write(&file->place, false, state_write, &order, &error);

    (void)unused, (void)what;
    if (needed && !written)
        log_warning("a crash would undo what commands have changed: %s", error.text);
    if (!written && file->checkpoint_size)
        state_place_clear(&file->place, NULL);
    file->checkpoint_size = written ? order.bytes : 0;
    config_free(order.config);
}

void state_file_checkpoint(struct running *running)
{
    struct state_file *file = running->state_file;
    struct timeval pause = timeval_of_ms(CHECKPOINT_PAUSE_MS);

    if (!file->taken_over || !file->place.path)
        return;
    if (file->checkpoint_size <= PROMPT_CHECKPOINT_MAX &&
        running->config->services.count <= PROMPT_SERVICES_MAX)
        write_checkpoint(-1, EV_TIMEOUT, running);
    else if (!evtimer_pending(file->timer, NULL))
        evtimer_add(file->timer, &pause);
}

bool state_file_open(struct running *running, struct event_base *events, struct error *error)
{
    struct state_file *file = running->state_file = xcalloc(1, sizeof(*file));

    file->timer = evtimer_new(events, write_checkpoint, running);
    return state_place_claim(&file->place, running->path, running->config, error);
}

void state_file_close(struct state_file *file)
{
    if (!file)
        return;
    state_place_release(&file->place);
    event_free(file->timer);
    free(file);
}

const char *state_file_path(const struct state_file *file)
{
    return file->place.path;
}

/* The next start will not know of them, so this is the last chance to say. */
static void log_unsaved_changes(const struct running *running, const struct config *config)
{
    struct lines changes = config ? config_diff(running->on_disk, config) : (struct lines){0};

    for (size_t i = 0; i < changes.count; i++)
        log_warning(DROPPED_CHANGE, changes.items[i]);
    if (running->runtime->node_drained)
        log_warning(DROPPED_CHANGE, "node: drained");
    lines_free(&changes);
}

static bool save(struct state_order *order, struct error *error)
{
    uint64_t started = clock_ms();
    struct error cause;
    const char *path =
        state_place_write(&order->running->state_file->place, true, state_write, order, &cause);

    if (!path)
        return fail(error, "cannot save the state file: %s", cause.text);
    log_info("saved %" PRIu64 " flows to %s in %" PRIu64 " ms", order->flows, path,
             clock_ms() - started);
    return true;
}

/* Even without flows there may be verdicts, clients, cookies and ports in quarantine. */
static bool has_state(const struct state_order *order, const struct counters *counters)
{
    const struct config *config = order->running->config;

    return counters->flows_active || config->services.count || config->pools.count ||
           order->running->runtime->node_drained || order->config;
}

static bool save_if_needed(struct state_order *order, struct error *error)
{
    const struct running *running = order->running;
    const struct state_file *file = running->state_file;
    struct counters counters;

    engines_counters(running->engines, &counters);
    if (!file->place.named && !has_state(order, &counters)) {
        state_place_clear(&file->place, NULL);
        return true;
    }
    if (file->place.path && save(order, error))
        return true;
    if (!file->checkpoint_size || evtimer_pending(file->timer, NULL))
        log_unsaved_changes(running, order->config);
    if (!file->place.path)
        return true;
    if (file->place.named || counters.flows_active > counters.flows_closed)
        return false;
    log_warning("%s", error->text);
    return true;
}

bool state_file_save(const struct running *running, struct error *error)
{
    if (!running->state_file->taken_over)
        return true;

    struct state_order order = plan_saving(running, false);
    bool saved = save_if_needed(&order, error);

    config_free(order.config);
    return saved;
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

static void restore_flows(struct running *running, const struct state_content *content,
                          const char *path)
{
    uint64_t started = clock_ms();
    struct counters counters;

    state_read(running, content);
    if (content->backed_up_age_ms)
        running->state_file->backed_up_ms =
            dataplane_now_ms(running->dataplane) - content->downtime_ms - content->backed_up_age_ms;
    engines_counters(running->engines, &counters);
    log_info("restored %" PRIu64 " of %" PRIu64 " flows from %s in %" PRIu64 " ms",
             counters.flows_active, content->flows, path, clock_ms() - started);
    if (counters.flows_active < content->flows &&
        counters.flows_active >= counters.flows_capacity * 0.9)
        log_warning("the flow table is too small for them all: raise memory.flows");
}

static void restore_from(struct running *running, const struct state_content *content,
                         const char *path)
{
    struct state_file *file = running->state_file;
    bool stale = content->downtime_ms > (uint64_t)STALE_MINUTES * MS_PER_MINUTE;

    file->used = path;
    file->used_was_stale = stale && !content->is_checkpoint;
    state_resume(running, content, !stale);
    if (content->is_checkpoint)
        log_warning("the last run did not stop cleanly, so %s holds no flows", path);
    else if (stale)
        log_warning("not using the %" PRIu64 " flows in %s, because it is stale: %" PRIu64
                    " minutes old, and the limit is %d",
                    content->flows, path, content->downtime_ms / MS_PER_MINUTE, STALE_MINUTES);
    else
        restore_flows(running, content, path);
}

static bool map_descriptor(int descriptor, struct codec *mapped, struct error *error)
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
    *mapped = (struct codec){.at = data, .end = data + status.st_size};
    return true;
}

bool state_file_restore(struct running *running, struct error *error)
{
    const char *path = state_place_find(&running->state_file->place);

    if (!path)
        return true;

    const struct instance *self = &running->state_file->place.instance;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    struct state_content content;
    struct codec mapped = {0};
    struct error cause;
    bool ours = true;

    if (!map_descriptor(descriptor, &mapped, &cause) || !state_check(mapped, &content, &cause))
        set_aside(path, cause.text);
    else if (content.has_owner && instance_is_other(&content.owner, self))
        ours = fail(error,
                    "the state file %s is that of a weir with another socket, configuration file "
                    "and network; give each its own control.state-file, or delete it",
                    path);
    else
        restore_from(running, &content, path);
    if (mapped.at)
        munmap(mapped.at, mapped.end - mapped.at);
    if (descriptor >= 0)
        close(descriptor);
    return ours;
}

void state_file_take_over(struct running *running)
{
    struct state_file *file = running->state_file;

    /* A default file is not set aside, or one would pile up for each night that weir is off. */
    if (file->used && file->used_was_stale && file->place.named)
        set_aside(file->used, "it is stale");
    else if (file->used && unlink(file->used) != 0)
        log_warning("cannot remove the state file %s: %m", file->used);
    state_place_clear(&file->place, NULL);
    if (running->cluster)
        cluster_note_backed_up(running->cluster, file->backed_up_ms);
    file->used = NULL;
    file->taken_over = true;
    file->checkpoint_size = 0;
    if (file->place.path)
        write_checkpoint(-1, EV_TIMEOUT, running);
}
