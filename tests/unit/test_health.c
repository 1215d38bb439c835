/* Health checks against servers on loopback, which run on the same event loop. */
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <event2/http.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "weir/base/clock.h"

#include "compiling.h"
#include "control/health/health.h"

enum { PATIENCE_MS = 30000, MANY = 500 };

static struct world {
    struct event_base *base;
    struct health *health;
    struct rig rig;
    struct config config;
    struct config_service service;
    struct listen listen;
    struct config_backend backends[MANY];
    unsigned callbacks;
    /* The servers. */
    int fd;
    struct event *udp;
    struct evhttp *http;
    SSL_CTX *tls;
    const char *script; /* '+' or '-' for each response in turn; the last one repeats */
    char host[64], server_name[64];
} world;

static void on_changed(void *context, const uint32_t *services, size_t count)
{
    (void)context, (void)services, (void)count;
    world.callbacks++;
}

/* Binds the server's socket, makes it the only backend, and chooses the check. */
static void begin(enum health_type type, const char *address)
{
    static struct port_range status = {200, 299};
    struct sockaddr_storage name;
    int size = sizeof(name);

    world = (struct world){.base = event_base_new(), .script = "+"};
    assert_int_equal(evutil_parse_sockaddr_port(address, (struct sockaddr *)&name, &size), 0);
    world.fd =
        socket(name.ss_family, (type == HEALTH_UDP ? SOCK_DGRAM : SOCK_STREAM) | SOCK_NONBLOCK, 0);
    assert_return_code(bind(world.fd, (struct sockaddr *)&name, size), 0);
    assert_return_code(getsockname(world.fd, (struct sockaddr *)&name, (socklen_t *)&size), 0);
    world.backends[0].options.endpoint =
        (struct endpoint){addr_of(address), ntohs(((struct sockaddr_in *)&name)->sin_port)};
    world.service = (struct config_service){
        .name = "web",
        .listen = {&world.listen, 1},
        .options.protocols = SERVES_TCP,
        .pool = INDEX_NONE,
        .backends = {world.backends, 1},
        .health = {type, 5, PATIENCE_MS, .rise = 2, .fall = 3, .path = "/", .status = {&status, 1}},
    };
    world.config.services.items = &world.service;
    world.config.services.count = 1;
    world.config.cluster.node = NO_NODE;
    world.rig = (struct rig){compiler_create((struct host_facts[]){host_facts_offline()}),
                             &world.config, NULL};
    rig_compile(&world.rig, TEARDOWN_NOW);
    world.health =
        health_create(world.base, compiler_runtime(world.rig.compiler), NULL, on_changed, NULL);
}

static void end(void)
{
    health_free(world.health);
    world.rig.config = NULL;
    rig_free(&world.rig);
    if (world.udp)
        event_free(world.udp);
    if (world.http)
        evhttp_free(world.http);
    else
        close(world.fd);
    SSL_CTX_free(world.tls);
    event_base_free(world.base);
}

static const struct health_status *status_of(unsigned backend)
{
    return health_of(world.health, world.rig.snapshot->services->backends[backend].id);
}

static struct health_verdict *verdict_of(unsigned backend)
{
    return &rig_backend(&world.rig, 0, backend)->verdict;
}

static void follow(void)
{
    health_follow(world.health, &world.config, rig_compile(&world.rig, TEARDOWN_NOW));
}

#define RUN_UNTIL(condition)                                                     \
    for (uint64_t deadline = (follow(), clock_ms() + PATIENCE_MS); !(condition); \
         event_base_loop(world.base, EVLOOP_ONCE))                               \
    assert_true(clock_ms() < deadline)

static void assert_passes(void)
{
    uint64_t passes = status_of(0) ? status_of(0)->passes : 0;

    RUN_UNTIL(status_of(0)->passes > passes && !verdict_of(0)->failed);
}

static void assert_fails_with(const char *cause)
{
    RUN_UNTIL(verdict_of(0)->failed);
    assert_string_equal(status_of(0)->cause, cause);
}

static void on_request(struct evhttp_request *request, void *argument)
{
    struct evbuffer *body = evhttp_request_get_output_buffer(request);
    SSL *tls = bufferevent_openssl_get_ssl(
        evhttp_connection_get_bufferevent(evhttp_request_get_connection(request)));
    const char *name = tls ? SSL_get_servername(tls, TLSEXT_NAMETYPE_host_name) : NULL;

    (void)argument;
    snprintf(world.server_name, sizeof(world.server_name), "%s", name ? name : "");
    snprintf(world.host, sizeof(world.host), "%s",
             evhttp_find_header(evhttp_request_get_input_headers(request), "Host"));
    evbuffer_add_printf(body, "all ready");
    evhttp_send_reply(request, *world.script == '+' ? 200 : 503, "Scripted", NULL);
    world.script += world.script[1] != '\0';
}

static void serve_http(void)
{
    assert_return_code(listen(world.fd, MANY), 0);
    world.http = evhttp_new(world.base);
    evhttp_set_gencb(world.http, on_request, NULL);
    assert_int_equal(evhttp_accept_socket(world.http, world.fd), 0);
}

static struct bufferevent *accept_tls(struct event_base *base, void *argument)
{
    (void)argument;
    return bufferevent_openssl_socket_new(base, -1, SSL_new(world.tls), BUFFEREVENT_SSL_ACCEPTING,
                                          BEV_OPT_CLOSE_ON_FREE);
}

static void serve_https(void)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();

    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 60);
    X509_set_pubkey(certificate, key);
    X509_sign(certificate, key, EVP_sha256());
    world.tls = SSL_CTX_new(TLS_server_method());
    assert_true(SSL_CTX_use_certificate(world.tls, certificate));
    assert_true(SSL_CTX_use_PrivateKey(world.tls, key));
    X509_free(certificate);
    EVP_PKEY_free(key);
    serve_http();
    evhttp_set_bevcb(world.http, accept_tls, NULL);
}

static void echo_datagram(evutil_socket_t fd, short what, void *argument)
{
    struct sockaddr_storage peer;
    socklen_t peer_size = sizeof(peer);
    char data[64];
    ssize_t size = recvfrom(fd, data, sizeof(data), 0, (struct sockaddr *)&peer, &peer_size);

    (void)what;
    (void)argument;
    assert_int_equal(sendto(fd, data, size, 0, (struct sockaddr *)&peer, peer_size), size);
}

static const char *const loopbacks[] = {"127.0.0.1", "::1"};

TEST(tcp_follows_the_listener)
{
    for (size_t i = 0; i < ARRAY_SIZE(loopbacks); i++) {
        begin(HEALTH_TCP, loopbacks[i]);
        assert_fails_with("Connection refused");
        serve_http();
        assert_passes();
        assert_int_equal(world.callbacks, 2);
        end();
    }
}

TEST(the_verdict_changes_only_after_enough_results_in_a_row)
{
    begin(HEALTH_HTTP, "127.0.0.1");
    serve_http();
    world.script = "-+--+---+-++";
    RUN_UNTIL(status_of(0)->failed);
    assert_int_equal(status_of(0)->passes + status_of(0)->failures, 8);
    assert_string_equal(status_of(0)->cause, "HTTP status 503");
    RUN_UNTIL(!status_of(0)->failed);
    assert_int_equal(status_of(0)->passes + status_of(0)->failures, 12);
    end();
}

TEST(https_sends_the_host_and_reads_the_body)
{
    begin(HEALTH_HTTPS, "::1");
    serve_https();
    world.service.health.host = "shop.example:8443";
    world.service.health.expect = (struct bytes){"ready", 5};
    assert_passes();
    assert_string_equal(world.host, "shop.example:8443");
    assert_string_equal(world.server_name, "shop.example");
    world.service.health.host = "192.0.2.1";
    world.service.health.expect = (struct bytes){"other", 5};
    assert_fails_with("the body lacks the expected text");
    assert_string_equal(world.server_name, "");
    end();
}

TEST(https_takes_old_versions_weak_ciphers_and_rare_curves)
{
    static const struct {
        int version;
        const char *ciphers, *groups;
    } servers[] = {
        {TLS1_VERSION, "ALL", "P-256"},          {TLS1_1_VERSION, "ALL", "P-256"},
        {TLS1_2_VERSION, "aNULL", "P-256"},      {TLS1_2_VERSION, "eNULL", "P-256"},
        {TLS1_2_VERSION, "aECDSA", "secp256k1"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(servers); i++) {
        begin(HEALTH_HTTPS, "127.0.0.1");
        serve_https();
        SSL_CTX_set_security_level(world.tls, 0);
        assert_true(SSL_CTX_set_min_proto_version(world.tls, servers[i].version));
        assert_true(SSL_CTX_set_max_proto_version(world.tls, servers[i].version));
        assert_true(SSL_CTX_set_cipher_list(world.tls, servers[i].ciphers));
        assert_true(SSL_CTX_set1_groups_list(world.tls, servers[i].groups));
        assert_passes();
        end();
    }
}

TEST(the_first_check_does_not_wait_for_the_interval)
{
    begin(HEALTH_TCP, "127.0.0.1");
    serve_http();
    world.service.health.interval_ms = 3600000;
    world.backends[1].options = world.backends[0].options;
    world.backends[1].options.endpoint.addr = addr_of("127.0.0.2");
    world.service.backends.count = 2;
    RUN_UNTIL(verdict_of(0)->passed && status_of(1)->failures);
    assert_false(verdict_of(1)->passed);
    end();
}

TEST(verdicts_of_the_last_run_hold_until_checks_overturn_them)
{
    begin(HEALTH_TCP, "127.0.0.1");
    serve_http();
    verdict_of(0)->failed = true;
    RUN_UNTIL(!status_of(0)->failed);
    assert_int_equal(status_of(0)->passes, world.service.health.rise);
    end();
}

TEST(a_server_that_never_answers_times_out)
{
    begin(HEALTH_HTTP, "127.0.0.1");
    assert_return_code(listen(world.fd, MANY), 0);
    world.service.health.timeout_ms = 20;
    assert_fails_with("no answer within 20 ms");
    end();
}

TEST(a_stall_of_the_event_loop_is_not_the_fault_of_the_backend)
{
    begin(HEALTH_HTTP, "127.0.0.1");
    serve_http();
    world.service.health.timeout_ms = 1000;
    RUN_UNTIL(event_base_get_num_events(world.base, EVENT_BASE_COUNT_ADDED) > 2);
    usleep(1100000);
    assert_passes();
    assert_int_equal(status_of(0)->failures, 0);
    end();
}

TEST(udp_needs_the_expected_reply)
{
    for (size_t i = 0; i < ARRAY_SIZE(loopbacks); i++) {
        begin(HEALTH_UDP, loopbacks[i]);
        world.udp = event_new(world.base, world.fd, EV_READ | EV_PERSIST, echo_datagram, NULL);
        event_add(world.udp, NULL);
        world.service.health.send = (struct bytes){"a\0b", 3};
        world.service.health.expect = (struct bytes){"\0c", 2};
        assert_fails_with("the reply lacks the expected text");
        world.service.health.expect = (struct bytes){"\0b", 2};
        assert_passes();
        end();
    }
}

TEST(ping_gets_an_answer_in_both_families)
{
    int raw = socket(AF_INET, SOCK_RAW, IPPROTO_ICMP);

    if (raw < 0) {
        print_message("ping needs CAP_NET_RAW\n");
        skip();
    }
    close(raw);
    for (size_t i = 0; i < ARRAY_SIZE(loopbacks); i++) {
        begin(HEALTH_PING, loopbacks[i]);
        assert_passes();
        end();
    }
}

TEST(the_port_is_the_checks_else_the_backends_else_the_services)
{
    begin(HEALTH_TCP, "127.0.0.1");
    serve_http();

    uint16_t port = world.backends[0].options.endpoint.port;

    world.backends[0].options.endpoint.port = 0;
    world.service.listen.items->ports.first = port;
    assert_passes();

    struct listen several[] = {{addr_of("192.0.2.1"), {1, UINT16_MAX}},
                               {addr_of("192.0.2.2"), {port, port}},
                               {addr_of("192.0.2.2"), {1, 1}}};

    world.service.listen = (struct listens){several, ARRAY_SIZE(several)};
    assert_passes();
    world.backends[0].options.endpoint.port = port ^ 1;
    world.service.listen.items->ports.first = port ^ 1;
    world.service.health.port = port;
    assert_passes();
    end();
}

TEST(a_lack_of_descriptors_does_not_count_against_the_backend)
{
    struct rlimit limit;

    begin(HEALTH_TCP, "127.0.0.1");
    world.service.health.fall = 1;
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limit.rlim_max});
    RUN_UNTIL(*status_of(0)->cause);
    setrlimit(RLIMIT_NOFILE, &limit);
    assert_string_equal(status_of(0)->cause, "cannot open a socket: Too many open files");
    assert_false(status_of(0)->failed);
    assert_int_equal(status_of(0)->failures, 0);
    assert_fails_with("Connection refused");
    end();
}

TEST(status_survives_a_change_for_backends_that_remain)
{
    begin(HEALTH_TCP, "127.0.0.1");
    assert_fails_with("Connection refused");
    world.backends[1].options = world.backends[0].options;
    world.backends[0].options.endpoint.addr = addr_of("127.0.0.2");
    world.service.backends.count = 2;
    world.service.health.interval_ms++;
    follow();
    assert_false(verdict_of(0)->failed);
    assert_true(verdict_of(1)->failed);

    uint64_t failures = status_of(1)->failures;

    world.service.listen.items->ports.last++;
    follow();
    assert_true(verdict_of(1)->failed);
    assert_int_equal(status_of(1)->failures, failures);

    world.service.health.type = HEALTH_NONE;
    follow();
    assert_false(verdict_of(1)->failed);
    assert_null(status_of(1));
    end();
}

static unsigned count_failed(void)
{
    unsigned failed = 0;

    for (unsigned i = 0; i < MANY; i++)
        failed += verdict_of(i)->failed;
    return failed;
}

TEST(a_mass_failure_is_reported_in_batches)
{
    begin(HEALTH_TCP, "127.0.0.1");
    for (unsigned i = 1; i < MANY; i++) {
        world.backends[i].options = world.backends[0].options;
        world.backends[i].options.endpoint.addr = addr_add(ADDR("127.0.0.1"), i);
    }
    world.service.backends.count = MANY;
    RUN_UNTIL(count_failed() == MANY);
    assert_in_range(world.callbacks, 1, MANY / 10);
    end();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tcp_follows_the_listener),
        cmocka_unit_test(the_verdict_changes_only_after_enough_results_in_a_row),
        cmocka_unit_test(https_sends_the_host_and_reads_the_body),
        cmocka_unit_test(https_takes_old_versions_weak_ciphers_and_rare_curves),
        cmocka_unit_test(the_first_check_does_not_wait_for_the_interval),
        cmocka_unit_test(verdicts_of_the_last_run_hold_until_checks_overturn_them),
        cmocka_unit_test(a_server_that_never_answers_times_out),
        cmocka_unit_test(a_stall_of_the_event_loop_is_not_the_fault_of_the_backend),
        cmocka_unit_test(udp_needs_the_expected_reply),
        cmocka_unit_test(ping_gets_an_answer_in_both_families),
        cmocka_unit_test(the_port_is_the_checks_else_the_backends_else_the_services),
        cmocka_unit_test(a_lack_of_descriptors_does_not_count_against_the_backend),
        cmocka_unit_test(status_survives_a_change_for_backends_that_remain),
        cmocka_unit_test(a_mass_failure_is_reported_in_batches),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
