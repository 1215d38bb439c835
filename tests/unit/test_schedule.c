/* The schedulers: shares by weight, and how few clients move when backends change. */
#include <math.h>
#include <stdlib.h>

#include "weir/policy/schedule.h"

#include "unit.h"

enum { BACKENDS = SERVICE_BACKENDS_MAX, CLIENTS = 100000, WORKERS = 2, NOBODY = BACKENDS };

/* A service whose backend i has id i, with everything that a pick needs. */
struct bench {
    struct service service;
    struct backend backends[BACKENDS];
    struct id_status statuses[BACKENDS];
    struct schedule *schedule;
    struct account accounts_of[WORKERS][BACKENDS];
    struct accounts accounts;
    struct schedule_request request;
    uint64_t cursor;
    unsigned picks[BACKENDS + 1];
    uint32_t choices[CLIENTS];
};

static struct bench *bench_create(enum scheduler scheduler, uint32_t count, const uint32_t *weights)
{
    struct bench *bench = memset(aligned_alloc(64, sizeof(*bench)), 0, sizeof(*bench));

    for (uint32_t i = 0; i < count; i++) {
        struct endpoint endpoint = {addr_add(ADDR("10.0.0.1"), i), 80};

        bench->backends[i] = (struct backend){.id = i, .options.endpoint = endpoint};
        bench->statuses[i] =
            (struct id_status){.weight = weights ? weights[i] : 1, .eligible = true};
    }
    bench->service = (struct service){
        .options.scheduler = scheduler, .backends = bench->backends, .backend_count = count};
    bench->schedule = schedule_build(&bench->service, bench->statuses, NULL);
    bench->accounts =
        (struct accounts){{bench->accounts_of[0], bench->accounts_of[1]}, .workers = WORKERS};
    bench->request =
        (struct schedule_request){.accounts = &bench->accounts, .cursor = &bench->cursor};
    return bench;
}

static void bench_free(struct bench *bench)
{
    schedule_release(bench->schedule);
    free(bench);
}

/* True if the schedule was shared. */
static bool rebuild(struct bench *bench)
{
    struct schedule *before = bench->schedule;

    bench->schedule = schedule_build(&bench->service, bench->statuses, before);

    bool shared = bench->schedule == before;

    schedule_release(before);
    return shared;
}

static uint32_t pick(struct bench *bench, uint32_t host, uint16_t port)
{
    struct tuple client = {.src = addr_from_ipv4(htonl(0xc6120000 + host)),
                           .src_port = htons(port)};
    struct schedule_request request = bench->request;

    request.client = &client;
    request.schedule = bench->schedule;
    request.statuses = bench->statuses;

    const struct backend *backend = schedule_pick(&bench->service, &request);

    return backend ? backend->id : NOBODY;
}

/* Schedules every client, and returns how many chose otherwise than the last time. */
static unsigned run_clients(struct bench *bench)
{
    unsigned moved = 0;

    memset(bench->picks, 0, sizeof(bench->picks));
    for (uint32_t i = 0; i < CLIENTS; i++) {
        uint32_t id = pick(bench, i, 40000);

        moved += id != bench->choices[i];
        bench->choices[i] = id;
        bench->picks[id]++;
    }
    return moved;
}

static void assert_shares(struct bench *bench, const uint32_t *shares, double tolerance)
{
    double total = 0;

    run_clients(bench);
    for (uint32_t i = 0; i < bench->service.backend_count; i++)
        total += shares[i];
    for (uint32_t i = 0; i < bench->service.backend_count; i++) {
        double due = CLIENTS * (shares[i] / total);

        if (fabs(bench->picks[i] - due) > due * tolerance)
            fail_msg("backend %u got %u flows, not %.0f", i, bench->picks[i], due);
    }
}

#define WEIGHTS(...) ((const uint32_t[]){__VA_ARGS__})
#define FOR_EACH_SCHEDULER(scheduler) \
    for (enum scheduler scheduler = 0; (scheduler) <= SCHEDULER_SOURCE_HASH; (scheduler)++)

TEST(shares_follow_the_current_weights_after_any_update)
{
    FOR_EACH_SCHEDULER(scheduler)
    {
        struct bench *bench = bench_create(scheduler, 4, WEIGHTS(1, 2, 3, 10));

        assert_shares(bench, WEIGHTS(1, 2, 3, 10), 0.04);
        bench->statuses[3].eligible = false;
        assert_false(rebuild(bench));
        assert_shares(bench, WEIGHTS(1, 2, 3, 0), 0.04);
        assert_true(rebuild(bench));
        bench->statuses[3].weight = 4;
        bench->statuses[3].eligible = true;
        assert_false(rebuild(bench));
        assert_shares(bench, WEIGHTS(1, 2, 3, 4), 0.04);
        bench_free(bench);
    }
}

TEST(the_lightest_backend_gets_something_beside_the_heaviest)
{
    FOR_EACH_SCHEDULER(scheduler)
    {
        struct bench *bench = bench_create(scheduler, 3, WEIGHTS(65535, 1, 65534));

        run_clients(bench);
        assert_in_range(bench->picks[1], 1, 40);
        assert_in_range(bench->picks[0], 49000, 51000);
        bench_free(bench);
    }
}

TEST(no_eligible_backend_gives_none)
{
    FOR_EACH_SCHEDULER(scheduler)
    {
        struct bench *bench = bench_create(scheduler, 1, NULL);

        assert_int_equal(pick(bench, 1, 1), 0);
        bench->statuses[0].eligible = false;
        rebuild(bench);
        assert_int_equal(pick(bench, 1, 1), NOBODY);
        bench_free(bench);
    }
}

TEST(the_share_of_a_full_backend_is_divided_by_weight)
{
    FOR_EACH_SCHEDULER(scheduler)
    {
        /* So heavy that many picks run out of probes. */
        struct bench *bench = bench_create(scheduler, 4, WEIGHTS(1, 200, 2, 3));

        bench->backends[1].options.max_connections = 5;
        bench->accounts_of[0][1].open = 2;
        bench->accounts_of[1][1].open = 3;
        assert_shares(bench, WEIGHTS(1, 0, 2, 3), 0.1);
        bench_free(bench);
    }
}

TEST(a_flow_passes_over_the_backend_that_refused_it_even_if_none_is_left)
{
    FOR_EACH_SCHEDULER(scheduler)
    {
        struct bench *two = bench_create(scheduler, 2, NULL),
                     *one = bench_create(scheduler, 1, NULL);

        for (uint32_t client = 0; client < 100; client++) {
            two->request.tried = (uint32_t[]){client % 2};
            two->request.tried_count = 1;
            assert_int_equal(pick(two, client, 1), 1 - client % 2);
        }
        one->request.tried = (uint32_t[]){0};
        one->request.tried_count = 1;
        assert_int_equal(pick(one, 1, 1), NOBODY);
        bench_free(two);
        bench_free(one);
    }
}

TEST(maglev_moves_few_other_flows_when_a_backend_goes)
{
    static const uint32_t counts[] = {3, 17, 128, 129, 2048, 3000};

    for (size_t i = 0; i < ARRAY_SIZE(counts); i++) {
        struct bench *bench = bench_create(SCHEDULER_MAGLEV, counts[i], NULL);

        run_clients(bench);

        unsigned its_own = bench->picks[1];

        bench->statuses[1].eligible = false;
        rebuild(bench);

        unsigned others = run_clients(bench) - its_own;

        print_message("%u backends: %.2f%% of others moved\n", counts[i], others * 100.0 / CLIENTS);
        assert_in_range(others, 0, CLIENTS * 4 / 100);
        bench_free(bench);
    }
}

TEST(maglev_ignores_the_order_of_backends_and_the_scale_of_weights)
{
    struct bench *bench = bench_create(SCHEDULER_MAGLEV, 4, WEIGHTS(1, 1, 2, 3));
    struct backend first = bench->backends[0];

    run_clients(bench);
    bench->backends[0] = bench->backends[3];
    bench->backends[3] = first;
    for (unsigned i = 0; i < 4; i++)
        bench->statuses[i].weight *= 100;
    assert_false(rebuild(bench));
    assert_int_equal(run_clients(bench), 0);
    bench_free(bench);
}

/* Gives each address `ports` backends, from `first_port` on. */
static void share_addresses(struct bench *bench, uint32_t ports, uint16_t first_port)
{
    for (uint32_t i = 0; i < bench->service.backend_count; i++)
        bench->backends[i].options.endpoint =
            (struct endpoint){addr_add(ADDR("10.0.0.1"), i / ports), first_port + i % ports};
    rebuild(bench);
}

/* After a change to backends `first` to `last`: the percentage of clients that moved elsewhere. */
static double moved_needlessly(struct bench *bench, uint32_t first, uint32_t last)
{
    unsigned moved = 0;

    rebuild(bench);
    for (uint32_t i = 0; i < CLIENTS; i++) {
        uint32_t was = bench->choices[i], now = pick(bench, i, 40000);

        moved += was != now && (was < first || was > last) && (now < first || now > last);
        bench->choices[i] = now;
    }
    return moved * 100.0 / CLIENTS;
}

static void assert_few(double percent, uint32_t count, const char *change)
{
    if (percent > 5)
        fail_msg("%s, of %u backends, moved %.1f%% of other clients", change, count, percent);
}

TEST(few_clients_move_at_any_size_whether_backends_differ_by_address_or_by_port)
{
    static const uint32_t counts[] = {2, 3, 17, 128, 129, 500, 1024, 1025, 2049, BACKENDS};

    for (size_t i = 0; i < 2 * ARRAY_SIZE(counts); i++) {
        uint32_t count = counts[i / 2], last = count - 1;
        struct bench *bench = bench_create(SCHEDULER_SOURCE_HASH, count, NULL);

        share_addresses(bench, i % 2 ? count : 1, 80);
        run_clients(bench);
        bench->service.backend_count--;
        assert_few(moved_needlessly(bench, last, last), count, "a removal");
        bench->service.backend_count++;
        assert_few(moved_needlessly(bench, last, last), count, "an addition");
        bench->statuses[0].weight = 3;
        assert_few(moved_needlessly(bench, 0, 0), count, "a weight");
        bench_free(bench);
    }
}

TEST(few_clients_move_among_backends_of_many_weights)
{
    uint32_t weights[300];

    for (uint32_t i = 0; i < ARRAY_SIZE(weights); i++)
        weights[i] = 10 + i * 37 % 91;
    for (uint32_t count = 5; count <= ARRAY_SIZE(weights); count += 31) {
        struct bench *bench = bench_create(SCHEDULER_MAGLEV, count, weights);

        run_clients(bench);
        bench->statuses[2].weight++;
        assert_few(moved_needlessly(bench, 2, 2), count, "a weight");
        bench->service.backend_count--;
        assert_few(moved_needlessly(bench, count - 1, count - 1), count, "a removal");
        bench_free(bench);
    }
}

TEST(an_outage_spares_the_clients_of_other_backends_and_its_end_brings_all_back)
{
    static const struct {
        uint32_t count, ports, failed;
    } cases[] = {{4, 2, 1}, {256, 1, 128}, {256, 256, 200}, {120, 20, 30}};

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct bench *bench = bench_create(SCHEDULER_SOURCE_HASH, cases[i].count, NULL);
        struct bench *unharmed = bench_create(SCHEDULER_SOURCE_HASH, cases[i].count, NULL);
        uint32_t shares[256];

        share_addresses(bench, cases[i].ports, 80);
        share_addresses(unharmed, cases[i].ports, 80);
        run_clients(bench);
        for (uint32_t id = 0; id < cases[i].count; id++)
            shares[id] = bench->statuses[id].eligible = id >= cases[i].failed;
        assert_few(moved_needlessly(bench, 0, cases[i].failed - 1), cases[i].count, "an outage");
        assert_shares(bench, shares, 0.15);
        for (uint32_t id = 0; id < cases[i].failed; id++)
            bench->statuses[id].eligible = true;
        rebuild(bench);
        for (uint32_t client = 0; client < CLIENTS; client++)
            assert_int_equal(pick(bench, client, 1), pick(unharmed, client, 1));
        bench_free(bench);
        bench_free(unharmed);
    }
}

TEST(idle_backups_and_backends_without_weight_move_nobody)
{
    struct bench *bench = bench_create(SCHEDULER_SOURCE_HASH, 400, NULL);

    for (uint32_t id = 128; id < 400; id++) {
        bench->statuses[id].eligible = false;
        bench->backends[id].options.backup = id % 2;
        bench->statuses[id].weight = id % 2;
    }
    rebuild(bench);
    run_clients(bench);
    bench->service.backend_count = 128;
    rebuild(bench);
    assert_int_equal(run_clients(bench), 0);
    bench_free(bench);
}

TEST(services_on_the_same_servers_agree_on_the_server_whatever_their_ports)
{
    static const struct {
        uint32_t count, ports;
        uint16_t other_port;
    } cases[] = {{2, 1, 4500}, {2, 1, 0}, {300, 1, 4500}, {6, 2, 4500}, {120, 40, 4500}};

    for (size_t i = 0; i < 2 * ARRAY_SIZE(cases); i++) {
        uint32_t count = cases[i / 2].count, ports = cases[i / 2].ports;
        struct bench *one = bench_create(SCHEDULER_SOURCE_HASH, count, NULL);
        struct bench *other = bench_create(SCHEDULER_SOURCE_HASH, count, NULL);

        /* The second time a heavy server is full, so that clients run out of probes. */
        for (uint32_t id = 0; i % 2 && id < ports; id++) {
            one->statuses[id].weight = other->statuses[id].weight = 1000;
            one->backends[id].options.max_connections = one->accounts_of[0][id].open = 1;
            other->backends[id].options.max_connections = other->accounts_of[0][id].open = 1;
        }
        share_addresses(one, ports, 500);
        share_addresses(other, ports, cases[i / 2].other_port);
        for (uint32_t client = 0; client < 2000; client++)
            assert_int_equal(pick(one, client, 500) / ports, pick(other, client, 4500) / ports);
        bench_free(one);
        bench_free(other);
    }
}

TEST(source_hash_chooses_alike_for_a_prefix_that_persistence_keeps_together)
{
    struct bench *bench = bench_create(SCHEDULER_SOURCE_HASH, 2, NULL);

    bench->service.options.persistence = (struct persistence){.timeout_ms = 1, .prefix[IPV4] = 28};
    assert_shares(bench, WEIGHTS(1, 1), 0.04);
    for (uint32_t client = 0; client < CLIENTS; client++)
        assert_int_equal(bench->choices[client], bench->choices[client / 16 * 16]);
    bench_free(bench);
}

TEST(backends_on_one_address_get_their_own_shares)
{
    FOR_EACH_SCHEDULER(scheduler)
    {
        struct bench *bench = bench_create(scheduler, 5, WEIGHTS(1, 2, 3, 4, 5));

        share_addresses(bench, 3, 80);
        assert_shares(bench, WEIGHTS(1, 2, 3, 4, 5), 0.04);
        bench_free(bench);
    }
}

/* Nodes of different releases serve the same clients, so a change here needs an upgrade step. */
TEST(the_hash_is_the_same_on_every_machine_and_in_every_run)
{
    struct bench *bench = bench_create(SCHEDULER_SOURCE_HASH, 7, WEIGHTS(1, 1, 2, 1, 3, 1, 1));
    char chosen[25] = "";

    share_addresses(bench, 2, 80);
    for (uint32_t client = 0; client < 24; client++)
        chosen[client] = (char)('a' + pick(bench, client, 1));
    assert_string_equal(chosen, "cdcebdbfecfeeeececgadfcd");
    bench_free(bench);
}

TEST(only_maglev_spreads_the_ports_of_one_client)
{
    struct bench *maglev = bench_create(SCHEDULER_MAGLEV, 4, NULL);
    struct bench *source = bench_create(SCHEDULER_SOURCE_HASH, 4, NULL);

    for (unsigned port = 40000; port < 48000; port++) {
        maglev->picks[pick(maglev, 1, port)]++;
        assert_int_equal(pick(source, 1, port), pick(source, 1, 1));
    }
    for (unsigned i = 0; i < 4; i++)
        assert_in_range(maglev->picks[i], 1850, 2150);
    bench_free(maglev);
    bench_free(source);
}

TEST(round_robin_interleaves_the_turns)
{
    struct bench *bench = bench_create(SCHEDULER_ROUND_ROBIN, 3, WEIGHTS(40, 10, 10));
    char turns[13] = "";

    for (unsigned i = 0; i < 12; i++)
        turns[i] = (char)('a' + pick(bench, 1, 1));
    assert_string_equal(turns, "abaacaabaaca");
    bench_free(bench);
}

TEST(workers_start_round_robin_at_different_backends)
{
    struct bench *bench = bench_create(SCHEDULER_ROUND_ROBIN, 4, NULL);

    assert_int_equal(pick(bench, 1, 1), 0);
    bench->cursor = 0;
    bench->request.worker = 1;
    assert_int_equal(pick(bench, 1, 1), 2);
    bench_free(bench);
}

TEST(least_connections_levels_the_load_of_all_workers_by_weight)
{
    struct bench *bench = bench_create(SCHEDULER_LEAST_CONNECTIONS, 3, WEIGHTS(1, 2, 3));

    bench->accounts_of[1][0].open = 90;
    for (unsigned i = 0; i < 510; i++)
        bench->accounts_of[i % WORKERS][pick(bench, 1, 1)].open++;
    for (uint32_t id = 0; id < 3; id++)
        assert_int_equal(accounts_open(&bench->accounts, id), 100 * (id + 1));
    bench_free(bench);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shares_follow_the_current_weights_after_any_update),
        cmocka_unit_test(the_lightest_backend_gets_something_beside_the_heaviest),
        cmocka_unit_test(no_eligible_backend_gives_none),
        cmocka_unit_test(the_share_of_a_full_backend_is_divided_by_weight),
        cmocka_unit_test(a_flow_passes_over_the_backend_that_refused_it_even_if_none_is_left),
        cmocka_unit_test(maglev_moves_few_other_flows_when_a_backend_goes),
        cmocka_unit_test(maglev_ignores_the_order_of_backends_and_the_scale_of_weights),
        cmocka_unit_test(
            few_clients_move_at_any_size_whether_backends_differ_by_address_or_by_port),
        cmocka_unit_test(few_clients_move_among_backends_of_many_weights),
        cmocka_unit_test(
            an_outage_spares_the_clients_of_other_backends_and_its_end_brings_all_back),
        cmocka_unit_test(idle_backups_and_backends_without_weight_move_nobody),
        cmocka_unit_test(services_on_the_same_servers_agree_on_the_server_whatever_their_ports),
        cmocka_unit_test(source_hash_chooses_alike_for_a_prefix_that_persistence_keeps_together),
        cmocka_unit_test(backends_on_one_address_get_their_own_shares),
        cmocka_unit_test(the_hash_is_the_same_on_every_machine_and_in_every_run),
        cmocka_unit_test(only_maglev_spreads_the_ports_of_one_client),
        cmocka_unit_test(round_robin_interleaves_the_turns),
        cmocka_unit_test(workers_start_round_robin_at_different_backends),
        cmocka_unit_test(least_connections_levels_the_load_of_all_workers_by_weight),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
