/*
 * Any bytes as a NAT log give an answer that depends neither on how they are cut nor on a second
 * copy. So they do as a history of rules. Any short text is a time, or is refused with a cause.
 */
#include "weir/natlog/lookup.h"
#include "weir/natlog/rule_history.h"

#include "mutate_text.h"
#include "promises.h"

/* 2026-05-01T12:03:00Z */
#define ASKED_MS UINT64_C(1777636980000)

static struct lookup_answer answer_of(const char *log, size_t size, size_t cut, unsigned copies)
{
    struct lookup_query query = {.when = {ASKED_MS, ASKED_MS + 60000}};
    struct error error;

    endpoint_parse("203.0.113.99:40000", &query.public);

    struct history *history = history_create(&query);

    while (copies--)
        REQUIRE(history_feed(history, log, cut, &error) &&
                    history_feed(history, log + cut, size - cut, &error) &&
                    history_end_file(history, 0, &error),
                "%s", error.text);

    struct lookup_answer answer = history_answer(history);

    history_free(history);
    for (size_t i = 0; i < answer.holdings.count; i++) {
        const struct holding *holding = &answer.holdings.items[i];

        REQUIRE(port_range_has(holding->ports, query.public.port) &&
                    holding->sure.from < query.when.to &&
                    (answer.doubt.text[0] || holding->sure.to > query.when.from),
                "holding %zu is no answer", i);
    }
    return answer;
}

static void try_as_time(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    struct error error = {""};
    struct period period;

    REQUIRE(when_parse(text, ASKED_MS, &period, &error) ? period.from < period.to : error.text[0],
            "%s", text);
    free(text);
}

static void try_as_rule_history(const char *text, size_t size)
{
    struct rules_then then = {.asked = {ASKED_MS, ASKED_MS + 60000}};
    struct endpoint public;
    struct port_block block;

    endpoint_parse("203.0.113.99:40000", &public);
    rule_history_feed(&then, text, size, ASKED_MS + 90000);

    bool sure = rules_then_are_sure(&then);

    rule_history_feed(&then, text, size, ASKED_MS + 90000);
    REQUIRE(sure == rules_then_are_sure(&then), "a second copy has changed its certainty");
    REQUIRE(!fixed_rules_find(then.rules, &public, &block) ||
                port_range_has(block.ports, public.port),
            "the block is no answer");
    fixed_rules_find_range(then.rules, &public.addr, &block);
    json_decref(then.rules);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct lookup_answer once = answer_of((const char *)data, size, 0, 1);
    struct lookup_answer twice = answer_of((const char *)data, size, size / 3, 2);

    REQUIRE(once.holdings.count == twice.holdings.count &&
                !once.doubt.text[0] == !twice.doubt.text[0],
            "\"%s\" has become \"%s\"", once.doubt.text, twice.doubt.text);
    free(once.holdings.items);
    free(twice.holdings.items);
    try_as_rule_history((const char *)data, size);
    if (size < 256)
        try_as_time(data, size);
    return 0;
}
