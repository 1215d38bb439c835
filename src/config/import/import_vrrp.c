/* keepalived's VRRP instances become `vrrp`, and virtual addresses on a port for each interface. */
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "import.h"

enum { OWNER_PRIORITY = 255, INTERVAL_MAX_MS = 40000 };

/* Keywords of the index. No statement's can have a line break. */
#define VIRTUAL_ADDRESS "virtual\naddress"
#define GROUP_OF "group\nof"

/* What holds for the whole node comes from the first instance, and others are compared with it. */
struct merger {
    struct import *import;
    const struct statement *first;
    uint32_t default_version;
    bool strict, has_ipv4;
};

static bool read_number(struct import *import, struct statement *statement, uint32_t min,
                        uint32_t max, uint32_t *number)
{
    return statement && (number_parse(statement_word(statement, 1), min, max, number) ||
                         import_skip(import, statement, "its value is out of range"));
}

static bool may_name_port(const char *name)
{
    return is_interface_name(name) && strcmp(name, "auto") != 0 && strncmp(name, "weir", 4) != 0;
}

/* NULL if there can be no such port. */
static struct imported_port *port_for(struct import *import, const char *name)
{
    for (size_t i = 0; i < import->ports.count; i++)
        if (!strcmp(import->ports.items[i].name, name))
            return &import->ports.items[i];
    if (!may_name_port(name) || import->ports.count == DEVICES_MAX)
        return NULL;

    struct imported_port *port = APPEND(import->ports);

    *port = (struct imported_port){.name = name};
    return port;
}

bool import_has_virtual(const struct import *import, const struct addr *addr)
{
    return named_find(import, VIRTUAL_ADDRESS, addr_text(addr).text) != INDEX_NONE;
}

static const char *interface_of(const struct statement *line, const char *otherwise)
{
    for (size_t i = 1; i < line->words.count; i++)
        if (is_one_of(statement_word(line, i), "dev"))
            return statement_word(line, i + 1);
    return otherwise;
}

/* Gives the address's family, or FAMILIES if it is not carried over. */
static enum family add_address(struct import *import, struct statement *line, const char *interface)
{
    struct prefix prefix;
    bool is_address =
        prefix_parse(statement_word(line, 0), &prefix) && addr_is_unicast(&prefix.addr);
    const char *name = interface_of(line, interface);
    struct imported_port *port = is_address ? port_for(import, name) : NULL;
    const char *why = !is_address                                 ? "it is no unicast address"
                      : !port                                     ? "no port can have that name"
                      : port->virtual_count == VRRP_ADDRESSES_MAX ? "a port has at most 64"
                                                                  : NULL;

    line->used = true;
    for (uint32_t i = 0; !why && i < port->virtual_count; i++)
        why = addr_equal(&port->virtuals[i], &prefix.addr) ? "it repeats another" : NULL;
    if (!why && !addr_is_link_local(&prefix.addr) && import_has_virtual(import, &prefix.addr))
        why = "it repeats another";
    if (why) {
        import_skip(import, line, why);
        return FAMILIES;
    }
    port->virtuals[port->virtual_count++] = prefix.addr;
    named_add(import, VIRTUAL_ADDRESS, addr_text(&prefix.addr).text, 0);
    return addr_family(&prefix.addr);
}

/* The instance's family is that of its first address. */
static enum family add_addresses(struct import *import, const struct statement *instance,
                                 const char *interface, const char *keyword)
{
    enum family first = FAMILIES;

    for (size_t i = 0; i < instance->children.count; i++) {
        struct statement *block = instance->children.items[i];

        if (!is_one_of(statement_word(block, 0), keyword))
            continue;
        block->used = true;
        for (size_t j = 0; j < block->children.count; j++) {
            enum family family = add_address(import, block->children.items[j], interface);

            first = first == FAMILIES ? family : first;
        }
    }
    return first;
}

/* The file does not say how large a subnet is. */
static bool is_near(const struct addr *earlier, const struct addr *addr)
{
    return addr_is_unset(earlier) || addr_is_link_local(addr) ||
           prefix_contains((struct prefix[]){example_subnet(earlier)}, addr);
}

static void add_peers(struct import *import, const struct statement *instance,
                      struct imported_port *port, enum family family)
{
    struct statement *block = statement_take(instance, "unicast_peer");
    struct statement *source = statement_take(instance, "unicast_src_ip mcast_src_ip");
    __typeof__(import->config->vrrp.peers) *peers = &import->config->vrrp.peers;
    struct addr addr;

    if (source && addr_parse(statement_word(source, 1), &addr) && addr_is_routable(&addr) &&
        addr_family(&addr) == family)
        port->sources[family] = addr;
    for (size_t i = 0; block && i < block->children.count; i++) {
        struct statement *line = block->children.items[i];

        line->used = true;
        if (!addr_parse(statement_word(line, 0), &addr) || !addr_is_unicast(&addr) ||
            addr_family(&addr) != family || !is_near(&port->peers[family], &addr)) {
            import_skip(import, line, "a peer needs an address on the port's subnet");
        } else if (peers->count == VRRP_PEERS_MAX) {
            import_skip(import, line, "there are too many peers");
        } else {
            if (!addr_is_link_local(&addr))
                port->peers[family] = addr;
            *APPEND(*peers) = addr;
        }
    }
}

/* No note may quote the password. */
static void read_password(struct import *import, const struct statement *instance, bool counts,
                          struct vrrp_options *options)
{
    struct statement *block = statement_take(instance, "authentication");

    if (!block)
        return;

    const char *type = statement_word(statement_take(block, "auth_type"), 1);
    char *password = xasprintf("%.*s", VRRP_PASSWORD_SIZE,
                               statement_word(statement_take(block, "auth_pass"), 1));
    struct error error;

    mark_used(block);
    if (!counts)
        import_skip(import, block, "keepalived ignores it too, in version 3 or under vrrp_strict");
    else if (!strcmp(type, "AH"))
        import_skip(import, block, "weir has no AH; change the other machine to PASS or none");
    else if (!strcmp(type, "PASS") && *password &&
             !value_parse(NULL, &vrrp_password_type, password, options->password, &error))
        import_skip(import, block, "the first 8 bytes of its password are not text");
    free(password);
}

static uint32_t read_interval(struct import *import, const struct statement *instance,
                              uint32_t version)
{
    struct statement *statement = statement_take(instance, "advert_int");
    uint32_t ms = 1000, unit = version == 2 ? 1000 : 10;

    if (!import_duration(import, statement, statement_word(statement, 1), INTERVAL_MAX_MS, &ms))
        return 1000;
    return MAX((ms + unit / 2) / unit, 1) * unit;
}

/* With keepalived's defaults, of which some follow from `state`. */
static struct vrrp_options read_options(const struct merger *merger,
                                        const struct statement *instance, enum family family)
{
    struct import *import = merger->import;
    bool starts_as_master = !strcmp(statement_word(statement_take(instance, "state"), 1), "MASTER");
    struct statement *preempt = statement_take(instance, "preempt nopreempt");
    struct vrrp_options options = {
        .priority = starts_as_master ? OWNER_PRIORITY : 100,
        .version = merger->default_version,
        .preempt = starts_as_master || !is_one_of(statement_word(preempt, 0), "nopreempt"),
    };

    read_number(import, statement_take(instance, "priority"), 1, OWNER_PRIORITY, &options.priority);
    if (options.priority == OWNER_PRIORITY) {
        note(import, instance->line, "priority 255 becomes 254, which is the most");
        options.priority--;
    }
    read_number(import, statement_take(instance, "version"), 2, 3, &options.version);
    if (family == IPV6)
        options.version = 3;
    options.interval_ms = read_interval(import, instance, options.version);
    read_password(import, instance, options.version == 2 && !merger->strict, &options);
    return options;
}

static bool are_in_one_group(const struct import *import, const struct statement *a,
                             const struct statement *b)
{
    uint32_t group = named_find(import, GROUP_OF, statement_word(a, 1));

    return group != INDEX_NONE && group == named_find(import, GROUP_OF, statement_word(b, 1));
}

static void merge_options(struct merger *merger, const struct statement *instance,
                          struct vrrp_options own, enum family family)
{
    struct import *import = merger->import;
    struct vrrp_options *options = &import->config->vrrp.options;
    bool is_first_ipv4 = family == IPV4 && !merger->has_ipv4;
    const char *differs = own.priority != options->priority         ? "priority"
                          : own.preempt != options->preempt         ? "preemption"
                          : own.interval_ms != options->interval_ms ? "interval"
                          : family == IPV6 || is_first_ipv4         ? NULL
                          : own.version != options->version         ? "version"
                          : memcmp(own.password, options->password, sizeof(own.password)) != 0
                              ? "password"
                              : NULL;

    merger->has_ipv4 |= family == IPV4;
    if (!merger->first) {
        merger->first = instance;
        *options = own;
        return;
    }
    if (is_first_ipv4) {
        options->version = own.version;
        options->interval_ms = own.interval_ms;
        memcpy(options->password, own.password, sizeof(own.password));
    }
    if (differs)
        note(import, instance->line,
             "weir has one %s for all instances, and this one's differs from %s's", differs,
             quote(statement_word(merger->first, 1)).text);
    if (!are_in_one_group(import, merger->first, instance))
        note(import, instance->line, "one role covers the node, so this instance now moves with %s",
             quote(statement_word(merger->first, 1)).text);
}

static void convert_instance(struct merger *merger, struct statement *instance)
{
    struct import *import = merger->import;
    const char *interface = statement_word(statement_take(instance, "interface"), 1);
    uint32_t id;

    instance->used = true;
    if (!number_parse(statement_word(statement_take(instance, "virtual_router_id"), 1), 1,
                      UINT8_MAX, &id) ||
        !port_for(import, interface)) {
        import_skip(import, instance, "it needs a virtual_router_id and an interface");
        return;
    }

    enum family family = add_addresses(import, instance, interface, "virtual_ipaddress");

    if (family == FAMILIES) {
        import_skip(import, instance, "it has no virtual_ipaddress");
        return;
    }
    if (add_addresses(import, instance, interface, "virtual_ipaddress_excluded") != FAMILIES)
        note(import, instance->line,
             "virtual_ipaddress_excluded joins virtual-addresses, which adverts list; beside "
             "keepalived, both may be master for a moment until weir repeats keepalived's list");

    struct imported_port *port = port_for(import, interface);
    struct vrrp_options options = read_options(merger, instance, family);

    if (port->ids[family])
        note(import, instance->line,
             "a port has one id for a family, so these addresses join id %u", port->ids[family]);
    else
        port->ids[family] = id;
    options.id = id;
    merge_options(merger, instance, options, family);
    add_peers(import, instance, port, family);
}

static void read_group(struct import *import, struct statement *group, uint32_t number)
{
    struct statement *members = statement_take(group, "group");

    group->used = true;
    for (size_t i = 0; members && i < members->children.count; i++) {
        struct statement *line = members->children.items[i];

        line->used = true;
        for (size_t j = 0; j < line->words.count; j++)
            named_add(import, GROUP_OF, statement_word(line, j), number);
    }
}

void convert_vrrp(struct import *import)
{
    struct merger merger = {import, .default_version = 2};
    __typeof__(import->root.children) *top = &import->root.children;

    for (size_t i = 0; i < top->count; i++) {
        if (is_one_of(statement_word(top->items[i], 0), "vrrp_sync_group"))
            read_group(import, top->items[i], i);
        if (!is_one_of(statement_word(top->items[i], 0), "global_defs"))
            continue;
        merger.strict |= has_child(top->items[i], "vrrp_strict");
        read_number(import, statement_take(top->items[i], "vrrp_version"), 2, 3,
                    &merger.default_version);
    }
    for (size_t i = 0; i < top->count && !import->refusal.cause; i++)
        if (is_one_of(statement_word(top->items[i], 0), "vrrp_instance"))
            convert_instance(&merger, top->items[i]);
}
