/* When the state file is taken over, told of changes, and saved. */
#include "state_file.h"

#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/cluster/cluster.h"
#include "weir/config/edit.h"
#include "weir/engine/inspect.h"

#include "keeper.h"
#include "probation.h"
#include "shadow.h"
#include "state_restore.h"

enum {
    /* A larger checkpoint would slow each command down, so it is written after a pause. */
    PROMPT_CHECKPOINT_MAX = 256 << 10,
    PROMPT_SERVICES_MAX = 1000, /* for the first, whose size is not known yet */
    TICK_MS = 1000,
    NODES_LOOK_MS = 50,
    COMMAND_PATIENCE_MS = 250,
    START_PATIENCE_MS = 3000,
    LAG_MAX_MS = 2000,
    PROBATION_MS = 60000,
};

struct state_file {
    struct state_place place;
    struct restored restored;
    struct keeper *keeper;  /* NULL if this weir keeps no state */
    bool taken_over;        /* what runs is now newer than any file */
    size_t checkpoint_size; /* zero while commands have changed nothing */
    bool checkpoint_due, findings_due;
    bool is_behind;
    uint64_t delays, probation_end_ms;
    struct event *timer, *nodes_timer;
    struct cluster_memory nodes; /* as last given */
};

/* The caller frees the order's configuration. */
static struct state_order plan_saving(const struct running *running, enum state_part part)
{
    struct state_order order = {running, running->state_file->place.instance, part,
                                .config = running_export(running)};

    if (config_equal(running->on_disk, order.config)) {
        config_free(order.config);
        order.config = NULL;
    }
    return order;
}

static void give_commands(const struct running *running)
{
    struct state_file *file = running->state_file;
    struct state_order order = plan_saving(running, PART_COMMANDS);
    bool is_blank = !order.config && !running->runtime->node_drained && !state_has_drains(running);

    /* Each takes from the room that is left on a full disk. */
    if (!is_blank || file->checkpoint_size || !file->taken_over) {
        struct state_image image = state_write_image(&order);

        image.is_blank = is_blank;
        file->checkpoint_size = is_blank ? 0 : image.size;
        keeper_give(file->keeper, PART_COMMANDS, image);
    }
    file->checkpoint_due = false;
    config_free(order.config);
}

static void give_part(const struct running *running, enum state_part part)
{
    keeper_give(running->state_file->keeper, part,
                state_write_image(&(struct state_order){running, .part = part}));
}

static void note_delay(struct state_file *file, const char *loss)
{
    if (file->is_behind)
        return;
    log_warning("a crash would %s: writing %s is slow", loss, file->place.path);
    file->is_behind = true;
    file->delays++;
}

const char *state_file_checkpoint(struct running *running)
{
    struct state_file *file = running->state_file;

    if (!file->taken_over || !file->keeper)
        return NULL;
    file->checkpoint_due = true;
    if (file->checkpoint_size <= PROMPT_CHECKPOINT_MAX &&
        running->config->services.count <= PROMPT_SERVICES_MAX) {
        give_commands(running);
        if (!keeper_await_parts(file->keeper, COMMAND_PATIENCE_MS))
            note_delay(file, "undo the last commands");
    }

    struct keeper_status status = keeper_status(file->keeper);

    if ((status.has_commands && !file->checkpoint_due) ||
        (!status.failing && status.lag_ms <= LAG_MAX_MS))
        return NULL;
    return "warning: a crash may undo this change, as the state file cannot be written now; the "
           "log says why";
}

/* Names go at once, so that they are there before any flow that needs them. */
static void on_commit(void *context, const struct service_ids *updated)
{
    struct running *running = context;

    if (running->state_file->taken_over && !updated)
        give_part(running, PART_NAMES);
    running->state_file->findings_due |= !updated || updated->count;
}

static void watch_lag(struct state_file *file)
{
    struct keeper_status status = keeper_status(file->keeper);

    if (status.failing)
        return;
    if (status.lag_ms > LAG_MAX_MS) {
        note_delay(file, "end connections that are over 2 s old");
    } else if (file->is_behind && status.has_commands) {
        log_info("the state file has caught up");
        file->is_behind = false;
    }
}

static void on_tick(evutil_socket_t unused, short what, void *argument)
{
    struct running *running = argument;
    struct state_file *file = running->state_file;

    (void)unused, (void)what;
    watch_lag(file);
    if (file->checkpoint_due)
        give_commands(running);
    if (file->findings_due)
        give_part(running, PART_FINDINGS);
    file->findings_due = false;
    if (clock_ms() >= file->probation_end_ms)
        probation_end();
}

/* Which peers have the flows decides whom the next start believes, so it must not wait a tick. */
static void follow_nodes(evutil_socket_t unused, short what, void *argument)
{
    struct running *running = argument;
    struct state_file *file = running->state_file;
    struct cluster_memory nodes = {0};
    bool same = true;

    (void)unused, (void)what;
    cluster_remember(running->cluster, &nodes);
    for (unsigned i = 0; i < nodes.count; i++) {
        const struct node_memory *now = &nodes.nodes[i], *given = &file->nodes.nodes[i];

        same &= now->had_flows == given->had_flows && now->witnesses == given->witnesses &&
                strcmp(now->name, given->name) == 0;
    }
    if (same)
        return;
    file->nodes = nodes;
    give_part(running, PART_NODES);
}

bool state_file_open(struct running *running, struct event_base *events, struct error *error)
{
    struct state_file *file = running->state_file = xcalloc(1, sizeof(*file));

    file->timer = event_new(events, -1, EV_PERSIST, on_tick, running);
    file->nodes_timer = event_new(events, -1, EV_PERSIST, follow_nodes, running);
    return state_place_claim(&file->place, running->path, running->config, error);
}

void state_file_close(struct state_file *file)
{
    if (!file)
        return;
    probation_end();
    keeper_free(file->keeper);
    restored_put_back(&file->restored);
    state_place_release(&file->place);
    event_free(file->timer);
    event_free(file->nodes_timer);
    free(file);
}

const char *state_file_path(const struct state_file *file)
{
    return file->place.path;
}

const char *state_file_former_path(const struct state_file *file)
{
    return state_place_find(&file->place);
}

bool state_file_status(const struct state_file *file, struct state_file_status *status)
{
    if (!file->keeper)
        return false;

    struct keeper_status kept = keeper_status(file->keeper);

    *status = (struct state_file_status){kept.lag_ms, kept.bytes, kept.errors, file->delays};
    return true;
}

bool state_file_restore(struct running *running, struct error *error)
{
    return state_restore(running, &running->state_file->place, &running->state_file->restored,
                         error);
}

void state_file_prepare(struct running *running)
{
    struct state_file *file = running->state_file;

    shadow_remove(&file->place);
    if (!file->place.path)
        return;
    file->keeper = keeper_create(running, &file->place);
    running_subscribe(running, on_commit, running);
}

static bool keep_current(struct running *running, struct error *error)
{
    struct state_file *file = running->state_file;
    struct timeval period = timeval_of_ms(TICK_MS);

    give_commands(running);
    give_part(running, PART_NAMES);
    give_part(running, PART_FINDINGS);
    if (running->cluster) {
        follow_nodes(-1, 0, running);
        event_add(file->nodes_timer, (struct timeval[]){timeval_of_ms(NODES_LOOK_MS)});
    }
    file->taken_over = true;
    if (!keeper_start(file->keeper, error))
        return false;
    /* The workers forward meanwhile. Once weir says that it is ready, a crash loses nothing. */
    if (keeper_await_parts(file->keeper, START_PATIENCE_MS))
        keeper_await_flows(file->keeper, START_PATIENCE_MS);
    event_add(file->timer, &period);
    return true;
}

bool state_file_take_over(struct running *running, struct error *error)
{
    struct state_file *file = running->state_file;

    if (running->cluster)
        cluster_note_backed_up(running->cluster, file->restored.backed_up_ms);
    if (file->restored.has_flows_of_crash) {
        probation_begin(file->place.path);
        file->probation_end_ms = clock_ms() + PROBATION_MS;
    }
    if (file->keeper && file->restored.has_flows &&
        strcmp(file->restored.tried, file->place.path) == 0 && keeper_inherit(file->keeper)) {
        restored_forget(&file->restored);
    } else {
        restored_remove(&file->restored, &file->place);
        state_place_clear(&file->place, NULL);
    }
    file->taken_over = !file->keeper;

    bool kept = !file->keeper || keep_current(running, error);

    if (!file->probation_end_ms)
        probation_end();
    return kept;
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
    if (!file->keeper || !keeper_status(file->keeper).has_commands || file->checkpoint_due)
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
    struct state_file *file = running->state_file;

    if (!file->taken_over)
        return true;
    probation_end();
    if (file->keeper)
        keeper_stop(file->keeper);

    struct state_order order = plan_saving(running, PART_WHOLE);
    bool saved = save_if_needed(&order, error);

    /* Or else the next start makes do with the journal. */
    if (saved && file->keeper)
        shadow_remove(&file->place);
    config_free(order.config);
    return saved;
}
