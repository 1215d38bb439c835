/* The NAT log in virtual time: a lookup names the host that really sent, or says that it is not
 * sure. */
#include <glib.h>
#include <unistd.h>

#include "weir/engine/nat_log.h"
#include "weir/natlog/lookup.h"
#include "weir/natlog/writer.h"

#include "rig/flow_transfer.h"
#include "rig/rng.h"

#define WALL_AHEAD_MS UINT64_C(1777636800000)

struct gateway {
    struct harness *harness;
    struct natlog_writer *writer;
    char *directory, *file, *settings;
    unsigned rotations;
    struct endpoint collector;
    int64_t step_ms; /* of the wall's clock */
};

/* A packet that left. */
struct sighting {
    struct lookup_query query;
    struct addr host;
};

static struct natlog_time read_clock(void *context)
{
    const struct gateway *gateway = context;
    uint64_t now_ms = gateway->harness->now_ms;

    return (struct natlog_time){now_ms, now_ms + WALL_AHEAD_MS + gateway->step_ms};
}

static void configure(struct gateway *gateway, unsigned flows, const char *pool, const char *rule)
{
    free(gateway->settings);
    gateway->settings = xasprintf(
        PORTS "memory: {flows: %u}\nnat-log: {file: /unused}\npools: {public: {%s}}\n"
              "routes: [{to: 0.0.0.0/0, via: 198.51.100.254}, {to: 100.64.0.0/10, via: 10.0.0.2}]\n"
              "snat: {subscribers: {out: wan, pool: public, %s}}\n",
        flows, pool, rule);
}

static void follow(struct gateway *gateway)
{
    natlog_writer_follow(gateway->writer, gateway->harness->config, (bool[]){false},
                         gateway->harness->now_ms);
}

static void pass_time(struct gateway *gateway, uint64_t ms)
{
    harness_settle(gateway->harness, ms);
    natlog_writer_turn(gateway->writer);
    gateway->harness->sent.count = 0;
}

static void start(struct gateway *gateway, unsigned workers, struct harness *saved)
{
    if (!gateway->directory) {
        gateway->directory = g_dir_make_tmp("weir-nat-log-XXXXXX", NULL);
        gateway->file = g_build_filename(gateway->directory, "nat.jsonl", NULL);
    }
    gateway->harness = harness_start(
        &(struct harness_plan){.settings = gateway->settings,
                               .workers = workers,
                               .start_ms = saved ? saved->now_ms + 2 * SECOND_MS : 0});
    if (saved) {
        harness_restore(gateway->harness, saved);
        harness_stop(saved);
    }
    gateway->writer =
        natlog_writer_create(&(struct natlog_setup){gateway->harness->engines, gateway->file,
                                                    gateway->collector, .node = "", .nodes = 1,
                                                    .read_clock = read_clock, .context = gateway},
                             false);
    follow(gateway);
    pass_time(gateway, 0);
}

/* With one worker and one public address. */
static void start_small(struct gateway *gateway, unsigned flows, const char *rule)
{
    configure(gateway, flows, "addresses: 203.0.113.1", rule);
    start(gateway, 1, NULL);
}

static void pass_seconds(struct gateway *gateway, unsigned seconds)
{
    while (seconds--)
        pass_time(gateway, SECOND_MS);
}

static void rotate(struct gateway *gateway)
{
    char *rotated = xasprintf("%s.%u", gateway->file, ++gateway->rotations);

    assert_int_equal(rename(gateway->file, rotated), 0);
    assert_true(g_file_set_contents_full(gateway->file, "", 0, 0, 0600, NULL));
    free(rotated);
}

static void stop(struct gateway *gateway)
{
    natlog_writer_close(gateway->writer, false);
    engines_restate_nat(gateway->harness->engines, 0);
    harness_assert_drains(gateway->harness);
    harness_stop(gateway->harness);
    unlink(gateway->file);
    for (; gateway->rotations; gateway->rotations--) {
        char *rotated = xasprintf("%s.%u", gateway->file, gateway->rotations);

        unlink(rotated);
        free(rotated);
    }
    assert_int_equal(rmdir(gateway->directory), 0);
    g_free(gateway->directory);
    g_free(gateway->file);
    free(gateway->settings);
}

static struct packet_spec datagram(uint32_t host, uint16_t port, uint16_t remote_port)
{
    return (struct packet_spec){.tuple = {addr_from_ipv4(htonl(0x64400000 + host)),
                                          addr_from_ipv4(htonl(0xc0000207)), htons(port),
                                          htons(remote_port), IPPROTO_UDP}};
}

/* False if it did not leave. */
static bool sight(struct gateway *gateway, struct packet_spec packet, struct sighting *sighting)
{
    struct harness *harness = gateway->harness;
    uint64_t now_ms = read_clock(gateway).wall_ms;

    if (harness_send(harness, LAN, &packet) != 1 || harness->sent.items->device != WAN)
        return false;

    struct tuple out = harness_sent(harness, 0).tuple;

    *sighting = (struct sighting){{{out.src, ntohs(out.src_port)},
                                   {now_ms, now_ms + 1},
                                   out.protocol,
                                   {out.dst, ntohs(out.dst_port)}},
                                  packet.tuple.src};
    return true;
}

/* Whether the answer is sure, and of one host. Any sure answer must have the right one. */
static bool judge(struct history *history, const struct sighting *sighting)
{
    struct lookup_answer answer = history_answer(history);
    size_t right = 0;

    for (size_t i = 0; i < answer.holdings.count; i++)
        right += prefix_contains(&answer.holdings.items[i].inside, &sighting->host);
    if (!right && !answer.doubt.text[0])
        fail_msg("the log is sure that %s did not have %s at %s", addr_text(&sighting->host).text,
                 endpoint_text(&sighting->query.public.addr, sighting->query.public.port).text,
                 when_text(sighting->query.when.from).text);
    free(answer.holdings.items);
    history_free(history);
    return !answer.doubt.text[0] && right == answer.holdings.count;
}

static bool is_found(const struct gateway *gateway, const struct sighting *sighting)
{
    struct history *history = history_create(&sighting->query);
    struct error error;

    assert_true(history_read_path(history, gateway->file, &(size_t){0}, &error));
    return judge(history, sighting);
}

/* Each of the hosts from `first` on opens a flow. */
static void open_flows(struct gateway *gateway, uint32_t first, uint32_t count, uint32_t hosts,
                       uint16_t port)
{
    static struct frame frames[BURST_MAX];

    for (uint32_t done = 0; done < count; done += BURST_MAX) {
        unsigned size = RTE_MIN(count - done, (uint32_t)BURST_MAX);

        for (unsigned i = 0; i < size; i++)
            frame_write(&frames[i], LAN,
                        (struct packet_spec[]){datagram((first + done + i) % hosts, port, 443)});
        harness_give(gateway->harness, 0, frames, size);
        harness_settle(gateway->harness, 0);
        gateway->harness->sent.count = 0;
    }
}

/*
 * A twentieth of the subscribers are active at a time, each for 50 s and twice in all. The pool has
 * blocks for a sixth of them, so every block has many hosts in turn.
 */
TEST(every_sampled_flow_of_many_subscribers_is_found)
{
    enum { FLOWS_EACH = 100, SECONDS = 2000, SAMPLES = 100, BLOCK = 16 };
    uint32_t subscribers = setting("WEIR_SUBSCRIBERS", 1000), active = subscribers / 20;
    uint32_t addresses = subscribers / 6 * BLOCK / 64000 + 1;
    char *pool = xasprintf("addresses: 203.0.113.1-203.0.113.%u, ports: 1024-%u", addresses,
                           1023 + subscribers / 6 / addresses * BLOCK);
    struct gateway gateway = {0};
    struct sighting samples[SAMPLES];

    configure(&gateway, 2 * subscribers, pool,
              "from: 100.64.0.0/10, port-block: 16, timeouts: {udp: 20s}");
    start(&gateway, 2, NULL);
    for (unsigned second = 0; second < SECONDS; second++) {
        uint32_t first = (uint64_t)second * subscribers / 1000;

        open_flows(&gateway, first, active, subscribers, 1024 + second);
        if (second % (SECONDS / SAMPLES) == 0)
            assert_true(sight(&gateway,
                              datagram((first + second % active) % subscribers, 1024 + second, 443),
                              &samples[second / (SECONDS / SAMPLES)]));
        if (second % 500 == 499)
            rotate(&gateway);
        pass_time(&gateway, SECOND_MS);
    }
    pass_time(&gateway, SECOND_MS);

    struct counters counters = harness_counters(gateway.harness);

    assert_int_equal(counters.flows_created, (uint64_t)subscribers * FLOWS_EACH);
    print_message("%" PRIu64 " flows left %" PRIu64 " records\n", counters.flows_created,
                  natlog_writer_status(gateway.writer).records);
    for (unsigned i = 0; i < SAMPLES; i++)
        assert_true(is_found(&gateway, &samples[i]));
    free(pool);
    stop(&gateway);
}

TEST(a_full_queue_holds_blocks_back_and_loses_none_of_their_records)
{
    struct gateway gateway = {0};
    struct sighting first, later, refused;

    start_small(&gateway, 140000, "from: 100.64.0.0/10, port-block: 1");
    pass_time(&gateway, SECOND_MS);
    assert_true(sight(&gateway, datagram(0, 100, 443), &first));
    open_flows(&gateway, 1, NAT_RECORDS_MAX + 9, UINT32_MAX, 100);
    assert_int_equal(harness_counters(gateway.harness).drops[DROP_NAT_LOG_FULL], 10);
    harness_settle(gateway.harness, 6 * MINUTE_MS);
    assert_int_equal(harness_counters(gateway.harness).port_blocks, NAT_RECORDS_MAX);
    assert_false(sight(&gateway, datagram(50000, 100, 443), &refused));
    assert_true(sight(&gateway, datagram(0, 101, 443), &later));
    pass_seconds(&gateway, 4);
    assert_int_equal(harness_counters(gateway.harness).port_blocks, 1);
    assert_int_equal(engines_nat_records_lost(gateway.harness->engines), 0);
    assert_true(is_found(&gateway, &first) && is_found(&gateway, &later));
    stop(&gateway);
}

TEST(lost_mappings_are_counted_and_cast_doubt_until_they_are_restated)
{
    struct gateway gateway = {0};
    struct sighting before, during, after;

    start_small(&gateway, 40000, "from: 100.64.0.0/10");
    pass_time(&gateway, SECOND_MS);
    assert_true(sight(&gateway, datagram(0, 100, 443), &before));
    harness_settle(gateway.harness, SECOND_MS);
    open_flows(&gateway, 1, NAT_RECORDS_MAX + 8, UINT32_MAX, 100);
    assert_true(sight(&gateway, datagram(50000, 100, 443), &during));
    assert_int_equal(engines_nat_records_lost(gateway.harness->engines), 10);
    pass_time(&gateway, 10);
    harness_settle(gateway.harness, 10);
    assert_true(sight(&gateway, datagram(50000, 100, 443), &after));
    pass_time(&gateway, 10);
    assert_false(is_found(&gateway, &after));
    pass_seconds(&gateway, 6);
    assert_true(is_found(&gateway, &before) && is_found(&gateway, &after));
    assert_false(is_found(&gateway, &during));
    stop(&gateway);
}

TEST(a_time_that_came_twice_when_the_clock_was_set_back_has_both_of_its_hosts)
{
    struct gateway gateway = {0};
    struct sighting first, second, later;

    configure(&gateway, 1024, "addresses: 203.0.113.1, ports: 2000-2000",
              "from: 100.64.0.0/10, port-block: 1");
    start(&gateway, 1, NULL);
    pass_time(&gateway, MINUTE_MS);
    assert_true(sight(&gateway, datagram(1, 100, 443), &first));
    pass_time(&gateway, 6 * MINUTE_MS);
    gateway.step_ms = -7 * MINUTE_MS;
    pass_time(&gateway, 0);
    pass_time(&gateway, MINUTE_MS);
    for (unsigned minute = 0; minute < 8; minute++) {
        assert_true(sight(&gateway, datagram(2, 100, 443), minute ? &later : &second));
        pass_time(&gateway, MINUTE_MS);
    }
    assert_int_equal(first.query.when.from, second.query.when.from);
    assert_false(is_found(&gateway, &first) || is_found(&gateway, &second));
    assert_true(is_found(&gateway, &later));
    stop(&gateway);
}

/* Each host has one port. The new rule gives that of host 1 to host 0. */
TEST(an_old_connection_overrules_its_range_s_new_host_until_it_leaves_it_the_port)
{
    static const char rule[] = "from: 100.64.0.0/31, deterministic: true";
    struct gateway gateway = {0};
    struct packet_spec old = datagram(1, 100, 443);
    struct sighting alone = {0}, beside = {0};

    configure(&gateway, 1024, "addresses: 203.0.113.1, ports: 2000-2001", rule);
    start(&gateway, 2, NULL);
    old.tuple.protocol = IPPROTO_TCP;
    old.flags = TCP_SYN;

    struct packet_spec again = old, other = old;

    again.tuple.dst_port = other.tuple.dst_port = htons(80);
    other.tuple.src = addr_of("100.64.0.0");
    old = packet_spec_answer(harness_pass(
        gateway.harness, WAN, packet_spec_answer(harness_pass(gateway.harness, LAN, old))));
    assert_true(sight(&gateway, old, &alone));
    configure(&gateway, 1024, "addresses: 203.0.113.1, ports: 2001-2002", rule);
    harness_reload(gateway.harness, gateway.settings, TEARDOWN_GRACEFUL);
    follow(&gateway);
    pass_seconds(&gateway, 3);
    assert_true(sight(&gateway, old, &alone));
    assert_false(sight(&gateway, other, &beside));
    pass_time(&gateway, SECOND_MS);
    assert_true(is_found(&gateway, &alone));

    assert_true(sight(&gateway, again, &beside));
    pass_time(&gateway, 3 * MINUTE_MS);
    assert_true(sight(&gateway, other, &beside));
    assert_int_equal(beside.query.public.port, alone.query.public.port);
    pass_time(&gateway, SECOND_MS);
    assert_false(is_found(&gateway, &beside));
    stop(&gateway);
}

/* Adds up the bytes that have come for one template, and keeps the last eight. */
static size_t collect(int collector, unsigned template, uint64_t *tail)
{
    uint8_t message[2000];
    size_t total = 0;

    for (ssize_t size; (size = recv(collector, message, sizeof(message), MSG_DONTWAIT)) > 0;) {
        assert_in_range(size, 20, IPV6_MIN_MTU - sizeof(struct ipv6) - sizeof(struct udp));
        assert_int_equal(number_at(message + 2, 2), size);
        for (const uint8_t *set = message + 16, *end; set < message + size; set = end) {
            end = set + number_at(set + 2, 2);
            if (number_at(set, 2) != template)
                continue;
            total += end - set - 4;
            *tail = (uint64_t)number_at(end - 8, 4) << 32 | number_at(end - 4, 4);
        }
    }
    return total;
}

TEST(a_collector_gets_whole_batches_within_the_mtu_and_hears_of_losses)
{
    enum { FLOWS = 500, OF_MAPPINGS = 259, MAPPING_SIZE = 22, OF_LOSSES = 265 };
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int collector = socket(AF_INET, SOCK_DGRAM, 0);
    uint64_t tail = 0;

    assert_int_equal(bind(collector, (struct sockaddr *)&at, sizeof(at)), 0);
    getsockname(collector, (struct sockaddr *)&at, &(socklen_t){sizeof(at)});

    struct gateway gateway = {.collector = {addr_of("127.0.0.1"), ntohs(at.sin_port)}};

    start_small(&gateway, 40000, "from: 100.64.0.0/10");
    open_flows(&gateway, 0, FLOWS, UINT32_MAX, 100);
    pass_time(&gateway, SECOND_MS);
    assert_int_equal(collect(collector, OF_MAPPINGS, &tail), FLOWS * MAPPING_SIZE);
    open_flows(&gateway, FLOWS, NAT_RECORDS_MAX + 7, UINT32_MAX, 100);
    pass_time(&gateway, SECOND_MS);
    assert_true(collect(collector, OF_LOSSES, &tail));
    assert_int_equal(tail, 7);
    stop(&gateway);
    close(collector);
}

static void configure_at_random(struct gateway *gateway, struct rng *rng)
{
    static const char *const pools[] = {"addresses: 203.0.113.1, ports: 2000-2015",
                                        "addresses: 203.0.113.1, ports: 2000-2031",
                                        "addresses: 203.0.113.1-203.0.113.2, ports: 2004-2019"};
    static const char *const rules[] = {
        "port-block: 4",       "port-block: 8",       "port-block: 4, host-prefix: {ipv4: 31}",
        "deterministic: true", "deterministic: true", "mapping: per-destination",
        "port-block: off"};
    char *rule =
        xasprintf("from: 100.64.0.0/29, timeouts: {udp: 3m, udp/53: 15s, tcp-established: 10m}, %s",
                  PICK(rng, rules));

    configure(gateway, 1024, PICK(rng, pools), rule);
    free(rule);
}

/* A crash loses what was still queued. */
static void restart(struct gateway *gateway, struct rng *rng, bool crashes)
{
    char *before;
    size_t size;

    assert_true(g_file_get_contents(gateway->file, &before, &size, NULL));
    natlog_writer_close(gateway->writer, false);
    if (crashes)
        assert_int_equal(truncate(gateway->file, (off_t)(size - rng_below(rng, 50))), 0);
    g_free(before);
    if (rng_below(rng, 3) == 0)
        configure_at_random(gateway, rng);
    start(gateway, 1 + rng_below(rng, 3), gateway->harness);
}

static void disturb(struct gateway *gateway, struct rng *rng)
{
    unsigned choice = rng_below(rng, 100);

    if (choice < 2) {
        restart(gateway, rng, choice);
    } else if (choice < 5) {
        configure_at_random(gateway, rng);
        harness_reload(gateway->harness, gateway->settings, TEARDOWN_GRACEFUL);
        follow(gateway);
    } else if (choice < 50) {
        pass_time(gateway, 1 + rng_below(rng, 8 * SECOND_MS));
    } else {
        harness_settle(gateway->harness, 1 + rng_below(rng, SECOND_MS));
    }
}

/* Connections go on from their ports whatever changes, and so do datagrams that repeat. */
static bool send_at_random(struct gateway *gateway, struct rng *rng,
                           struct packet_spec connections[8], struct sighting *sighting)
{
    unsigned host = rng_below(rng, 8);
    struct packet_spec packet =
        datagram(host, 2000 + rng_below(rng, 4), rng_below(rng, 2) ? 53 : 443);

    if (rng_below(rng, 3))
        return sight(gateway, packet, sighting);
    if (connections[host].flags && sight(gateway, connections[host], sighting))
        return true;
    packet.tuple.protocol = IPPROTO_TCP;
    packet.flags = TCP_SYN;
    if (!sight(gateway, packet, sighting))
        return false;
    connections[host] = packet_spec_answer(
        harness_pass(gateway->harness, WAN, packet_spec_answer(harness_sent(gateway->harness, 0))));
    return sight(gateway, connections[host], sighting);
}

/* Without a stretch of it, as if a file were missing. */
static bool is_found_without(const char *log, size_t size, struct period hole,
                             const struct sighting *sighting)
{
    struct history *history = history_create(&sighting->query);
    struct error error;

    assert_true(history_feed(history, log + hole.to, size - hole.to, &error) &&
                history_end_file(history, 0, &error) &&
                history_feed(history, log, hole.from, &error) &&
                history_end_file(history, 0, &error));
    return judge(history, sighting);
}

static void run_seed(uint64_t seed)
{
    enum { STEPS = 300, CHECKS = 40 };
    struct rng rng = {.state = seed};
    struct gateway gateway = {0};
    struct packet_spec connections[8] = {0};
    struct sighting sightings[STEPS];
    unsigned count = 0, found = 0;
    char *log;
    size_t size;

    configure_at_random(&gateway, &rng);
    start(&gateway, 3, NULL);
    for (unsigned step = 0; step < STEPS; step++) {
        count += send_at_random(&gateway, &rng, connections, &sightings[count]);
        disturb(&gateway, &rng);
    }
    pass_time(&gateway, MINUTE_MS);
    assert_true(g_file_get_contents(gateway.file, &log, &size, NULL));
    for (unsigned check = 0; check < CHECKS; check++) {
        const struct sighting *sighting = &sightings[rng_below(&rng, count)];
        size_t from = rng_below(&rng, size), to = from + rng_below(&rng, size - from + 1);
        const char *first_of_run = check % 2 ? strstr(log + to, "\"seq\":1,") : NULL;

        if (first_of_run)
            to = MAX(to, (size_t)(g_strrstr_len(log, first_of_run - log, "{") - log));

        found += is_found_without(log, size, (struct period){0}, sighting);
        is_found_without(log, size, (struct period){from, to}, sighting);
    }
    assert_in_range(found, CHECKS / 2, CHECKS);
    g_free(log);
    stop(&gateway);
}

TEST(no_reload_crash_or_missing_file_makes_a_sure_answer_wrong)
{
    for (uint64_t seed = setting("WEIR_SEED", 1), left = setting("WEIR_SEEDS", 8); left--; seed++)
        run_seed(seed);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_sampled_flow_of_many_subscribers_is_found),
        cmocka_unit_test(a_full_queue_holds_blocks_back_and_loses_none_of_their_records),
        cmocka_unit_test(lost_mappings_are_counted_and_cast_doubt_until_they_are_restated),
        cmocka_unit_test(a_time_that_came_twice_when_the_clock_was_set_back_has_both_of_its_hosts),
        cmocka_unit_test(
            an_old_connection_overrules_its_range_s_new_host_until_it_leaves_it_the_port),
        cmocka_unit_test(a_collector_gets_whole_batches_within_the_mtu_and_hears_of_losses),
        cmocka_unit_test(no_reload_crash_or_missing_file_makes_a_sure_answer_wrong),
    };

    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
