/* Looks a connection up in the firewall's index. */
#include <sys/param.h>

#include "weir/policy/firewall_index.h"

enum { NO_RULE = UINT16_MAX };

static inline const struct rule_set *set_at(const struct firewall_index *index, uint32_t result)
{
    return (const struct rule_set *)((const char *)index->sets + result - RANGE_FOUND);
}

static inline const struct rule_set *set_of(const struct firewall_index *index,
                                            enum firewall_field field, uint32_t value)
{
    return set_at(index, range_descend(index->nodes, index->fields[field].last_word, value));
}

static inline const struct rule_set *set_of_address(const struct firewall_index *index,
                                                    enum firewall_field field,
                                                    const struct addr *addr)
{
    if (addr_family(addr) == IPV4)
        return set_of(index, field, ntohl(addr_ipv4(addr)));

    uint32_t ref = index->fields[field].all;

    for (const be32 *word = addr->words; !(ref & RANGE_FOUND); word++)
        ref = range_descend(index->nodes, ref, ntohl(*word));
    return set_at(index, ref);
}

static inline uint64_t common_bits(const struct firewall_index *index,
                                   const struct rule_set *const *sets, unsigned count, size_t word)
{
    const uint64_t *words = &index->words[word % BLOCK_WORDS];
    uint64_t bits = UINT64_MAX;

#pragma GCC unroll 5
    for (unsigned i = 0; i < count; i++)
        bits &= words[sets[i]->blocks[word / BLOCK_WORDS]];
    return bits;
}

static inline __attribute__((always_inline)) unsigned
first_in_all(const struct firewall_index *index, const struct rule_set *const *sets, unsigned count)
{
    unsigned first = NO_RULE;

    for (unsigned part = 0; part < SET_WORDS / WORD_BITS; part++) {
        uint64_t words = UINT64_MAX;

#pragma GCC unroll 5
        for (unsigned i = 0; i < count; i++)
            words &= sets[i]->summary[part];
        for (; words; words &= words - 1) {
            size_t word = part * WORD_BITS + __builtin_ctzll(words);
            const uint16_t *rules = &index->rule_at[word * WORD_BITS];
            uint64_t bits = rules[0] < first ? common_bits(index, sets, count, word) : 0;

            if (bits)
                first = MIN(first, rules[__builtin_ctzll(bits)]);
        }
    }
    return first;
}

static __attribute__((noinline)) unsigned first_match(const struct firewall_index *index,
                                                      const struct crossing *crossing,
                                                      const struct addr *dst)
{
    const struct rule_set *sets[FIREWALL_FIELDS] = {
        set_of_address(index, FIELD_SOURCE, crossing->src),
        set_of_address(index, FIELD_DESTINATION, dst),
        set_of(index, FIELD_SERVICE, service_value(crossing->protocol, ntohs(crossing->port))),
        set_of(index, FIELD_FROM, crossing->from),
        set_of(index, FIELD_TO, crossing->to),
    };

    /* A set has two cache lines, and the addresses' sets are too many to be in the nearer caches.
     */
    __builtin_prefetch((const char *)(sets[0] + 1) - 1);
    __builtin_prefetch((const char *)(sets[1] + 1) - 1);
    return first_in_all(index, sets, FIREWALL_FIELDS);
}

const struct firewall_rule *firewall_match(const struct firewall *firewall,
                                           const struct crossing *crossing)
{
    unsigned first = first_match(firewall->index, crossing, crossing->dst);

    if (crossing->nat64_dst) {
        unsigned other = first_match(firewall->index, crossing, crossing->nat64_dst);

        first = MIN(first, other);
    }
    return first == NO_RULE ? NULL : &firewall->rules[first];
}

static bool has_rule(const struct firewall_index *index, unsigned from, unsigned to)
{
    const struct rule_set *sets[] = {set_of(index, FIELD_FROM, from), set_of(index, FIELD_TO, to)};

    return first_in_all(index, sets, 2) != NO_RULE;
}

bool firewall_spans(const struct firewall *firewall, unsigned port, unsigned other)
{
    return firewall &&
           (has_rule(firewall->index, port, other) || has_rule(firewall->index, other, port));
}

uint32_t firewall_destination_class(const struct firewall *firewall, const struct addr *dst)
{
    return set_of_address(firewall->index, FIELD_DESTINATION, dst) - firewall->index->sets;
}
