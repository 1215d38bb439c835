/* What this node announces, and taking it out of service. */
#include "weir/cluster/cluster.h"

#include "control/commands/handlers.h"
#include "control/ha/announce_plan.h"
#include "control/ha/pair.h"
#include "control/ha/route_announce.h"
#include "control/persist/state_file.h"

enum { ANNOUNCEMENTS_PAGE = 1024 };

static const char *role_of(uint32_t metric)
{
    return metric == METRIC_ACTIVE                       ? "active"
           : metric < METRIC_ACTIVE + METRIC_LAST_RESORT ? "standby"
                                                         : "last-resort";
}

static json_t *announcement_json(const struct announcement *announcement)
{
    return OBJECT_OF({
        {"prefix", json_text(prefix_text(&announcement->prefix).text)},
        {"role", json_text(role_of(announcement->metric))},
        {"metric", json_count(announcement->metric)},
    });
}

void handle_announcements(struct running *running, struct call *call)
{
    struct announcer *announcer = running->announcer;
    struct announcement page[ANNOUNCEMENTS_PAGE];
    size_t first = call_number(call, "cursor", 0), next = first + ARRAY_SIZE(page);
    size_t count = announcer ? announcer_list(announcer, first, page, ARRAY_SIZE(page)) : 0;
    json_t *rows = json_array();

    for (size_t i = first; i < count && i < next; i++)
        json_array_append_new(rows, announcement_json(&page[i - first]));

    call->result = OBJECT_OF({
        {"state", json_text(announcer ? announcer_state(announcer) : "off")},
        {"announcements", rows},
        {"cursor", next < count ? json_count(next) : json_null()},
    });
}

/* Gives a warning, or NULL. */
static const char *drain_node(struct running *running, bool drained)
{
    running->runtime->node_drained = drained;
    if (running->announcer)
        announcer_hold(running->announcer, HOLD_DRAINED, drained);
    if (running->pair)
        pair_follow(running->pair);
    return state_file_checkpoint(running);
}

static void set_drain(struct running *running, struct call *call, bool drained)
{
    if (!running->announcer && !running->pair) {
        call_refuse(
            call, REFUSAL_NOT_CONFIGURED,
            "this weir announces no routes; that takes `announce: true`, `vrrp` or a cluster");
        return;
    }

    json_t *changes = json_array(), *warnings = json_array();

    if (drained != running->runtime->node_drained)
        json_array_append_new(changes, json_text(drained ? "node: drained" : "node: enabled"));

    const char *unsaved = call_is_dry(call) ? NULL : drain_node(running, drained);
    bool is_alone = drained && running->cluster && !cluster_has_backup(running->cluster);

    if (unsaved)
        json_array_append_new(warnings, json_text(unsaved));
    if (is_alone && running->pair)
        json_array_append_new(
            warnings, json_text("warning: the peer is not up, so it lacks the newest flows, and "
                                "takes over only if it has been in sync before"));
    else if (is_alone)
        json_array_append_new(warnings, json_text("warning: this node's backup is not up, so its "
                                                  "flows may stop until `node enable`"));
    call->result = json_pack("{so so}", "changes", changes, "warnings", warnings);
}

void handle_node_drain(struct running *running, struct call *call)
{
    set_drain(running, call, true);
}

void handle_node_enable(struct running *running, struct call *call)
{
    set_drain(running, call, false);
}
