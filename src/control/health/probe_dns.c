/* Writes a DNS check's query, and judges the reply. */
#include <ares.h>
#include <arpa/nameser.h>
#include <netdb.h>
#include <string.h>

#include "weir/base/alloc.h"

#include "probe.h"

bool dns_ask(struct dialogue *dialogue)
{
#define X(name, number) number,
    static const int numbers[] = {QUERY_TYPES(X)};
#undef X
    const struct config_health *settings = dialogue->settings;
    unsigned char *query;
    uint16_t id;
    int size;

    evutil_secure_rng_get_bytes(&id, sizeof(id));
    if (ares_create_query(settings->name ? settings->name : ".", ns_c_in, numbers[settings->record],
                          id, true, &query, &size, 0) != ARES_SUCCESS)
        return false;
    dialogue_say(dialogue, query, size);
    ares_free_string(query);
    return true;
}

static bool has_address(const struct config_health *settings, const unsigned char *reply, int size)
{
    bool is_ipv4 = settings->record == QUERY_A, found = false;
    struct hostent *host = NULL;
    struct addr wanted;

    if (!addr_parse(settings->expect.data, &wanted) ||
        (is_ipv4 ? ares_parse_a_reply(reply, size, &host, NULL, NULL)
                 : ares_parse_aaaa_reply(reply, size, &host, NULL, NULL)) != ARES_SUCCESS)
        return false;

    size_t length = is_ipv4 ? NS_INADDRSZ : NS_IN6ADDRSZ;

    for (char **address = host->h_addr_list; *address; address++)
        found |= memcmp(*address, wanted.bytes + sizeof(wanted.bytes) - length, length) == 0;
    ares_free_hostent(host);
    return found;
}

static bool has_text(const struct bytes *expect, const unsigned char *reply, int size)
{
    struct ares_txt_reply *texts = NULL;
    bool found = false;

    if (ares_parse_txt_reply(reply, size, &texts) != ARES_SUCCESS)
        return false;
    for (const struct ares_txt_reply *text = texts; text; text = text->next)
        found |= memmem(text->txt, text->length, expect->data, expect->size) != NULL;
    ares_free_data(texts);
    return found;
}

static bool refuse_code(struct probe_result *result, unsigned code)
{
    static const char *const names[] = {[ns_r_formerr] = "FORMERR",
                                        [ns_r_servfail] = "SERVFAIL",
                                        [ns_r_nxdomain] = "NXDOMAIN",
                                        [ns_r_notimpl] = "NOTIMP",
                                        [ns_r_refused] = "REFUSED"};

    return code < ARRAY_SIZE(names)
               ? probe_conclude(result, OUTCOME_FAILED, "DNS status %s", names[code])
               : probe_conclude(result, OUTCOME_FAILED, "DNS status %u", code);
}

bool dns_read(struct dialogue *dialogue, const char *data, size_t size, struct probe_result *result)
{
    const struct config_health *settings = dialogue->settings;
    const unsigned char *reply = (const unsigned char *)data;
    HEADER header;

    /* What does not answer our query is passed over, as a resolver would. */
    if (size < sizeof(header) || memcmp(data, dialogue->request.data, NS_INT16SZ) != 0)
        return false;
    memcpy(&header, data, sizeof(header));
    if (!header.qr)
        return false;

    /* A server that is not there for the root has shown that it works by saying so. */
    bool declines =
        !settings->name && (header.rcode == ns_r_refused || header.rcode == ns_r_nxdomain);

    if (header.rcode != ns_r_noerror && !declines)
        return refuse_code(result, header.rcode);
    if (settings->expect.size &&
        !(settings->record == QUERY_TXT ? has_text(&settings->expect, reply, (int)size)
                                        : has_address(settings, reply, (int)size)))
        return probe_conclude(result, OUTCOME_FAILED, "the answer lacks the expected record");
    return probe_conclude(result, OUTCOME_PASSED, "passed");
}
