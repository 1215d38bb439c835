/* Which backends get a slow start, and what the schedulers then give them. */
#include <math.h>

#include "weir/policy/schedule.h"

#include "compiling.h"

enum { CLIENTS = 20000, SLOW_START_MS = 30000, BACKENDS = 3 };

#define WEB(settings)                                                                              \
    PORTS "services: {web: {listen: '203.0.113.1:80', mode: dnat, slow-start: 30s, " settings "}}" \
          "\n"
#define TWO "backends: [10.0.0.11, 10.0.0.12]"
#define THREE "backends: [10.0.0.11, 10.0.0.12, 10.0.0.13]"

/* The engines' clock can be the wall's. Its ticks wrap in the middle of these tests. */
#define START_MS (((5ULL << 32) - 70) * SLOW_START_TICK_MS)

static struct rig rig;
static uint64_t now_ms;

static int end(void **state)
{
    (void)state;
    rig_free(&rig);
    rig = (struct rig){0};
    return 0;
}

static void begin(const char *settings)
{
    rig_load(&rig, settings);
    compiler_runtime(rig.compiler)->now_ms = now_ms = START_MS;
}

static void update_after(uint64_t ms)
{
    struct snapshot *before = rig.snapshot;

    compiler_runtime(rig.compiler)->now_ms = now_ms += ms;
    rig.snapshot = compile_update(rig.compiler, rig.config, before, &before->services->id, 1);
    snapshot_free(before);
}

static uint32_t share_of(unsigned backend)
{
    const struct service *service = rig.snapshot->services;

    return slow_start_share(service, &rig.snapshot->statuses[service->backends[backend].id],
                            now_ms);
}

static void pass_check(unsigned backend)
{
    rig_backend(&rig, 0, backend)->verdict = (struct health_verdict){.passed = true};
    update_after(100);
}

TEST(no_backend_of_weirs_own_start_gets_one_whenever_its_first_check_passes)
{
    begin(WEB("health: tcp, " THREE));
    for (unsigned backend = 0; backend < BACKENDS; backend++) {
        pass_check(backend);
        assert_int_equal(share_of(backend), FULL_SHARE);
    }
}

TEST(an_added_backend_starts_slowly_from_its_first_pass_and_goes_on_over_a_reload)
{
    begin(WEB("health: tcp, " TWO));
    pass_check(0);
    pass_check(1);
    rig_load(&rig, WEB("health: tcp, " THREE));
    update_after(2 * SLOW_START_MS);
    pass_check(2);
    assert_int_equal(share_of(2), FULL_SHARE / 20);
    update_after(SLOW_START_MS / 2);
    rig_load(&rig, WEB("health: tcp, " THREE));
    assert_int_equal(share_of(2), FULL_SHARE / 2);
    assert_int_equal(share_of(0), FULL_SHARE);
    now_ms += SLOW_START_MS / 2;
    assert_int_equal(share_of(2), FULL_SHARE);
}

TEST(a_backend_starts_slowly_whatever_it_comes_back_from)
{
    static const struct backend_runtime outs[] = {
        {.verdict = {.failed = true, .passed = true}},
        {.verdict = {.unreachable = true, .passed = true}},
        {.verdict.passed = true, .drained = DRAIN_ALL},
        {.verdict.passed = true, .drained = DRAIN_KEEP_CLIENTS},
        {.verdict.passed = true, .ejection.active = true},
    };

    begin(WEB("health: tcp, " TWO));
    pass_check(0);
    for (size_t i = 0; i < ARRAY_SIZE(outs); i++) {
        *rig_backend(&rig, 0, 1) = outs[i];
        update_after(SLOW_START_MS);
        *rig_backend(&rig, 0, 1) = (struct backend_runtime){0};
        pass_check(1);
        assert_int_equal(share_of(1), FULL_SHARE / 20);
    }
}

TEST(one_that_has_nobody_to_leave_flows_to_does_not)
{
    begin(WEB("backends: [10.0.0.11, {address: 10.0.0.12, backup: true}]"));
    rig_backend(&rig, 0, 0)->drained = DRAIN_ALL;
    update_after(100);
    assert_int_equal(share_of(1), FULL_SHARE);
    rig_backend(&rig, 0, 0)->drained = DRAIN_NONE;
    update_after(100);
    assert_int_equal(share_of(0), FULL_SHARE);
}

/* Every flow stays open. Returns the last backend's part of them, and notes which it has got. */
static double schedule_clients(bool has_got[CLIENTS])
{
    static struct account accounts[IDS_MAX];
    const struct service *service = rig.snapshot->services;
    uint64_t cursor = 0;

    for (unsigned i = 0; i < BACKENDS; i++)
        accounts[service->backends[i].id].open = 0;
    for (uint32_t i = 0; i < CLIENTS; i++) {
        const struct backend *backend = schedule_pick(
            service, &(struct schedule_request){
                         .schedule = rig.snapshot->schedules[service->id],
                         .statuses = rig.snapshot->statuses,
                         .client = &(struct tuple){.src = addr_from_ipv4(htonl(0xc6120000 + i))},
                         .accounts = &(struct accounts){{accounts}, .workers = 1},
                         .cursor = &cursor,
                         .now_ms = now_ms});

        accounts[backend->id].open++;
        has_got[i] = backend == &service->backends[BACKENDS - 1];
    }
    return (double)accounts[service->backends[BACKENDS - 1].id].open / CLIENTS;
}

TEST(every_scheduler_follows_the_ramp_and_the_hashes_move_no_client_back)
{
    static bool before[CLIENTS], after[CLIENTS];

    for (enum scheduler scheduler = 0; scheduler <= SCHEDULER_SOURCE_HASH; scheduler++) {
        bool hashes = scheduler == SCHEDULER_MAGLEV || scheduler == SCHEDULER_SOURCE_HASH;

        end(NULL);
        begin(WEB(TWO));
        rig_load(&rig, WEB(THREE));
        rig.config->services.items->options.scheduler = scheduler;
        rig_compile(&rig, TEARDOWN_GRACEFUL);
        memset(before, 0, sizeof(before));
        for (unsigned step = 0; step <= 4; step++, now_ms += SLOW_START_MS / 4) {
            double weight = step ? step / 4.0 : 0.05, part = schedule_clients(after);

            if (fabs(part - weight / (2 + weight)) > 0.01)
                fail_msg("scheduler %u gives it %g of the flows at weight %g", scheduler, part,
                         weight);
            for (uint32_t i = 0; hashes && i < CLIENTS; i++)
                assert_true(after[i] || !before[i]);
            memcpy(before, after, sizeof(before));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(
            no_backend_of_weirs_own_start_gets_one_whenever_its_first_check_passes, end),
        cmocka_unit_test_teardown(
            an_added_backend_starts_slowly_from_its_first_pass_and_goes_on_over_a_reload, end),
        cmocka_unit_test_teardown(a_backend_starts_slowly_whatever_it_comes_back_from, end),
        cmocka_unit_test_teardown(one_that_has_nobody_to_leave_flows_to_does_not, end),
        cmocka_unit_test_teardown(
            every_scheduler_follows_the_ramp_and_the_hashes_move_no_client_back, end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
