/* Reads a reply with libresolv. Debian 12's c-ares gives neither an SRV record's TTL nor glue. */
#include "reply.h"

#include <arpa/nameser.h>
#include <glib.h>
#include <string.h>

enum { SRV_FIXED_SIZE = 6 };

static bool read_address(const ns_rr *record, struct addr *addr)
{
    bool is_ipv4 = record->type == ns_t_a;

    *addr = addr_from_ipv4(0);
    if (record->rdlength != (is_ipv4 ? NS_INADDRSZ : NS_IN6ADDRSZ))
        return false;
    memcpy(addr->bytes + sizeof(*addr) - record->rdlength, record->rdata, record->rdlength);
    return true;
}

/* The target `.` says that there is no such service (RFC 2782). */
static bool read_target(const ns_msg *message, const ns_rr *record, struct reply *reply)
{
    const uint8_t *data = record->rdata;
    char host[NS_MAXDNAME];

    if (record->rdlength <= SRV_FIXED_SIZE ||
        ns_name_uncompress(ns_msg_base(*message), ns_msg_end(*message), data + SRV_FIXED_SIZE, host,
                           sizeof(host)) != record->rdlength - SRV_FIXED_SIZE)
        return false;
    if (strcmp(host, ".") != 0 && ns_get16(data + 4))
        *APPEND(reply->targets) = (struct srv_target){g_ascii_strdown(host, -1), ns_get16(data + 4),
                                                      ns_get16(data), ns_get16(data + 2)};
    return true;
}

static bool read_record(const ns_msg *message, ns_sect section, const ns_rr *record,
                        struct reply *reply)
{
    bool is_address = record->type == ns_t_a || record->type == ns_t_aaaa;

    if (record->rr_class != ns_c_in || (section == ns_s_ar && !is_address))
        return true;
    /* One with the top bit set counts as zero (RFC 2181). */
    reply->ttl = MIN(reply->ttl, record->ttl > INT32_MAX ? 0 : record->ttl);
    if (section == ns_s_ar) {
        struct glue *glue = APPEND(reply->glue);

        glue->host = g_ascii_strdown(record->name, -1);
        return read_address(record, &glue->addr);
    }
    if (is_address)
        return read_address(record, APPEND(reply->addresses));
    return record->type != ns_t_srv || read_target(message, record, reply);
}

static bool read_section(ns_msg *message, ns_sect section, struct reply *reply)
{
    ns_rr record;

    for (int i = 0; i < ns_msg_count(*message, section); i++)
        if (ns_parserr(message, section, i, &record) != 0 ||
            !read_record(message, section, &record, reply))
            return false;
    return true;
}

bool reply_parse(const uint8_t *bytes, size_t size, struct reply *reply)
{
    ns_msg message;

    *reply = (struct reply){.ttl = UINT32_MAX};
    return size <= NS_MAXMSG && ns_initparse(bytes, (int)size, &message) == 0 &&
           read_section(&message, ns_s_an, reply) &&
           (!reply->targets.count || read_section(&message, ns_s_ar, reply));
}

void reply_free(struct reply *reply)
{
    for (size_t i = 0; i < reply->targets.count; i++)
        g_free(reply->targets.items[i].host);
    for (size_t i = 0; i < reply->glue.count; i++)
        g_free(reply->glue.items[i].host);
    free(reply->addresses.items);
    free(reply->targets.items);
    free(reply->glue.items);
    *reply = (struct reply){0};
}
