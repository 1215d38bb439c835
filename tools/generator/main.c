/*
 * The traffic generator of tools/compare. It plays the clients on one link and the servers on
 * another; a link is a memif socket's path or an interface's name. The device has one worker or
 * two. Each line of its input is a command and a count, and is answered in JSON.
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

static struct link *open_link(const char *name, const struct form *form, unsigned workers)
{
    if (form && workers > 1)
        errx(EXIT_FAILURE, "this kind is only for one worker");
    if (form)
        return form_link(form, name);
    if (*name == '/')
        return memif_link(name, (struct memif_shape){workers, 1, FRAME_SIZE});
    return packet_link(name);
}

int main(int argc, char **argv)
{
    static struct exchange exchange;
    const struct kind *kind = argc == 6 ? kind_named(argv[1]) : NULL;

    if (!kind || read_count(argv[3]) > QUEUES_MOST)
        errx(EXIT_FAILURE, "usage: generator wire|fullnat|twice-nat|dnat|gre|snat|nat64|static "
                           "FLOWS 1|2 CLIENTS-LINK SERVERS-LINK");
    if (!flows_create(&exchange.flows, kind, read_count(argv[2])))
        errx(EXIT_FAILURE, "no memory for %s flows", argv[2]);
    exchange.workers = read_count(argv[3]);
    for (enum side side = CLIENTS; side < SIDES; side++)
        exchange.links[side] = open_link(argv[4 + side], kind->forms[side], exchange.workers);
    exchange_init(&exchange);
    obey(&exchange);
    return EXIT_SUCCESS;
}
