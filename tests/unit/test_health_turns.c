/* Checks beyond the limit on those in flight. A program of its own, as a hard limit never rises. */
#include <event2/event.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "weir/base/clock.h"

#include "compiling.h"
#include "control/health/health.h"

enum { DESCRIPTORS = 64, IN_FLIGHT = DESCRIPTORS / 2, BACKENDS = 50, PATIENCE_MS = 30000 };

static struct sockaddr_in askers[BACKENDS];
static unsigned asked;

static void on_question(evutil_socket_t server, short what, void *unused)
{
    (void)what, (void)unused;
    assert_in_range(asked, 0, BACKENDS - 1);
    recvfrom(server, NULL, 0, 0, &askers[asked++], &(socklen_t){sizeof(*askers)});
}

static void on_verdicts(void *unused, const uint32_t *services, size_t count)
{
    (void)unused, (void)services, (void)count;
}

static void assert_asked(struct event_base *events, unsigned expected)
{
    for (uint64_t deadline = clock_ms() + PATIENCE_MS; asked < expected;) {
        assert_true(clock_ms() < deadline);
        event_base_loop(events, EVLOOP_ONCE);
    }
    event_base_loopexit(events, (struct timeval[]){timeval_of_ms(50)});
    event_base_dispatch(events);
    assert_int_equal(asked, expected);
}

TEST(checks_take_half_of_the_descriptors_and_the_rest_wait)
{
    static struct config_backend backends[BACKENDS];
    static struct config config;
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_DGRAM, 0);

    assert_return_code(bind(server, &address, sizeof(address)), 0);
    assert_return_code(getsockname(server, &address, &(socklen_t){sizeof(address)}), 0);
    assert_return_code(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, DESCRIPTORS}), 0);
    for (unsigned i = 0; i < BACKENDS; i++)
        backends[i].options.endpoint = (struct endpoint){addr_of("127.0.0.1"), 1 + i};

    struct config_service service = {
        .name = "dns",
        .listen = {&(struct listen){addr_of("203.0.113.1"), {53, 53}}, 1},
        .pool = INDEX_NONE,
        .backends = {backends, BACKENDS},
        .health = {HEALTH_UDP, 5, 2 * PATIENCE_MS, .port = ntohs(address.sin_port)}};
    struct event_base *events = event_base_new();
    struct event *listening = event_new(events, server, EV_READ | EV_PERSIST, on_question, NULL);
    struct rig rig = {compiler_create((struct host_facts[]){host_facts_offline()}), &config, NULL};
    struct health *health =
        health_create(events, compiler_runtime(rig.compiler), NULL, on_verdicts, NULL);

    config.services.items = &service;
    config.services.count = 1;
    config.cluster.node = NO_NODE;
    event_add(listening, NULL);
    health_follow(health, &config, rig_compile(&rig, TEARDOWN_NOW));
    assert_asked(events, IN_FLIGHT);
    assert_int_equal(sendto(server, "!", 1, 0, &askers[0], sizeof(*askers)), 1);
    assert_asked(events, IN_FLIGHT + 1);
    health_free(health);
    rig.config = NULL;
    rig_free(&rig);
    event_free(listening);
    event_base_free(events);
    close(server);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(checks_take_half_of_the_descriptors_and_the_rest_wait),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
