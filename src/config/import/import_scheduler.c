/* How a virtual_server chooses among its servers: the scheduler, and persistence. */
#include "config/types/scalars.h"
#include "import.h"

enum { PERSISTENCE_MS = 360000 }; /* the default of keepalived and of ipvsadm */

/* Every scheduler of weir's is weighted. */
static void level_weights(struct import *import, const struct statement *virtual,
                          struct statement *scheduler, struct config_service *service)
{
    uint32_t first = 0;
    bool differ = false;

    for (size_t i = 0; i < service->backends.count; i++) {
        struct config_backend *backend = &service->backends.items[i];

        if (!backend->weight || backend->options.backup)
            continue;
        first = first ? first : backend->weight;
        differ |= backend->weight != first;
        backend->weight = first;
    }
    if (differ)
        note(import, scheduler->line,
             "%s ignores weights, so they are made equal to keep the same shares",
             statement_text(scheduler).text);
}

/* IPVS uses only the heaviest server, and among equals the one that was added last. */
static void rank_for_failover(struct import *import, const struct statement *virtual,
                              struct statement *scheduler, struct config_service *service)
{
    struct config_backend *heaviest = NULL;

    for (size_t i = 0; i < service->backends.count; i++) {
        struct config_backend *backend = &service->backends.items[i];

        if (!backend->options.backup && (!heaviest || backend->weight >= heaviest->weight))
            heaviest = backend;
        backend->options.backup = true;
    }
    if (heaviest)
        heaviest->options.backup = false;
    note(import, scheduler->line,
         "%s makes backups of all but the heaviest server; when that fails, they share its clients",
         statement_text(scheduler).text);
}

static void convert_hash_flags(struct import *import, const struct statement *virtual,
                               struct statement *scheduler, struct config_service *service)
{
    struct statement *target = statement_take(virtual, "hash_target");
    struct statement *port = statement_take(virtual, "sh-port mh-port");

    /* weir always falls back to another backend. */
    statement_take(virtual, "sh-fallback mh-fallback flag-1");
    if (port && port->line < scheduler->line) {
        import_skip(import, port, "keepalived ignores it too, since it comes before the scheduler");
        port = NULL;
    }
    if (statement_take(virtual, "flag-2") || port)
        service->options.scheduler = SCHEDULER_MAGLEV;
    if (target && !is_one_of(statement_word(target, 1), "sip"))
        import_skip(import, target, "weir hashes the client's address");
}

static void note_stand_in(struct import *import, const struct statement *virtual,
                          struct statement *scheduler, struct config_service *service)
{
    import_skip(import, scheduler, "least-connections takes its place");
}

void convert_scheduler(struct import *import, const struct statement *virtual,
                       struct config_service *service)
{
    static const struct {
        const char *names;
        enum scheduler scheduler;
        void (*adjust)(struct import *, const struct statement *, struct statement *,
                       struct config_service *);
    } schedulers[] = {
        {"rr", SCHEDULER_ROUND_ROBIN, level_weights},
        {"wrr", SCHEDULER_ROUND_ROBIN, NULL},
        {"fo", SCHEDULER_ROUND_ROBIN, rank_for_failover},
        {"lc", SCHEDULER_LEAST_CONNECTIONS, level_weights},
        {"wlc", SCHEDULER_LEAST_CONNECTIONS, NULL},
        {"sh mh conhash", SCHEDULER_SOURCE_HASH, convert_hash_flags},
        {"sed nq twos lblc lblcr", SCHEDULER_LEAST_CONNECTIONS, note_stand_in},
    };
    struct statement *statement = statement_take(virtual, "lb_algo lvs_sched");

    service->options.scheduler = statement ? SCHEDULER_MAGLEV : SCHEDULER_LEAST_CONNECTIONS;
    if (!statement)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(schedulers); i++) {
        if (!is_one_of(statement_word(statement, 1), schedulers[i].names))
            continue;
        service->options.scheduler = schedulers[i].scheduler;
        if (schedulers[i].adjust)
            schedulers[i].adjust(import, virtual, statement, service);
        return;
    }
    import_skip(import, statement, "maglev takes its place");
}

/* IPv4 has a netmask, and IPv6 a length. */
static bool granularity_parse(const char *text, struct persistence *persistence)
{
    struct addr mask;

    if (!addr_parse(text, &mask) || addr_family(&mask) != IPV4)
        return number_parse(text, 0, 128, &persistence->prefix[IPV6]);

    uint32_t host_bits = ~ntohl(mask.words[3]);

    if (host_bits & (host_bits + 1))
        return false;
    persistence->prefix[IPV4] = 32 - __builtin_popcount(host_bits);
    return true;
}

void convert_persistence(struct import *import, const struct statement *virtual, bool every_port,
                         struct persistence *persistence)
{
    struct statement *timeout = statement_take(virtual, "persistence_timeout");
    struct statement *granularity = statement_take(virtual, "persistence_granularity");

    if (timeout && !*statement_word(timeout, 1))
        persistence->timeout_ms = PERSISTENCE_MS;
    else
        import_duration(import, timeout, statement_word(timeout, 1), TIMEOUT_MAX_MS,
                        &persistence->timeout_ms);
    if (!persistence->timeout_ms && every_port) {
        persistence->timeout_ms = PERSISTENCE_MS;
        note(import, virtual->line,
             "IPVS takes port 0 only with persistence, so it gets keepalived's 360 seconds");
    }
    if (!granularity)
        return;
    if (!persistence->timeout_ms && import->from_ipvsadm)
        import_skip(import, granularity, "without -p it has no effect");
    else if (!granularity_parse(statement_word(granularity, 1), persistence))
        import_skip(import, granularity, "it is neither a netmask nor a length");
    if (!persistence->timeout_ms && !import->from_ipvsadm)
        persistence->timeout_ms = PERSISTENCE_MS;
}
