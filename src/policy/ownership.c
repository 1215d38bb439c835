/* Software RSS: the Toeplitz hash and the RETA. */
#include "weir/policy/ownership.h"

#include "weir/net/wire.h"

/* The 40 bytes of the RSS specification, which most drivers default to, and then their start. */
const uint8_t rss_key[RSS_KEY_SIZE] = {
    0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0,
    0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30, 0xf2, 0x0c,
    0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa, 0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2,
    0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3, 0x8f, 0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4,
};

/* Each set bit of the input adds the 32 bits of the key that start at its position. */
static uint32_t toeplitz_of_byte(unsigned position, unsigned value)
{
    uint64_t window;
    uint32_t hash = 0;

    memcpy(&window, &rss_key[position], sizeof(window));
    for (unsigned bit = 0; bit < 8; bit++)
        if (value & (0x80 >> bit))
            hash ^= be64toh(window) >> (32 - bit);
    return hash;
}

uint8_t ownership_destination_term(const struct addr *addr)
{
    unsigned size = addr_size(addr_family(addr));
    uint32_t hash = 0;

    for (unsigned i = 0; i < size; i++)
        hash ^= toeplitz_of_byte(size + i, addr->bytes[sizeof(*addr) - size + i]);
    return hash % RETA_SIZE;
}

void ownership_init(struct ownership *ownership, unsigned workers)
{
    ownership->workers = workers;
    for (unsigned slot = 0; slot < RETA_SIZE; slot++)
        ownership->reta[slot] = slot % workers;
    for (unsigned position = 0; position < RSS_INPUT_MAX; position++) {
        uint8_t *terms = ownership->terms[position];

        /* The hash is linear, so each bit doubles the table. */
        terms[0] = 0;
        for (unsigned bit = 1; bit < 256; bit *= 2) {
            uint8_t term = toeplitz_of_byte(position, bit) % RETA_SIZE;

            for (unsigned value = 0; value < bit; value++)
                terms[bit + value] = terms[value] ^ term;
        }
    }
}

void ownership_narrow(struct ownership *ownership, unsigned size)
{
    for (unsigned slot = size; slot < RETA_SIZE; slot++)
        ownership->reta[slot] = ownership->reta[slot - size];
}

static inline unsigned slot_of(const struct ownership *ownership, const struct tuple *tuple,
                               unsigned addr_size)
{
    unsigned skipped = sizeof(struct addr) - addr_size;
    unsigned slot = ownership_sum(ownership, 0, tuple->src.bytes + skipped, addr_size) ^
                    ownership_sum(ownership, addr_size, tuple->dst.bytes + skipped, addr_size);

    if (tuple->protocol != IPPROTO_TCP && tuple->protocol != IPPROTO_UDP)
        return slot;
    return slot ^ ownership_sum(ownership, 2 * addr_size, &tuple->src_port, sizeof(be16)) ^
           ownership_sum(ownership, 2 * addr_size + 2, &tuple->dst_port, sizeof(be16));
}

unsigned ownership_slot(const struct ownership *ownership, const struct tuple *tuple)
{
    return tuple_family(tuple) == IPV4 ? slot_of(ownership, tuple, sizeof(be32))
                                       : slot_of(ownership, tuple, sizeof(struct addr));
}
