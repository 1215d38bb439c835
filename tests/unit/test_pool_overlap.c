/* The sweep over pools that share addresses, against a comparison of every pair. */
#include "weir/base/buffer.h"
#include "weir/net/keyed_hash.h"

#include "loading.h"

enum { POOLS = 8, ROUNDS = 400 };

enum user { NOBODY, OWNER, SHARER, USERS };

struct span {
    unsigned first, last;
};

struct plot {
    bool ipv6;
    struct span addresses, ports;
    enum user user;
};

static struct span random_span(struct random *random)
{
    unsigned first = random_next(random) % 6;

    return (struct span){first, first + random_next(random) % 3};
}

static bool overlap(struct span a, struct span b)
{
    return a.first <= b.last && b.first <= a.last;
}

static bool clash(const struct plot *a, const struct plot *b)
{
    return a->ipv6 == b->ipv6 && overlap(a->addresses, b->addresses) &&
           overlap(a->ports, b->ports) && a->user != NOBODY && b->user != NOBODY &&
           (a->user == OWNER || b->user == OWNER);
}

static char *text_of(const struct plot plots[POOLS], unsigned first_port)
{
    struct buffer buffer;

    buffer_open(&buffer);
    fputs(NETWORK, buffer.out);
    for (unsigned i = 0; i < POOLS; i++) {
        const char *stem = plots[i].ipv6 ? "2001:db8:5::1" : "192.0.2.1";

        fprintf(buffer.out, "  p%u: {addresses: '%s%u-%s%u', ports: %u-%u}\n", i, stem,
                plots[i].addresses.first, stem, plots[i].addresses.last,
                first_port + plots[i].ports.first, first_port + plots[i].ports.last);
    }
    fputs("snat:\n", buffer.out);
    for (unsigned i = 0; i < POOLS; i++)
        if (plots[i].user != NOBODY)
            fprintf(buffer.out, "  r%u: {from: '%s%u', out: wan, pool: p%u, mapping: %s}\n", i,
                    plots[i].ipv6 ? "fd00::1" : "10.0.0.1", i, i,
                    plots[i].user == OWNER ? "endpoint-independent" : "per-destination");
    return buffer_close(&buffer);
}

TEST(each_pair_that_clashes_gets_one_error)
{
    struct random random = {0};
    unsigned accepted = 0;

    for (unsigned round = 0; round < ROUNDS; round++) {
        struct diagnostics diagnostics = {0};
        struct plot plots[POOLS];
        size_t clashes = 0;

        for (unsigned i = 0; i < POOLS; i++) {
            plots[i].ipv6 = random_next(&random) % 4 == 0;
            plots[i].addresses = random_span(&random);
            plots[i].ports = random_span(&random);
            plots[i].user = random_next(&random) % USERS;
            for (unsigned j = 0; j < i; j++)
                clashes += clash(&plots[i], &plots[j]);
        }

        char *text = text_of(plots, round % 2 ? 1 : UINT16_MAX - 7);

        config_free(config_load_text("f", text, strlen(text), &diagnostics));
        if (diagnostics.errors.count != clashes)
            fail_msg("%zu errors for %zu clashes in:\n%s", diagnostics.errors.count, clashes, text);
        accepted += !clashes;
        diagnostics_free(&diagnostics);
        free(text);
    }
    assert_in_range(accepted, ROUNDS / 5, ROUNDS - ROUNDS / 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_pair_that_clashes_gets_one_error),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
