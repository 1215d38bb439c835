/* Parses rtnetlink's route messages: their prefix, their type and their next hops. */
#include "route_message.h"

#include <string.h>

#include "io/os/netlink.h"

struct attributes {
    const struct nlattr *of[RTA_MAX + 1];
};

static int note_attribute(const struct nlattr *attribute, void *context)
{
    struct attributes *attributes = context;

    if (mnl_attr_get_type(attribute) <= RTA_MAX)
        attributes->of[mnl_attr_get_type(attribute)] = attribute;
    return MNL_CB_OK;
}

static void read_attributes(const void *start, size_t size, struct attributes *attributes)
{
    *attributes = (struct attributes){0};
    mnl_attr_parse_payload(start, size, note_attribute, attributes);
}

static uint32_t number_of(const struct nlattr *attribute, uint32_t absent)
{
    return attribute && mnl_attr_get_payload_len(attribute) == sizeof(uint32_t)
               ? mnl_attr_get_u32(attribute)
               : absent;
}

/* An IPv6 address that looks like IPv4 is refused, as it is in packets. */
static bool read_addr(const void *bytes, size_t size, unsigned linux_family, struct addr *addr)
{
    enum family family = linux_family == AF_INET ? IPV4 : IPV6;

    if ((linux_family != AF_INET && linux_family != AF_INET6) || size != addr_size(family))
        return false;
    *addr = addr_from_ipv4(0);
    memcpy(addr->bytes + sizeof(*addr) - size, bytes, size);
    return addr_family(addr) == family;
}

static bool read_addr_attribute(const struct nlattr *attribute, unsigned family, struct addr *addr)
{
    return read_addr(mnl_attr_get_payload(attribute), mnl_attr_get_payload_len(attribute), family,
                     addr);
}

static bool read_prefix(const struct rtmsg *header, const struct nlattr *dst, struct prefix *to)
{
    unsigned length = header->rtm_dst_len + (header->rtm_family == AF_INET ? IPV4_MAPPED_BITS : 0);
    struct addr addr = header->rtm_family == AF_INET ? addr_from_ipv4(0) : (struct addr){0};

    if (length > 128 ||
        (dst ? !read_addr_attribute(dst, header->rtm_family, &addr) : header->rtm_dst_len != 0))
        return false;
    *to = (struct prefix){addr_masked(&addr, length), length};
    return !addr_is_link_local(&to->addr);
}

/* RTA_VIA names a gateway of the other family (RFC 8950). */
static bool read_gateway(const struct attributes *attributes, unsigned family, struct addr *via)
{
    const struct nlattr *same = attributes->of[RTA_GATEWAY], *other = attributes->of[RTA_VIA];
    size_t size = other ? mnl_attr_get_payload_len(other) : 0;
    const struct rtvia *named = other ? mnl_attr_get_payload(other) : NULL;

    if (same)
        return read_addr_attribute(same, family, via) && addr_is_unicast(via);
    return !other ||
           (size > sizeof(*named) &&
            read_addr(named->rtvia_addr, size - sizeof(*named), named->rtvia_family, via) &&
            addr_is_unicast(via));
}

unsigned route_source_port(const struct route_source *source, unsigned interface)
{
    for (unsigned port = 0; interface && port < source->port_count; port++)
        if (source->interfaces[port] == interface)
            return port;
    return PORTS_MAX;
}

struct reading {
    const struct route_source *source;
    unsigned family;
    struct route_change *change;
    const char *cause; /* of the last path that was left out */
    bool has_too_many;
};

static void add_path(struct reading *reading, const struct attributes *attributes,
                     unsigned interface, unsigned weight)
{
    struct route path = {.port = route_source_port(reading->source, interface), .weight = weight};

    if (path.port == PORTS_MAX)
        reading->cause = "it leads through no host interface of weir's";
    else if (attributes->of[RTA_ENCAP])
        reading->cause = "it has an encapsulation";
    else if (!read_gateway(attributes, reading->family, &path.via))
        reading->cause = "its gateway is no unicast address";
    else if (reading->change->count == ROUTE_PATHS_MAX)
        reading->has_too_many = true;
    else
        reading->change->paths[reading->change->count++] = path;
}

static void add_paths(struct reading *reading, const struct nlattr *multipath)
{
    const char *at = mnl_attr_get_payload(multipath);

    for (size_t left = mnl_attr_get_payload_len(multipath); left >= sizeof(struct rtnexthop);) {
        const struct rtnexthop *hop = (const struct rtnexthop *)at;
        struct attributes attributes;

        if (hop->rtnh_len < sizeof(*hop) || hop->rtnh_len > left || hop->rtnh_len % RTNH_ALIGNTO)
            return;
        read_attributes(hop + 1, hop->rtnh_len - sizeof(*hop), &attributes);
        add_path(reading, &attributes, hop->rtnh_ifindex, hop->rtnh_hops + 1);
        at += hop->rtnh_len;
        left -= hop->rtnh_len;
    }
}

static void read_unicast(struct reading *reading, const struct attributes *attributes)
{
    if (attributes->of[RTA_MULTIPATH])
        add_paths(reading, attributes->of[RTA_MULTIPATH]);
    else if (attributes->of[RTA_NH_ID] && !attributes->of[RTA_OIF])
        reading->cause = "its next hops are hidden; set net.ipv4.nexthop_compat_mode to 1";
    else
        add_path(reading, attributes, number_of(attributes->of[RTA_OIF], 0), 1);
    if (reading->has_too_many) {
        reading->change->count = 0;
        reading->cause = "it has more than the limit of 64 paths";
    }
}

static bool read_kind(unsigned type, enum route_kind *kind)
{
    static const uint8_t types[] = {[ROUTE_UNICAST] = RTN_UNICAST,
                                    [ROUTE_BLACKHOLE] = RTN_BLACKHOLE,
                                    [ROUTE_UNREACHABLE] = RTN_UNREACHABLE,
                                    [ROUTE_PROHIBIT] = RTN_PROHIBIT,
                                    [ROUTE_THROW] = RTN_THROW};

    for (*kind = 0; *kind < sizeof(types); ++*kind)
        if (types[*kind] == type)
            return true;
    return false;
}

static enum route_edit edit_of(const struct nlmsghdr *message)
{
    if (message->nlmsg_type == RTM_DELROUTE)
        return ROUTE_REMOVE;
    if (message->nlmsg_flags & NLM_F_MULTI)
        return ROUTE_LISTED;
    if (message->nlmsg_flags & NLM_F_REPLACE)
        return ROUTE_REPLACE;
    return message->nlmsg_flags & NLM_F_APPEND ? ROUTE_APPEND : ROUTE_PREPEND;
}

/* weir gives the host such routes, and must not learn them back from the main table. */
static bool is_for_host(const struct attributes *attributes, uint32_t metric)
{
    return is_host_route_metric(metric, number_of(attributes->of[RTA_OIF], 0)) &&
           !attributes->of[RTA_GATEWAY] && attributes->of[RTA_PREFSRC];
}

bool route_message_read(const struct nlmsghdr *message, const struct route_source *source,
                        struct route_change *change, const char **cause)
{
    const struct rtmsg *header = mnl_nlmsg_get_payload(message);
    size_t size = mnl_nlmsg_get_payload_len(message);
    struct attributes attributes;
    enum route_kind kind;

    if (size < sizeof(*header) || (header->rtm_family != AF_INET && header->rtm_family != AF_INET6))
        return false;
    read_attributes(header + 1, size - sizeof(*header), &attributes);
    change->edit = edit_of(message);
    change->metric = number_of(attributes.of[RTA_PRIORITY], 0);
    change->count = 0;
    if (number_of(attributes.of[RTA_TABLE], header->rtm_table) != source->table ||
        header->rtm_flags & RTM_F_CLONED || !read_kind(header->rtm_type, &kind) ||
        !read_prefix(header, attributes.of[RTA_DST], &change->to) ||
        is_for_host(&attributes, change->metric))
        return false;

    struct reading reading = {source, header->rtm_family, change, "it has no next hop", false};

    if (header->rtm_src_len || header->rtm_tos) {
        /* It stands beside the prefix's other routes, so it must replace none. */
        change->edit = change->edit == ROUTE_REPLACE ? ROUTE_APPEND : change->edit;
        reading.cause = "it is for one source or type of service";
    } else if (kind == ROUTE_UNICAST) {
        read_unicast(&reading, &attributes);
    } else {
        change->paths[change->count++] = (struct route){.weight = 1, .kind = kind};
    }
    *cause = change->count ? NULL : reading.cause;
    return true;
}
