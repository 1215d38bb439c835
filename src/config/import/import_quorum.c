/* From a quorum, which is a sum of weights, to `min-healthy`, which is a number of backends. */
#include <stdlib.h>

#include "config/types/scalars.h"
#include "import.h"

static int heaviest_first(const void *left, const void *right)
{
    return (int)*(const uint32_t *)right - (int)*(const uint32_t *)left;
}

static uint32_t number_or(struct import *import, struct statement *statement, uint32_t min,
                          uint32_t fallback)
{
    uint32_t number = fallback;

    if (statement && !number_parse(statement_word(statement, 1), min, UINT32_MAX, &number))
        import_skip(import, statement, "keepalived does not take that number either");
    return number;
}

/* How many servers reach the quorum, from the heaviest on or from the lightest. 0 if all do not. */
static uint32_t servers_needed(const uint32_t *weights, size_t count, uint32_t quorum, bool heavy)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < count; i++)
        if ((sum += weights[heavy ? i : count - 1 - i]) >= quorum)
            return i + 1;
    return 0;
}

static void set_minimum(struct import *import, struct statement *statement, uint32_t quorum,
                        struct config_service *service)
{
    LIST(uint32_t) weights = {0};

    for (size_t i = 0; i < service->backends.count; i++)
        if (!service->backends.items[i].options.backup && service->backends.items[i].weight)
            *APPEND(weights) = service->backends.items[i].weight;
    SORT(weights, heaviest_first);

    uint32_t fewest = servers_needed(weights.items, weights.count, quorum, true);
    uint32_t most = servers_needed(weights.items, weights.count, quorum, false);

    if (!fewest)
        import_skip(import, statement, "all of the servers together weigh less");
    else if (fewest != most)
        note(
            import, statement->line,
            "the quorum takes %u to %u servers, as their weights differ, and weir asks for %u; see "
            "min-healthy",
            fewest, most, fewest);
    service->min_healthy = fewest > 1 ? fewest : 0;
    free(weights.items);
}

void convert_quorum(struct import *import, const struct statement *virtual,
                    struct config_service *service)
{
    struct statement *statement = statement_take(virtual, "quorum");
    struct statement *margin = statement_take(virtual, "hysteresis");
    uint32_t quorum = number_or(import, statement, 1, 1);
    uint32_t hysteresis = number_or(import, margin, 0, 0);

    if (quorum == 1)
        return;
    if (is_one_of(statement_word(statement_take(virtual, "lb_algo lvs_sched"), 1), "fo")) {
        import_skip(import, statement,
                    "under fo all servers but one are backups, which do not count");
        return;
    }
    /* keepalived loses a quorum below this, and lowers a hysteresis that would leave nothing. */
    quorum = hysteresis < quorum ? quorum - hysteresis : 1;
    if (hysteresis)
        note(import, margin->line,
             "hysteresis is not carried over in full: the quorum is lost below a weight of %u, as "
             "in keepalived, but is regained at that too; health.rise damps flapping",
             quorum);
    if (quorum > 1)
        set_minimum(import, statement, quorum, service);
}
