/* Goes down the search list, and from SRV records on to their hosts' addresses. */
#include "lookup.h"

#include <arpa/nameser.h>
#include <glib.h>

#include "weir/base/alloc.h"

/* A host's addresses of one family. */
struct host_family {
    struct lookup *lookup;
    LIST(struct addr) addresses;
    enum query_outcome outcome;
    const char *cause;
};

struct dns_host {
    uint32_t hash;
    struct host_family families[FAMILIES];
};

struct host_port {
    const struct dns_host *host;
    uint16_t port, priority, weight;
};

struct lookup {
    struct resolver *resolver;
    const struct lookup_order *order; /* NULL once it is cancelled */
    lookup_callback *callback;
    void *context;
    struct lines names;
    size_t depth; /* of those, how many have been begun */
    const char *failure;
    /* The rest is of the name that is being tried. */
    unsigned open_queries;
    bool is_found, is_silent;
    const char *cause;
    uint32_t ttl;
    GHashTable *hosts; /* by name */
    LIST(struct host_port) targets;
};

static void try_next_name(struct lookup *lookup);

int compare_dns_records(const void *left, const void *right)
{
    const struct endpoint *a = &((const struct dns_record *)left)->endpoint;
    const struct endpoint *b = &((const struct dns_record *)right)->endpoint;
    int order = addr_compare(&a->addr, &b->addr);

    return order ? order : a->port - b->port;
}

static int compare_best_first(const void *left, const void *right)
{
    const struct dns_record *a = left, *b = right;
    int order = compare_dns_records(a, b);

    order = order ? order : a->priority - b->priority;
    order = order ? order : b->weight - a->weight;
    return order ? order : (a->host > b->host) - (a->host < b->host);
}

static void drop_repeats(struct dns_records *records)
{
    size_t kept = 0;

    SORT(*records, compare_best_first);
    for (size_t i = 0; i < records->count; i++)
        if (!kept || compare_dns_records(&records->items[kept - 1], &records->items[i]) != 0)
            records->items[kept++] = records->items[i];
    records->count = kept;
}

/*
 * Gives a family whose question has failed the addresses that it had. Some resolvers refuse every
 * question for a family that a host lacks, so that alone is no failure.
 */
static void mend_host(gpointer name, gpointer value, gpointer argument)
{
    struct dns_host *host = value;
    struct lookup *lookup = argument;
    const struct dns_records *last = &lookup->order->last;

    (void)name;
    for (enum family family = IPV4; family < FAMILIES; family++) {
        struct host_family *own = &host->families[family];

        if (own->outcome < QUERY_REFUSED)
            continue;
        for (size_t i = 0; i < last->count; i++)
            if (last->items[i].host == host->hash &&
                addr_family(&last->items[i].endpoint.addr) == family)
                *APPEND(own->addresses) = last->items[i].endpoint.addr;
        if (own->outcome == QUERY_SILENT || own->addresses.count ||
            !host->families[family_other(family)].addresses.count)
            lookup->failure = own->cause;
    }
}

/* Hosts times ports can be many more than a reply holds, so this stops well past the limit. */
static void add_records(struct dns_records *records, const struct host_port *target)
{
    for (enum family family = IPV4; family < FAMILIES; family++) {
        const struct host_family *own = &target->host->families[family];

        for (size_t i = 0;
             i < own->addresses.count && records->count < 16 * (size_t)DNS_RECORDS_MAX; i++)
            *APPEND(*records) = (struct dns_record){{own->addresses.items[i], target->port},
                                                    target->priority,
                                                    target->weight,
                                                    .host = target->host->hash};
    }
}

static void free_host(gpointer value)
{
    struct dns_host *host = value;

    for (enum family family = IPV4; family < FAMILIES; family++)
        free(host->families[family].addresses.items);
    free(host);
}

static void lookup_free(struct lookup *lookup)
{
    g_hash_table_destroy(lookup->hosts);
    free(lookup->targets.items);
    lines_free(&lookup->names);
    free(lookup);
}

static void conclude(struct lookup *lookup)
{
    struct lookup_result result = {.ttl = lookup->ttl, .depth = lookup->depth};

    if (lookup->is_found) {
        lookup->failure = NULL;
        g_hash_table_foreach(lookup->hosts, mend_host, lookup);
        for (size_t i = 0; i < lookup->targets.count; i++)
            add_records(&result.records, &lookup->targets.items[i]);
        drop_repeats(&result.records);
    }
    result.failure = lookup->failure || result.records.count ? lookup->failure
                     : lookup->is_found                      ? "its targets have no address"
                                                             : "the answer is empty";
    lookup->callback(lookup->context, &result);
    lookup_free(lookup);
}

/* Counts a query off, and goes on once it was the last. */
static void settle(struct lookup *lookup, const struct query_result *result)
{
    lookup->is_silent |= result->outcome == QUERY_SILENT;
    if (result->cause && (!lookup->cause || result->outcome == QUERY_SILENT))
        lookup->cause = result->cause;
    if (result->outcome == QUERY_ANSWERED)
        lookup->ttl = MIN(lookup->ttl, result->reply.ttl);
    if (--lookup->open_queries)
        return;
    if (!lookup->order) {
        lookup_free(lookup);
        return;
    }

    bool ends = lookup->is_found || lookup->is_silent || lookup->depth == lookup->order->depth;

    if (ends || !lookup->failure)
        lookup->failure = lookup->cause;
    if (ends || lookup->depth == lookup->names.count)
        conclude(lookup);
    else
        try_next_name(lookup);
}

static void on_addresses(void *context, const struct query_result *result)
{
    struct host_family *own = context;

    own->outcome = result->outcome;
    own->cause = result->cause;
    for (size_t i = 0; i < result->reply.addresses.count; i++)
        *APPEND(own->addresses) = result->reply.addresses.items[i];
    own->lookup->is_found |= own->addresses.count > 0;
    settle(own->lookup, result);
}

static void add_target(struct lookup *lookup, const struct srv_target *target)
{
    struct dns_host *host = g_hash_table_lookup(lookup->hosts, target->host);

    if (!host) {
        host = xcalloc(1, sizeof(*host));
        host->hash = MAX(g_str_hash(target->host), HOST_INHERITED + 1u);
        g_hash_table_insert(lookup->hosts, g_strdup(target->host), host);
    }
    *APPEND(lookup->targets) =
        (struct host_port){host, target->port, target->priority, target->weight};
}

/* Unless glue has told its addresses. */
static void ask_for_host(gpointer name, gpointer value, gpointer argument)
{
    static const int types[FAMILIES] = {ns_t_a, ns_t_aaaa};
    struct host_family *families = ((struct dns_host *)value)->families;
    struct lookup *lookup = argument;

    if (families[IPV4].addresses.count || families[IPV6].addresses.count)
        return;
    for (enum family family = IPV4; family < FAMILIES; family++) {
        if (!lookup->order->families[family])
            continue;
        families[family].lookup = lookup;
        lookup->open_queries++;
        resolver_ask(lookup->resolver, name, types[family], on_addresses, &families[family]);
    }
}

static void follow_targets(struct lookup *lookup, const struct reply *reply)
{
    for (size_t i = 0; i < reply->targets.count; i++)
        add_target(lookup, &reply->targets.items[i]);
    for (size_t i = 0; i < reply->glue.count; i++) {
        const struct glue *glue = &reply->glue.items[i];
        struct dns_host *host = g_hash_table_lookup(lookup->hosts, glue->host);
        enum family family = addr_family(&glue->addr);

        if (host && lookup->order->families[family])
            *APPEND(host->families[family].addresses) = glue->addr;
    }
    lookup->is_found = reply->targets.count;
    g_hash_table_foreach(lookup->hosts, ask_for_host, lookup);
}

static void on_targets(void *context, const struct query_result *result)
{
    struct lookup *lookup = context;

    if (lookup->order)
        follow_targets(lookup, &result->reply);
    settle(lookup, result);
}

static void try_next_name(struct lookup *lookup)
{
    char *name = lookup->names.items[lookup->depth++];

    g_hash_table_remove_all(lookup->hosts);
    lookup->targets.count = 0;
    lookup->cause = NULL;
    lookup->ttl = UINT32_MAX;
    if (lookup->order->name.is_srv) {
        lookup->open_queries++;
        resolver_ask(lookup->resolver, name, ns_t_srv, on_targets, lookup);
        return;
    }
    add_target(lookup, &(struct srv_target){name, lookup->order->name.port, .weight = 1});
    g_hash_table_foreach(lookup->hosts, ask_for_host, lookup);
}

struct lookup *lookup_start(struct resolver *resolver, const struct lookup_order *order,
                            lookup_callback *callback, void *context)
{
    struct lookup *lookup = xcalloc(1, sizeof(*lookup));

    *lookup =
        (struct lookup){resolver,
                        order,
                        callback,
                        context,
                        resolver_search_list(resolver, order->name.text),
                        .hosts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_host)};
    try_next_name(lookup);
    return lookup;
}

void lookup_cancel(struct lookup *lookup)
{
    if (lookup)
        lookup->order = NULL;
}
