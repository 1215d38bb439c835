/* Filters whose compilation does not end, as when a name server is silent. */
#include <pcap/pcap.h>
#include <semaphore.h>
#include <unistd.h>

#include "weir/io/packet_filter.h"

#include "unit.h"

static sem_t answers;

/* In the library's place. */
int pcap_compile(pcap_t *link, struct bpf_program *program, const char *text, int optimize,
                 bpf_u_int32 mask)
{
    (void)link, (void)program, (void)text, (void)optimize, (void)mask;
    return sem_wait(&answers);
}

static void await(const struct packet_filter *filter)
{
    while (!packet_filter_is_settled(filter))
        usleep(1000);
}

TEST(threads_are_bounded_though_their_clients_leave)
{
    struct packet_filter *later;

    sem_init(&answers, 0, 0);
    for (unsigned i = 0; i < FILTERS_COMPILING_MAX; i++) {
        struct packet_filter *filter = packet_filter_start("host slow");

        assert_non_null(filter);
        packet_filter_free(filter);
    }
    assert_null(packet_filter_start("udp"));
    for (unsigned i = 0; i <= FILTERS_COMPILING_MAX; i++)
        sem_post(&answers);
    while (!(later = packet_filter_start("udp")))
        usleep(1000);
    await(later);
    assert_null(packet_filter_error(later));
    packet_filter_free(later);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_are_bounded_though_their_clients_leave),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
