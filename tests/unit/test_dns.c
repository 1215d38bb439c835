/* Names in a configuration, the backends that their records give, and reading replies. */
#include "weir/config/digest.h"
#include "weir/config/resolved.h"

#include "control/dns/reply.h"
#include "loading.h"

#define WEB(rest) NETWORK "services:\n  web: {listen: 192.0.2.1:80, pool: local, " rest "}\n"

TEST(a_bad_name_is_refused_once_with_its_cause)
{
    static const char *const rows[][2] = {
        {WEB("backends: [{dns: a..b}]"), "is not a name"},
        {WEB("backends: [{dns: 'http://app:80'}]"), "is not a name"},
        {WEB("backends: [{dns: 'app:0'}]"), "is not a name"},
        {WEB("backends: [{dns: 10.0.0.256}]"), "is not a name"},
        {WEB("backends: [{dns: '10.0.0.5:80'}]"), "is an address"},
        {WEB("backends: [{dns: }]"), "needs \"dns\""},
        {WEB("backends: [{dns: app, address: 10.0.0.5}]"), "unknown key \"address\""},
        {WEB("backends: [{dns: app}, {dns: APP}]"), "duplicate backend app"},
        {WEB("backends: [app.internal]"), "write a name as {dns: \"app.internal\"}"},
        {WEB("mode: dsr, backends: {dns: 'app:81'}"), "app:81: only fullnat and dnat"},
        {NETWORK "resolvers: [dns.internal]", "is not a unicast IP address"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct diagnostics found = {0};

        assert_null(config_load_text("f", rows[i][0], strlen(rows[i][0]), &found));
        assert_contains(found.errors.items[0], rows[i][1]);
        assert_int_equal(found.errors.count, 1);
        diagnostics_free(&found);
    }
}

static void add_record(struct config *config, size_t name, const char *address, uint64_t left_ms)
{
    *APPEND(config->services.items[0].dns_backends.items[name].records) =
        (struct dns_record){{addr_of(address), 80}, .left_ms = left_ms};
}

TEST(records_become_backends_that_no_file_difference_or_digest_shows)
{
    struct config *file =
        load(WEB("backends: [{dns: 'a:80'}, 10.0.0.5:80, {dns: 'b:80', weight: 7}]"));
    struct config *config = config_copy(file);

    add_record(config, 0, "10.0.0.5", 0);
    add_record(config, 0, "10.0.0.6", 1);
    add_record(config, 0, "10.0.0.7", 1);
    add_record(config, 0, "fd00::5", 0);
    add_record(config, 1, "10.0.0.6", 0);
    config_resolve(config);
    config_resolve(config);

    const struct config_service *web = config->services.items;
    struct config_digest digests[] = {config_digest(file), config_digest(config)};
    char *texts[] = {config_dump(file), config_dump(config)};
    struct config *again = load(texts[1]);

    assert_int_equal(web->backends.count, 3);
    assert_true(web->backends.items[1].weight == 7 && !web->backends.items[1].drain);
    assert_true(web->backends.items[2].left_ms && web->backends.items[2].drain);
    assert_true(config_equal(file, config) && config_equal(file, again));
    assert_memory_equal(&digests[0], &digests[1], sizeof(*digests));
    assert_string_equal(texts[0], texts[1]);
    again->services.items[0].dns_backends.items[1].settings.weight++;
    assert_false(config_equal(file, again));
    free(texts[0]);
    free(texts[1]);
    config_free(again);
    config_free(config);
    config_free(file);
}

TEST(a_reply_is_read_whole_or_not_at_all)
{
    static const char bytes[] =
        "\0\0\x81\x80\0\1\0\2\0\0\0\1\2_s\4test\0\0\x21\0\1"
        "\xc0\x0c\0\x21\0\1\0\0\0\x3c\0\x0a\0\x0a\0\5\0\x50\1H\xc0\x0f" /* 10 5 80 H.test */
        "\xc0\x0c\0\x21\0\1\0\0\0\x3c\0\x07\0\0\0\0\0\x50\0"            /* no service */
        "\1h\xc0\x0f\0\1\0\1\0\0\0\x1e\0\4\x0a\0\0\5";
    struct reply reply;

    for (size_t size = 0; size < sizeof(bytes) - 1; size++) {
        assert_false(reply_parse((const uint8_t *)bytes, size, &reply));
        reply_free(&reply);
    }
    assert_true(reply_parse((const uint8_t *)bytes, sizeof(bytes) - 1, &reply));
    assert_true(reply.ttl == 30 && reply.targets.count == 1 && reply.glue.count == 1);

    const struct srv_target *target = reply.targets.items;

    assert_true(target->priority == 10 && target->weight == 5 && target->port == 80);
    assert_string_equal(target->host, "h.test");
    assert_true(addr_equal(&reply.glue.items[0].addr, ADDR("10.0.0.5")));
    reply_free(&reply);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_name_is_refused_once_with_its_cause),
        cmocka_unit_test(records_become_backends_that_no_file_difference_or_digest_shows),
        cmocka_unit_test(a_reply_is_read_whole_or_not_at_all),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
