/* What run-time state makes of a service: who gets new flows, and what becomes of open ones. */
#include <rte_common.h>

#include "weir/base/alloc.h"
#include "weir/policy/schedule.h"

#include "compile_private.h"

/*
 * New flows go to the backends of the best standing that the service has. A backup stands just
 * behind the others of its kind.
 */
enum standing {
    STANDING_HEALTHY = 0,
    STANDING_NEW = 2,     /* it has yet to pass a check */
    STANDING_TOO_FEW = 4, /* it could serve, but the service is below its `min-healthy` */
    STANDING_EJECTED = 6,
    STANDING_UNREACHABLE = 8,
    STANDING_LAST_RESORT = 10,
    STANDING_OUT,
};

static struct backend_runtime state_of(const struct runtime *runtime,
                                       const struct config_service *source,
                                       const struct service *service, uint32_t index)
{
    struct backend_runtime state = runtime->backends[service->backends[index].id];

    if (source->backends.items[index].drain)
        state.drained = source->backends.items[index].drain;
    if (config_check_of(source, &source->backends.items[index])->type == HEALTH_NONE)
        state.verdict = (struct health_verdict){.passed = true};
    return state;
}

/* By its own state alone. */
static enum standing own_standing(const struct config_service *source, uint32_t index,
                                  struct backend_runtime state)
{
    const struct config_backend *backend = &source->backends.items[index];

    if (state.drained || !backend->weight)
        return STANDING_OUT;
    if (verdict_is_down(config_check_of(source, backend), state.verdict))
        return source->options.fail_open ? STANDING_LAST_RESORT : STANDING_OUT;
    if (state.verdict.unreachable)
        return STANDING_UNREACHABLE + backend->options.backup;
    if (state.ejection.active)
        return STANDING_EJECTED + backend->options.backup;
    return (state.verdict.passed ? STANDING_HEALTHY : STANDING_NEW) + backend->options.backup;
}

/* Of a service's backends that are no backups. */
struct census {
    uint32_t usable;
    bool has_new;
};

static struct census take_census(const struct config_service *source, const struct service *service,
                                 const struct runtime *runtime)
{
    struct census census = {0};

    for (uint32_t i = 0; i < service->backend_count; i++) {
        struct backend_runtime state = state_of(runtime, source, service, i);

        census.has_new |= own_standing(source, i, state) == STANDING_NEW;
        /* One that keeps its clients still serves, and the backups would take them away. */
        if (state.drained == DRAIN_KEEP_CLIENTS)
            state.drained = DRAIN_NONE;

        enum standing standing = own_standing(source, i, state);

        census.usable += standing == STANDING_HEALTHY || standing == STANDING_NEW;
    }
    return census;
}

bool service_has_too_few(const struct config_service *source, const struct service *service,
                         const struct runtime *runtime)
{
    return source->min_healthy > 1 &&
           take_census(source, service, runtime).usable < source->min_healthy;
}

static enum standing standing_of(const struct config_service *source, uint32_t index,
                                 struct backend_runtime state, struct census census)
{
    enum standing standing = own_standing(source, index, state);
    bool too_few = source->min_healthy > 1 && census.usable < source->min_healthy;

    if (too_few && (standing == STANDING_HEALTHY || standing == STANDING_NEW))
        return STANDING_TOO_FEW + (standing == STANDING_NEW);
    /* Having no check to pass must not put a backup ahead of those that wait for their first. */
    if (census.has_new && !too_few && standing == STANDING_HEALTHY + 1 &&
        config_check_of(source, &source->backends.items[index])->type == HEALTH_NONE)
        return STANDING_NEW + 1;
    return standing;
}

static enum teardown teardown_of(const struct config_service *source, uint32_t index,
                                 struct backend_runtime state, bool has_healthy)
{
    bool can_move = has_healthy && source->options.protocols & SERVES_UDP;
    bool has_tcp = source->options.protocols & SERVES_TCP;

    if (state.verdict.unreachable || (state.ejection.active && !state.verdict.failed))
        return !can_move ? TEARDOWN_NONE : has_tcp ? TEARDOWN_UDP_IF_SILENT : TEARDOWN_IF_SILENT;
    if (!state.verdict.failed || (source->options.fail_open && !has_healthy))
        return TEARDOWN_NONE;
    if (config_check_of(source, &source->backends.items[index])->on_down == ON_DOWN_RESET)
        return TEARDOWN_NOW;
    if (!can_move || state.drained)
        return TEARDOWN_IF_SILENT;
    return has_tcp ? TEARDOWN_TCP_IF_SILENT : TEARDOWN_GRACEFUL;
}

/* Whether it would be eligible, if it were no backup and had not been ejected. */
static bool is_spare(const struct config_service *source, uint32_t index,
                     struct backend_runtime state, struct census census, enum standing best)
{
    state.ejection.active = false;

    enum standing standing = standing_of(source, index, state, census);

    return standing != STANDING_OUT && standing / 2 <= best / 2;
}

static bool keeps_clients(const struct config_service *source, uint32_t index,
                          struct backend_runtime state, struct census census, enum standing best)
{
    state.verdict.passed = true;
    if (state.drained == DRAIN_KEEP_CLIENTS)
        state.drained = DRAIN_NONE;

    enum standing standing = standing_of(source, index, state, census);

    return standing != STANDING_OUT && standing <= best;
}

static struct id_status backend_status(const struct config_service *source, uint32_t index,
                                       struct backend_runtime state, struct census census,
                                       enum standing best)
{
    bool eligible = best != STANDING_OUT && standing_of(source, index, state, census) == best;
    bool keeps = keeps_clients(source, index, state, census, best);

    return (struct id_status){
        .weight = source->backends.items[index].weight,
        .teardown =
            teardown_of(source, index, state, best < STANDING_NEW || best == STANDING_TOO_FEW),
        .eligible = eligible,
        .keeps_clients = keeps,
        .retries = source->options.retries && source->backends.count > 1,
        .spare = !eligible && is_spare(source, index, state, census, best),
        .ejected = state.ejection.active,
        .awaits_check = keeps && !eligible && !state.drained,
    };
}

/* Backends stand in for each other only within a group. */
static unsigned group_of(const struct service *service, uint32_t index)
{
    return service->by_family ? addr_family(&service->backends[index].options.endpoint.addr) : 0;
}

/* SRV's priorities give backups of backups. As a last resort, all are tried. */
static void keep_lowest_tier(struct id_status *statuses, const struct config_service *source,
                             const struct service *service, const enum standing *bests)
{
    uint16_t lowest[FAMILIES] = {UINT16_MAX, UINT16_MAX};

    for (uint32_t i = 0; i < service->backend_count; i++) {
        uint16_t *tier = &lowest[group_of(service, i)];

        if (statuses[service->backends[i].id].eligible)
            *tier = RTE_MIN(*tier, source->backends.items[i].tier);
    }
    for (uint32_t i = 0; i < service->backend_count; i++) {
        struct id_status *status = &statuses[service->backends[i].id];

        if (status->eligible && bests[group_of(service, i)] != STANDING_LAST_RESORT &&
            source->backends.items[i].tier != lowest[group_of(service, i)]) {
            status->eligible = false;
            status->spare = true;
        }
    }
}

void compile_status(struct snapshot *snapshot, const struct config *config,
                    const struct runtime *runtime, const struct service *service)
{
    const struct config_service *source = &config->services.items[service - snapshot->services];
    struct schedule *before = snapshot->schedules[service->id];
    enum synproxy_mode synproxy = source->options.synproxy;
    struct census census = take_census(source, service, runtime);
    enum standing bests[FAMILIES] = {STANDING_OUT, STANDING_OUT};

    for (uint32_t i = 0; i < service->backend_count; i++) {
        enum standing *best = &bests[group_of(service, i)];

        if (*best != STANDING_HEALTHY)
            *best = RTE_MIN(*best,
                            standing_of(source, i, state_of(runtime, source, service, i), census));
    }
    for (uint32_t i = 0; i < service->backend_count; i++)
        snapshot->statuses[service->backends[i].id] = backend_status(
            source, i, state_of(runtime, source, service, i), census, bests[group_of(service, i)]);
    if (source->dns_backends.count)
        keep_lowest_tier(snapshot->statuses, source, service, bests);
    snapshot->statuses[service->id].proxying =
        synproxy == SYNPROXY_ALWAYS ||
        (synproxy == SYNPROXY_AUTO && runtime->services[service->id].under_attack);
    snapshot->schedules[service->id] = schedule_build(service, snapshot->statuses, before);
    schedule_release(before);
}

bool is_watched_tcp(const struct snapshot *snapshot, uint32_t id)
{
    return teardown_for(snapshot->statuses[id].teardown, IPPROTO_TCP) == TEARDOWN_IF_SILENT &&
           snapshot->targets[id].service->options.protocols & SERVES_TCP;
}

void compile_status_finish(struct compiled *compiled)
{
    struct snapshot *snapshot = &compiled->snapshot;
    struct id_status *statuses = snapshot->statuses;

    /* To the operator, flows on a backend's former ids are its own, so they end when those do. */
    for (uint32_t i = 0; i < compiled->tombstone_count; i++) {
        uint32_t id = compiled->tombstones[i].id, successor = snapshot->targets[id].successor_id;

        if (successor != ID_NONE && statuses[id].teardown != TEARDOWN_NOW)
            statuses[id].teardown = statuses[successor].teardown == TEARDOWN_NOW ? TEARDOWN_NOW
                                    : is_watched_tcp(snapshot, successor) ? TEARDOWN_IF_SILENT
                                                                          : TEARDOWN_GRACEFUL;
    }
    snapshot->class_cache.proxying = false;
    for (uint32_t id = 0; id < service_id_limit(snapshot); id++)
        snapshot->class_cache.proxying |= statuses[id].proxying;
}

static bool same_fates(const struct snapshot *a, const struct snapshot *b)
{
    unsigned differ = 0;

    for (uint32_t id = 0; id < a->target_count; id++)
        differ |= a->statuses[id].teardown ^ b->statuses[id].teardown;
    return !differ;
}

struct snapshot *compile_update(const struct compiler *compiler, const struct config *config,
                                const struct snapshot *previous, const uint32_t *services,
                                size_t count)
{
    struct compiled *compiled = xmemdup(compiled_of(previous), 1, sizeof(*compiled));
    struct snapshot *snapshot = &compiled->snapshot;

    compiled->origin->references++;
    snapshot->serial++;
    snapshot->statuses =
        xmemdup(previous->statuses, previous->target_count, sizeof(struct id_status));
    snapshot_share_schedules(snapshot, previous);
    compile_route_state(snapshot, previous, &compiler->runtime);
    for (size_t i = 0; i < count; i++) {
        const struct service *service = snapshot->targets[services[i]].service;

        compile_status(snapshot, config, &compiler->runtime, service);
        compile_slow_start(snapshot, previous, service, compiler->runtime.now_ms);
    }
    compile_status_finish(compiled);
    if (!same_fates(snapshot, previous))
        snapshot->flows_serial = snapshot->serial;
    return snapshot;
}

void snapshot_share_schedules(struct snapshot *snapshot, const struct snapshot *previous)
{
    snapshot->schedules = xcalloc(service_id_limit(snapshot), sizeof(struct schedule *));
    for (uint32_t id = 0; id < service_id_limit(previous); id++) {
        if (previous->schedules[id] && snapshot->targets[id].service) {
            snapshot->schedules[id] = previous->schedules[id];
            schedule_share(snapshot->schedules[id]);
        }
    }
}

void runtime_prune(struct runtime *runtime, const struct config *config,
                   const struct snapshot *current)
{
    for (uint32_t i = 0; i < current->service_count; i++) {
        const struct service *service = &current->services[i];
        const struct config_service *source = &config->services.items[i];

        runtime->services[service->id].under_attack &= source->options.synproxy == SYNPROXY_AUTO;
        for (uint32_t j = 0; j < service->backend_count; j++) {
            struct backend_runtime *state = &runtime->backends[service->backends[j].id];

            if (source->backends.items[j].drain)
                state->drained = DRAIN_NONE;
            if (config_check_of(source, &source->backends.items[j])->type == HEALTH_NONE)
                state->verdict = (struct health_verdict){0};
        }
    }
}
