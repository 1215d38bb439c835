/* IPVS's own timeouts, from keepalived's global_defs or from `ipvsadm --set`. */
#include "import.h"

static void convert_timeouts(struct import *import, struct statement *statement)
{
    static const char *const names[TIMEOUT_COUNT] = {[TIMEOUT_TCP_ESTABLISHED] = "tcp",
                                                     [TIMEOUT_TCP_FIN_WAIT] = "tcpfin",
                                                     [TIMEOUT_UDP] = "udp"};

    statement->used = true;
    for (size_t i = 1; i < statement->words.count; i++) {
        size_t state = 0;
        uint32_t ms;

        while (state < TIMEOUT_COUNT &&
               !(names[state] && is_one_of(statement_word(statement, i), names[state])))
            state++;
        /* To IPVS, 0 means no change. */
        if (state == TIMEOUT_COUNT)
            note(import, statement->line, "%s is not carried over: it is not tcp, tcpfin or udp",
                 quote(statement_word(statement, i)).text);
        else if (import_duration(import, statement, statement_word(statement, ++i), TIMEOUT_MAX_MS,
                                 &ms) &&
                 ms)
            import->config->timeouts.ms[state] = ms;
    }
}

void convert_global_defs(struct import *import, struct statement *globals)
{
    bool rest = false;

    globals->used = true;
    for (size_t i = 0; i < globals->children.count; i++) {
        struct statement *setting = globals->children.items[i];

        if (is_one_of(statement_word(setting, 0), "lvs_timeouts")) {
            convert_timeouts(import, setting);
        } else if (is_one_of(statement_word(setting, 0), "lvs_sync_daemon")) {
            import_skip(import, setting, "connections outlive a failover only under \"cluster\"");
        } else if (!setting->used) {
            mark_used(setting);
            rest = true;
        }
    }
    if (rest)
        note(import, globals->line,
             "keepalived's own settings in \"global_defs\" are not carried over");
}
