/* What would become of a packet. */
#include "weir/engine/explain.h"

#include "weir/io/trace_text.h"

#include "control/health/history.h"
#include "explain_paths.h"
#include "flows/flows.h"

/* For a source that names no port, and a ping that names no identifier. */
enum { ANY_PORT = 49152 };

static bool read_endpoint(struct call *call, const char *name, struct endpoint *endpoint)
{
    const char *text = call_text(call, name);

    return endpoint_parse(text, endpoint) ||
           call_reject(call, "`%s` must be ADDR, ADDR:PORT or [ADDR]:PORT, not `%s`", name, text);
}

static bool read_tuple(struct call *call, struct tuple *tuple)
{
    uint32_t protocol = protocol_named(call_text(call, "protocol"));
    struct endpoint src, dst;

    if (!protocol)
        return call_reject(call, UNKNOWN_PROTOCOL, call_text(call, "protocol"));
    if (!read_endpoint(call, "source", &src) || !read_endpoint(call, "destination", &dst))
        return false;
    if (addr_family(&src.addr) != addr_family(&dst.addr))
        return call_reject(call, "the source and the destination must both be IPv4, or both IPv6");
    *tuple = (struct tuple){src.addr, dst.addr, .protocol = protocol};
    if (tuple_is_portless(tuple))
        return (!src.port && !dst.port) ||
               call_reject(call, "weir reads no ports in %s, so give only addresses",
                           protocol_text(protocol));
    if (protocol != IPPROTO_ICMP && !dst.port)
        return call_reject(call, "the destination needs a port, as in ADDR:80 or [ADDR]:80");
    if (protocol == IPPROTO_ICMP && src.port && dst.port)
        return call_reject(call, "a ping's identifier is the port of its source, or for a reply, "
                                 "of its destination; not of both");
    if (!src.port && (protocol != IPPROTO_ICMP || !dst.port))
        src.port = ANY_PORT;
    tuple_set_ports(tuple, htons(src.port), htons(dst.port));
    return true;
}

static bool read_port(const struct snapshot *snapshot, struct call *call, const struct addr *src,
                      unsigned *port)
{
    const char *name = call_text(call, "port");

    if (!name) {
        const struct route *route = snapshot_route(snapshot, src);

        *port = route ? route->port : 0;
        return route || snapshot->port_count == 1 ||
               call_refuse(call, REFUSAL_NOT_FOUND,
                           "no route leads back to %s: name the port that it arrives on "
                           "with --port",
                           addr_text(src).text);
    }
    *port = snapshot_port_named(snapshot, name);
    return *port != PORT_NONE ||
           call_refuse(call, REFUSAL_NOT_FOUND, "there is no port `%s`", name);
}

static json_t *route_json_of(const struct snapshot *snapshot, const struct explained_path *path)
{
    return path->route ? route_json(snapshot, path->route, &path->routed_to) : json_null();
}

static json_t *way_back_json(const struct snapshot *snapshot, const struct explanation *explanation)
{
    const struct explained_path *back = &explanation->back;

    if (explanation->fate == PACKET_DROPPED || addr_is_unset(&back->routed_to))
        return json_null();
    return OBJECT_OF({
        {"port", json_text(back->route ? snapshot->ports[back->port].name : NULL)},
        {"dst", json_text(addr_text(&back->routed_to).text)},
        {"route", route_json_of(snapshot, back)},
        {"next_hop", next_hop_json(snapshot, back)},
    });
}

static json_t *departure_json(const struct snapshot *snapshot,
                              const struct explanation *explanation)
{
    if (explanation->fate != PACKET_FORWARDED)
        return json_null();

    const struct tuple *out = &explanation->out;
    struct dissection dissection = {.has_ports = out->protocol != IPPROTO_ICMP && out->dst_port};

    return OBJECT_OF({
        {"port", json_text(snapshot->ports[explanation->onward.port].name)},
        {"to_host", json_boolean(explanation->to_host)},
        {"src", json_text(dissection_end(&dissection, &out->src, out->src_port).text)},
        {"dst", json_text(dissection_end(&dissection, &out->dst, out->dst_port).text)},
        {"route", route_json_of(snapshot, &explanation->onward)},
        {"next_hop", next_hop_json(snapshot, &explanation->onward)},
    });
}

static bool moves(const struct prefix *from, const struct addr *before, const struct prefix *to,
                  const struct addr *after)
{
    return prefix_contains(from, before) && prefix_contains(to, after);
}

/* Static rules have no id, so they are known by what they have done. */
static const char *static_rule_name(const struct config *config, const struct tuple *before,
                                    const struct tuple *after)
{
    for (size_t i = 0; i < config->static_rules.count; i++) {
        const struct static_options *rule = &config->static_rules.items[i].options;

        if (moves(&rule->outside, &before->dst, &rule->inside, &after->dst) ||
            moves(&rule->inside, &before->src, &rule->outside, &after->src))
            return config->static_rules.items[i].name;
    }
    return NULL;
}

/* A backend that is known not to work may still be chosen, as when it is the last. */
static json_t *warning_json(const struct running *running, uint32_t id)
{
    if (id >= running->snapshot->target_count || !running->snapshot->targets[id].backend)
        return json_null();

    struct backend_report report = backend_report(running, id);

    return report.works ? json_null()
                        : json_sprintf("the backend's state is %s: %s", report.state, report.cause);
}

static json_t *explanation_json(const struct running *running, const struct tuple *tuple,
                                unsigned port, const struct explanation *explanation)
{

    bool dropped = explanation->fate == PACKET_DROPPED;
    json_t *object = OBJECT_OF({
        {"protocol", json_text(protocol_text(tuple->protocol))},
        {"packet", tuple_json(tuple)},
        {"port", json_text(running->snapshot->ports[port].name)},
        {"worker", json_count(explanation->worker)},
        {"fate", json_text(packet_event_name(explanation->fate))},
        {"reason", json_text(dropped ? drop_name(explanation->reason) : NULL)},
        {"lost", json_text(dropped ? "packet" : NULL)},
        {"cause", json_null()},
        {"advice", json_text(dropped ? drop_advice(explanation->reason) : NULL)},
        {"note", json_text(explanation->note)},
        {"warning", warning_json(running, explanation->id)},
        {"firewall_rule",
         json_text(firewall_rule_name(running->snapshot->firewall, explanation->firewall_rule))},
        {"cookie", json_boolean(explanation->cookie)},
        {"flow_exists", json_boolean(explanation->flow_exists)},
        {"flow",
         explanation->has_flow ? flow_json(running->registry, &explanation->flow) : json_null()},
        {"out", departure_json(running->snapshot, explanation)},
        {"back", way_back_json(running->snapshot, explanation)},
    });

    json_add_owner(object, running->registry, explanation->id);
    if (explanation->id == ID_NONE && explanation->fate == PACKET_FORWARDED)
        json_object_set_new(object, "rule",
                            json_text(static_rule_name(running->config, tuple, &explanation->out)));
    return object;
}

static void take_step(struct engine *engine, void *explainer)
{
    explainer_step(engine, explainer);
}

void handle_explain(struct running *running, struct call *call)
{
    struct tuple tuple = {0};
    unsigned port = 0, worker;

    if (call->state) {
        explain_paths_resume(running, call);
        return;
    }
    if (!read_tuple(call, &tuple) || !read_port(running->snapshot, call, &tuple.src, &port))
        return;

    struct explainer *explainer = explainer_create(&tuple, port);

    while (explainer_next(explainer, &worker))
        dataplane_call(running->dataplane, worker, take_step, explainer);
    explain_paths_begin(running, call, explainer_result(explainer),
                        explanation_json(running, &tuple, port, explainer_result(explainer)));
    free(explainer);
}
