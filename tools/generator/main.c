/*
 * The traffic generator of tools/compare. It plays the clients on one link and the servers on
 * another; a link is a memif socket's path or an interface's name. Each line of its input is a
 * command and a count, and is answered in JSON.
 */
#include <err.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include <rte_cycles.h>

#include "exchange.h"

enum { COUNT_MAX = 1000000000 };

static const struct command {
    const char *name;
    void (*run)(struct exchange *exchange, uint32_t count);
} commands[] = {
    {"open", exchange_open},     {"answer", exchange_answer}, {"talk", exchange_talk},
    {"stream", exchange_stream}, {"flood", exchange_flood},
};

static uint32_t read_count(const char *text)
{
    char *end;
    unsigned long count = strtoul(text, &end, 10);

    if (*end || count < 1 || count > COUNT_MAX)
        errx(EXIT_FAILURE, "\"%s\" is not a number from 1 to %d", text, COUNT_MAX);
    return count;
}

static const struct command *command_named(const char *name)
{
    for (size_t i = 0; i < RTE_DIM(commands); i++)
        if (strcmp(commands[i].name, name) == 0)
            return &commands[i];
    errx(EXIT_FAILURE, "there is no command \"%s\"", name);
}

static double seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / NS_PER_S;
}

static void obey(struct exchange *exchange)
{
    char name[16], count[16];

    while (scanf("%15s %15s", name, count) == 2) {
        double started = seconds();
        uint64_t start = rte_rdtsc();

        exchange->packets = exchange->send_cycles = exchange->idle_cycles = 0;
        command_named(name)->run(exchange, read_count(count));
        printf("{\"packets\": %" PRIu64 ", \"seconds\": %.9f, \"cycles\": %" PRIu64
               ", \"send_cycles\": %" PRIu64 ", \"idle_cycles\": %" PRIu64 "}\n",
               exchange->packets, seconds() - started, rte_rdtsc() - start, exchange->send_cycles,
               exchange->idle_cycles);
        fflush(stdout);
    }
}

int main(int argc, char **argv)
{
    static struct exchange exchange;
    const struct kind *kind = argc == 5 ? kind_named(argv[1]) : NULL;

    if (!kind)
        errx(EXIT_FAILURE, "usage: generator wire|fullnat|twice-nat|snat|static FLOWS "
                           "CLIENTS-LINK SERVERS-LINK");
    if (!flows_create(&exchange.flows, kind, read_count(argv[2])))
        errx(EXIT_FAILURE, "no memory for %s flows", argv[2]);
    for (enum side side = CLIENTS; side < SIDES; side++)
        exchange.links[side] =
            *argv[3 + side] == '/' ? memif_link(argv[3 + side]) : packet_link(argv[3 + side]);
    exchange_init(&exchange);
    obey(&exchange);
    return EXIT_SUCCESS;
}
