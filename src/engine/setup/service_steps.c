#include "weir/policy/schedule.h"

#include "engine/balance/balance.h"
#include "engine/balance/service.h"
#include "engine/conntrack/flow_life.h"
#include "engine/core/packet_count.h"
#include "engine/forward/forward.h"
#include "engine/forward/stateless.h"
#include "engine/output/icmp_reset.h"
#include "engine/synproxy/synproxy.h"
#include "flow_setup.h"
#include "port_alloc.h"

void service_count_refusal(struct engine *engine, uint32_t id, enum drop reason)
{
    static const struct {
        enum drop reason;
        enum service_event event;
    } counted[] = {
        {DROP_NOT_ALLOWED, SERVICE_EVENT_NOT_ALLOWED},
        {DROP_DENIED, SERVICE_EVENT_DENIED},
        {DROP_CONNECTION_LIMIT, SERVICE_EVENT_CONNECTION_LIMIT},
        {DROP_SOURCE_RATE, SERVICE_EVENT_SOURCE_RATE},
        {DROP_NO_BACKEND, SERVICE_EVENT_NO_BACKEND},
        {DROP_BAD_COOKIE, SERVICE_EVENT_COOKIE_REJECTED},
    };
    const struct service *service = engine_target(engine, id)->service;

    for (size_t i = 0; service && i < RTE_DIM(counted); i++)
        if (counted[i].reason == reason)
            service_count(engine, service->id, counted[i].event);
}

const struct backend *service_pick(struct engine *engine, const struct service *service,
                                   const struct tuple *client, uint32_t avoid)
{
    return schedule_pick(
        service, &(struct schedule_request){.schedule = engine->snapshot->schedules[service->id],
                                            .statuses = engine->snapshot->statuses,
                                            .client = client,
                                            .accounts = engine->all_accounts,
                                            .cursor = &engine->accounts[service->id].cursor,
                                            .worker = engine->worker,
                                            .avoid = avoid});
}

static bool at_limit(const struct engine *engine, uint32_t id, uint32_t limit)
{
    return limit && accounts_open(engine->all_accounts, id) >= limit;
}

bool service_backend_is_full(const struct engine *engine, const struct backend *backend)
{
    return at_limit(engine, backend->id, backend->options.max_connections);
}

bool shares_subnet(const struct engine *engine, const struct addr *client,
                   const struct addr *target)
{
    const struct route *route = snapshot_route(engine->snapshot, target);

    return addr_equal(client, target) ||
           (route && addr_is_unset(&route->via) && prefix_contains(&route->to, client));
}

enum drop dnat_redirect(struct engine *engine, struct flow *flow, struct tuple reply, bool hairpin)
{
    if (hairpin && !flow->from_host && shares_subnet(engine, &reply.dst, &reply.src))
        reply.dst = engine_tuple(engine, flow, ORIGINAL).dst;
    flow_guard(engine, flow, REPLY, &reply.src);
    return source_choose(engine, flow, reply);
}

static enum drop return_directly(struct engine *engine, struct flow *flow,
                                 const struct service_options *options, struct tuple reply)
{
    flow->flags |= FLOW_ONE_WAY;
    flow->delivery = options->mode == MODE_DSR    ? DELIVERY_DIRECT
                     : options->mode == MODE_IPIP ? DELIVERY_IPIP
                                                  : DELIVERY_GUE;
    reply.src_port = htons(options->gue_port);
    return flow_set_tuple(&engine->flows, flow, REPLY, &reply) ? DROP_NONE : DROP_NO_ROUTE;
}

static void plan_client_address(struct flow *flow, const struct service_options *options)
{
    if (options->client_address == CLIENT_ADDRESS_TOA) {
        flow->flags |= FLOW_TOA | FLOW_TOA_DUE;
        flow->toa_kind = options->toa_kind;
    } else if (options->client_address != CLIENT_ADDRESS_NONE) {
        flow->flags |= FLOW_HEADER_DUE;
        flow->proxy_version = options->client_address == CLIENT_ADDRESS_PROXY_V1 ? 1 : 2;
    }
}

enum drop service_use_backend(struct engine *engine, struct flow *flow,
                              const struct service *service, const struct backend *backend)
{
    const struct service_options *options = &service->options;
    struct tuple client = engine_tuple(engine, flow, ORIGINAL), reply = tuple_reversed(&client);

    if (!backend)
        return DROP_NO_BACKEND;

    uint16_t port = backend->options.endpoint.port;

    flow_assign(engine, flow, backend->id, service->id);
    flow->one_packet = options->one_packet;
    reply.src = backend->options.endpoint.addr;
    tuple_set_ports(&reply, port ? htons(port) : reply.src_port, reply.dst_port);
    if (options->mode == MODE_DNAT)
        return dnat_redirect(engine, flow, reply, options->hairpin);
    if (options->mode != MODE_FULLNAT)
        return return_directly(engine, flow, options, reply);
    if (is_inside(engine, &reply.src))
        flow_guard(engine, flow, REPLY, &reply.src);
    plan_client_address(flow, options);
    return source_choose(engine, flow, reply);
}

static enum drop ask_owner(struct engine *engine, struct flow *flow, const struct service *service,
                           enum message_kind kind, const struct tuple *client)
{
    return flow_setup_ask(engine, flow, client_owner(engine, service, kind, &client->src),
                          &(struct message){.kind = kind, .id = service->id, .tuple = *client});
}

static enum drop choose_backend(struct engine *engine, struct flow *flow,
                                const struct service *service, const struct tuple *client)
{
    if (service->options.persistence.timeout_ms)
        return ask_owner(engine, flow, service, MESSAGE_PERSIST, client);
    return service_use_backend(engine, flow, service,
                               service_pick(engine, service, client, ID_NONE));
}

enum drop service_answered(struct engine *engine, struct flow *flow, const struct message *answer)
{
    const struct service *service = engine_target(engine, flow->id)->service;
    const struct target *chosen = engine_target(engine, answer->id);

    if (!service)
        return DROP_FLOW_ENDED;
    if (answer->kind == MESSAGE_RATE)
        return choose_backend(engine, flow, service, &answer->tuple);
    /* The owner may have seen a snapshot more, or one fewer. */
    return service_use_backend(engine, flow, service,
                               chosen->service == service && chosen->backend
                                   ? chosen->backend
                                   : service_pick(engine, service, &answer->tuple, ID_NONE));
}

/* `handshake` is what a cookie held, or NULL. */
static void open_flow(struct engine *engine, const struct service *service, struct packet *packet,
                      const struct handshake *handshake)
{
    const struct service_options *options = &service->options;

    if (at_limit(engine, service->id, options->max_connections)) {
        service_count(engine, service->id, SERVICE_EVENT_CONNECTION_LIMIT);
        if (handshake)
            answer_refuse(engine, packet, options->reply_via == REPLY_VIA_SENDER);
        packet_drop(engine, packet->mbuf, DROP_CONNECTION_LIMIT);
        return;
    }

    struct flow *flow = flow_setup_begin(engine, packet, service->id);

    if (!flow)
        return;
    if (options->reply_via == REPLY_VIA_SENDER && !packet_meta(packet->mbuf)->loops)
        flow->flags |= FLOW_VIA_SENDER;
    flow->sender = packet_ethernet(packet)->src;
    if (handshake)
        synproxy_adopt(engine, flow, packet, handshake);
    flow_setup_finish(engine, flow, packet,
                      options->source_rate.rate
                          ? ask_owner(engine, flow, service, MESSAGE_RATE, &packet->tuple)
                          : choose_backend(engine, flow, service, &packet->tuple));
}

/* While cookies are out, silence: the segment may be data that overtook its handshake. */
static enum drop admit_segment(struct engine *engine, const struct service *service,
                               struct packet *packet)
{
    struct handshake handshake;
    bool expected = synproxy_expects_cookies(engine, service);
    /* Another node may be under an attack that this one does not see. */
    bool possible = expected || (engine->session_sync && service->options.synproxy != SYNPROXY_OFF);
    bool valid = possible && synproxy_verify(engine, service, packet, &handshake);

    if (!valid && !expected) {
        answer_stray(engine, packet, service->options.reply_via == REPLY_VIA_SENDER);
        return DROP_NO_FLOW;
    }
    if (!valid)
        return packet_tcp(packet)->flags & TCP_RST ? DROP_NO_FLOW : DROP_BAD_COOKIE;
    service_count(engine, service->id, SERVICE_EVENT_COOKIE_ACCEPTED);
    open_flow(engine, service, packet, &handshake);
    return DROP_NONE;
}

static enum drop admit(struct engine *engine, const struct service *service, struct packet *packet)
{
    enum drop verdict = service_screen(service, &packet->tuple.src);

    if (verdict != DROP_NONE)
        return verdict;
    /* A cookie goes to the true holder of the address, so only its answer need be checked. */
    if (!(service_is_proxying(engine->snapshot, service) && packet_is_syn(packet)) &&
        has_forged_source(engine, packet))
        return DROP_REVERSE_PATH;
    if (!flow_setup_is_possible(packet))
        return admit_segment(engine, service, packet);
    if (service_is_proxying(engine->snapshot, service) && packet->kind == KIND_TCP) {
        synproxy_answer_one(engine, service, packet);
        return DROP_NONE;
    }
    if (packet->kind == KIND_TCP)
        service_count(engine, service->id, SERVICE_EVENT_SYN);
    open_flow(engine, service, packet, NULL);
    return DROP_NONE;
}

void service_admit(struct engine *engine, const struct service *service, struct packet *packet)
{
    enum drop verdict = admit(engine, service, packet);

    if (verdict == DROP_NONE)
        return;
    service_count_refusal(engine, service->id, verdict);
    packet_drop(engine, packet->mbuf, verdict);
}
