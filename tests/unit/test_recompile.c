/* What carries over from one snapshot to the next. */
#include <stdio.h>
#include <time.h>

#include "compiling.h"

#define WEB(listen, backends) \
    "  web: {listen: '" listen "', mode: dnat, timeouts: {udp: 9s}, backends: [" backends "]}\n"
#define ONLY_WEB(backends) PORTS "services:\n" WEB("203.0.113.1:80", backends)
#define GATEWAY                                          \
    "pools: {public: {addresses: [198.51.100.16/30]}}\n" \
    "snat: {office: {from: [10.0.0.0/24], out: wan, pool: public}}\n"

static uint32_t backend_id(const struct rig *rig, unsigned service, unsigned backend)
{
    return rig->snapshot->services[service].backends[backend].id;
}

TEST(ids_follow_names_and_endpoints_not_positions)
{
    struct rig rig = {0};
    const struct snapshot *snapshot =
        rig_load(&rig, ONLY_WEB("10.0.0.11:80, 10.0.0.11:81") GATEWAY);
    uint32_t web = snapshot->services->id, second = backend_id(&rig, 0, 1);
    uint32_t pool = snapshot->pools->id, rule = snapshot->nat_rules->id;

    snapshot =
        rig_load(&rig, PORTS GATEWAY
                 "services:\n"
                 "  api: {listen: '203.0.113.2:80', mode: dnat, backends: [10.0.0.11:81]}\n" WEB(
                     "203.0.113.1:80", "10.0.0.11:81"));
    assert_int_equal(snapshot->services[1].id, web);
    assert_int_equal(backend_id(&rig, 1, 0), second);
    assert_int_not_equal(backend_id(&rig, 0, 0), second);
    assert_int_equal(snapshot->pools->id, pool);
    assert_ptr_equal(snapshot->targets[rule].rule, snapshot->nat_rules);
    assert_ptr_equal(snapshot->targets[second].service, &snapshot->services[1]);
    rig_free(&rig);
}

TEST(a_removed_backend_keeps_its_fate_timeouts_and_site)
{
    struct rig rig = {0};

    rig_load(&rig, ONLY_WEB("10.0.0.11, 10.0.0.12, 10.0.0.13"));

    uint32_t kept = backend_id(&rig, 0, 0), reloaded = backend_id(&rig, 0, 2);
    uint32_t commanded = backend_id(&rig, 0, 1);

    rig_load(&rig, ONLY_WEB("10.0.0.11, 10.0.0.12"));
    rig.config->services.items->backends.count--;
    rig_compile(&rig, TEARDOWN_NOW);
    assert_int_equal(rig.snapshot->statuses[kept].teardown, TEARDOWN_NONE);
    rig_load(&rig, PORTS);
    rig_load(&rig, PORTS);
    assert_int_equal(rig.snapshot->statuses[commanded].teardown, TEARDOWN_NOW);
    assert_int_equal(rig.snapshot->statuses[reloaded].teardown, TEARDOWN_GRACEFUL);
    assert_null(rig.snapshot->targets[reloaded].service);
    assert_int_equal(rig.snapshot->targets[reloaded].timeouts->ms[TIMEOUT_UDP], 9000);
    assert_true(snapshot_address(rig.snapshot, ADDR("10.0.0.13"))->dnat_backend);
    rig_free(&rig);
}

TEST(another_compiler_takes_up_what_remains_of_a_backend)
{
    struct rig old = {0}, rig = {0};
    struct removed_owner owner = {.name = "web"};

    rig_load(&old, ONLY_WEB("10.0.0.13"));
    rig_load(&rig, PORTS);
    owner.remains = snapshot_remains(old.snapshot, backend_id(&old, 0, 0));
    owner.service = compiler_add_removed(rig.compiler, &owner);
    owner.endpoint = old.snapshot->services->backends->options.endpoint;

    uint32_t id = compiler_add_removed(rig.compiler, &owner);

    rig_load(&rig, PORTS);
    rig_load(&rig, PORTS);
    assert_null(compiler_added_remains(rig.compiler, id));
    assert_int_equal(rig.snapshot->statuses[id].teardown, TEARDOWN_GRACEFUL);
    assert_int_equal(rig.snapshot->targets[id].parent_id, owner.service);
    assert_int_equal(rig.snapshot->targets[id].timeouts->ms[TIMEOUT_UDP], 9000);
    assert_true(rig.snapshot->targets[id].reset_on_timeout);
    assert_true(snapshot_address(rig.snapshot, ADDR("10.0.0.13"))->dnat_backend);
    rig_load(&rig, ONLY_WEB("10.0.0.13"));
    assert_int_equal(rig.snapshot->targets[id].successor_id, backend_id(&rig, 0, 0));
    rig_free(&old);
    rig_free(&rig);
}

TEST(the_flows_of_a_service_that_moved_may_finish)
{
    struct rig rig = {0};
    uint32_t web = rig_load(&rig, ONLY_WEB("10.0.0.11"))->services->id;
    uint32_t before = backend_id(&rig, 0, 0);

    rig.config->services.items->listen.items->ports = (struct port_range){81, 81};
    rig_compile(&rig, TEARDOWN_NOW);
    assert_int_equal(rig.snapshot->services->id, web);
    assert_int_not_equal(backend_id(&rig, 0, 0), before);
    assert_int_equal(rig.snapshot->statuses[before].teardown, TEARDOWN_GRACEFUL);
    rig_free(&rig);
}

TEST(serials_change_only_with_what_they_name)
{
    static const struct {
        const char *text;
        bool routing, flows;
    } steps[] = {
        {ONLY_WEB("10.0.0.11"), true, true},
        {ONLY_WEB("10.0.0.11"), false, false},
        {ONLY_WEB("{address: 10.0.0.11, weight: 5, drain: true}, 10.0.0.12"), false, false},
        {ONLY_WEB("10.0.0.11"), false, true},
        {ONLY_WEB("10.0.0.11") GATEWAY, true, false},
        {ONLY_WEB("10.0.0.11") GATEWAY "timeouts: {icmp: 1s}", false, true},
        {ONLY_WEB("10.0.0.11") GATEWAY "timeouts: {icmp: 1s}\n"
                                       "routes: [{to: 0.0.0.0/0, via: 10.0.0.9}]",
         true, false},
    };
    struct rig rig = {0};

    for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
        const struct snapshot *snapshot = rig_load(&rig, steps[i].text);

        assert_int_equal(snapshot->routing_serial == snapshot->serial, steps[i].routing);
        assert_int_equal(snapshot->flows_serial == snapshot->serial, steps[i].flows);
    }
    rig_free(&rig);
}

struct reclaimed {
    unsigned count;
    uint32_t id; /* of the last */
};

static bool note_reclaimed(void *context, uint32_t id)
{
    struct reclaimed *reclaimed = context;

    *reclaimed = (struct reclaimed){reclaimed->count + 1, id};
    return true;
}

static struct reclaimed reclaim(struct rig *rig, const struct accounts *accounts)
{
    struct reclaimed reclaimed = {0};

    compiler_reclaim(rig->compiler, rig->snapshot, accounts, note_reclaimed, &reclaimed);
    return reclaimed;
}

static struct account accounts_of[2][IDS_MAX];
static const struct accounts accounts = {{accounts_of[0], accounts_of[1]}, .workers = 2};

TEST(an_id_is_used_again_only_when_no_flow_holds_it)
{
    struct rig rig = {0};
    uint32_t web = rig_load(&rig, ONLY_WEB("10.0.0.11") GATEWAY)->services->id;
    uint32_t held = backend_id(&rig, 0, 0);

    assert_int_equal(reclaim(&rig, &accounts).count, 0);
    accounts_of[1][held] = (struct account){.flows = 1, .created = 5};
    rig_load(&rig, PORTS GATEWAY);
    assert_int_equal(reclaim(&rig, &accounts).count, 0);
    assert_int_not_equal(rig_load(&rig, ONLY_WEB("10.0.0.11") GATEWAY)->services->id, web);
    assert_int_not_equal(backend_id(&rig, 0, 0), held);

    accounts_of[1][held].flows = 0;

    struct reclaimed reclaimed = reclaim(&rig, &accounts);

    assert_int_equal(reclaimed.count, 2);
    assert_int_equal(reclaimed.id, web);
    assert_int_equal(accounts_of[1][held].created, 0);
    rig_load(&rig, ONLY_WEB("10.0.0.11, 10.0.0.12") GATEWAY);
    assert_int_equal(backend_id(&rig, 0, 1), held);
    rig_free(&rig);
}

TEST(the_ids_of_a_snapshot_that_was_never_published_come_back)
{
    struct rig rig = {0};
    struct config *next = config_of(ONLY_WEB("10.0.0.11, 10.0.0.12"));
    struct error error;

    rig_load(&rig, ONLY_WEB("10.0.0.11"));

    struct snapshot *unpublished = compile(rig.compiler, next, rig.snapshot, TEARDOWN_NOW, &error);
    uint32_t added = unpublished->services->backends[1].id;

    snapshot_free(unpublished);
    rig_compile(&rig, TEARDOWN_NOW);

    struct reclaimed reclaimed = reclaim(&rig, &accounts);

    assert_int_equal(reclaimed.count, 1);
    assert_int_equal(reclaimed.id, added);
    config_free(next);
    rig_free(&rig);
}

static struct rig rig_of_written(void (*write)(FILE *file))
{
    struct host_facts facts = host_facts_offline();
    char *text;
    size_t size;
    FILE *file = open_memstream(&text, &size);

    fputs(PORTS, file);
    write(file);
    fclose(file);

    struct rig rig = {compiler_create(&facts), config_of(text), NULL};

    free(text);
    return rig;
}

static void compile_and_print_time(struct rig *rig, const char *what)
{
    clock_t start = clock();

    rig_compile(rig, TEARDOWN_NOW);
    print_message("%s: %.1f ms of CPU\n", what, (double)(clock() - start) * 1000 / CLOCKS_PER_SEC);
}

enum { SERVICES = 2300, BACKENDS_EACH = 17, MAPPINGS = 100000 };

static void write_services(FILE *file)
{
    fputs("services:\n", file);
    for (unsigned i = 0; i < SERVICES; i++) {
        fprintf(file, "  s%u: {listen: '203.0.%u.%u:80', mode: dnat, backends: [", i, i / 200,
                i % 200 + 1);
        for (unsigned j = i * BACKENDS_EACH; j < (i + 1) * BACKENDS_EACH; j++)
            fprintf(file, "10.0.%u.%u, ", j / 200 + 1, j % 200 + 1);
        fputs("]}\n", file);
    }
}

TEST(a_change_to_one_of_many_services_rebuilds_only_its_schedule)
{
    struct rig rig = rig_of_written(write_services);
    struct schedule *schedules[SERVICES];

    compile_and_print_time(&rig, "2,300 services");
    for (unsigned i = 0; i < SERVICES; i++)
        schedules[i] = rig.snapshot->schedules[rig.snapshot->services[i].id];
    rig_backend(&rig, 7, 3)->drained = true;
    compile_and_print_time(&rig, "one backend changed");
    for (unsigned i = 0; i < SERVICES; i++)
        assert_int_equal(rig.snapshot->schedules[rig.snapshot->services[i].id] == schedules[i],
                         i != 7);
    assert_int_equal(rig.snapshot->preresolved_count, SERVICES * BACKENDS_EACH);
    rig_free(&rig);
}

TEST(running_out_of_ids_is_refused_and_leaves_the_compiler_usable)
{
    struct rig rig = rig_of_written(write_services);
    struct snapshot *next;
    struct error error;
    unsigned moves = 0;

    for (unsigned i = 0; i < SERVICES; i++)
        rig.config->services.items[i].options.scheduler = SCHEDULER_ROUND_ROBIN;
    for (; (next = compile(rig.compiler, rig.config, rig.snapshot, TEARDOWN_NOW, &error));
         moves++) {
        assert_in_range(moves, 0, 1);
        snapshot_free(rig.snapshot);
        rig.snapshot = next;
        for (unsigned i = 0; i < SERVICES; i++)
            rig.config->services.items[i].listen.items->ports.last++;
    }
    assert_non_null(strstr(error.text, "more than 114688 backends, pools and NAT rules"));
    reclaim(&rig, &accounts);
    rig_compile(&rig, TEARDOWN_NOW);
    rig_free(&rig);
}

static void write_mappings(FILE *file)
{
    fputs("static-nat:\n", file);
    for (unsigned i = 0; i < MAPPINGS; i++)
        fprintf(file, "  m%u: {inside: 10.%u.%u.%u, outside: 100.%u.%u.%u, out: wan}\n", i,
                1 + (i >> 16), i >> 8 & 255, i & 255, 64 + (i >> 16), i >> 8 & 255, i & 255);
}

TEST(static_mappings_are_shared_until_one_changes)
{
    struct rig rig = rig_of_written(write_mappings);

    compile_and_print_time(&rig, "100,000 mappings");

    const struct prefix_table *table = rig.snapshot->static_outside_table;

    compile_and_print_time(&rig, "no mapping changed");
    assert_ptr_equal(rig.snapshot->static_outside_table, table);
    rig.config->static_rules.items[MAPPINGS - 1].options.outside = prefix_of("192.0.2.1");
    rig_compile(&rig, TEARDOWN_NOW);
    assert_int_equal(prefix_table_find(rig.snapshot->static_outside_table, ADDR("192.0.2.1")),
                     MAPPINGS - 1);
    assert_int_equal(rig.snapshot->routing_serial, rig.snapshot->serial);
    rig_free(&rig);
}

#define ON_LINK(addresses) "ports: {wan: {device: 'tap:wan', addresses: [" addresses "]}}\n"

TEST(a_multicast_group_is_left_even_if_another_change_follows_at_once)
{
    struct rig rig = {0};

    rig_load(&rig, ON_LINK("'fd00::1/64', 'fd01::2/64', 'fd02::3/64'"));
    rig_load(&rig, ON_LINK("'fd00::1/64', 'fd01::2/64'"));

    const struct port_groups *groups = &rig_load(&rig, ON_LINK("'fd00::1/64'"))->ports[0].groups;

    assert_int_equal(groups->left, 2);
    assert_memory_equal(groups->items + groups->joined, ((uint32_t[]){2, 3}), 2 * sizeof(uint32_t));
    rig_free(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_follow_names_and_endpoints_not_positions),
        cmocka_unit_test(a_removed_backend_keeps_its_fate_timeouts_and_site),
        cmocka_unit_test(another_compiler_takes_up_what_remains_of_a_backend),
        cmocka_unit_test(the_flows_of_a_service_that_moved_may_finish),
        cmocka_unit_test(serials_change_only_with_what_they_name),
        cmocka_unit_test(an_id_is_used_again_only_when_no_flow_holds_it),
        cmocka_unit_test(the_ids_of_a_snapshot_that_was_never_published_come_back),
        cmocka_unit_test(a_change_to_one_of_many_services_rebuilds_only_its_schedule),
        cmocka_unit_test(running_out_of_ids_is_refused_and_leaves_the_compiler_usable),
        cmocka_unit_test(static_mappings_are_shared_until_one_changes),
        cmocka_unit_test(a_multicast_group_is_left_even_if_another_change_follows_at_once),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
