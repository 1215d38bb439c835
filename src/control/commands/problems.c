/* The faults that weir has noticed in the network around it. */
#include <stdlib.h>
#include <string.h>

#include "weir/base/clock.h"

#include "handlers.h"

static int latest_first(const void *left, const void *right)
{
    const struct problem_example *a = left, *b = right;

    return (a->seen_ms < b->seen_ms) - (a->seen_ms > b->seen_ms);
}

static json_t *examples_json(struct problem_record record)
{
    json_t *examples = json_array();

    qsort(record.examples, PROBLEM_EXAMPLES, sizeof(*record.examples), latest_first);
    for (unsigned i = 0; i < PROBLEM_EXAMPLES && record.examples[i].seen_ms; i++)
        json_array_append_new(examples,
                              OBJECT_OF({
                                  {"text", json_text(record.examples[i].what.text)},
                                  {"age_ms", json_count(clock_ms() - record.examples[i].seen_ms)},
                              }));
    return examples;
}

void handle_problems(struct running *running, struct call *call)
{
    json_t *problems = json_array();

    for (enum problem problem = 0; problem < PROBLEM_COUNT; problem++)
        if (running->problems[problem].count)
            json_array_append_new(problems,
                                  OBJECT_OF({
                                      {"problem", json_text(problem_name(problem))},
                                      {"count", json_count(running->problems[problem].count)},
                                      {"examples", examples_json(running->problems[problem])},
                                      {"advice", json_text(problem_cure(problem))},
                                  }));
    call->result = json_pack("{so}", "problems", problems);
}
