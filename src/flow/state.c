/* The names of the flow states. */
#include "weir/flow/state.h"

const char *flow_state_name(enum flow_state state)
{
#define X(id, name, ...) name,
    static const char *const names[] = {FLOW_STATES(X)};
#undef X
    return names[state];
}
