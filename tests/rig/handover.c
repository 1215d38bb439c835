#include "handover.h"

#include "weir/engine/addresses.h"
#include "weir/engine/replication.h"
#include "weir/engine/transfer.h"

enum { NODE_PEER = 1 };

static struct portable_flow through_encoding(struct portable_flow flow)
{
    uint8_t bytes[PORTABLE_SIZE_MAX];
    struct codec writer = {bytes, bytes + sizeof(bytes), .writing = true};
    struct portable_flow read = {0};

    portable_flow_code(&writer, &flow);

    struct codec reader = {bytes, writer.at, .writing = false};

    portable_flow_code(&reader, &read);
    assert_false(writer.failed || reader.failed);
    return read;
}

static void restore_quarantine(struct box *box, struct box *saved)
{
    struct quarantine_layout layout = engine_quarantine_layout(box_engine(saved, 0));
    struct quarantined_port port;

    for (unsigned worker = 0; worker < saved->workers; worker++)
        engine_quarantine_datagram_flows(box_engine(saved, worker));
    for (unsigned worker = 0; worker < box->workers; worker++)
        engine_adopt_quarantine_layout(box_engine(box, worker), &layout);
    for (uint32_t at = 0; engine_export_quarantine(box_engine(saved, 0), &at, &port, 1);)
        engine_import_quarantine(box_engine(box, 0), &layout, &port);
}

void box_restore(struct box *box, struct box *saved)
{
    struct portable_flow flow;

    restore_quarantine(box, saved);
    for (unsigned worker = 0; worker < saved->workers; worker++) {
        for (uint32_t at = 0; engine_export_flows(box_engine(saved, worker), &at, &flow, 1);) {
            flow = through_encoding(flow);
            engine_import_flows(box_engine(box, engines_owner(box->engines, flow.tuples)), &flow,
                                1);
        }
    }
    box_settle(box, 0);
}

void box_join(struct box *box)
{
    struct error error;

    assert_true(engines_provide(box->engines, NEED_CLUSTER, &error));
    engines_join(box->engines, (uint8_t[CLUSTER_NODES_MAX]){NODE_PEER, NODE_SELF});
    engines_set_membership(box->engines, &(struct membership){node_bit(NODE_PEER), box->now_ms,
                                                              .complete = true, .admitting = true});
}

static void put(struct box *box, unsigned worker, const struct note *note)
{
    assert_true(engine_put_note(engines_at(box->engines, worker), note));
}

void box_resend(struct box *box)
{
    struct page page = {.owners = node_bit(NODE_SELF) | node_bit(NODE_PEER), .with_clients = true};

    for (unsigned worker = 0; worker < box->workers; worker++)
        put(box, worker, &(struct note){.kind = NOTE_PAGE, .from = NODE_PEER, .page = page});
}

static void send_to_peer(struct box *peer, struct note note)
{
    bool has_flow = note.kind <= NOTE_END;

    /* Each node is NODE_SELF to itself. */
    note.from = NODE_PEER;
    note.owner = !note.owner;
    if (has_flow)
        note.flow = through_encoding(note.flow);
    put(peer, engines_owner(peer->engines, has_flow ? note.flow.tuples : &note.tuple), &note);
}

static unsigned carry_notes(struct box *box, struct box *peer)
{
    unsigned count = 0;
    struct note note;

    box_settle(box, 0);
    for (unsigned worker = 0; worker < box->workers; worker++) {
        for (; engine_take_notes(engines_at(box->engines, worker), &note, 1); count++) {
            if (note.kind == NOTE_PAGE && !note.page.done)
                put(box, worker, &note);
            else if (note.kind != NOTE_PAGE && note.to == node_bit(NODE_SELF))
                put(box, note.worker, &note);
            else if (note.kind != NOTE_PAGE)
                send_to_peer(peer, note);
        }
    }
    return count;
}

void boxes_exchange(struct box *box, struct box *peer)
{
    peer->now_ms = box->now_ms;
    while (carry_notes(box, peer) + carry_notes(peer, box))
        continue;
}

void box_settle_retired(struct box *box)
{
    struct retired_use *uses = xcalloc(RETIRED_MAX, sizeof(*uses));
    struct retired_address *addresses = xcalloc(RETIRED_MAX, sizeof(*addresses));
    unsigned count = 0;

    box_settle(box, 0);
    assert_true(engines_has_reviewed(box->engines, box->snapshot));
    for (unsigned worker = 0; worker < box->workers; worker++) {
        for (unsigned i = engine_list_retired(box_engine(box, worker), uses); i--;) {
            unsigned at = 0;

            while (at < count && !addr_equal(&addresses[at].addr, &uses[i].address.addr))
                at++;
            count += at == count;
            if (!addresses[at].active)
                addresses[at] = uses[i].address;
        }
    }
    compiler_set_retired(box->compiler, addresses, count);
    box_reload(box, NULL, FATE_FINISH);
    compiler_set_retired(box->compiler, NULL, 0);
    free(addresses);
    free(uses);
}
