/* Builds engines from a configuration, and drives them in virtual time. */
#include "harness.h"

#include "weir/engine/transfer.h"
#include "weir/net/offload.h"

#include "engine/pipeline/pipeline.h"
#include "frame_gso.h"

/* Reads the frame as a capture would, for a sanitizer to judge. */
static void trace(void *context, const struct observation *seen)
{
    struct harness *harness = context;
    const struct rte_mbuf *frame = seen->frame;

    assert_in_range(frame->data_off + frame->data_len, 0, frame->buf_len);
    if (seen->event != PACKET_FORWARDED)
        return;

    const char *note = seen->note ? seen->note : "";
    struct hash_key key = {{seen->id, harness->snapshot->ports[seen->port].options.device}};

    key.words[0] = siphash(&key, note, strlen(note));
    harness->forwarded += siphash(&key, rte_pktmbuf_mtod(frame, const void *), frame->data_len);
}

static uint64_t select_output(void *context __rte_unused, enum packet_event event,
                              struct rte_mbuf *const *frames __rte_unused, unsigned count)
{
    return event == PACKET_FORWARDED ? RTE_LEN2MASK(count, uint64_t) : 0;
}

static void publish(struct harness *harness, enum teardown removed)
{
    struct error error;
    struct snapshot *next =
        compile(harness->compiler, harness->config, harness->snapshot, removed, &error);

    if (!next || !engines_allocate(harness->engines, next->features, &error))
        fail_msg("%s", error.text);
    harness->previous = harness->snapshot;
    harness->snapshot = next;
    runtime_prune(compiler_runtime(harness->compiler), harness->config, next);
    for (uint32_t i = 0; i < next->service_count; i++)
        harness->service_id_limit = RTE_MAX(harness->service_id_limit, next->services[i].id + 1);
}

/* Every stub then seems to have a packet under way. */
static void hand_off_replies(struct harness *harness)
{
    static const uint32_t none_done = UINT32_MAX;

    for (unsigned from = 0; from < harness->workers; from++)
        for (unsigned to = 0; to < harness->workers; to++)
            engines_at(harness->engines, from)->handoff.peers[to].its_packets_done = &none_done;
}

struct harness *harness_start(const struct harness_plan *plan)
{
    struct harness *harness = xcalloc(1, sizeof(*harness));
    struct host_facts facts = host_facts_offline();
    struct error error;

    facts.has_host = true;
    harness->compiler = compiler_create(&facts);
    harness->config = config_of(plan->settings);
    harness->workers = plan->workers;
    harness->now_ms = plan->start_ms ? plan->start_ms : 20 * MINUTE_MS;
    buffers_open(&harness->buffers, plan->garbage);

    struct engines_setup setup = {.workers = plan->workers,
                                  .flows = harness->config->memory.flows,
                                  .neighbors = harness->config->memory.neighbors,
                                  .fragments = harness->config->memory.fragments,
                                  .secret = {{plan->secret, GOLDEN_RATIO_64}},
                                  .offline = !plan->online};

    for (unsigned worker = 0; worker < plan->workers; worker++) {
        setup.worker[worker].socket = SOCKET_ID_ANY;
        setup.worker[worker].mbufs = harness->buffers.pool;
    }
    harness->engines = engines_create(&setup, &error);
    if (!harness->engines)
        fail_msg("%s", error.text);
    publish(harness, TEARDOWN_GRACEFUL);
    if (plan->hands_off_replies)
        hand_off_replies(harness);
    for (unsigned worker = 0; worker < plan->workers; worker++)
        engine_observe(harness_engine(harness, worker),
                       plan->traced || plan->traces_output ? trace : NULL,
                       plan->traces_output ? select_output : NULL, harness);
    return harness;
}

void harness_stop(struct harness *harness)
{
    engines_free(harness->engines);
    buffers_close(&harness->buffers);
    snapshot_free(harness->previous);
    snapshot_free(harness->snapshot);
    config_free(harness->config);
    compiler_free(harness->compiler);
    free(harness->sent.items);
    free(harness);
}

static bool forget_service(void *context, uint32_t id)
{
    engines_forget_service(context, id);
    return true;
}

void harness_reload(struct harness *harness, const char *settings, enum teardown removed)
{
    harness->lagging = 0;
    for (unsigned worker = 0; worker < harness->workers; worker++)
        harness_engine(harness, worker);
    snapshot_free(harness->previous);
    compiler_reclaim(harness->compiler, harness->snapshot, engines_accounts(harness->engines),
                     forget_service, harness->engines);
    if (settings) {
        config_free(harness->config);
        harness->config = config_of(settings);
    }
    publish(harness, removed);
}

void harness_set_failed(struct harness *harness, size_t service, size_t backend, bool failed)
{
    struct backend_runtime *states = compiler_runtime(harness->compiler)->backends;
    struct config_health *health = &harness->config->services.items[service].health;
    const struct service *compiled = &harness->snapshot->services[service];

    if (health->type == HEALTH_NONE)
        health->type = HEALTH_TCP;
    for (uint32_t i = 0; i < compiled->backend_count; i++)
        states[compiled->backends[i].id].verdict.passed = true;
    states[compiled->backends[backend].id].verdict.failed = failed;
}

void harness_set_attacked(struct harness *harness, size_t service, bool attacked)
{
    compiler_runtime(harness->compiler)
        ->services[harness->snapshot->services[service].id]
        .under_attack = attacked;
}

struct engine *harness_engine(struct harness *harness, unsigned worker)
{
    struct engine *engine = engines_at(harness->engines, worker);

    engine_begin(engine, harness->lagging >> worker & 1 ? harness->previous : harness->snapshot,
                 harness->now_ms);
    return engine;
}

static struct rte_mbuf *mbuf_of(struct harness *harness, const struct frame *frame)
{
    struct rte_mbuf *head =
        chain_of(&harness->buffers, frame->bytes, frame->size, frame->cut ? frame->cut : 2048);

    head->port = frame->port;
    head->ol_flags = frame->checked ? RTE_MBUF_F_RX_IP_CKSUM_GOOD : 0;
    return head;
}

void harness_give(struct harness *harness, unsigned worker, const struct frame *frames,
                  unsigned count)
{
    struct rte_mbuf *burst[BURST_MAX];

    assert_in_range(count, 1, BURST_MAX);
    for (unsigned i = 0; i < count; i++)
        burst[i] = mbuf_of(harness, &frames[i]);
    if (frames->device == HOST_DEVICE)
        engine_receive_from_host(harness_engine(harness, worker), burst, count);
    else
        engine_receive(harness_engine(harness, worker), frames->device, burst, count);
}

static void collect(struct harness *harness, struct engine *engine, unsigned device)
{
    struct rte_mbuf **mbufs;
    unsigned waiting = engine_output(engine, device, &mbufs),
             count = harness->link_down ? 0 : waiting;
    struct frame frame;

    for (unsigned i = 0; i < count; i++) {
        const struct rte_mbuf *mbuf = mbufs[i];

        if (frame_is_gso(mbuf)) {
            gso_frame_cut(mbuf, device, &harness->sent);
            harness->sent_in_gso += frame_packets(mbuf);
            continue;
        }
        assert_null(mbuf->next);
        assert_int_equal(mbuf->nb_segs, 1);
        assert_int_equal(mbuf->data_len, mbuf->pkt_len);
        assert_in_range(mbuf->data_off + mbuf->data_len, sizeof(struct ethernet), mbuf->buf_len);
        frame_begin(&frame, device, 0);
        frame.size = mbuf->data_len;
        frame.port = device == HOST_DEVICE ? mbuf->port : 0;
        memcpy(frame.bytes, rte_pktmbuf_mtod(mbuf, const void *), frame.size);
        frames_add(&harness->sent, &frame);
    }
    rte_pktmbuf_free_bulk(mbufs, count);
    engine_sent(engine, device, count);
}

bool harness_work(struct harness *harness, unsigned worker)
{
    struct engine *engine = harness_engine(harness, worker);
    bool worked = engine_work(engine);

    for (uint64_t busy = engine_busy_devices(engine); busy; busy &= busy - 1)
        collect(harness, engine, __builtin_ctzll(busy));
    harness->lagging &= ~(1ULL << worker);
    return worked;
}

void harness_settle(struct harness *harness, uint64_t pause_ms)
{
    harness->now_ms += pause_ms;
    /* A turn without work may still have posted messages, so it takes two quiet rounds. */
    for (unsigned quiet = 0, worker = 0; quiet < 2 * harness->workers; worker++)
        quiet = harness_work(harness, worker % harness->workers) ? 0 : quiet + 1;
}

unsigned harness_send(struct harness *harness, unsigned device, const struct packet_spec *spec)
{
    struct frame frame;

    harness->sent.count = 0;
    frame_write(&frame, device, spec);
    harness_give(harness, engines_owner(harness->engines, &spec->tuple), &frame, 1);
    harness_settle(harness, 0);
    return harness->sent.count;
}

struct packet_spec harness_sent(const struct harness *harness, unsigned index)
{
    struct packet_spec spec;

    if (index >= harness->sent.count || !frame_read(&harness->sent.items[index], &spec))
        fail_msg("of the %u frames that left, number %u is no IP packet", harness->sent.count,
                 index);
    assert_true(packet_spec_is_sound(&spec));
    return spec;
}

struct packet_spec harness_pass(struct harness *harness, unsigned device, struct packet_spec packet)
{
    assert_int_equal(harness_send(harness, device, &packet), 1);
    return harness_sent(harness, 0);
}

uint64_t harness_events(const struct harness *harness, enum service_event event)
{
    uint64_t sum = 0;

    for (uint32_t i = 0; i < harness->snapshot->service_count; i++)
        sum += engines_service_events(harness->engines, harness->snapshot->services[i].id, event);
    return sum;
}

struct counters harness_counters(const struct harness *harness)
{
    struct counters sum;

    engines_counters(harness->engines, &sum);
    return sum;
}

const struct flow_view *harness_flows(struct harness *harness, unsigned *count)
{
    static struct flow_view *flows;
    static struct flow_page page;

    flows = xreallocarray(flows, harness_counters(harness).flows_active + 1, sizeof(*flows));
    *count = 0;
    for (unsigned worker = 0; worker < harness->workers; worker++) {
        for (page.cursor = 0, page.done = false; !page.done; *count += page.count) {
            engine_list_flows(harness_engine(harness, worker), &page);
            memcpy(flows + *count, page.flows, page.count * sizeof(*flows));
        }
    }
    return flows;
}

void harness_flush(struct harness *harness, unsigned worker)
{
    for (struct flow_page page = {.flush = true}; !page.done;)
        engine_list_flows(harness_engine(harness, worker), &page);
}

uint32_t harness_next_id(const struct harness *harness, uint32_t id)
{
    return id + 1 < harness->service_id_limit ? id + 1 : RTE_MAX(id + 1, (uint32_t)SERVICE_IDS_MAX);
}

void harness_assert_balanced(const struct harness *harness)
{
    struct counters sum = harness_counters(harness);

    assert_int_equal(sum.received + sum.generated,
                     sum.sent + sum.consumed + counters_dropped(&sum) + sum.held);
    assert_int_equal(harness->buffers.in_use, sum.held);
}

static uint64_t left_over(const struct harness *harness)
{
    struct counters sum = harness_counters(harness);

    return sum.held + sum.flows_active + sum.flows_closed + sum.stubs + sum.mappings +
           sum.port_blocks + sum.persistent_clients;
}

void harness_assert_drains(struct harness *harness)
{
    /* Retries take a step each, however long it is. */
    for (unsigned step = 0; step < 100 && (!step || left_over(harness)); step++) {
        harness->sent.count = 0;
        harness_settle(harness, 10 * MINUTE_MS + SECOND_MS);
    }
    harness_assert_balanced(harness);
    assert_int_equal(left_over(harness), 0);
    for (uint32_t id = 0; id < harness->snapshot->target_count; id = harness_next_id(harness, id)) {
        struct account account = engines_account(harness->engines, id);

        assert_int_equal(account.flows | account.open | account.half_open, 0);
        assert_int_equal(engines_backend_account(harness->engines, id).clients, 0);
    }
}
