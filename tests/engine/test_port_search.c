/* The search for a free port finds the last one, at a bounded cost. */
#include "engine/nat/port_search.h"
#include "unit/unit.h"

enum { FIRST = 1024, PORTS = 65536 - FIRST, NONE = 0 };

static struct nat nat;
static struct worker_ctx ctx;
static uint64_t probes;
static uint32_t vacant;

static enum port_status probe(struct port_search *search)
{
    probes++;
    return search->port == vacant ? PORT_FREE : PORT_TAKEN;
}

static uint64_t space(const struct port_search *search)
{
    return search->ports.last;
}

static void begin(void)
{
    ctx.now_ms = 1000000;
    ctx.nat = &nat;
    nat.scans = (struct scans){0};
    probes = 0;
}

static bool finds(uint32_t port, uint32_t ports)
{
    struct port_search search = {
        .address_count = 1, .ports = {FIRST, FIRST + ports - 1}, .probe = probe, .space = space};

    vacant = port;
    port_search_randomise(&ctx, &search);
    return port_search_run(&ctx, &search) == PORT_FREE && search.port == port;
}

TEST(a_full_pool_is_swept_about_once_a_second_however_many_it_refuses)
{
    enum { SECONDS = 10 };

    begin();
    for (unsigned packet = 0; packet < BURST_MAX; packet++)
        assert_false(finds(NONE, PORTS));
    assert_in_range(probes, PORTS, PORTS * 11 / 10);

    probes = 0;
    for (unsigned tick = 0; tick < 100 * SECONDS; tick++) {
        ctx.now_ms += 10;
        assert_false(finds(NONE, PORTS));
    }
    assert_in_range(probes, (SECONDS - 1) * PORTS, (SECONDS + 1) * PORTS);
}

TEST(the_last_port_is_found_at_once_in_a_small_pool_and_after_the_pause_in_a_full_one)
{
    begin();
    assert_true(finds(50000, PORTS));
    assert_false(finds(NONE, PORTS));
    for (uint32_t port = FIRST; port < FIRST + 1000; port++)
        assert_true(finds(port, 1000));
    ctx.now_ms += 1024;
    assert_true(finds(50000, PORTS));
}

TEST(many_full_pools_leave_another_enough_to_find_its_last_port)
{
    enum { FULL_POOLS = 32, THEIR_PORTS = 10000 };

    begin();
    for (unsigned tick = 0; tick < 500; tick++) {
        ctx.now_ms += 10;
        for (unsigned pool = 0; pool < FULL_POOLS; pool++)
            assert_false(finds(NONE, THEIR_PORTS + pool));
        if (tick % 50 == 0)
            assert_true(finds(50000, PORTS));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_full_pool_is_swept_about_once_a_second_however_many_it_refuses),
        cmocka_unit_test(
            the_last_port_is_found_at_once_in_a_small_pool_and_after_the_pause_in_a_full_one),
        cmocka_unit_test(many_full_pools_leave_another_enough_to_find_its_last_port),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
