/* Flows that come and go, at a pace that keeps the scenario's number of them in the table. */
#include <inttypes.h>

#include "load.h"

enum { SOAK_TURNOVERS = 100 };

enum ending { CLOSED, RESET, IDLE, UNANSWERED, ENDINGS };

static const struct step talk_and_close[] = {
    {ORIGINAL, TH_ACK | TH_PUSH, 0}, {REPLY, TH_ACK | TH_PUSH, 0}, {ORIGINAL, TH_ACK | TH_FIN, 0},
    {REPLY, TH_ACK | TH_FIN, 0},     {ORIGINAL, TH_ACK, 0},
};

static bool live_and_end(struct traffic *traffic, uint32_t count, enum ending ending)
{
    /* A cookie that goes unanswered makes no flow. */
    bool opens = ending != UNANSWERED || traffic->rule->rule->proxied;

    traffic->count = 0;
    if (!conversations_begin(traffic, count, opens ? OPENING_STEPS : 1))
        return false;
    if (ending == CLOSED)
        return traffic_play(traffic, 0, talk_and_close, RTE_DIM(talk_and_close));
    if (ending == RESET)
        return traffic_play(traffic, 0, &(struct step){ORIGINAL, TH_ACK | TH_RST, 0}, 1);
    traffic_abandon(traffic);
    return true;
}

/* As many flows expire in this time as a batch begins. */
static bool keep_pace(struct traffic *traffic)
{
    return traffic_wait(traffic, TIMEOUT_US * BATCH / traffic->layout.flows);
}

static bool connect_and_close(struct traffic *traffic)
{
    return keep_pace(traffic) && live_and_end(traffic, BATCH, CLOSED);
}

static bool fill_with_closed(struct traffic *traffic)
{
    while (traffic->begun < traffic->layout.flows) {
        progress_show("opening flows", traffic->begun, traffic->layout.flows);
        if (!connect_and_close(traffic))
            return false;
    }
    return true;
}

/* Each batch has the next rule, and each round of the rules the next ending. */
static bool soak(struct traffic *traffic)
{
    const struct layout *layout = &traffic->layout;
    uint64_t batch = traffic->begun / BATCH;

    traffic->rule = &layout->rules[batch % layout->rule_count];
    return keep_pace(traffic) && live_and_end(traffic, BATCH, batch / layout->rule_count % ENDINGS);
}

bool traffic_left_nothing(struct traffic *traffic)
{
    struct testbed *testbed = &traffic->testbed;
    struct counters counters = testbed_counters(testbed);

    if (counters.flows_created != traffic->begun || counters.flows_evicted)
        return fail(testbed->error,
                    "%" PRIu64 " connections made %" PRIu64 " flows, and %" PRIu64 " were evicted",
                    traffic->begun, counters.flows_created, counters.flows_evicted);
    if (!resource_usage_matches(testbed, &traffic->at_start))
        return false;
    if (traffic->resets_due.count)
        return testbed_miss(testbed, traffic->resets_due.count);
    return traffic->resets_due.sum == 0 ||
           fail(testbed->error, "a reset had wrong addresses, ports or a wrong sequence number");
}

/* Persistence outlasts the flows. Its table is swept an entry or more each millisecond. */
static bool forget_clients(struct traffic *traffic)
{
    uint64_t entries = traffic->rule->clients.count;

    for (uint64_t ms = 0; ms < entries && testbed_counters(&traffic->testbed).persistent_clients;
         ms++)
        if (!traffic_wait(traffic, US_PER_S / MS_PER_S))
            return false;
    return true;
}

static bool let_all_expire(struct traffic *traffic)
{
    for (unsigned timeouts = 0; timeouts < 2; timeouts++)
        if (!traffic_wait(traffic, TIMEOUT_US + US_PER_S))
            return false;
    return forget_clients(traffic) && traffic_left_nothing(traffic);
}

/* The table must be as good as new. */
static bool fill_once_more(struct traffic *traffic)
{
    uint64_t capacity = traffic->layout.capacity, end = traffic->begun + capacity;

    traffic->rule = &traffic->layout.rules[0];
    while (traffic->begun < end) {
        progress_show("filling", traffic->begun + capacity - end, capacity);
        if (!live_and_end(traffic, end - traffic->begun, UNANSWERED))
            return false;
    }
    return true;
}

static bool conclude_soak(struct traffic *traffic)
{
    return let_all_expire(traffic) && fill_once_more(traffic) && let_all_expire(traffic);
}

const struct load connection_load = {
    .unit = "packet",
    .churns = true,
    .prepare = fill_with_closed,
    .batch = connect_and_close,
    .conclude = let_all_expire,
};

const struct load soak_load = {
    .unit = "packet",
    .turnovers = SOAK_TURNOVERS,
    .churns = true,
    .batch = soak,
    .conclude = conclude_soak,
};
