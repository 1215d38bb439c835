/* Compares, parses and prints addresses, prefixes, endpoints and MACs. */
#include "weir/net/address.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool prefix_overlaps(const struct prefix *a, const struct prefix *b)
{
    return prefix_contains(a, &b->addr) || prefix_contains(b, &a->addr);
}

unsigned prefix_written_length(const struct prefix *prefix)
{
    return prefix->length - (addr_family(&prefix->addr) == IPV4 ? IPV4_MAPPED_BITS : 0);
}

int addr_compare(const struct addr *a, const struct addr *b)
{
    return memcmp(a, b, sizeof(*a));
}

struct addr addr_add(const struct addr *addr, uint64_t offset)
{
    uint64_t low = be64toh(addr->halves[1]) + offset;
    uint64_t high = be64toh(addr->halves[0]) + (low < offset);

    return (struct addr){.halves = {htobe64(high), htobe64(low)}};
}

bool addr_parse(const char *text, struct addr *addr)
{
    be32 ipv4;

    if (inet_pton(AF_INET, text, &ipv4) == 1) {
        *addr = addr_from_ipv4(ipv4);
        return true;
    }
    return inet_pton(AF_INET6, text, addr) == 1 && addr_family(addr) == IPV6;
}

static bool parse_leading_addr(const char *text, size_t length, struct addr *addr)
{
    char copy[INET6_ADDRSTRLEN];

    if (length >= sizeof(copy))
        return false;
    memcpy(copy, text, length);
    copy[length] = '\0';
    return addr_parse(copy, addr);
}

static bool parse_number(const char *text, unsigned long max, unsigned long *number)
{
    char *end;

    *number = strtoul(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && *number <= max;
}

bool prefix_parse(const char *text, struct prefix *prefix)
{
    const char *slash = strchrnul(text, '/');

    *prefix = (struct prefix){.length = 128};
    if (!parse_leading_addr(text, slash - text, &prefix->addr))
        return false;
    if (!*slash)
        return true;

    unsigned skipped = addr_family(&prefix->addr) == IPV4 ? IPV4_MAPPED_BITS : 0;
    unsigned long length;

    if (!parse_number(slash + 1, 128 - skipped, &length))
        return false;
    prefix->length = skipped + length;
    return true;
}

bool endpoint_parse(const char *text, struct endpoint *endpoint)
{
    *endpoint = (struct endpoint){0};
    if (addr_parse(text, &endpoint->addr))
        return true;

    bool bracketed = *text == '[';
    const char *start = text + bracketed;
    const char *end = strchr(start, bracketed ? ']' : ':');
    unsigned long port;

    if (!end || !parse_leading_addr(start, end - start, &endpoint->addr))
        return false;
    end += bracketed;
    if (!*end)
        return true;
    if (*end != ':' || !parse_number(end + 1, UINT16_MAX, &port))
        return false;
    endpoint->port = port;
    return true;
}

bool mac_parse(const char *text, struct mac *mac)
{
    if (strlen(text) != 3 * sizeof(mac->bytes) - 1)
        return false;
    for (size_t i = 0; i < sizeof(mac->bytes); i++, text += 3) {
        if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]) ||
            (text[2] && text[2] != ':' && text[2] != '-'))
            return false;
        mac->bytes[i] = strtoul(text, NULL, 16);
    }
    return true;
}

struct text addr_text(const struct addr *addr)
{
    struct text out;

    if (addr_family(addr) == IPV4)
        inet_ntop(AF_INET, &addr->words[3], out.text, sizeof(out.text));
    else
        inet_ntop(AF_INET6, addr, out.text, sizeof(out.text));
    return out;
}

struct text prefix_text(const struct prefix *prefix)
{
    struct text out;

    snprintf(out.text, sizeof(out.text), "%.46s/%u", addr_text(&prefix->addr).text,
             prefix_written_length(prefix));
    return out;
}

struct text endpoint_text(const struct addr *addr, uint16_t port)
{
    struct text out;

    snprintf(out.text, sizeof(out.text), addr_family(addr) == IPV4 ? "%.46s:%u" : "[%.46s]:%u",
             addr_text(addr).text, port);
    return out;
}

struct text backend_text(const struct endpoint *endpoint)
{
    return endpoint->port ? endpoint_text(&endpoint->addr, endpoint->port)
                          : addr_text(&endpoint->addr);
}

struct text mac_text(const struct mac *mac)
{
    const uint8_t *b = mac->bytes;
    struct text out;

    snprintf(out.text, sizeof(out.text), "%02x:%02x:%02x:%02x:%02x:%02x", b[0], b[1], b[2], b[3],
             b[4], b[5]);
    return out;
}
