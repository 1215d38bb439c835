/* What keepalived's checkers send, and what they expect in return. */
#include <stdlib.h>
#include <string.h>

#include "weir/base/buffer.h"

#include "config/types/scalars.h"
#include "import.h"

static void add_statuses(struct import *import, struct statement *codes,
                         struct config_health *health)
{
    struct port_range range;
    struct error error;

    codes->used = true;
    for (size_t i = 1; i < codes->words.count; i++) {
        if (!import_within(import, codes->line, health->status.count + 1, STATUSES_MAX,
                           "status codes"))
            break;
        if (value_parse(NULL, &status_range_type, statement_word(codes, i), &range, &error))
            *APPEND(health->status) = range;
        else
            import_skip(import, codes, error.text);
    }
}

/* Unlike most settings, these add up over several lines. */
static void convert_statuses(struct import *import, const struct statement *url,
                             struct config_health *health)
{
    health->status.count = 0;
    for (size_t i = 0; i < url->children.count; i++) {
        if (is_one_of(statement_word(url->children.items[i], 0), "status_code"))
            add_statuses(import, url->children.items[i], health);
    }
    if (!health->status.count)
        *APPEND(health->status) = (struct port_range){200, 299};
}

static bool is_literal(const char *regex)
{
    return !regex[strcspn(regex, "\\^$.|?*+()[]{}")];
}

static void convert_url(struct import *import, struct statement *url, struct config_health *health)
{
    struct statement *path = statement_take(url, "path"), *regex = statement_take(url, "regex");

    url->used = true;
    if (!path)
        note(import, url->line, "keepalived ignores a url without a path, but weir will ask for /");
    import_carry(import, path, &health_type, health, "path");
    import_carry(import, statement_take(url, "virtualhost"), &health_type, health, "host");
    convert_statuses(import, url, health);
    if (regex && is_literal(statement_word(regex, 1)) &&
        !has_child(url, "regex_no_match regex_options"))
        import_carry(import, regex, &health_type, health, "expect");
    else if (regex)
        import_skip(import, regex, "health.expect takes plain text, so only the status counts");
}

void convert_http_probe(struct import *import, const struct statement *checker,
                        struct config_health *health)
{
    struct statement *chosen = NULL, *version = statement_take(checker, "http_protocol");

    for (size_t i = checker->children.count; i--;) {
        struct statement *url = checker->children.items[i];

        if (is_one_of(statement_word(url, 0), "url") && (!chosen || has_child(url, "path")))
            chosen = url;
    }
    if (chosen)
        convert_url(import, chosen, health);
    if (version && !is_one_of(statement_word(version, 1), "1.1"))
        import_skip(import, version, "weir asks in HTTP/1.1");
    /* weir always sends the name. */
    statement_take(checker, "enable_sni");
}

/* In keepalived's hexadecimal, a digit that is left over at the end of a word is a byte. */
static void convert_hex(struct import *import, struct statement *statement,
                        struct config_health *health, const char *key)
{
    struct buffer hex;

    if (!*statement_word(statement, 1))
        return;
    buffer_open(&hex);
    fputs("hex:", hex.out);
    for (size_t i = 1; i < statement->words.count; i++) {
        const char *digits = statement_word(statement, i);
        size_t paired = strlen(digits) / 2 * 2;

        fprintf(hex.out, "%.*s%s%s", (int)paired, digits, digits[paired] ? "0" : "",
                digits + paired);
    }

    char *text = buffer_close(&hex);

    import_set(import, statement, &health_type, health, key, text);
    free(text);
}

void convert_udp_probe(struct import *import, const struct statement *checker,
                       struct config_health *health)
{
    convert_hex(import, statement_take(checker, "payload"), health, "send");
    convert_hex(import, statement_take(checker, "require_reply"), health, "expect");
    if (!health->send.size)
        note(import, checker->line,
             "without a payload keepalived sends filler, and weir an empty datagram; see "
             "health.send");
}

void convert_dns_probe(struct import *import, const struct statement *checker,
                       struct config_health *health)
{
    struct statement *name = statement_take(checker, "name"),
                     *type = statement_take(checker, "type");

    health->record = QUERY_SOA;
    if (is_one_of(statement_word(type, 1), "A NS CNAME SOA MX TXT AAAA RRSIG DNSKEY"))
        import_carry(import, type, &health_type, health, "record");
    else if (type)
        import_skip(import, type, "keepalived does not know it either, and asks for the SOA");
    import_carry(import, name, &health_type, health, "name");
    /* With a name, even the root's, only NOERROR passes, as in keepalived. */
    if (!health->name)
        health->name = xstrdup(".");
}

void convert_smtp_probe(struct import *import, const struct statement *checker,
                        struct config_health *health)
{
    import_carry(import, statement_take(checker, "helo_name"), &health_type, health, "host");
}
