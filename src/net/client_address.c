/* Writes PROXY protocol headers and the TOA option. */
#include "weir/net/client_address.h"

#include <stdio.h>

#include "weir/net/wire.h"

static uint8_t *put_address(uint8_t *at, const struct addr *addr)
{
    enum family family = addr_family(addr);

    return mempcpy(at, addr_wire(addr, family), addr_size(family));
}

unsigned proxy_v1_write(const struct tuple *client, uint8_t header[PROXY_HEADER_MAX])
{
    return snprintf((char *)header, PROXY_HEADER_MAX, "PROXY TCP%c %.39s %.39s %u %u\r\n",
                    tuple_family(client) == IPV4 ? '4' : '6', addr_text(&client->src).text,
                    addr_text(&client->dst).text, ntohs(client->src_port), ntohs(client->dst_port));
}

unsigned proxy_v2_write(const struct tuple *client, uint8_t header[PROXY_HEADER_MAX])
{
    static const char signature[] = "\r\n\r\n\0\r\nQUIT\n";
    enum { VERSION_2_PROXY = 0x21, TCP_OVER_IPV4 = 0x11, TCP_OVER_IPV6 = 0x21 };
    enum family family = tuple_family(client);
    uint8_t fields[] = {VERSION_2_PROXY, family == IPV4 ? TCP_OVER_IPV4 : TCP_OVER_IPV6, 0,
                        2 * (addr_size(family) + sizeof(be16))};
    uint8_t *at = mempcpy(header, signature, sizeof(signature) - 1);

    at = mempcpy(at, fields, sizeof(fields));
    at = put_address(put_address(at, &client->src), &client->dst);
    return (uint8_t *)mempcpy(at, &client->src_port, 2 * sizeof(be16)) - header;
}

unsigned toa_write(const struct tuple *client, uint8_t kind, uint8_t option[TOA_MAX])
{
    option[0] = kind;
    option[1] =
        put_address(mempcpy(option + 2, &client->src_port, sizeof(be16)), &client->src) - option;
    return option[1];
}
