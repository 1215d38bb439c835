/* Names in DNS, and the resolvers to ask for them. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "weir/config/resolved.h"

#include "scalars.h"

enum { LABEL_MAX = 63, DNS_PORT = 53 };

/* A last label of digits alone is a mistyped address. */
static bool has_sound_labels(const char *name)
{
    size_t size = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_");

    if (!size || size > LABEL_MAX || (name[size] && name[size] != '.'))
        return false;
    return name[size] && name[size + 1] ? has_sound_labels(name + size + 1)
                                        : strspn(name, "0123456789") < size;
}

bool dns_name_parse(const char *text, struct dns_name *name)
{
    size_t size = strcspn(text, ":");
    uint32_t port = 0;

    if (!size || size - (text[size - 1] == '.') > DNS_NAME_MAX ||
        (text[size] && !number_parse(text + size + 1, 1, UINT16_MAX, &port)))
        return false;
    *name = (struct dns_name){.port = port, .is_srv = *text == '_' && !port};
    for (size_t i = 0; i < size; i++)
        name->text[i] = (char)tolower((unsigned char)text[i]);
    return has_sound_labels(name->text);
}

static bool parse_dns(const struct scalar *scalar, void *value)
{
    struct dns_name name;

    if (endpoint_parse(scalar->text, &(struct endpoint){0}))
        return fail(scalar->error, "%s is an address, so write it without \"dns\"",
                    quote(scalar->text).text);
    if (!dns_name_parse(scalar->text, &name))
        return false;
    *(char **)value = name.port ? xasprintf("%s:%u", name.text, name.port) : xstrdup(name.text);
    return true;
}

const struct type dns_type =
    STRING(parse_dns, .expects = "a name with an optional port, as app.internal:8080, or an SRV "
                                 "name, as _http._tcp.app.internal, of at most 253 bytes");

static bool parse_backend_address(const struct scalar *scalar, void *value)
{
    if (endpoint_type.parse(scalar, value))
        return true;
    if (!scalar->error->text[0])
        fail(scalar->error, "%s is not %s", quote(scalar->text).text, endpoint_type.expects);
    if (dns_name_parse(scalar->text, &(struct dns_name){0}))
        fail_more(scalar->error, "; write a name as {dns: %s}", quote(scalar->text).text);
    return false;
}

static char *format_backend_address(const struct type *type, const struct config *config,
                                    const void *value)
{
    return endpoint_type.format(type, config, value);
}

const struct type backend_address_type = SCALAR(struct endpoint, backend_address);

/* The kernel reaches it, so loopback will do. */
static bool parse_resolver(const struct scalar *scalar, void *value)
{
    struct endpoint *resolver = value;

    if (!endpoint_parse(scalar->text, resolver))
        return false;
    resolver->port = resolver->port == DNS_PORT ? 0 : resolver->port;
    return addr_is_loopback(&resolver->addr) || addr_is_routable(&resolver->addr);
}

const struct type resolver_type = {
    .size = sizeof(struct endpoint),
    .parse = parse_resolver,
    .format = format_backend_address,
    .expects = "a unicast IP address with an optional port, as 10.0.0.53 or 127.0.0.1:8600",
};

struct dns_records dns_records_copy(const struct dns_records *records)
{
    struct dns_records copy = {0};

    for (size_t i = 0; i < records->count; i++)
        *APPEND(copy) = records->items[i];
    return copy;
}
