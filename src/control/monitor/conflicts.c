/*
 * A host answers ARP to the asker alone, so weir would miss most claims if it did not ask for its
 * own addresses. A claim on a shared address counts once it has outlasted any hand-over.
 */
#include "conflicts.h"

#include "weir/base/clock.h"

#include "control/ha/pair.h"

enum { ROUND_MS = 30000, HAND_OVER_MS = 2000, ANSWER_MS = 1000 };

static void probe_address(struct engine *engine, void *own)
{
    engine_probe_address(engine, own);
}

static bool probe(const struct running *running, struct link_address own)
{
    return dataplane_try_call(running->dataplane, 0, probe_address, &own);
}

/* One at a time, since each is a broadcast. */
static void probe_next(struct conflicts *conflicts, const struct running *running, uint64_t now_ms)
{
    const struct snapshot *snapshot = running->snapshot;

    if (now_ms < conflicts->round_ms)
        return;
    if (conflicts->next_probed < snapshot->announced_count) {
        conflicts->next_probed += probe(running, snapshot->announced[conflicts->next_probed]);
        return;
    }
    conflicts->next_probed = 0;
    conflicts->round_ms = now_ms + ROUND_MS;
}

static void note_claim(void *context, const struct symptom *claim)
{
    struct running *running = context;
    struct error what;

    fail(&what, "%s on port %s claims weir's address %s", mac_text(&claim->mac).text,
         running_port_name(running, claim->port), addr_text(&claim->tuple.src).text);
    problem_note(&running->problems[PROBLEM_ADDRESS_CONFLICT], &what, clock_ms());
}

static void hear_shared_claim(void *context, const struct symptom *claim)
{
    struct conflicts *conflicts = context;

    if (conflicts->stage == SUSPECT_NONE) {
        conflicts->stage = SUSPECT_HEARD;
        conflicts->stage_ms = claim->at_ms + HAND_OVER_MS;
        conflicts->suspect = *claim;
    } else if (conflicts->stage == SUSPECT_ASKED &&
               claim->at_ms >= conflicts->suspect.at_ms + HAND_OVER_MS &&
               mac_equal(&claim->mac, &conflicts->suspect.mac)) {
        conflicts->stage = SUSPECT_REPEATED;
        conflicts->stage_ms = claim->at_ms + ANSWER_MS;
    }
}

static void judge_suspect(struct conflicts *conflicts, struct running *running, uint64_t now_ms)
{
    const struct symptom *suspect = &conflicts->suspect;

    if (conflicts->stage == SUSPECT_NONE || now_ms < conflicts->stage_ms)
        return;
    if (conflicts->stage == SUSPECT_HEARD) {
        if (probe(running, (struct link_address){suspect->tuple.src, suspect->port}))
            conflicts->stage = SUSPECT_ASKED;
        conflicts->stage_ms = conflicts->stage == SUSPECT_ASKED ? now_ms + ANSWER_MS : now_ms;
        return;
    }
    if (conflicts->stage == SUSPECT_REPEATED) {
        conflicts->confirmed++;
        note_claim(running, suspect);
    }
    conflicts->stage = SUSPECT_NONE;
}

/* A backup has not asked for the shared addresses, so a new master starts a round. */
static void follow_role(struct conflicts *conflicts, struct pair *pair, uint64_t now_ms)
{
    struct pair_status status = pair_status(pair);

    if (status.vrrp.transitions != conflicts->transitions) {
        conflicts->next_probed = 0;
        conflicts->round_ms = now_ms + ANSWER_MS;
    }
    if (!status.master || status.vrrp.transitions != conflicts->transitions)
        conflicts->stage = SUSPECT_NONE;
    conflicts->transitions = status.vrrp.transitions;
}

void conflicts_work(struct conflicts *conflicts, struct running *running)
{
    uint64_t now_ms = dataplane_now_ms(running->dataplane);

    if (!conflicts->round_ms)
        conflicts->round_ms = now_ms + ANSWER_MS;
    engines_take_symptoms(running->engines, SYMPTOM_CLAIM, note_claim, running);
    engines_take_symptoms(running->engines, SYMPTOM_SHARED_CLAIM, hear_shared_claim, conflicts);
    if (running->pair)
        follow_role(conflicts, running->pair, now_ms);
    judge_suspect(conflicts, running, now_ms);
    probe_next(conflicts, running, now_ms);
    running->problems[PROBLEM_ADDRESS_CONFLICT].count =
        conflicts->confirmed + engines_symptom_count(running->engines, SYMPTOM_CLAIM);
}
