/* Sends requests to peers and matches their answers, and serves theirs in order. */
#include "relay.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "weir/base/clock.h"
#include "weir/base/log.h"
#include "weir/cluster/cluster.h"

#include "control/commands/former_backends.h"

enum { PATIENCE_MS = 30000, JOBS_MAX = 1024, DEBTS_POLL_MS = 20, CHANGES_MAX = 1000 };

/* A peer's request that waits for its turn. */
struct job {
    STAILQ_ENTRY(job) link;
    char *peer;
    json_t *request;
    struct rpc_message message;
};

struct drain_debt {
    char *peer, *service;
    struct endpoint backend;
    struct request request;
};

struct relay {
    struct running *running;
    relay_handler *handler;
    struct event *worker, *debts_timer;
    STAILQ_HEAD(, job) jobs;
    unsigned job_count;
    json_int_t last_id;
    json_t *answers; /* by the id of each request under way, and null until it has come */
    LIST(struct drain_debt) debts;
};

static struct text key_of(json_int_t id)
{
    struct text key;

    snprintf(key.text, sizeof(key.text), "%lld", id);
    return key;
}

static bool find_peer(const struct cluster *cluster, const char *name, struct peer_status *peer)
{
    for (size_t i = 0; i < cluster_peer_count(cluster); i++)
        if (strcmp((*peer = cluster_peer(cluster, i)).name, name) == 0)
            return true;
    return false;
}

void request_clear(struct relay *relay, struct request *request)
{
    json_object_del(relay->answers, key_of(request->id).text);
    json_decref(request->result);
    json_decref(request->params);
    *request = (struct request){0};
}

static void send_piece(struct relay *relay, struct request *request, const char *peer)
{
    struct cluster *cluster = relay->running->cluster;
    struct peer_status status;

    request->refusal = REFUSAL_UNREACHABLE;
    if (!find_peer(cluster, peer, &status) || status.state == PEER_DOWN) {
        fail(&request->problem, "it is down, or cut off from this node");
        return;
    }

    char *text = json_into_text(json_pack("{ss sI ss so}", "jsonrpc", "2.0", "id", ++relay->last_id,
                                          "method", request->method, "params",
                                          pieces_next(&request->pieces, request->params)));

    request->connections = status.connections;
    request->sent_ms = clock_ms();
    if (cluster_send_text(cluster, peer, text))
        json_object_set_new(relay->answers, key_of(request->id = relay->last_id).text, json_null());
    else
        fail(&request->problem, status.reads_text ? "too much is queued for it"
                                                  : "its release takes no commands from peers");
    free(text);
}

void request_send(struct relay *relay, struct request *request, const char *peer,
                  const char *method, json_t *params)
{
    request_clear(relay, request);
    request->method = method;
    request->params = json_incref(params);
    send_piece(relay, request, peer);
}

static void take_answer(struct request *request, const json_t *answer)
{
    const json_t *error = json_object_get(answer, "error");
    const char *cause = json_string_value(json_object_get(error, "message"));
    const char *first = json_string_value(
        json_array_get(json_object_get(json_object_get(error, "data"), "errors"), 0));

    request->answered = true;
    request->refusal = refusal_of(error);
    if (json_is_object(json_object_get(answer, "result")))
        request->result = json_incref(json_object_get(answer, "result"));
    else
        fail(&request->problem, "%s", first ? first : cause ? cause : "its answer makes no sense");
}

static bool is_given_up(const struct relay *relay, const struct request *request, const char *peer)
{
    struct peer_status status;

    return !find_peer(relay->running->cluster, peer, &status) || status.state == PEER_DOWN ||
           status.connections != request->connections ||
           clock_ms() >= request->sent_ms + PATIENCE_MS;
}

bool request_is_over(struct relay *relay, struct request *request, const char *peer)
{
    if (!request->id)
        return true;

    struct text key = key_of(request->id);
    const json_t *answer = json_object_get(relay->answers, key.text);

    if (json_is_null(answer) && !is_given_up(relay, request, peer))
        return false;
    request->id = 0;
    if (json_is_null(answer)) {
        request->refusal = REFUSAL_NO_ANSWER;
        fail(&request->problem, "it did not answer, and may or may not have done it");
    } else if (pieces_go_on(&request->pieces, json_object_get(answer, "result"))) {
        send_piece(relay, request, peer);
    } else {
        take_answer(request, answer);
    }
    json_object_del(relay->answers, key.text);
    return !request->id;
}

static void finish_job(struct relay *relay)
{
    struct job *job = STAILQ_FIRST(&relay->jobs);

    STAILQ_REMOVE_HEAD(&relay->jobs, link);
    relay->job_count--;
    rpc_message_free(&job->message);
    json_decref(job->request);
    free(job->peer);
    free(job);
}

static void look_at_drain(struct running *running, struct call *call, const json_t *params)
{
    const char *service = json_string_value(json_object_get(params, "service"));
    const char *address = json_string_value(json_object_get(params, "address"));
    struct endpoint backend;

    if (!service || (address && !endpoint_parse(address, &backend)))
        return;
    json_decref(call->error);
    call->error = NULL;
    call->result = address ? drain_json(drain_look(running, service, &backend))
                           : former_backends_json(former_backends_of(running, service));
}

/* A call that waits or streams would hold up those behind it. */
static void begin_job(struct relay *relay, struct job *job)
{
    const char *method = json_string_value(json_object_get(job->request, "method"));
    char *text = json_into_text(json_incref(job->request));

    job->message = rpc_message_parse(text, strlen(text));
    free(text);

    struct call *call = job->message.calls;

    if (method && strcmp(method, METHOD_DRAIN_LOOK) == 0)
        look_at_drain(relay->running, call, json_object_get(job->request, "params"));
    if (call_is_done(call))
        return;
    if (call->command->kind != COMMAND_ACTS || json_object_get(call->params, "wait"))
        call_refuse(call, REFUSAL_INVALID, "a peer may ask only for changes");
    else if (!call_flag(call, "more") && !call_flag(call, "dry_run"))
        log_info("peer %s asks for %s", job->peer, method);
}

/* All changes of a large file would not fit in a message to a peer. */
static void shorten_changes(const json_t *holder)
{
    json_t *changes = json_object_get(holder, "changes");
    size_t count = json_array_size(changes);

    for (size_t i = count; i > CHANGES_MAX; i--)
        json_array_remove(changes, i - 1);
    if (count > CHANGES_MAX)
        json_array_append_new(changes, json_sprintf("and %zu more", count - CHANGES_MAX));
}

static void work(evutil_socket_t unused, short what, void *argument)
{
    struct relay *relay = argument;
    struct job *job = STAILQ_FIRST(&relay->jobs);

    (void)unused, (void)what;
    if (!job)
        return;
    if (!job->message.count)
        begin_job(relay, job);
    if (!call_is_done(job->message.calls))
        relay->handler(relay->running, job->message.calls);
    if (call_is_done(job->message.calls)) {
        shorten_changes(job->message.calls->result);
        shorten_changes(json_object_get(job->message.calls->error, "data"));

        char *response = call_finish(job->message.calls);

        if (response)
            cluster_send_text(relay->running->cluster, job->peer, response);
        free(response);
        finish_job(relay);
    }
    event_add(relay->worker, &(struct timeval){0});
}

static void on_text(void *context, const char *peer, const char *text)
{
    struct relay *relay = context;
    json_t *message = json_loads(text, 0, NULL);
    struct text key = key_of(json_integer_value(json_object_get(message, "id")));

    if (!json_object_get(message, "method")) {
        if (json_object_get(relay->answers, key.text))
            json_object_set(relay->answers, key.text, message);
    } else if (relay->job_count < JOBS_MAX) {
        struct job *job = xcalloc(1, sizeof(*job));

        *job = (struct job){.peer = xstrdup(peer), .request = json_incref(message)};
        STAILQ_INSERT_TAIL(&relay->jobs, job, link);
        relay->job_count++;
        event_add(relay->worker, &(struct timeval){0});
    }
    json_decref(message);
}

static void forget_debt(struct relay *relay, struct drain_debt *debt)
{
    request_clear(relay, &debt->request);
    free(debt->peer);
    free(debt->service);
    *debt = relay->debts.items[--relay->debts.count];
}

/* True once nothing is owed. */
static bool pay_debt(struct relay *relay, struct drain_debt *debt)
{
    struct running *running = relay->running;
    uint32_t id = snapshot_backend_id(running->snapshot, debt->service, &debt->backend);
    struct peer_status peer;

    if (id == ID_NONE || !find_peer(running->cluster, debt->peer, &peer))
        return true;
    if (!request_is_over(relay, &debt->request, debt->peer) || !peer.reads_text)
        return false;
    if (debt->request.answered)
        return true;

    json_t *params = drain_params(debt->service, &debt->backend, running_drain(running, id));

    request_send(relay, &debt->request, debt->peer,
                 running_is_draining(running, id) ? "backend.drain" : "backend.enable", params);
    json_decref(params);
    return false;
}

static void pay_debts(evutil_socket_t unused, short what, void *argument)
{
    struct relay *relay = argument;

    (void)unused, (void)what;
    for (size_t i = relay->debts.count; i-- > 0;)
        if (pay_debt(relay, &relay->debts.items[i]))
            forget_debt(relay, &relay->debts.items[i]);
    if (!relay->debts.count)
        event_del(relay->debts_timer);
}

void relay_owe_drain(struct relay *relay, const char *peer, const char *service,
                     const struct endpoint *backend)
{
    struct timeval period = timeval_of_ms(DEBTS_POLL_MS);

    for (size_t i = relay->debts.count; i-- > 0;) {
        struct drain_debt *debt = &relay->debts.items[i];

        if (!strcmp(debt->peer, peer) && !strcmp(debt->service, service) &&
            debt->backend.port == backend->port && addr_equal(&debt->backend.addr, &backend->addr))
            forget_debt(relay, debt);
    }
    *APPEND(relay->debts) =
        (struct drain_debt){xstrdup(peer), xstrdup(service), .backend = *backend};
    event_add(relay->debts_timer, &period);
}

struct relay *relay_create(struct event_base *events, struct running *running,
                           relay_handler *handler)
{
    if (!running->cluster)
        return NULL;

    struct relay *relay = xcalloc(1, sizeof(*relay));

    *relay = (struct relay){.running = running,
                            .handler = handler,
                            .worker = evtimer_new(events, work, relay),
                            .debts_timer = event_new(events, -1, EV_PERSIST, pay_debts, relay),
                            .answers = json_object()};
    STAILQ_INIT(&relay->jobs);
    cluster_set_reader(running->cluster, on_text, relay);
    return relay;
}

void relay_free(struct relay *relay)
{
    if (!relay)
        return;
    cluster_set_reader(relay->running->cluster, NULL, NULL);
    while (relay->job_count)
        finish_job(relay);
    while (relay->debts.count)
        forget_debt(relay, &relay->debts.items[relay->debts.count - 1]);
    free(relay->debts.items);
    json_decref(relay->answers);
    event_free(relay->worker);
    event_free(relay->debts_timer);
    free(relay);
}
