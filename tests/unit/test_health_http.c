/* How an HTTP check judges a response. */
#include <stdlib.h>
#include <string.h>

#include "control/health/probe.h"
#include "unit.h"

#define OK "HTTP/1.1 200 OK\r\n"
#define CHUNKED OK "Transfer-Encoding: chunked\r\n\r\n"
#define LACKS "the body lacks the expected text"

static const struct row {
    const char *response, *expect, *cause;
    bool needs_close;
} rows[] = {
    {OK "Content-Length: 2\r\n\r\nhi", "", "passed", false},
    {OK "content-length:9\r\n\r\nall ready", "ready", "passed", false},
    {OK "Content-Length: 4\r\n\r\nall ready", "ready", LACKS, false},
    {OK "Content-Length: 0\r\nX-State: ready\r\n\r\n", "ready", LACKS, false},
    {OK "Content-Length: -1\r\n\r\n", "", "malformed Content-Length", false},
    {"HTTP/1.0 200\nServer: old\n\nready", "ready", "passed", true},
    {OK "\r\nread", "ready", LACKS, true},
    {CHUNKED "3\r\nrea\r\nA;x=y\r\ndy to work\r\n0\r\n\r\n", "ready", "passed", false},
    {CHUNKED "1\r\na\r\n0\r\nX-State: ready\r\n\r\n", "ready", LACKS, false},
    {CHUNKED "5\r\nhello\r\n0\r\n\r\n", "5", LACKS, false},
    {CHUNKED "ready\r\n", "ready", "malformed chunk", false},
    {"HTTP/1.1 103 Hints\r\nLink: x\r\n\r\nHTTP/1.1 204 None\r\n\r\n", "", "passed", false},
    /* Sloppy servers, which pass although libcurl would refuse them. */
    {"HTTP/1.2 200 OK\r\n\r\nready", "ready", "passed", true},
    {"HTTP/1 200 OK\r\n\r\nready", "ready", "passed", true},
    {OK "Connection close\r\n\r\nready", "ready", "passed", true},
    {"HTTP/1.1 399 X\r\nContent-Length: 0\r\n\r\n", "", "passed", false},
    {"HTTP/1.1 503 Busy\r\nContent-Length: 5\r\n\r\nready", "ready", "HTTP status 503", false},
    {"SSH-2.0-OpenSSH 200\r\n", "", "the reply is not HTTP", false},
    {OK "Server: cut", "", "closed before a response", true},
    {"", "", "closed before a response", true},
};

static struct config_health settings_for(const char *expect)
{
    static struct port_range status = {200, 399};

    return (struct config_health){
        .path = "/up", .status = {&status, 1}, .expect = {(char *)expect, strlen(expect)}};
}

static void check_row(const struct row *row, size_t piece)
{
    struct config_health settings = settings_for(row->expect);
    struct http_reader *reader = http_reader_create(&settings);
    struct probe_result result = {0};
    bool over = false;

    for (const char *at = row->response; *at && !over; at += strnlen(at, piece))
        over = http_read(reader, at, strnlen(at, piece), &result);
    assert_int_equal(over, !row->needs_close);
    assert_true(over || http_read(reader, "", 0, &result));
    assert_string_equal(result.cause, row->cause);
    assert_int_equal(result.outcome,
                     strcmp(row->cause, "passed") ? OUTCOME_FAILED : OUTCOME_PASSED);
    http_reader_free(reader);
}

TEST(responses_are_judged_alike_in_pieces_of_any_size)
{
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        for (size_t piece = 1; piece < 100; piece++)
            check_row(&rows[i], piece);
}

static void assert_endless(const char *start, const char *cause)
{
    struct config_health settings = settings_for("ready");
    struct http_reader *reader = http_reader_create(&settings);
    struct probe_result result = {0};
    char filler[1024];

    memset(filler, 'x', sizeof(filler));
    http_read(reader, start, strlen(start), &result);
    for (unsigned count = 0; !http_read(reader, filler, sizeof(filler), &result); count++)
        assert_in_range(count, 0, 1024);
    assert_string_equal(result.cause, cause);
    http_reader_free(reader);
}

TEST(endless_responses_are_cut_off)
{
    assert_endless(OK, "a line of the response is over 16 KiB");
    assert_endless(OK "\r\n", "the first MiB of the response lacks the expected text");
}

TEST(a_long_line_fails_however_it_arrives)
{
    char *response = xasprintf(OK "X: %*s\r\n\r\n", 16 << 10, "");

    for (size_t piece = 100; piece < 50000; piece *= 2)
        check_row(&(struct row){response, "", "a line of the response is over 16 KiB", false},
                  piece);
    free(response);
}

TEST(the_host_defaults_to_the_backend)
{
    struct config_health settings = settings_for("");
    char *request = http_request(&settings, &(struct endpoint){addr_of("2001:db8::1"), 8080});

    assert_ptr_equal(strstr(request, "GET /up HTTP/1.1\r\nHost: [2001:db8::1]:8080\r\n"), request);
    free(request);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(responses_are_judged_alike_in_pieces_of_any_size),
        cmocka_unit_test(endless_responses_are_cut_off),
        cmocka_unit_test(a_long_line_fails_however_it_arrives),
        cmocka_unit_test(the_host_defaults_to_the_backend),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
