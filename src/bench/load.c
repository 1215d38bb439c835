/* Flows that stay. */
#include "load.h"

#include <inttypes.h>

bool conversations_begin(struct traffic *traffic, uint32_t most, unsigned steps)
{
    uint32_t first = traffic->count;

    while (traffic->count - first < RTE_MIN(most, traffic_batch(traffic)))
        traffic_begin(traffic);
    return traffic_play(traffic, first, traffic_opening(traffic), steps);
}

bool conversations_open_all(struct traffic *traffic)
{
    uint32_t flows = traffic->layout.flows;

    while (traffic->count < flows) {
        progress_show("opening flows", traffic->count, flows);
        if (!conversations_begin(traffic, flows - traffic->count, OPENING_STEPS))
            return false;
    }
    return true;
}

void conversation_talk(struct traffic *traffic, struct conversation *conversation)
{
    enum side side = traffic->rule->rule->by == BY_DSR ? ORIGINAL : traffic_random(traffic) % SIDES;

    traffic_send(traffic, conversation, (struct step){side, TH_ACK | TH_PUSH, 0});
}

static bool talk(struct traffic *traffic)
{
    unsigned count = traffic_batch(traffic);
    struct conversation *conversations = traffic_next(traffic, traffic->count, &count);

    for (unsigned i = 0; i < count; i++)
        conversation_talk(traffic, &conversations[i]);
    return traffic_exchange(traffic, traffic_receive);
}

static bool send_first_packets(struct traffic *traffic)
{
    return conversations_begin(traffic, traffic->layout.flows - traffic->count, 1);
}

bool conversations_fill_table(struct traffic *traffic)
{
    struct testbed *testbed = &traffic->testbed;
    struct counters counters = testbed_counters(testbed);
    uint64_t wanted = traffic->rule->rule->by == BY_STATIC ? 0 : traffic->count;
    /* A stub's worker also hands off the rare reply whose tag the index has for another key too. */
    uint64_t unlucky = counters.stubs ? counters.received / 1000 : 0;

    if (counters.handed_off - testbed->misdirected > unlucky)
        return fail(testbed->error, "%" PRIu64 " packets were handed off, not %" PRIu64,
                    counters.handed_off, testbed->misdirected);
    return (counters.flows_active == wanted && counters.flows_created == wanted) ||
           fail(testbed->error,
                "%" PRIu64 " flows were created and %" PRIu64 " are left, not %" PRIu64,
                counters.flows_created, counters.flows_active, wanted);
}

const struct load steady_load = {
    .unit = "packet",
    .prepare = conversations_open_all,
    .batch = talk,
    .conclude = conversations_fill_table,
};

const struct load filling_load = {
    .unit = "flow",
    .turnovers = 1,
    .batch = send_first_packets,
    .conclude = conversations_fill_table,
};
