/* This node's role in a failover pair, and the links that VRRP runs on. */
#include "control/commands/handlers.h"
#include "control/ha/pair.h"
#include "control/util/json.h"

static json_t *link_json(const struct snapshot *snapshot, const struct vrrp_link *link)
{
    json_t *addresses = json_array(), *peers = json_array();

    for (size_t i = 0; i < link->address_count; i++) {
        struct addr addr =
            addr_of_wire(link->addresses + i * addr_size(link->family), link->family);

        json_array_append_new(addresses, json_text(addr_text(&addr).text));
    }
    for (size_t i = 0; i < link->peer_count; i++)
        json_array_append_new(peers, json_text(addr_text(&link->peers[i]).text));
    return OBJECT_OF({
        {"port", json_text(snapshot->ports[link->port].name)},
        {"id", json_count(link->id)},
        {"source", json_text(addr_text(&link->source).text)},
        {"addresses", addresses},
        {"peers", peers},
    });
}

static json_t *faults_json(const struct pair_status *status)
{
    const struct {
        bool holds;
        const char *name;
    } faults[] = {
        {status->facts.stopping, "stopping"},      {status->stalled, "stalled"},
        {status->facts.devices_down, "link-down"}, {status->vrrp.silent_port, "port-silent"},
        {status->facts.drained, "drained"},        {status->behind, "syncing"}};
    json_t *names = json_array();

    for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
        if (faults[i].holds)
            json_array_append_new(names, json_text(faults[i].name));
    return names;
}

static json_t *heard_json(const struct running *running, const struct vrrp_heard *heard)
{
    if (!heard->at_ms)
        return json_null();
    return OBJECT_OF({
        {"address", json_text(addr_text(&heard->from).text)},
        {"port", json_text(running->snapshot->ports[heard->port].name)},
        {"priority", json_count(heard->priority)},
        {"age_ms", json_count(dataplane_now_ms(running->dataplane) - heard->at_ms)},
    });
}

void handle_vrrp(struct running *running, struct call *call)
{
    const struct snapshot *snapshot = running->snapshot;

    if (!running->pair) {
        call_refuse(call, REFUSAL_NOT_CONFIGURED, "this node runs no VRRP: its file has no `vrrp`");
        return;
    }

    struct pair_status status = pair_status(running->pair);
    struct error mismatch;
    json_t *links = json_array();

    for (uint32_t i = 0; i < snapshot->vrrp_link_count; i++)
        json_array_append_new(links, link_json(snapshot, &snapshot->vrrp_links[i]));
    call->result = OBJECT_OF({
        {"state", json_text(status.state)},
        {"cause", json_text(status.cause)},
        {"priority", json_count(snapshot->vrrp.priority)},
        {"faults", faults_json(&status)},
        {"transitions", json_count(status.vrrp.transitions)},
        {"last_heard", heard_json(running, &status.vrrp.rival)},
        {"problem", json_text(pair_mismatch(running->pair, &mismatch) ? mismatch.text : NULL)},
        {"links", links},
    });
}
