/* Run-time state: what a reload keeps of it, and that updating one service equals compiling all. */
#include <stdio.h>

#include "weir/policy/schedule.h"

#include "../rig/rng.h"
#include "compiling.h"

#define CHECKED "health: {type: tcp}, "

static char *with_service(uint16_t port, const char *settings)
{
    return xasprintf(PORTS "services: {web: {listen: '203.0.113.1:%u', mode: dnat, %s}}\n", port,
                     settings);
}

static void load_service(struct rig *rig, uint16_t port, const char *settings)
{
    char *text = with_service(port, settings);

    rig_load(rig, text);
    free(text);
}

static bool *under_attack(struct rig *rig, size_t service)
{
    return &compiler_runtime(rig->compiler)
                ->services[rig->snapshot->services[service].id]
                .under_attack;
}

/* The service is under attack, and its first backend has failed and is drained. */
static struct rig rig_in_trouble(const char *settings)
{
    struct rig rig = {0};

    load_service(&rig, 80, settings);
    *under_attack(&rig, 0) = true;
    *rig_backend(&rig, 0, 0) = (struct backend_runtime){.verdict.failed = true, .drained = true};
    rig_compile(&rig, TEARDOWN_NOW);
    return rig;
}

struct outcome {
    bool under_attack;
    struct backend_runtime first, last;
    uint32_t last_weight;
};

static struct outcome reloaded_on(uint16_t port, const char *before, const char *after)
{
    struct rig rig = rig_in_trouble(before);

    load_service(&rig, port, after);

    const struct service *service = rig.snapshot->services;
    uint32_t last = service->backend_count - 1;
    struct outcome outcome = {*under_attack(&rig, 0), *rig_backend(&rig, 0, 0),
                              *rig_backend(&rig, 0, last),
                              rig.snapshot->statuses[service->backends[last].id].weight};

    assert_int_equal(service_is_proxying(rig.snapshot, service), outcome.under_attack);
    assert_int_equal(rig.snapshot->statuses[service->backends[0].id].eligible,
                     !outcome.first.verdict.failed && !outcome.first.drained);
    rig_free(&rig);
    return outcome;
}

static struct outcome reloaded(const char *before, const char *after)
{
    return reloaded_on(80, before, after);
}

TEST(verdicts_and_drains_follow_the_address_and_port)
{
    struct outcome outcome =
        reloaded(CHECKED "backends: ['10.0.0.2:80', '10.0.0.2:81']",
                 CHECKED "backends: ['10.0.0.2:81', {address: '10.0.0.2:80', weight: 7}]");

    assert_false(outcome.first.verdict.failed || outcome.first.drained);
    assert_true(outcome.last.verdict.failed && outcome.last.drained);
    assert_int_equal(outcome.last_weight, 7);
}

TEST(a_verdict_goes_with_its_health_check)
{
    assert_false(
        reloaded(CHECKED "backends: [10.0.0.2]", "backends: [10.0.0.2]").first.verdict.failed);
}

TEST(a_drain_that_the_file_asked_for_goes_with_it)
{
    assert_false(reloaded("backends: [{address: 10.0.0.2, drain: true}]", "backends: [10.0.0.2]")
                     .first.drained);
}

TEST(an_attack_is_remembered_only_while_the_proxy_is_automatic)
{
    const char *automatic = "synproxy: auto, backends: [10.0.0.2]";

    assert_true(reloaded(automatic, automatic).under_attack);
    assert_false(reloaded(automatic, "backends: [10.0.0.2]").under_attack);
}

#define TROUBLED CHECKED "synproxy: auto, backends: [10.0.0.2]"

TEST(a_service_that_moves_takes_its_state_along)
{
    struct outcome outcome = reloaded_on(81, TROUBLED, TROUBLED);

    assert_true(outcome.under_attack && outcome.first.verdict.failed && outcome.first.drained);
}

static bool release(void *context, uint32_t id)
{
    (void)context, (void)id;
    return true;
}

static void reclaim(struct rig *rig)
{
    static struct account none[IDS_MAX];

    compiler_reclaim(rig->compiler, rig->snapshot, &(struct accounts){{none}, .workers = 1},
                     release, NULL);
}

TEST(an_id_that_is_used_again_starts_afresh)
{
    struct rig rig = rig_in_trouble(TROUBLED);
    uint32_t id = rig.snapshot->services->backends->id;

    rig_load(&rig, PORTS);
    reclaim(&rig);
    load_service(&rig, 80, TROUBLED);
    assert_int_equal(rig.snapshot->services->backends->id, id);
    assert_true(rig.snapshot->statuses[id].eligible);
    assert_false(rig.snapshot->class_cache.proxying);
    rig_free(&rig);
}

enum { SERVICES = 5, BACKENDS = 5, PICKS = 20, SEEDS = 12, STEPS = 150 };

static uint32_t pick(const struct snapshot *snapshot, const struct service *service, uint64_t turn)
{
    static struct account idle[IDS_MAX];
    struct tuple client = {.src = addr_from_ipv4(turn * 977), .src_port = turn};
    const struct backend *backend = schedule_pick(
        service, &(struct schedule_request){.schedule = snapshot->schedules[service->id],
                                            .statuses = snapshot->statuses,
                                            .client = &client,
                                            .accounts = &(struct accounts){{idle}, .workers = 1},
                                            .cursor = &turn});

    return backend ? backend->id : ID_NONE;
}

static void assert_alike(const struct snapshot *a, const struct snapshot *b)
{
    assert_int_equal(a->serial, b->serial);
    assert_int_equal(a->routing_serial, b->routing_serial);
    assert_int_equal(a->flows_serial, b->flows_serial);
    assert_int_equal(a->class_cache.proxying, b->class_cache.proxying);
    assert_int_equal(a->target_count, b->target_count);
    for (uint32_t id = 0; id < a->target_count; id++) {
        const struct id_status *x = &a->statuses[id], *y = &b->statuses[id];

        if (x->teardown != y->teardown || x->weight != y->weight || x->eligible != y->eligible ||
            x->keeps_clients != y->keeps_clients || x->proxying != y->proxying ||
            a->targets[id].successor_id != b->targets[id].successor_id)
            fail_msg("id %u differs", id);
    }
    for (uint32_t i = 0; i < a->service_count; i++)
        for (unsigned turn = 0; turn < PICKS; turn++)
            assert_int_equal(pick(a, &a->services[i], turn), pick(b, &b->services[i], turn));
}

TEST(a_change_that_is_not_published_leaves_the_state_as_it_was)
{
    struct rig rig = rig_in_trouble(TROUBLED);
    char *text = with_service(81, "backends: [{address: 10.0.0.2, drain: true}]");
    struct config *refused = config_of(text);
    struct error error;

    snapshot_free(compile(rig.compiler, refused, rig.snapshot, TEARDOWN_NOW, &error));
    assert_true(*under_attack(&rig, 0) && rig_backend(&rig, 0, 0)->verdict.failed &&
                rig_backend(&rig, 0, 0)->drained);

    struct snapshot *next =
        compile_update(rig.compiler, rig.config, rig.snapshot, &rig.snapshot->services->id, 1);

    next->serial = rig.snapshot->serial;
    assert_alike(next, rig.snapshot);
    snapshot_free(next);
    config_free(refused);
    free(text);
    rig_free(&rig);
}

/* Services and backends come, go and move, so that flows are left on former ids. */
static void load_random(struct rig *rig, struct rng rng)
{
    static const char *const schedulers[] = {"round-robin", "least-connections", "maglev"};
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    fputs(PORTS "services:\n", out);
    for (unsigned i = one_in(&rng, 4); i < SERVICES; i++) {
        fprintf(out, "  s%u: {listen: '203.0.113.%u:%u', mode: dnat, scheduler: %s, ", i, i + 1,
                80 + one_in(&rng, 4), schedulers[i % 3]);
        fputs(i % 2 ? "protocol: udp, " : one_in(&rng, 4) ? "" : "synproxy: auto, ", out);
        if (!one_in(&rng, 5))
            fprintf(out, "fail-open: %s, health: {type: tcp, on-down: %s}, ",
                    i < 2 ? "true" : "false", one_in(&rng, 3) ? "reset" : "keep");
        fputs("backends: [", out);
        for (unsigned j = rng_below(&rng, 3); j < BACKENDS; j++)
            fprintf(out, "{address: 10.0.1.%u, backup: %s, drain: %s}, ", j + 1,
                    j == 3 ? "true" : "false", one_in(&rng, 8) ? "true" : "false");
        fputs("]}\n", out);
    }
    fclose(out);
    if (rig->compiler && one_in(&rng, 3))
        reclaim(rig);
    rig_load(rig, text);
    free(text);
}

/* Returns the id of the service that it has changed. */
static uint32_t change_random(struct rig *rig, struct rng *rng)
{
    uint32_t service = rng_below(rng, rig->snapshot->service_count);
    uint32_t index = rng_below(rng, rig->snapshot->services[service].backend_count);
    struct config_backend *settings = &rig->config->services.items[service].backends.items[index];
    struct backend_runtime *state = rig_backend(rig, service, index);
    unsigned kind = rng_below(rng, 8), bits = rng_below(rng, 16);

    if (kind == 0)
        *under_attack(rig, service) ^= true;
    else if (kind == 1)
        settings->weight = bits % 4;
    else if (kind == 2)
        state->drained = state->drained ? DRAIN_NONE : DRAIN_ALL;
    else if (kind == 3)
        settings->drain = false;
    else
        state->verdict = (struct health_verdict){bits & 1, bits & 2, bits >= 12};
    return rig->snapshot->services[service].id;
}

static void update_both(struct rig *part, struct rig *whole, struct rng rng)
{
    uint32_t ids[3], count = 1 + rng_below(&rng, ARRAY_SIZE(ids));
    struct rng twin = rng;

    for (uint32_t i = 0; i < count; i++) {
        ids[i] = change_random(part, &rng);
        change_random(whole, &twin);
    }

    struct snapshot *previous = part->snapshot;

    part->snapshot = compile_update(part->compiler, part->config, previous, ids, count);
    runtime_prune(compiler_runtime(part->compiler), part->config, part->snapshot);
    /* Workers may still be reading it. */
    assert_alike(previous, whole->snapshot);
    assert_ptr_equal(part->snapshot->services, previous->services);
    snapshot_free(previous);
    rig_compile(whole, TEARDOWN_GRACEFUL);
}

TEST(an_update_of_some_services_gives_what_a_whole_compilation_does)
{
    for (uint64_t seed = 1; seed <= SEEDS; seed++) {
        struct rig part = {0}, whole = {0};

        for (unsigned step = 0; step < STEPS; step++) {
            struct rng rng = {.state = seed * STEPS + step};

            if (!step || one_in(&rng, 10)) {
                load_random(&part, rng);
                load_random(&whole, rng);
            } else {
                update_both(&part, &whole, rng);
            }
            assert_alike(part.snapshot, whole.snapshot);
        }
        rig_free(&part);
        rig_free(&whole);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(verdicts_and_drains_follow_the_address_and_port),
        cmocka_unit_test(a_verdict_goes_with_its_health_check),
        cmocka_unit_test(a_drain_that_the_file_asked_for_goes_with_it),
        cmocka_unit_test(an_attack_is_remembered_only_while_the_proxy_is_automatic),
        cmocka_unit_test(a_service_that_moves_takes_its_state_along),
        cmocka_unit_test(an_id_that_is_used_again_starts_afresh),
        cmocka_unit_test(a_change_that_is_not_published_leaves_the_state_as_it_was),
        cmocka_unit_test(an_update_of_some_services_gives_what_a_whole_compilation_does),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
