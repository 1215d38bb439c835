/* JSON-RPC requests, notifications and batches, good and bad. */
#include <stdlib.h>
#include <string.h>

#include "control/rpc/call.h"
#include "unit.h"

#define REQUEST(rest) "{\"jsonrpc\":\"2.0\",\"id\":7," rest "}"

static struct rpc_message parse(const char *line)
{
    return rpc_message_parse(line, strlen(line));
}

static int code_of(const struct call *call)
{
    return (int)json_integer_value(json_object_get(call->error, "code"));
}

static void assert_response(struct call *call, const char *expected)
{
    char *text = call_finish(call);

    assert_string_equal(text, expected);
    free(text);
}

TEST(each_kind_of_bad_request_has_its_code)
{
    static const struct {
        const char *line;
        int code;
    } rows[] = {
        {"{", RPC_PARSE_ERROR},
        {"\xff\xfe", RPC_PARSE_ERROR},
        {REQUEST("\"method\":\"stats\",\"method\":\"reload\""), RPC_PARSE_ERROR},
        {REQUEST("\"method\":\"stats\\u0000x\""), RPC_PARSE_ERROR},
        {"7", RPC_INVALID_REQUEST},
        {"[]", RPC_INVALID_REQUEST},
        {"{\"method\":\"stats\"}", RPC_INVALID_REQUEST},
        {"{\"jsonrpc\":\"2.0\",\"method\":\"stats\",\"id\":[]}", RPC_INVALID_REQUEST},
        {REQUEST("\"method\":1"), RPC_INVALID_REQUEST},
        {REQUEST("\"method\":\"stats\",\"params\":1"), RPC_INVALID_REQUEST},
        {REQUEST("\"method\":\"nothing\""), RPC_METHOD_NOT_FOUND},
        {REQUEST("\"method\":\"flows\",\"params\":[1]"), RPC_INVALID_PARAMS},
        {REQUEST("\"method\":\"flows\",\"params\":{\"limit\":-1}"), RPC_INVALID_PARAMS},
        {REQUEST("\"method\":\"flows\",\"params\":{\"limit\":\"1\"}"), RPC_INVALID_PARAMS},
        {REQUEST("\"method\":\"flows.flush\",\"params\":{\"servce\":\"a\"}"), RPC_INVALID_PARAMS},
        {REQUEST("\"method\":\"flows.flush\",\"params\":{\"service\":null}"), RPC_INVALID_PARAMS},
        {REQUEST("\"method\":\"service.remove\""), RPC_INVALID_PARAMS},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        struct rpc_message message = parse(rows[i].line);

        assert_int_equal(message.count, 1);
        assert_non_null(message.calls->id);
        if (code_of(message.calls) != rows[i].code)
            fail_msg("%s gave %d", rows[i].line, code_of(message.calls));
        rpc_message_free(&message);
    }
}

TEST(a_valid_request_waits_for_its_handler)
{
    struct rpc_message message = parse(REQUEST("\"method\":\"flows\",\"params\":{\"limit\":3}"));
    struct call *call = message.calls;

    assert_false(call_is_done(call));
    assert_int_equal(call->command->id, COMMAND_flows);
    assert_int_equal(call_number(call, "limit", 9), 3);
    assert_int_equal(call_number(call, "worker", 9), 9);
    call->result = json_object();
    assert_response(call, "{\"jsonrpc\":\"2.0\",\"id\":7,\"result\":{}}");
    rpc_message_free(&message);
}

TEST(a_notification_gets_no_response_even_when_it_fails)
{
    struct rpc_message message = parse("{\"jsonrpc\":\"2.0\",\"method\":\"nothing\"}");

    assert_true(call_is_done(message.calls));
    assert_null(call_finish(message.calls));
    rpc_message_free(&message);
}

TEST(a_bad_member_of_a_batch_fails_alone)
{
    struct rpc_message message = parse("[1," REQUEST("\"method\":\"stats\",\"params\":[]") "]");

    assert_true(message.batch);
    assert_int_equal(message.count, 2);
    assert_int_equal(code_of(&message.calls[0]), RPC_INVALID_REQUEST);
    assert_false(call_is_done(&message.calls[1]));
    rpc_message_free(&message);
}

TEST(a_cause_that_is_not_utf8_still_arrives)
{
    struct rpc_message message = parse(REQUEST("\"method\":\"reload\""));

    call_refuse(message.calls, REFUSAL_BUSY, "caf\xc3\xa9 caf\xe9 \xe2\x82");
    assert_response(message.calls, "{\"jsonrpc\":\"2.0\",\"id\":7,\"error\":{\"code\":-32000,"
                                   "\"message\":\"caf\xc3\xa9 caf? ??\","
                                   "\"data\":{\"reason\":\"busy\"}}}");
    rpc_message_free(&message);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_kind_of_bad_request_has_its_code),
        cmocka_unit_test(a_valid_request_waits_for_its_handler),
        cmocka_unit_test(a_notification_gets_no_response_even_when_it_fails),
        cmocka_unit_test(a_bad_member_of_a_batch_fails_alone),
        cmocka_unit_test(a_cause_that_is_not_utf8_still_arrives),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
