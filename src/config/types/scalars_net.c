/* Addresses, prefixes, ports and their ranges. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "scalars.h"

enum { POOL_IPV6_HOST_BITS = 16 };

/* Copies what stands before `separator` without the spaces around it, and gives what follows. */
static const char *split(const char *text, const char *separator, struct text *head)
{
    size_t size = separator - text;

    while (size && text[size - 1] == ' ')
        size--;
    snprintf(head->text, sizeof(head->text), "%.*s", size < sizeof(head->text) ? (int)size : 0,
             text);
    return separator + 1 + strspn(separator + 1, " ");
}

static bool require_unicast(const struct scalar *scalar, const struct addr *addr)
{
    return addr_is_unicast(addr) ||
           fail(scalar->error, "%s is a loopback, multicast, broadcast or unspecified address",
                addr_text(addr).text);
}

static bool parse_host(const struct scalar *scalar, void *value)
{
    return addr_parse(scalar->text, value) && require_unicast(scalar, value);
}

static char *format_host(const struct type *type, const struct config *config, const void *value)
{
    return xstrdup(addr_is_unset(value) ? "" : addr_text(value).text);
}

const struct type host_type = SCALAR(struct addr, host, .expects = "an IP address");

static bool parse_port_address(const struct scalar *scalar, void *value)
{
    struct prefix *prefix = value;

    return strchr(scalar->text, '/') && prefix_parse(scalar->text, prefix) &&
           require_unicast(scalar, &prefix->addr);
}

static char *format_port_address(const struct type *type, const struct config *config,
                                 const void *value)
{
    return xstrdup(prefix_text(value).text);
}

const struct type port_address_type = SCALAR(
    struct prefix, port_address, .expects = "an address with its subnet's length, as 10.0.0.1/24");

static bool parse_network(const struct scalar *scalar, void *value)
{
    struct prefix *prefix = value;

    if (!prefix_parse(scalar->text, prefix))
        return false;

    struct prefix network = {addr_masked(&prefix->addr, prefix->length), prefix->length};

    return addr_equal(&network.addr, &prefix->addr) ||
           fail(scalar->error, "%s has bits set beyond its length; did you mean %s?",
                prefix_text(prefix).text, prefix_text(&network).text);
}

static char *format_network(const struct type *type, const struct config *config, const void *value)
{
    const struct prefix *prefix = value;

    return xstrdup(prefix->length == 128 ? addr_text(&prefix->addr).text
                                         : prefix_text(prefix).text);
}

const struct type network_type =
    SCALAR(struct prefix, network, .expects = "an address or a prefix such as 10.0.0.0/24");

static void build_table(const struct node *node, void *value)
{
    struct prefix_list *list = value;
    struct prefix_entry *entries = xcalloc(list->count, sizeof(*entries));

    for (size_t i = 0; i < list->count; i++)
        entries[i].prefix = list->items[i];
    list->table = prefix_table_build(entries, list->count);
    free(entries);
}

static void share_table(void *value)
{
    prefix_table_share(((struct prefix_list *)value)->table);
}

static void release_table(void *value)
{
    prefix_table_release(((struct prefix_list *)value)->table);
}

const struct type networks_type = {
    .shape = SHAPE_LIST,
    .size = sizeof(struct prefix_list),
    .item = &network_type,
    .max = PREFIXES_MAX,
    .finish = build_table,
    .retain = share_table,
    .release = release_table,
};

static bool parse_mac(const struct scalar *scalar, void *value)
{
    struct mac *mac = value;

    if (!mac_parse(scalar->text, mac))
        return false;
    return mac_is_station(mac) ||
           fail(scalar->error, "%s is a multicast address or all zeroes", mac_text(mac).text);
}

static char *format_mac(const struct type *type, const struct config *config, const void *value)
{
    return xstrdup(mac_text(value).text);
}

const struct type mac_type =
    SCALAR(struct mac, mac, .expects = "a MAC address such as 02:00:00:00:00:01");

static bool parse_endpoint(const struct scalar *scalar, void *value)
{
    struct endpoint *endpoint = value;

    return endpoint_parse(scalar->text, endpoint) && require_unicast(scalar, &endpoint->addr);
}

static char *format_endpoint(const struct type *type, const struct config *config,
                             const void *value)
{
    const struct endpoint *endpoint = value;

    return xstrdup(endpoint->port || !addr_is_unset(&endpoint->addr) ? backend_text(endpoint).text
                                                                     : "none");
}

const struct type endpoint_type = SCALAR(
    struct endpoint, endpoint,
    .expects = "an IP address with an optional port, as 10.0.0.1:80 or \"[2001:db8::1]:80\"");

/* The kernel serves it, so loopback will do. */
static bool parse_kernel_endpoint(const struct scalar *scalar, void *value)
{
    struct endpoint *endpoint = value;

    return endpoint_parse(scalar->text, endpoint) && endpoint->port &&
           (addr_is_loopback(&endpoint->addr) || require_unicast(scalar, &endpoint->addr));
}

const struct type kernel_endpoint_type = {
    .size = sizeof(struct endpoint),
    .parse = parse_kernel_endpoint,
    .format = format_endpoint,
    .expects = "an IP address with a port, as 10.9.0.1:7400 or \"[2001:db8::1]:7400\"",
};

/* One of the kernel's, so loopback and the wildcard will do. */
static bool parse_server(const struct scalar *scalar, void *value)
{
    struct endpoint *endpoint = value;

    return endpoint_parse(scalar->text, endpoint) && endpoint->port;
}

const struct type server_type = {
    .size = sizeof(struct endpoint),
    .may_be_off = true,
    .parse = parse_server,
    .format = format_endpoint,
    .expects = "an IP address and a port, as 127.0.0.1:9480 or \"[::1]:9480\"",
};

static bool range_parse(const char *text, uint32_t min, uint32_t max, struct port_range *range)
{
    const char *dash = strchr(text, '-');
    struct text head;
    const char *tail = dash ? split(text, dash, &head) : text;
    uint32_t first, last;

    if (!number_parse(dash ? head.text : text, min, max, &first) ||
        !number_parse(tail, first, max, &last))
        return false;
    *range = (struct port_range){first, last};
    return true;
}

static bool ports_parse(const char *text, struct port_range *range)
{
    return range_parse(strcmp(text, "*") ? text : "1-65535", 1, UINT16_MAX, range);
}

static struct text range_text(const struct port_range *range)
{
    struct text out;

    if (range->first == range->last)
        snprintf(out.text, sizeof(out.text), "%u", range->first);
    else
        snprintf(out.text, sizeof(out.text), "%u-%u", range->first, range->last);
    return out;
}

static bool parse_range(const struct scalar *scalar, void *value)
{
    return range_parse(scalar->text, scalar->type->min, scalar->type->max, value);
}

static char *format_range(const struct type *type, const struct config *config, const void *value)
{
    return xstrdup(range_text(value).text);
}

const struct type port_range_type =
    SCALAR(struct port_range, range, .min = 1, .max = UINT16_MAX,
           .expects = "a port from 1 to 65535, or a rising range such as 1024-65535");
const struct type status_range_type =
    SCALAR(struct port_range, range, .min = 100, .max = 599,
           .expects = "an HTTP status from 100 to 599, or a rising range such as 200-299");
const struct type exit_status_range_type =
    SCALAR(struct port_range, range, .max = UINT8_MAX,
           .expects = "an exit status from 0 to 255, or a rising range such as 2-255");

static bool parse_listen(const struct scalar *scalar, void *value)
{
    struct listen *listen = value;
    const char *colon = strrchr(scalar->text, ':');
    struct endpoint endpoint;
    struct text head;

    if (!colon || !ports_parse(split(scalar->text, colon, &head), &listen->ports) ||
        !endpoint_parse(head.text, &endpoint) || endpoint.port ||
        (addr_family(&endpoint.addr) == IPV6 && head.text[0] != '['))
        return false;
    listen->addr = endpoint.addr;
    return require_unicast(scalar, &listen->addr);
}

static char *format_listen(const struct type *type, const struct config *config, const void *value)
{
    const struct listen *listen = value;
    bool all = listen->ports.first == 1 && listen->ports.last == UINT16_MAX;

    return xasprintf(addr_family(&listen->addr) == IPV4 ? "%s:%s" : "[%s]:%s",
                     addr_text(&listen->addr).text, all ? "*" : range_text(&listen->ports).text);
}

const struct type listen_type =
    SCALAR(struct listen, listen,
           .expects = "an IP address with a port from 1 to 65535, a range or *, as 192.0.2.1:80, "
                      "192.0.2.1:8000-8099 or \"[2001:db8::1]:*\"");

/* Gives the first address, and how many follow it. */
static bool parse_bounds(const struct scalar *scalar, struct addr *first, unsigned __int128 *more)
{
    const char *dash = strchr(scalar->text, '-');
    struct prefix prefix;
    struct text head;
    struct addr last;

    if (dash) {
        if (!addr_parse(split(scalar->text, dash, &head), &last) || !addr_parse(head.text, first))
            return false;
        *more = addr_number(&last) - addr_number(first);
        return addr_family(first) == addr_family(&last) && addr_compare(first, &last) <= 0;
    }
    if (!parse_network(scalar, &prefix))
        return false;

    int host_bits =
        MIN(128 - prefix.length, addr_family(&prefix.addr) == IPV4 ? 32 : POOL_IPV6_HOST_BITS);

    *first = prefix.addr;
    *more = (UINT64_C(1) << host_bits) - 1;
    return true;
}

static bool parse_address_range(const struct scalar *scalar, void *value)
{
    struct address_range *range = value;
    unsigned __int128 more;

    if (!parse_bounds(scalar, &range->first, &more))
        return false;
    if (more >= POOL_ADDRESSES_MAX)
        return fail(scalar->error, "%s holds more than the limit of %d addresses",
                    quote(scalar->text).text, POOL_ADDRESSES_MAX);
    range->count = (uint32_t)more + 1;

    struct addr last = addr_add(&range->first, range->count - 1);

    return require_unicast(scalar, &range->first) && require_unicast(scalar, &last);
}

static char *format_address_range(const struct type *type, const struct config *config,
                                  const void *value)
{
    const struct address_range *range = value;
    struct addr last = addr_add(&range->first, range->count - 1);
    int host_bits = __builtin_ctz(range->count);

    if (powerof2(range->count) && addr_number(&range->first) % range->count == 0 &&
        (addr_family(&last) == IPV4 || host_bits <= POOL_IPV6_HOST_BITS))
        return format_network(type, config, &(struct prefix){range->first, 128 - host_bits});
    return xasprintf("%s-%s", addr_text(&range->first).text, addr_text(&last).text);
}

const struct type address_range_type =
    SCALAR(struct address_range, address_range,
           .expects = "an address, a prefix, or a rising range such as 10.0.0.100-10.0.0.103");

static bool protocol_parse(const char *text, uint32_t *protocol)
{
    *protocol = !strcasecmp(text, "tcp") ? IPPROTO_TCP : !strcasecmp(text, "udp") ? IPPROTO_UDP : 0;
    return *protocol != 0;
}

const char *protocol_word(uint32_t protocol)
{
    return protocol == IPPROTO_TCP ? "tcp" : "udp";
}

static bool parse_protocol(const struct scalar *scalar, void *value)
{
    return protocol_parse(scalar->text, value);
}

static char *format_protocol(const struct type *type, const struct config *config,
                             const void *value)
{
    return xstrdup(protocol_word(*(const uint32_t *)value));
}

static const struct type protocol_type = SCALAR(uint32_t, protocol, .expects = "tcp or udp");
static const struct type *const protocol_list_type =
    LIST_OF(&protocol_type, .min = 1, .max = 2, .bare_if_single = true);

static bool parse_protocols(const struct scalar *scalar, void *value)
{
    uint32_t protocol;

    if (!protocol_parse(scalar->text, &protocol))
        return false;
    *(uint32_t *)value |= 1u << protocol;
    return true;
}

static bool read_protocols(struct reader *reader, const struct node *node, void *value)
{
    LIST(uint32_t) list = {0};
    bool sound = value_read(reader, protocol_list_type, "protocol", node, &list);

    for (size_t i = 0; i < list.count; i++)
        *(uint32_t *)value |= 1u << list.items[i];
    free(list.items);
    return sound;
}

static struct node *write_protocols(struct writer *writer, const void *value)
{
    uint32_t both[] = {IPPROTO_TCP, IPPROTO_UDP}, protocols = *(const uint32_t *)value;
    bool has_tcp = protocols & SERVES_TCP, has_udp = protocols & SERVES_UDP;

    return value_write(writer, protocol_list_type,
                       &(struct list){(char *)&both[!has_tcp], has_tcp + has_udp});
}

/* A set, so that the order in which a file names them is no difference. */
const struct type protocols_type = {.size = sizeof(uint32_t),
                                    .parse = parse_protocols,
                                    .read = read_protocols,
                                    .write = write_protocols};

bool protocol_ports_parse(const char *text, uint32_t *protocol, struct port_range *ports)
{
    const char *slash = strchr(text, '/');
    struct text head;
    const char *tail = slash ? split(text, slash, &head) : NULL;

    return tail && protocol_parse(head.text, protocol) && ports_parse(tail, ports);
}

char *protocol_ports_text(uint32_t protocol, const struct port_range *ports)
{
    return xasprintf("%s/%s", protocol_word(protocol), range_text(ports).text);
}

/* By the bits of link_protocol. */
static const char *const link_words[] = {"dhcp", "ra", "ospf"};

static bool parse_host_opening(const struct scalar *scalar, void *value)
{
    struct host_opening *opening = value;

    for (size_t bit = 0; bit < ARRAY_SIZE(link_words); bit++)
        if (!strcasecmp(scalar->text, link_words[bit]))
            opening->link_protocol = 1u << bit;
    return opening->link_protocol ||
           protocol_ports_parse(scalar->text, &opening->protocol, &opening->ports);
}

static char *format_host_opening(const struct type *type, const struct config *config,
                                 const void *value)
{
    const struct host_opening *opening = value;

    return opening->link_protocol ? xstrdup(link_words[__builtin_ctz(opening->link_protocol)])
                                  : protocol_ports_text(opening->protocol, &opening->ports);
}

const struct type host_opening_type = SCALAR(
    struct host_opening, host_opening,
    .expects = "a protocol and a port or range, as tcp/22 or udp/5000-5010, or dhcp, ra or ospf");
