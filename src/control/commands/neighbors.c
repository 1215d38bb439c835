/* One list of next hops from every worker's own table. Each run takes one page. */
#include <stdlib.h>

#include "weir/base/alloc.h"
#include "weir/engine/inspect.h"

#include "handlers.h"

struct neighbor_walk {
    unsigned worker;
    struct neighbor_page page;
    size_t count;
    struct neighbor_view found[];
};

static void list_neighbors(struct engine *engine, void *page)
{
    engine_list_neighbors(engine, page);
}

static int compare_places(const struct neighbor_view *a, const struct neighbor_view *b)
{
    return a->port != b->port ? (a->port < b->port ? -1 : 1) : addr_compare(&a->addr, &b->addr);
}

/* Of one neighbor's entries, the one that knows most and latest comes first. */
static int compare_neighbors(const void *left, const void *right)
{
    const struct neighbor_view *a = left, *b = right;
    int order = compare_places(a, b);

    if (order || a->state != b->state)
        return order ? order : (int)b->state - (int)a->state;
    return (a->confirmed_ms_ago > b->confirmed_ms_ago) -
           (a->confirmed_ms_ago < b->confirmed_ms_ago);
}

static void drop_repeats(struct neighbor_walk *walk)
{
    size_t kept = 0;

    qsort(walk->found, walk->count, sizeof(*walk->found), compare_neighbors);
    for (size_t i = 0; i < walk->count; i++)
        if (!kept || compare_places(&walk->found[kept - 1], &walk->found[i]) != 0)
            walk->found[kept++] = walk->found[i];
    walk->count = kept;
}

json_t *neighbor_json(const struct snapshot *snapshot, const struct neighbor_view *neighbor)
{
    static const char *const states[] = {[NEIGHBOR_RESOLVING] = "resolving",
                                         [NEIGHBOR_FAILED] = "failed",
                                         [NEIGHBOR_REACHABLE] = "reachable",
                                         [NEIGHBOR_STATIC] = "static"};
    bool reachable = neighbor->state == NEIGHBOR_REACHABLE;
    bool has_mac = reachable || neighbor->state == NEIGHBOR_STATIC;
    bool has_port = neighbor->port < snapshot->port_count;

    return OBJECT_OF({
        {"address", json_text(addr_text(&neighbor->addr).text)},
        {"port", json_text(has_port ? snapshot->ports[neighbor->port].name : NULL)},
        {"mac", json_text(has_mac ? mac_text(&neighbor->mac).text : NULL)},
        {"state", json_text(states[neighbor->state])},
        {"age_ms", reachable ? json_count(neighbor->confirmed_ms_ago) : json_null()},
    });
}

void handle_neighbors(struct running *running, struct call *call)
{
    struct neighbor_walk *walk = call->state ? call->state : xcalloc(1, sizeof(*walk));

    walk->page.count = 0;
    dataplane_call(running->dataplane, walk->worker, list_neighbors, &walk->page);
    call->state = walk = xreallocarray(
        walk, 1, sizeof(*walk) + (walk->count + walk->page.count) * sizeof(*walk->found));
    for (unsigned i = 0; i < walk->page.count; i++)
        walk->found[walk->count++] = walk->page.neighbors[i];
    if (!walk->page.done)
        return;
    drop_repeats(walk);
    walk->page = (struct neighbor_page){0};
    if (++walk->worker < engines_count(running->engines))
        return;

    json_t *neighbors = json_array();

    for (size_t i = 0; i < walk->count; i++)
        json_array_append_new(neighbors, neighbor_json(running->snapshot, &walk->found[i]));
    call->result = json_pack("{so}", "neighbors", neighbors);
}
