/* The names of the drop reasons, and their advice. */
#include "weir/policy/drop.h"

static const struct {
    const char *name, *advice;
} reasons[] = {
#define X(id, name, advice) {name, advice},
    DROP_REASONS(X)
#undef X
};

const char *drop_name(enum drop reason)
{
    return reasons[reason].name;
}

const char *drop_advice(enum drop reason)
{
    return reasons[reason].advice;
}
