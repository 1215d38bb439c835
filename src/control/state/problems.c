/* Keeps the latest examples of each problem, and logs them at a limited rate. */
#include "problems.h"

#include <string.h>

#include "weir/base/log.h"

enum { LOG_GAP_MS = 10000, SAME_LINE_GAP_MS = 300000 };

static const struct {
    const char *name, *cure;
} problems[] = {
#define X(id, name, cure) {name, cure},
    PROBLEMS(X)
#undef X
};

const char *problem_name(enum problem problem)
{
    return problems[problem].name;
}

const char *problem_cure(enum problem problem)
{
    return problems[problem].cure;
}

void problem_note(struct problem_record *record, const struct error *what, uint64_t now_ms)
{
    struct problem_example *oldest = record->examples;

    for (unsigned i = 0; i < PROBLEM_EXAMPLES; i++) {
        struct problem_example *example = &record->examples[i];

        if (strcmp(example->what.text, what->text) == 0) {
            example->seen_ms = now_ms;
            example->is_news |= now_ms >= example->logged_ms + SAME_LINE_GAP_MS;
            return;
        }
        oldest = example->seen_ms < oldest->seen_ms ? example : oldest;
    }
    *oldest = (struct problem_example){*what, now_ms, .is_news = true};
}

void problem_log(struct problem_record *record, enum problem problem, uint64_t now_ms)
{
    for (unsigned i = 0; i < PROBLEM_EXAMPLES && now_ms >= record->next_log_ms; i++) {
        struct problem_example *example = &record->examples[i];

        if (!example->is_news)
            continue;
        log_warning("%s: %s. %s", problem_name(problem), example->what.text, problem_cure(problem));
        example->is_news = false;
        example->logged_ms = now_ms;
        record->next_log_ms = now_ms + LOG_GAP_MS;
    }
}
