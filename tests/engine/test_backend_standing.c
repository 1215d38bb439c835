/* What failures, ejections and drains do to the clients that a backend gets and keeps. */
#include "retry_site.h"

TEST(a_streak_adds_up_over_the_workers_and_ends_when_any_sees_the_backend_accept)
{
    unsigned refusals = 0;

    start(WEB("scheduler: round-robin, " FULLNAT), 3);
    for (uint16_t port = 5000; port < 5060; port++) {
        struct packet_spec syn = harness_pass(harness, WAN, syn_from(port));

        refusals += backend_of(syn) == 0;
        accept_syn(backend_of(syn) ? syn : refuse(syn), syn_from(port));
    }
    assert_in_range(refusals, 15, 40);
    assert_int_equal(account_of(0).streak, refusals);
    for (uint16_t port = 6000; connect_from(port) != 0; port++)
        assert_int_equal(account_of(0).streak, refusals);
    assert_int_equal(account_of(0).streak, 0);
    assert_int_equal(account_of(0).failures, refusals);
}

TEST(an_ejected_backend_gets_only_what_all_others_have_failed)
{
    start(WEB("pool: local, backends: [10.0.0.11, 10.0.0.12, {address: 10.0.0.13, backup: true}, "
              "{address: 10.0.0.14, drain: true}, {address: 10.0.0.15, weight: 0}]"),
          1);
    state_of(0)->ejection.active = true;
    harness_reload(harness, NULL, TEARDOWN_NOW);
    for (uint16_t port = 5000; port < 5010; port++) {
        struct packet_spec syn = harness_pass(harness, WAN, syn_from(port));

        assert_int_equal(backend_of(syn), 1);
        assert_int_equal(backend_of(syn = refuse(syn)), 2);
        assert_int_equal(backend_of(syn = refuse(syn)), 0);
        refuse(syn);
        assert_true(went_to(WAN));
    }
    harness_set_failed(harness, 0, 1, true);
    harness_set_failed(harness, 0, 2, true);
    harness_reload(harness, NULL, TEARDOWN_NOW);
    assert_int_equal(connect_from(6000), 0);
}

#define PERSISTENT WEB("persistence: 1m, scheduler: round-robin, " FULLNAT)

TEST(a_persistent_client_moves_as_a_whole_and_only_once_it_is_served)
{
    start(PERSISTENT, 3);

    unsigned home = connect_from(4000);
    struct packet_spec syns[8];

    for (unsigned i = 0; i < RTE_DIM(syns); i++) {
        syns[i] = refuse(harness_pass(harness, WAN, syn_from(5000 + i)));
        assert_int_equal(backend_of(syns[i]), backend_of(syns[0]));
    }
    assert_int_equal(connect_from(4001), home);
    accept_syn(syns[7], syn_from(5007));
    for (uint16_t port = 4002; port < 4010; port++)
        assert_int_equal(connect_from(port), backend_of(syns[0]));
    assert_int_equal(account_of(home).clients, 0);
    assert_int_equal(account_of(backend_of(syns[0])).clients, 1);
}

TEST(a_peer_and_a_restart_get_the_flow_and_the_client_with_their_new_backend)
{
    start(PERSISTENT, 2);

    struct harness_plan plan = {.settings = PERSISTENT, .workers = 3};
    struct harness *first = harness, *others[] = {harness_start(&plan), harness_start(&plan)};
    struct packet_spec syn;
    unsigned count;

    harness_join(first);
    harness_join(others[0]);
    connect_from(4000);
    harnesses_exchange(first, others[0]);
    accept_syn(syn = refuse(harness_pass(harness, WAN, syn_from(5000))), syn_from(5000));
    harnesses_exchange(first, others[0]);
    harness_restore(others[1], first);
    for (size_t i = 0; i < RTE_DIM(others); i++) {
        harness = others[i];
        harness_settle(harness, 0);
        harness_flows(harness, &count);
        assert_int_equal(count, 2);
        assert_int_equal(account_of(backend_of(syn)).clients, 1);
        harness_stop(harness);
    }
    harness = first;
}

TEST(a_drain_can_keep_its_clients_until_they_leave)
{
    start(PERSISTENT, 2);

    unsigned home = connect_from(4000);
    struct packet_spec other = syn_from(4000);

    state_of(home)->drained = DRAIN_KEEP_CLIENTS;
    harness_reload(harness, NULL, TEARDOWN_NOW);
    assert_int_equal(connect_from(4001), home);
    for (unsigned i = 0; i < 6; i++) {
        other.tuple.src = addr_add(&other.tuple.src, 1);
        assert_int_not_equal(backend_of(harness_pass(harness, WAN, other)), home);
    }
    for (unsigned worker = 0; worker < harness->workers; worker++)
        harness_flush(harness, worker);
    harness_settle(harness, 0);
    harness_settle(harness, MINUTE_MS - 1);
    assert_int_equal(account_of(home).clients, 1);
    harness_settle(harness, 1);
    for (unsigned turn = 0; turn < 8; turn++)
        harness_settle(harness, 1);
    assert_int_equal(account_of(home).clients, 0);
    assert_int_not_equal(connect_from(4002), home);
}

TEST(a_drain_that_keeps_its_clients_does_not_bring_the_backups_in)
{
    start(WEB("pool: local, persistence: 1m, min-healthy: 2, "
              "backends: [10.0.0.11, 10.0.0.12, {address: 10.0.0.13, backup: true}]"),
          2);

    unsigned home = connect_from(4000);

    state_of(home)->drained = DRAIN_KEEP_CLIENTS;
    harness_reload(harness, NULL, TEARDOWN_NOW);
    assert_int_equal(connect_from(4001), home);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(
            a_streak_adds_up_over_the_workers_and_ends_when_any_sees_the_backend_accept, end),
        cmocka_unit_test_teardown(an_ejected_backend_gets_only_what_all_others_have_failed, end),
        cmocka_unit_test_teardown(a_persistent_client_moves_as_a_whole_and_only_once_it_is_served,
                                  end),
        cmocka_unit_test_teardown(
            a_peer_and_a_restart_get_the_flow_and_the_client_with_their_new_backend, end),
        cmocka_unit_test_teardown(a_drain_can_keep_its_clients_until_they_leave, end),
        cmocka_unit_test_teardown(a_drain_that_keeps_its_clients_does_not_bring_the_backups_in,
                                  end),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
