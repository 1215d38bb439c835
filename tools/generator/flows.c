/* Numbers the generator's flows, and checks their translations. */
#include "flows.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "layout.h"

enum {
    CLIENTS_MIN = 4096,
    FLOWS_A_CLIENT = 256,
    FIRST_CLIENT_PORT = 1024,
    FORGER_BITS = 23,
    POOL_MAX = 65536,
};

static const uint32_t GOLDEN_RATIO = 0x9e3779b1;

static uint32_t offset_of(rte_be32_t address, uint32_t first)
{
    return rte_be_to_cpu_32(address) - first;
}

static bool keeps_destination(struct tuple sent, struct tuple got)
{
    return got.dst == sent.dst && got.dst_port == sent.dst_port;
}

static bool keeps_source(struct tuple sent, struct tuple got)
{
    return got.src == sent.src && got.src_port == sent.src_port;
}

static bool goes_to_backend(struct tuple got)
{
    return offset_of(got.dst, BACKEND_FIRST) < BACKEND_COUNT &&
           got.dst_port == RTE_BE16(BACKEND_PORT);
}

static bool wire_allows(struct tuple sent, struct tuple got)
{
    return keeps_source(sent, got) && keeps_destination(sent, got);
}

static bool fullnat_allows(struct tuple sent __rte_unused, struct tuple got)
{
    return offset_of(got.src, POOL_FIRST) < POOL_MAX && goes_to_backend(got);
}

static bool dnat_allows(struct tuple sent, struct tuple got)
{
    return keeps_source(sent, got) && goes_to_backend(got);
}

static bool snat_allows(struct tuple sent, struct tuple got)
{
    return keeps_destination(sent, got) && offset_of(got.src, POOL_FIRST) < POOL_MAX;
}

static bool static_allows(struct tuple sent, struct tuple got)
{
    return keeps_destination(sent, got) && got.src_port == sent.src_port &&
           offset_of(got.src, POOL_FIRST) == offset_of(sent.src, CLIENT_FIRST);
}

const struct kind *kind_named(const char *name)
{
    static const struct kind kinds[] = {
        {"wire", IPPROTO_TCP, .allows = wire_allows},
        {"fullnat", IPPROTO_TCP, .routed = true, .allows = fullnat_allows},
        {"twice-nat", IPPROTO_TCP, .routed = true, .allows = fullnat_allows, .displaces = true},
        {"snat", IPPROTO_UDP, .routed = true, .allows = snat_allows},
        {"dnat", IPPROTO_TCP, .routed = true, .allows = dnat_allows},
        {"gre", IPPROTO_TCP, .routed = true, .allows = dnat_allows, .one_way = true,
         .forms = {[SERVERS] = &gre_form}},
        {"nat64", IPPROTO_UDP, .routed = true, .allows = snat_allows,
         .forms = {&ipv6_form, &from_ipv6_form}},
        {"static", IPPROTO_UDP, .routed = true, .allows = static_allows, .host_a_flow = true},
    };

    for (size_t i = 0; i < RTE_DIM(kinds); i++)
        if (strcmp(kinds[i].name, name) == 0)
            return &kinds[i];
    return NULL;
}

static struct tuple tuple_of(uint32_t client, uint16_t port, uint32_t server)
{
    return (struct tuple){rte_cpu_to_be_32(client), rte_cpu_to_be_32(SERVER_FIRST + server),
                          rte_cpu_to_be_16(port), RTE_BE16(SERVER_PORT)};
}

bool flows_create(struct flows *flows, const struct kind *kind, uint32_t count)
{
    size_t size = RTE_ALIGN_CEIL(count * sizeof(struct flow), RTE_PGSIZE_2M);
    uint32_t clients = kind->host_a_flow ? count : CLIENTS_MIN + count / FLOWS_A_CLIENT;
    uint32_t servers = kind->protocol == IPPROTO_TCP ? 1 : SERVER_COUNT;

    *flows = (struct flows){kind, aligned_alloc(RTE_PGSIZE_2M, size), .count = count};
    if (kind->displaces)
        flows->holders = calloc(BACKEND_COUNT << 16, sizeof(struct flow *));
    if (!flows->items || (kind->displaces && !flows->holders))
        return false;
    madvise(flows->items, size, MADV_HUGEPAGE);
    for (uint32_t i = 0; i < count; i++)
        flows->items[i] = (struct flow){
            .tuples = {tuple_of(CLIENT_FIRST + i % clients, FIRST_CLIENT_PORT + i / clients,
                                i % servers)},
            .sent = {2 * i * GOLDEN_RATIO, (2 * i + 1) * GOLDEN_RATIO},
        };
    return true;
}

bool flows_learn(struct flows *flows, struct flow *flow, struct tuple got)
{
    if (!flows->kind->allows(flow->tuples[CLIENTS], got))
        return false;
    flow->tuples[SERVERS] = tuple_reversed(got);
    if (!flows->holders)
        return true;

    /* VPP takes one source address for each backend. */
    struct flow **holder = &flows->holders[offset_of(got.dst, BACKEND_FIRST) << 16 | got.src_port];

    if (*holder && (*holder)->tuples[SERVERS].dst == got.src)
        (*holder)->displaced = true;
    *holder = flow;
    return true;
}

/* A permutation of the numbers of that many bits, as each step can be undone. */
static uint32_t scramble(uint32_t number, uint32_t key, unsigned bits)
{
    for (unsigned round = 0; round < 3; round++) {
        number = (number + (key >> 4 * round)) * GOLDEN_RATIO & (RTE_BIT32(bits) - 1);
        number ^= number >> (bits / 2 + 1);
    }
    return number;
}

struct flow *flows_next(struct flows *flows)
{
    unsigned bits = rte_fls_u32(flows->opened - 1);
    uint32_t index;

    do {
        if (++flows->cursor >> bits) {
            flows->cursor = 0;
            flows->key += GOLDEN_RATIO;
        }
        index = scramble(flows->cursor, flows->key, bits);
    } while (index >= flows->opened);
    return &flows->items[index];
}

uint32_t forged_seq(struct tuple tuple)
{
    return (tuple.src ^ tuple.dst) * GOLDEN_RATIO + tuple.src_port + 3 * tuple.dst_port;
}

struct segment forged_syn(uint32_t number)
{
    struct tuple tuple = tuple_of(FORGER_FIRST + scramble(number, 0, FORGER_BITS),
                                  number * GOLDEN_RATIO >> 16 | FIRST_CLIENT_PORT, 0);

    return (struct segment){tuple, forged_seq(tuple), .protocol = IPPROTO_TCP, .flags = TH_SYN};
}
