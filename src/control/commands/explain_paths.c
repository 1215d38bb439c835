/* A neighbor that has died stays in the table for many seconds, so each is asked anew. */
#include "explain_paths.h"

/* A neighbor is asked three times in this while. */
enum { PATIENCE_MS = 1500, PAUSE_MS = 2, LATER_PAUSE_MS = 25 };

static const char *const keys[SIDES] = {"out", "back"};

/* It outlasts the snapshot, so the routes in its paths must not be followed. */
struct inquiry {
    uint64_t started_ms;
    uint32_t elapsed_ms;
    unsigned worker;
    struct explained_path paths[SIDES];
    bool awaited[SIDES];
};

json_t *next_hop_json(const struct snapshot *snapshot, const struct explained_path *path)
{
    if (!path->has_neighbor)
        return json_null();

    json_t *hop = neighbor_json(snapshot, &path->neighbor);

    json_object_del(hop, "port");
    if (!path->neighbor_known)
        json_object_set_new(hop, "state", json_string("unknown"));
    return hop;
}

static bool is_gateway(const struct explained_path *path)
{
    return !addr_equal(&path->neighbor.addr, &path->routed_to);
}

/* The first loss is the one that counts. */
static void lose(json_t *answer, enum side side, enum drop reason, const struct error *cause)
{
    if (!json_is_null(json_object_get(answer, "reason")))
        return;
    json_object_update_new(answer, OBJECT_OF({
                                       {"fate", json_text("dropped")},
                                       {"lost", json_text(side == ORIGINAL ? "packet" : "reply")},
                                       {"reason", json_text(drop_name(reason))},
                                       {"cause", json_text(cause->text)},
                                       {"advice", json_text(drop_advice(reason))},
                                       {"note", json_null()},
                                   }));
}

static bool link_is_down(const struct running *running, const struct explained_path *path)
{
    const struct snapshot *snapshot = running->snapshot;

    return path->has_neighbor && path->port < snapshot->port_count &&
           !dataplane_link_is_up(running->dataplane, snapshot->ports[path->port].options.device);
}

static void judge(const struct running *running, json_t *answer, enum side side,
                  struct explained_path *path, bool silent)
{
    const char *port = running_port_name(running, path->port);
    struct error cause;

    if (silent)
        path->neighbor.state = NEIGHBOR_FAILED;
    json_object_set_new(json_object_get(answer, keys[side]), "next_hop",
                        next_hop_json(running->snapshot, path));
    if (path->refusal != DROP_NONE) {
        fail(&cause, "no route leads back to %s", addr_text(&path->routed_to).text);
        lose(answer, side, path->refusal, &cause);
    } else if (link_is_down(running, path)) {
        fail(&cause, "the link of port %s is down", port);
        lose(answer, side, silent ? DROP_NEIGHBOR_UNRESOLVED : DROP_TX_FULL, &cause);
    } else if (silent) {
        fail(&cause, "%s %s on port %s does not answer %s",
             is_gateway(path)   ? "gateway"
             : path->to_backend ? "backend"
                                : "host",
             addr_text(&path->neighbor.addr).text, port,
             addr_family(&path->neighbor.addr) == IPV4 ? "ARP" : "neighbor discovery");
        lose(answer, side, DROP_NEIGHBOR_UNRESOLVED, &cause);
    }
}

static void ask_neighbors(struct engine *engine, void *argument)
{
    struct inquiry *inquiry = argument;

    for (enum side side = ORIGINAL; side < SIDES; side++)
        if (inquiry->awaited[side])
            inquiry->awaited[side] =
                !explained_path_answers(engine, &inquiry->paths[side], inquiry->elapsed_ms);
}

void explain_paths_resume(struct running *running, struct call *call)
{
    struct inquiry *inquiry = call->state;
    const bool *awaited = inquiry->awaited;

    inquiry->elapsed_ms = dataplane_now_ms(running->dataplane) - inquiry->started_ms;
    if (awaited[ORIGINAL] || awaited[REPLY])
        dataplane_call(running->dataplane, inquiry->worker, ask_neighbors, inquiry);
    if ((awaited[ORIGINAL] || awaited[REPLY]) && inquiry->elapsed_ms < PATIENCE_MS) {
        call->pause_ms = inquiry->elapsed_ms < LATER_PAUSE_MS ? PAUSE_MS : LATER_PAUSE_MS;
        return;
    }
    for (enum side side = ORIGINAL; side < SIDES; side++)
        judge(running, call->partial, side, &inquiry->paths[side], awaited[side]);
    call->result = call->partial;
    call->partial = NULL;
}

void explain_paths_begin(struct running *running, struct call *call,
                         const struct explanation *explanation, json_t *answer)
{
    if (explanation->fate == PACKET_DROPPED || explanation->fate == PACKET_HELD) {
        call->result = answer;
        return;
    }

    struct inquiry inquiry = {.started_ms = dataplane_now_ms(running->dataplane),
                              .worker = explanation->worker,
                              .paths = {explanation->onward, explanation->back}};

    for (enum side side = ORIGINAL; side < SIDES; side++) {
        const struct explained_path *path = &inquiry.paths[side];

        /* A source on the link is taken to be there, since the packet comes from it. */
        inquiry.awaited[side] = path->has_neighbor && path->neighbor.state != NEIGHBOR_STATIC &&
                                (side == ORIGINAL || is_gateway(path));
    }
    call->state = xmemdup(&inquiry, 1, sizeof(inquiry));
    call->partial = answer;
    explain_paths_resume(running, call);
}
