/* How long a scraper may take over its answer, in virtual time. */
#include <event2/event.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "weir/io/sockets.h"

#include "control/metrics/http.h"
#include "control/metrics/prometheus.h"
#include "unit.h"

enum { PAGE_SIZE_MIB = 64, TURNS = 4, GIVE_UP_S = 200 };

static time_t now_s = 1000;

/* In the C library's place, for libevent. */
int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    (void)clock_id;
    *tp = (struct timespec){now_s, 0};
    return 0;
}

/* In place of the metrics: a page that outlasts any deadline. */
struct prometheus *prometheus_create(void)
{
    return xcalloc(1, 1);
}

void prometheus_free(struct prometheus *prometheus)
{
    free(prometheus);
}

struct evbuffer *prometheus_step(struct prometheus *prometheus, const struct running *running)
{
    static char mebibyte[1 << 20];
    struct evbuffer *page = evbuffer_new();

    (void)prometheus, (void)running;
    for (unsigned i = 0; i < PAGE_SIZE_MIB; i++)
        evbuffer_add_reference(page, mebibyte, sizeof(mebibyte), NULL, NULL);
    return page;
}

/* In place of the port: a pair of sockets, between which nothing is ever under way. */
static acceptor_handler *admit;

int socket_listen(const struct endpoint *at, enum binding binding)
{
    (void)at, (void)binding;
    return socket(AF_UNIX, SOCK_STREAM, 0);
}

struct acceptor *acceptor_create(struct event_base *events, int listener, acceptor_handler *handler,
                                 void *context)
{
    (void)events, (void)listener, (void)context;
    admit = handler;
    return NULL;
}

void acceptor_free(struct acceptor *acceptor)
{
    (void)acceptor;
}

static bool has_ended(int descriptor, struct event_base *events)
{
    for (unsigned turn = 0; turn < TURNS; turn++)
        event_base_loop(events, EVLOOP_NONBLOCK);
    return poll(&(struct pollfd){.fd = descriptor}, 1, 0) > 0;
}

/* For a scraper that reads what has come, once in so many seconds. */
static unsigned seconds_until_closed(unsigned pause_s)
{
    static const char request[] = "GET /metrics HTTP/1.1\r\n\r\n";
    static struct config config;
    static char piece[1 << 20];
    struct event_base *events = event_base_new();
    struct running running = {.config = &config};
    struct metrics *metrics = metrics_create(events, &running, &(struct error){0});
    unsigned seconds = 0;
    int ends[2];

    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    /* Much less than a piece, whatever the machine's default is. */
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){16384}, sizeof(int));
    admit(metrics, ends[0], NULL);
    assert_int_equal(write(ends[1], request, strlen(request)), strlen(request));
    while (seconds < GIVE_UP_S && !has_ended(ends[1], events)) {
        now_s++;
        if (++seconds % pause_s == 0)
            assert_true(read(ends[1], piece, sizeof(piece)) > 0);
    }
    close(ends[1]);
    metrics_free(metrics);
    event_base_free(events);
    return seconds;
}

TEST(a_scraper_that_keeps_reading_has_two_minutes)
{
    assert_int_equal(seconds_until_closed(1), 120);
    assert_int_equal(seconds_until_closed(9), 120);
}

TEST(a_scraper_that_stops_reading_has_ten_seconds)
{
    assert_int_equal(seconds_until_closed(11), 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_scraper_that_keeps_reading_has_two_minutes),
        cmocka_unit_test(a_scraper_that_stops_reading_has_ten_seconds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
