/* Moves flows between harnesses, as a restart or replication would. */
#include "flow_transfer.h"

#include "weir/engine/addresses.h"
#include "weir/engine/replication.h"
#include "weir/engine/transfer.h"

enum { NODE_PEER = 1 };

static struct wire_flow through_encoding(struct wire_flow flow)
{
    uint8_t bytes[WIRE_SIZE_MAX];
    struct codec writer = {bytes, bytes + sizeof(bytes), .writing = true};
    struct wire_flow read = {0};

    wire_flow_code(&writer, &flow);

    struct codec reader = {bytes, writer.at, .writing = false};

    wire_flow_code(&reader, &read);
    assert_false(writer.failed || reader.failed);
    return read;
}

static void restore_quarantine(struct harness *harness, struct harness *saved)
{
    struct quarantine_layout layout = engine_quarantine_layout(harness_engine(saved, 0));
    struct quarantined_port port;

    for (unsigned worker = 0; worker < saved->workers; worker++)
        engine_quarantine_datagram_flows(harness_engine(saved, worker));
    for (unsigned worker = 0; worker < harness->workers; worker++)
        engine_adopt_quarantine_layout(harness_engine(harness, worker), &layout);
    for (uint32_t at = 0; engine_export_quarantine(harness_engine(saved, 0), &at, &port, 1);)
        engine_import_quarantine(harness_engine(harness, 0), &layout, &port);
}

void harness_restore(struct harness *harness, struct harness *saved)
{
    struct wire_flow flow;

    restore_quarantine(harness, saved);
    for (unsigned worker = 0; worker < saved->workers; worker++) {
        for (uint32_t at = 0; engine_export_flows(harness_engine(saved, worker), &at, &flow, 1);) {
            flow = through_encoding(flow);
            engine_import_flows(
                harness_engine(harness, engines_owner(harness->engines, flow.tuples)), &flow, 1);
        }
    }
    harness_settle(harness, 0);
}

void harness_join(struct harness *harness)
{
    struct error error;

    assert_true(engines_allocate(harness->engines, FEATURE_CLUSTER, &error));
    engines_set_placement(harness->engines, &(struct placement){.holders = {node_bit(NODE_PEER),
                                                                            node_bit(NODE_SELF)}});
    engines_set_membership(harness->engines,
                           &(struct membership){node_bit(NODE_PEER), harness->now_ms,
                                                .complete = true, .admitting = true});
}

static void put(struct harness *harness, unsigned worker, const struct sync_message *message)
{
    assert_true(engine_put_sync(engines_at(harness->engines, worker), message));
}

void harness_resend(struct harness *harness)
{
    struct sync_batch batch = {.owners = node_bit(NODE_SELF) | node_bit(NODE_PEER),
                               .with_clients = true};

    for (unsigned worker = 0; worker < harness->workers; worker++)
        put(harness, worker,
            &(struct sync_message){.kind = SYNC_BATCH, .from = NODE_PEER, .batch = batch});
}

static void send_to_peer(struct harness *peer, struct sync_message message)
{
    bool has_flow = message.kind <= SYNC_END;

    /* Each node is NODE_SELF to itself. */
    message.from = NODE_PEER;
    message.owner = !message.owner;
    if (has_flow)
        message.flow = through_encoding(message.flow);
    put(peer, engines_owner(peer->engines, has_flow ? message.flow.tuples : &message.tuple),
        &message);
}

static unsigned carry_notes(struct harness *harness, struct harness *peer)
{
    unsigned count = 0;
    struct sync_message message;

    harness_settle(harness, 0);
    for (unsigned worker = 0; worker < harness->workers; worker++) {
        for (; engine_take_sync(engines_at(harness->engines, worker), &message, 1); count++) {
            if (message.kind == SYNC_BATCH && !message.batch.done)
                put(harness, worker, &message);
            else if (message.kind != SYNC_BATCH && message.to == node_bit(NODE_SELF))
                put(harness, message.worker, &message);
            else if (message.kind != SYNC_BATCH)
                send_to_peer(peer, message);
        }
    }
    return count;
}

void harnesses_exchange(struct harness *harness, struct harness *peer)
{
    peer->now_ms = harness->now_ms;
    while (carry_notes(harness, peer) + carry_notes(peer, harness))
        continue;
}

void harness_settle_retired(struct harness *harness)
{
    struct retired_use *uses = xcalloc(RETIRED_MAX, sizeof(*uses));
    struct retired_address *addresses = xcalloc(RETIRED_MAX, sizeof(*addresses));
    unsigned count = 0;

    harness_settle(harness, 0);
    assert_true(engines_has_reviewed(harness->engines, harness->snapshot));
    for (unsigned worker = 0; worker < harness->workers; worker++) {
        for (unsigned i = engine_list_retired(harness_engine(harness, worker), uses); i--;) {
            unsigned at = 0;

            while (at < count && !addr_equal(&addresses[at].addr, &uses[i].address.addr))
                at++;
            count += at == count;
            if (!addresses[at].active)
                addresses[at] = uses[i].address;
        }
    }
    compiler_set_retired(harness->compiler, addresses, count);
    harness_reload(harness, NULL, TEARDOWN_GRACEFUL);
    compiler_set_retired(harness->compiler, NULL, 0);
    free(addresses);
    free(uses);
}
