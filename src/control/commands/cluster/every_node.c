/* Runs a changing command on this node and then on its peers, and gathers what each says. */
#include <stdlib.h>

#include "weir/cluster/cluster.h"

#include "control/commands/former_backends.h"
#include "control/commands/handlers.h"
#include "control/rpc/uploads.h"
#include "relay.h"

enum { ANSWERS_POLL_MS = 2 };

struct remote {
    char *name;
    struct request change, look;
};

struct everywhere {
    struct relay *relay;
    struct rpc_message message; /* has the local call */
    json_t *params;             /* for each node */
    bool sent, is_about_drain;
    bool is_trial;   /* a dry run, which the real one follows unless a node refuses */
    bool has_looked; /* at the peers' former backends */
    struct drain_wait drain;
    LIST(struct remote) remotes;
};

/* A drain on one node alone would keep no new flows from the backend. */
static bool is_about_drain(const struct call *call)
{
    return call->command->id == COMMAND_backend_drain ||
           call->command->id == COMMAND_backend_enable;
}

static bool is_all_or_nothing(const struct call *call)
{
    return call->command->id == COMMAND_apply || call->command->id == COMMAND_backend_set;
}

static void end_round(struct everywhere *all)
{
    for (size_t i = 0; i < all->remotes.count; i++) {
        struct remote *remote = &all->remotes.items[i];

        if (all->is_about_drain && !remote->change.answered)
            relay_owe_drain(all->relay, remote->name,
                            json_string_value(json_object_get(all->params, "service")),
                            &all->drain.backend);
        request_clear(all->relay, &remote->change);
        request_clear(all->relay, &remote->look);
        free(remote->name);
    }
    all->remotes.count = 0;
    all->sent = false;
    rpc_message_free(&all->message);
}

static void release(void *state)
{
    struct everywhere *all = state;

    end_round(all);
    free(all->remotes.items);
    json_decref(all->params);
}

static void begin_round(struct everywhere *all, const struct call *call, bool is_trial)
{
    all->is_trial = is_trial;
    if (is_trial || call_is_dry(call))
        json_object_set_new(all->params, "dry_run", json_true());
    else
        json_object_del(all->params, "dry_run");
    all->message = (struct rpc_message){.calls = xcalloc(1, sizeof(struct call)), .count = 1};
    *all->message.calls = (struct call){.command = call->command, .params = json_copy(all->params)};
}

static bool begin(struct running *running, struct call *call)
{
    struct everywhere all = {.relay = running->relay,
                             .is_about_drain = is_about_drain(call) && !call_is_dry(call)};
    bool has_file = call->command->id == COMMAND_apply;
    uint32_t id;

    if (has_file && !uploads_take(running->uploads, call))
        return false;
    if (!is_about_drain(call)) {
        if (!drain_read_wait(call, &all.drain))
            return false;
        all.params = json_copy(call->params);
        json_object_del(all.params, "wait");
        json_object_del(all.params, "cluster");
    } else if (call_find_backend(running, call, &id) && drain_read_wait(call, &all.drain)) {
        all.drain.backend = running_backend(running, id)->options.endpoint;
        all.params =
            drain_params(call_text(call, "service"), &all.drain.backend, drain_asked_for(call));
    } else {
        return false;
    }
    if (has_file)
        json_object_set_new(all.params, "shared", json_true());
    call->must_finish = is_all_or_nothing(call) && !call_is_dry(call);
    begin_round(&all, call, call->must_finish);
    call->state = xmemdup(&all, 1, sizeof(all));
    call->release = release;
    return true;
}

static void send_to_peers(const struct running *running, const struct call *call,
                          struct everywhere *all)
{
    for (size_t i = 0; i < cluster_peer_count(running->cluster); i++) {
        struct remote *remote = APPEND(all->remotes);

        remote->name = xstrdup(cluster_peer(running->cluster, i).name);
        request_send(all->relay, &remote->change, remote->name, call->command->method, all->params);
    }
    all->sent = true;
}

static bool have_answered(struct everywhere *all)
{
    bool over = true;

    for (size_t i = 0; i < all->remotes.count; i++) {
        struct remote *remote = &all->remotes.items[i];

        over &= request_is_over(all->relay, &remote->change, remote->name);
        over &= request_is_over(all->relay, &remote->look, remote->name);
    }
    return over;
}

static void add_node(json_t *nodes, const char *name, json_t *result, enum refusal refusal,
                     const char *problem)
{
    json_array_append_new(nodes,
                          json_pack("{ss sb ss? so sO?}", "name", name, "took", !!result, "reason",
                                    result ? NULL : refusal_names[refusal], "problem",
                                    json_text(result ? NULL : problem), "result", result));
}

/* This node's own result, and every node's. NULL if none has taken the command. */
static json_t *gather(const struct running *running, const struct everywhere *all)
{
    const struct config *config = running->config;
    const struct call *local = all->message.calls;
    json_t *nodes = json_array();
    bool any = local->result;

    add_node(nodes, config->cluster.nodes.items[config->cluster.node].name, local->result,
             refusal_of(local->error), json_string_value(json_object_get(local->error, "message")));
    for (size_t i = 0; i < all->remotes.count; i++) {
        const struct remote *remote = &all->remotes.items[i];

        add_node(nodes, remote->name, remote->change.result, remote->change.refusal,
                 remote->change.problem.text);
        any |= remote->change.result != NULL;
    }

    json_t *result = !any ? NULL : local->result ? json_copy(local->result) : json_object();

    json_object_set_new(result, "nodes", nodes);
    return result;
}

static uint64_t count_in(const struct remote *remote, const char *key)
{
    return json_integer_value(
        json_object_get(remote->look.result ? remote->look.result : remote->change.result, key));
}

/* A flow counts on its node and on the backup. Any that is open anywhere keeps this above zero. */
static struct drain_look look_everywhere(struct running *running, const struct call *call,
                                         const struct everywhere *all)
{
    struct drain_look look = drain_look(running, call_text(call, "service"), &all->drain.backend);
    uint64_t sum = look.open;

    for (size_t i = 0; i < all->remotes.count; i++) {
        const struct remote *remote = &all->remotes.items[i];
        uint64_t open = count_in(remote, "open");

        if (remote->look.sent_ms && !remote->look.result)
            continue;
        sum += open;
        look.open = RTE_MAX(look.open, open);
        look.clients = RTE_MAX(look.clients, count_in(remote, "clients"));
    }
    look.open = RTE_MAX(look.open, sum / 2);
    return look;
}

static bool sends_on(const struct remote *remote)
{
    return json_is_false(json_object_get(remote->look.result, "draining"));
}

/* A peer that has come back, or has restarted, is given the drain again. */
static void ask_again(const struct call *call, struct everywhere *all)
{
    for (size_t i = 0; i < all->remotes.count; i++) {
        struct remote *remote = &all->remotes.items[i];

        request_send(all->relay, &remote->look, remote->name, METHOD_DRAIN_LOOK, all->params);
        if (remote->look.id && remote->look.connections != remote->change.connections) {
            request_clear(all->relay, &remote->look);
            request_send(all->relay, &remote->change, remote->name, call->command->method,
                         all->params);
        } else if (!remote->look.id) {
            request_clear(all->relay, &remote->change);
            remote->change.refusal = remote->look.refusal;
            remote->change.problem = remote->look.problem;
        }
    }
}

/* NULL if every peer is up, or is known to have stopped. */
static const char *silent_peer(const struct cluster *cluster)
{
    for (size_t i = 0; i < cluster_peer_count(cluster); i++)
        if (cluster_peer(cluster, i).is_silent)
            return cluster_peer(cluster, i).name;
    return NULL;
}

/* A refusal has no result to say so in. */
static void name_nodes_without_it(struct call *call, const struct everywhere *all)
{
    struct error cause;

    fail(&cause, "%s", json_string_value(json_object_get(call->error, "message")));
    for (size_t i = 0; i < all->remotes.count; i++) {
        const struct remote *remote = &all->remotes.items[i];

        if (!remote->change.result)
            fail_more(&cause, "; node %s did not take it: %s", remote->name,
                      remote->change.problem.text);
    }
    json_object_set_new(call->error, "message", json_text(cause.text));
}

static void judge_drain(struct running *running, struct call *call, struct everywhere *all)
{
    struct drain_look look = look_everywhere(running, call, all);

    for (size_t i = 0; i < all->remotes.count; i++)
        look.draining &= !sends_on(&all->remotes.items[i]);

    const char *silent = all->drain.silent_peer = silent_peer(running->cluster);

    if (silent && all->drain.waits && look.draining && drain_is_over(look))
        call_refuse(
            call, REFUSAL_UNREACHABLE,
            "the backend has drained on the nodes that answer, but node %s is silent and may "
            "still use it; if that node has gone for good, take it out of `cluster.nodes`",
            silent);
    else
        drain_judge(call, &all->drain, look);
    if (call->error)
        name_nodes_without_it(call, all);
    else if (!call_is_done(call))
        ask_again(call, all);
}

/* For `backend set --wait`, once every node has answered the change or the last look. */
static void judge_set(const struct running *running, struct call *call, struct everywhere *all)
{
    const char *service = call_text(call, "service");
    struct former_backends former = former_backends_of(running, service);

    for (size_t i = 0; i < all->remotes.count; i++)
        former_backends_from_json(all->remotes.items[i].look.result, &former);
    all->drain.silent_peer = silent_peer(running->cluster);
    call->must_finish = false;
    if (all->has_looked)
        former_backends_judge(call, &all->drain, former);
    all->has_looked = true;

    json_t *params = json_pack("{ss}", "service", service);

    for (size_t i = 0; !call_is_done(call) && i < all->remotes.count; i++)
        request_send(all->relay, &all->remotes.items[i].look, all->remotes.items[i].name,
                     METHOD_DRAIN_LOOK, params);
    json_decref(params);
}

/* A node that is down holds nothing up: it is named afterwards, as for any command. */
static bool check_no_peer_refuses(struct call *call, const struct everywhere *all)
{
    for (size_t i = 0; i < all->remotes.count; i++) {
        const struct remote *remote = &all->remotes.items[i];

        if (remote->change.answered && !remote->change.result)
            return call_refuse(call, remote->change.refusal,
                               "node %s refuses, so no node takes it: %s", remote->name,
                               remote->change.problem.text);
    }
    return true;
}

static bool is_for_peers(const struct call *call, const struct everywhere *all)
{
    const json_t *error = all->message.calls->error;

    if (is_all_or_nothing(call))
        return !error;
    return json_integer_value(json_object_get(error, "code")) != RPC_INVALID_PARAMS;
}

static void handle_everywhere(struct running *running, struct call *call)
{
    if (!call->state && !begin(running, call))
        return;

    struct everywhere *all = call->state;
    struct call *local = all->message.calls;

    if (!call_is_done(local))
        handle_here(running, local);
    if (!call_is_done(local))
        return;
    if (!all->sent && is_for_peers(call, all))
        send_to_peers(running, call, all);
    call->pause_ms = RTE_MAX(call->pause_ms, (unsigned)ANSWERS_POLL_MS);
    if (!have_answered(all))
        return;
    if (is_all_or_nothing(call) && call_is_dry(local) && !check_no_peer_refuses(call, all))
        return;
    if (all->is_trial && local->result) {
        end_round(all);
        begin_round(all, call, false);
        return;
    }
    json_decref(call->partial);
    call->partial = gather(running, all);
    if (call->command->id == COMMAND_node_drain && running->announcer)
        json_array_append_new(json_object_get(call->partial, "warnings"),
                              json_text("warning: this withdraws the routes of every node, so all "
                                        "traffic stops until `node enable --cluster`"));
    if (!call->partial)
        call->error = json_incref(local->error);
    else if (all->is_about_drain && call->command->id == COMMAND_backend_drain)
        judge_drain(running, call, all);
    else if (call->command->id == COMMAND_backend_set && all->drain.waits && !call_is_dry(call))
        judge_set(running, call, all);
    else
        call->result = json_incref(call->partial);
}

void handle_call(void *context, struct call *call)
{
    struct running *running = context;

    if (running->relay && (call_flag(call, "cluster") || is_about_drain(call)))
        handle_everywhere(running, call);
    else if (call_flag(call, "cluster"))
        call_refuse(call, REFUSAL_NOT_CONFIGURED,
                    "this node is in no cluster: its file has no `cluster`");
    else
        handle_here(running, call);
}
