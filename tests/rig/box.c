#include "box.h"

#include "weir/engine/transfer.h"

/* Reads the frame as a capture would, for a sanitizer to judge. */
static void trace(void *context __rte_unused, const struct observation *observation)
{
    const struct rte_mbuf *frame = observation->frame;

    assert_in_range(frame->data_off + frame->data_len, 0, frame->buf_len);
}

static void publish(struct box *box, enum fate removed)
{
    struct error error;
    struct snapshot *next = compile(box->compiler, box->config, box->snapshot, removed, &error);

    if (!next || !engines_provide(box->engines, next->needs, &error))
        fail_msg("%s", error.text);
    box->previous = box->snapshot;
    box->snapshot = next;
    for (uint32_t i = 0; i < next->service_count; i++)
        box->service_id_limit = RTE_MAX(box->service_id_limit, next->services[i].id + 1);
}

struct box *box_start(const struct box_plan *plan)
{
    struct box *box = xcalloc(1, sizeof(*box));
    struct host_facts facts = host_facts_offline();
    struct error error;

    facts.has_host = true;
    box->compiler = compiler_create(&facts);
    box->config = config_of(plan->settings);
    box->workers = plan->workers;
    box->now_ms = plan->start_ms ? plan->start_ms : 20 * MINUTE_MS;
    buffers_open(&box->buffers, plan->litter);

    struct engines_setup setup = {.workers = plan->workers,
                                  .flows = box->config->memory.flows,
                                  .neighbors = box->config->memory.neighbors,
                                  .fragments = box->config->memory.fragments,
                                  .secret = {{plan->secret, GOLDEN_RATIO_64}},
                                  .offline = !plan->online};

    for (unsigned worker = 0; worker < plan->workers; worker++) {
        setup.worker[worker].socket = SOCKET_ID_ANY;
        setup.worker[worker].mbufs = box->buffers.pool;
    }
    box->engines = engines_create(&setup, &error);
    if (!box->engines)
        fail_msg("%s", error.text);
    publish(box, FATE_FINISH);
    for (unsigned worker = 0; worker < plan->workers; worker++)
        engine_observe(box_engine(box, worker), plan->traced ? trace : NULL, box);
    return box;
}

void box_stop(struct box *box)
{
    engines_free(box->engines);
    buffers_close(&box->buffers);
    snapshot_free(box->previous);
    snapshot_free(box->snapshot);
    config_free(box->config);
    compiler_free(box->compiler);
    free(box->sent.items);
    free(box);
}

static bool forget_service(void *context, uint32_t id)
{
    engines_forget_service(context, id);
    return true;
}

void box_reload(struct box *box, const char *settings, enum fate removed)
{
    box->lagging = 0;
    for (unsigned worker = 0; worker < box->workers; worker++)
        box_engine(box, worker);
    snapshot_free(box->previous);
    compiler_reclaim(box->compiler, box->snapshot, engines_accounts(box->engines), forget_service,
                     box->engines);
    if (settings) {
        config_free(box->config);
        box->config = config_of(settings);
    }
    publish(box, removed);
}

struct engine *box_engine(struct box *box, unsigned worker)
{
    struct engine *engine = engines_at(box->engines, worker);

    engine_begin(engine, box->lagging >> worker & 1 ? box->previous : box->snapshot, box->now_ms);
    return engine;
}

static struct rte_mbuf *mbuf_of(struct box *box, const struct frame *frame)
{
    struct rte_mbuf *head = NULL;
    unsigned at = 0;

    do {
        struct rte_mbuf *mbuf = buffers_take(&box->buffers);
        unsigned size = RTE_MIN(frame->size - at, frame->cut ? frame->cut : 2048);

        memcpy(rte_pktmbuf_append(mbuf, size), frame->bytes + at, size);
        if (head)
            assert_int_equal(rte_pktmbuf_chain(head, mbuf), 0);
        else
            head = mbuf;
        at += size;
    } while (at < frame->size);
    head->port = frame->port;
    head->ol_flags = frame->checked ? RTE_MBUF_F_RX_IP_CKSUM_GOOD : 0;
    return head;
}

void box_give(struct box *box, unsigned worker, const struct frame *frames, unsigned count)
{
    struct rte_mbuf *burst[BURST_MAX];

    assert_in_range(count, 1, BURST_MAX);
    for (unsigned i = 0; i < count; i++)
        burst[i] = mbuf_of(box, &frames[i]);
    if (frames->device == HOST_DEVICE)
        engine_receive_from_host(box_engine(box, worker), burst, count);
    else
        engine_receive(box_engine(box, worker), frames->device, burst, count);
}

static void collect(struct box *box, struct engine *engine, unsigned device)
{
    struct rte_mbuf **mbufs;
    unsigned waiting = engine_output(engine, device, &mbufs), count = box->link_down ? 0 : waiting;
    struct frame frame;

    for (unsigned i = 0; i < count; i++) {
        const struct rte_mbuf *mbuf = mbufs[i];

        assert_null(mbuf->next);
        assert_int_equal(mbuf->nb_segs, 1);
        assert_int_equal(mbuf->data_len, mbuf->pkt_len);
        assert_in_range(mbuf->data_off + mbuf->data_len, sizeof(struct ethernet), mbuf->buf_len);
        frame_begin(&frame, device, 0);
        frame.size = mbuf->data_len;
        frame.port = device == HOST_DEVICE ? mbuf->port : 0;
        memcpy(frame.bytes, rte_pktmbuf_mtod(mbuf, const void *), frame.size);
        frames_add(&box->sent, &frame);
    }
    rte_pktmbuf_free_bulk(mbufs, count);
    engine_sent(engine, device, count);
}

bool box_work(struct box *box, unsigned worker)
{
    struct engine *engine = box_engine(box, worker);
    bool worked = engine_work(engine);

    for (uint64_t busy = engine_busy_devices(engine); busy; busy &= busy - 1)
        collect(box, engine, __builtin_ctzll(busy));
    box->lagging &= ~(1ULL << worker);
    return worked;
}

void box_settle(struct box *box, uint64_t pause_ms)
{
    box->now_ms += pause_ms;
    /* A turn without work may still have posted messages, so it takes two quiet rounds. */
    for (unsigned quiet = 0, worker = 0; quiet < 2 * box->workers; worker++)
        quiet = box_work(box, worker % box->workers) ? 0 : quiet + 1;
}

unsigned box_send(struct box *box, unsigned device, const struct sketch *sketch)
{
    struct frame frame;

    box->sent.count = 0;
    frame_write(&frame, device, sketch);
    box_give(box, engines_owner(box->engines, &sketch->tuple), &frame, 1);
    box_settle(box, 0);
    return box->sent.count;
}

struct sketch box_sent(const struct box *box, unsigned index)
{
    struct sketch sketch;

    if (index >= box->sent.count || !frame_read(&box->sent.items[index], &sketch))
        fail_msg("of the %u frames that left, number %u is no IP packet", box->sent.count, index);
    assert_true(sketch_is_sound(&sketch));
    return sketch;
}

struct sketch box_pass(struct box *box, unsigned device, struct sketch packet)
{
    assert_int_equal(box_send(box, device, &packet), 1);
    return box_sent(box, 0);
}

struct counters box_counters(const struct box *box)
{
    struct counters sum;

    engines_counters(box->engines, &sum);
    return sum;
}

const struct flow_view *box_flows(struct box *box, unsigned *count)
{
    static struct flow_view *flows;
    static struct flow_page page;

    flows = xreallocarray(flows, box_counters(box).flows_active + 1, sizeof(*flows));
    *count = 0;
    for (unsigned worker = 0; worker < box->workers; worker++) {
        for (page.cursor = 0, page.done = false; !page.done; *count += page.count) {
            engine_list_flows(box_engine(box, worker), &page);
            memcpy(flows + *count, page.flows, page.count * sizeof(*flows));
        }
    }
    return flows;
}

void box_flush(struct box *box, unsigned worker)
{
    for (struct flow_page page = {.flush = true}; !page.done;)
        engine_list_flows(box_engine(box, worker), &page);
}

uint32_t box_next_id(const struct box *box, uint32_t id)
{
    return id + 1 < box->service_id_limit ? id + 1 : RTE_MAX(id + 1, (uint32_t)SERVICE_IDS_MAX);
}

void box_assert_balanced(const struct box *box)
{
    struct counters sum = box_counters(box);

    assert_int_equal(sum.received + sum.generated,
                     sum.sent + sum.consumed + counters_dropped(&sum) + sum.held);
    assert_int_equal(box->buffers.in_use, sum.held);
}

static uint64_t left_over(const struct box *box)
{
    struct counters sum = box_counters(box);

    return sum.held + sum.flows_active + sum.flows_closed + sum.stubs + sum.mappings +
           sum.persistent_clients;
}

void box_assert_drains(struct box *box)
{
    /* Retries take a step each, however long it is. */
    for (unsigned step = 0; step < 100 && (!step || left_over(box)); step++) {
        box->sent.count = 0;
        box_settle(box, 10 * MINUTE_MS + SECOND_MS);
    }
    box_assert_balanced(box);
    assert_int_equal(left_over(box), 0);
    for (uint32_t id = 0; id < box->snapshot->target_count; id = box_next_id(box, id)) {
        struct account account = engines_account(box->engines, id);

        assert_int_equal(account.flows | account.open | account.half_open, 0);
    }
}
