#include "load.h"

#include <inttypes.h>
#include <netinet/tcp.h>

static bool exchange(struct traffic *traffic)
{
    if (!rig_exchange(&traffic->rig))
        return false;
    for (enum side side = ORIGINAL; side < SIDES; side++) {
        const struct rig_port *port = &traffic->rig.ports[side];

        for (unsigned i = 0; i < port->count; i++)
            if (!traffic_receive(traffic, side, &port->output[i]))
                return false;
    }
    return traffic_settle(traffic);
}

/* One packet for each conversation from `first` on. */
static bool send_all(struct traffic *traffic, uint32_t first, enum side side, uint8_t flags)
{
    for (uint32_t i = first; i < traffic->count; i++)
        if (!traffic_send(traffic, &traffic->conversations[i], side, flags))
            return false;
    return exchange(traffic);
}

static bool begin_some(struct traffic *traffic)
{
    uint32_t first = traffic->count;

    while (traffic->count < traffic->layout.flows && traffic->count - first < BATCH)
        conversation_create(traffic);
    return send_all(traffic, first, ORIGINAL, TH_SYN);
}

/* UDP has no flags, so there the same three packets make an answered flow. */
static bool open_all(struct traffic *traffic)
{
    while (traffic->count < traffic->layout.flows) {
        uint32_t first = traffic->count;

        if (!begin_some(traffic) || !send_all(traffic, first, REPLY, TH_SYN | TH_ACK) ||
            !send_all(traffic, first, ORIGINAL, TH_ACK))
            return false;
    }
    return true;
}

bool conversations_talk(struct traffic *traffic)
{
    unsigned count = BATCH;
    struct conversation *conversations = traffic_next(traffic, traffic->count, &count);

    for (unsigned i = 0; i < count; i++)
        if (!traffic_send(traffic, &conversations[i], traffic_random(traffic) % SIDES,
                          TH_ACK | TH_PUSH))
            return false;
    return exchange(traffic);
}

bool table_holds_conversations(struct traffic *traffic)
{
    struct counters counters = rig_counters(&traffic->rig);
    uint64_t wanted = traffic->layout.stateless ? 0 : traffic->count;

    return (counters.flows_active == wanted && counters.flows_created == wanted) ||
           fail(traffic->rig.error,
                "%" PRIu64 " flows were created and %" PRIu64 " are left, not %" PRIu64,
                counters.flows_created, counters.flows_active, wanted);
}

const struct load steady_load = {
    .unit = "packet",
    .prepare = open_all,
    .batch = conversations_talk,
    .conclude = table_holds_conversations,
};

const struct load filling_load = {
    .unit = "flow",
    .once = true,
    .batch = begin_some,
    .conclude = table_holds_conversations,
};
