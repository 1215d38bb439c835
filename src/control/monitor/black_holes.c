/* The workers take turns at searching, so that many of them cost the control core no more. */
#include "black_holes.h"

#include "weir/base/clock.h"
#include "weir/engine/inspect.h"
#include "weir/engine/symptoms.h"

enum { SEARCHES_A_TICK = 2 };

static void search_stalls(struct engine *engine, void *unused)
{
    (void)unused;
    engine_search_stalls(engine);
}

static void search(const struct running *running, unsigned worker)
{
    struct counters counters;

    engine_counters(engines_at(running->engines, worker), &counters);
    if (counters.flows_active)
        dataplane_try_call(running->dataplane, worker, search_stalls, NULL);
}

static void note_too_big(void *context, const struct symptom *seen)
{
    struct running *running = context;
    struct error what;

    fail(&what, "%s on port %s repeats packets of %u bytes to %s, though told that %u fit",
         addr_text(&seen->tuple.src).text, running_port_name(running, seen->port), seen->size,
         addr_text(&seen->tuple.dst).text, seen->mtu);
    problem_note(&running->problems[PROBLEM_TOO_BIG_IGNORED], &what, clock_ms());
}

static void note_black_hole(void *context, const struct symptom *seen)
{
    struct running *running = context;
    struct error what;

    fail(&what, "packets of %u bytes from %s do not reach %s beyond port %s, but small ones do",
         seen->size, addr_text(&seen->tuple.src).text, addr_text(&seen->tuple.dst).text,
         running_port_name(running, seen->port));
    problem_note(&running->problems[PROBLEM_MTU_BLACK_HOLE], &what, clock_ms());
}

void black_holes_work(struct running *running, unsigned *next_worker)
{
    const struct engines *engines = running->engines;
    unsigned workers = engines_count(engines);

    for (unsigned i = 0; i < SEARCHES_A_TICK && i < workers; i++)
        search(running, *next_worker = (*next_worker + 1) % workers);
    engines_take_symptoms(engines, SYMPTOM_TOO_BIG, note_too_big, running);
    engines_take_symptoms(engines, SYMPTOM_BLACK_HOLE, note_black_hole, running);
    running->problems[PROBLEM_TOO_BIG_IGNORED].count =
        engines_symptom_count(engines, SYMPTOM_TOO_BIG);
    running->problems[PROBLEM_MTU_BLACK_HOLE].count =
        engines_symptom_count(engines, SYMPTOM_BLACK_HOLE);
}
