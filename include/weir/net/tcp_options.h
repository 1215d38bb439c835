/* Reading and writing TCP options. */
#pragma once

#include "weir/net/checksum.h"

enum {
    OPTION_END = 0,
    OPTION_NOP = 1,
    OPTION_MSS = 2,
    OPTION_SCALE = 3,
    OPTION_SACK_PERMITTED = 4,
    OPTION_SACK = 5,
    OPTION_TIMESTAMP = 8,
    OPTION_MPTCP = 30,
    OPTION_FAST_OPEN = 34,
};

enum { TCP_OPTIONS_MAX = 40, TIMESTAMP_LENGTH = 10, TIMESTAMP_PADDED = 12 };
enum { SCALE_MAX = 14, SCALE_NONE = 15 };

struct tcp_options {
    uint32_t tsval, tsecr;
    uint16_t mss; /* 0 if absent */
    uint8_t scale;
    bool sack_permitted, has_timestamp;
    bool has_others; /* only reading sets it */
};

/* The option after `previous`, or the first for NULL. Skips padding, and stops at a bad length. */
static inline uint8_t *tcp_option_next(const struct tcp *tcp, const uint8_t *previous)
{
    const uint8_t *end = (const uint8_t *)tcp + tcp_header_size(tcp);
    const uint8_t *at = !previous                 ? tcp->options
                        : *previous == OPTION_NOP ? previous
                                                  : previous + previous[1];

    while (at < end && *at == OPTION_NOP)
        at++;
    if (end - at < 2 || *at == OPTION_END || at[1] < 2 || at[1] > end - at)
        return NULL;
    return (uint8_t *)at;
}

/* The body may blank the option. `option` is declared, so it takes no parentheses. */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOR_EACH_TCP_OPTION(option, tcp)                         \
    for (uint8_t *option = tcp_option_next(tcp, NULL); (option); \
         (option) = tcp_option_next(tcp, option))
// NOLINTEND(bugprone-macro-parentheses)

static inline void tcp_option_blank(uint8_t *option)
{
    __builtin_memset(option, OPTION_NOP, option[1]);
}

/* Visits what FOR_EACH_TCP_OPTION does, in one tight loop, since every SYN comes through here. */
static inline __attribute__((always_inline)) struct tcp_options
tcp_options_read(const struct tcp *tcp)
{
    struct tcp_options options = {.scale = SCALE_NONE};
    const uint8_t *end = (const uint8_t *)tcp + tcp_header_size(tcp);

    for (const uint8_t *at = tcp->options, *next; at + 1 < end; at = next) {
        next = at + 1;
        if (*at == OPTION_NOP)
            continue;

        uint16_t head = ntohs(*(const any_u16 *)at);

        next = at + at[1];
        if (next > end)
            break;
        if (head == (OPTION_MSS << 8 | 4)) {
            options.mss = ntohs(*(const any_u16 *)(at + 2));
        } else if (head == (OPTION_SCALE << 8 | 3)) {
            options.scale = at[2] < SCALE_MAX ? at[2] : SCALE_MAX;
        } else if (head == (OPTION_SACK_PERMITTED << 8 | 2)) {
            options.sack_permitted = true;
        } else if (head == (OPTION_TIMESTAMP << 8 | TIMESTAMP_LENGTH)) {
            options.has_timestamp = true;
            options.tsval = ntohl(*(const any_u32 *)(at + 2));
            options.tsecr = ntohl(*(const any_u32 *)(at + 6));
        } else if (*at == OPTION_END || at[1] < 2) {
            break;
        } else {
            options.has_others = true;
        }
    }
    return options;
}

static inline unsigned tcp_options_size(const struct tcp_options *options)
{
    unsigned middle = options->has_timestamp ? TIMESTAMP_PADDED : options->sack_permitted ? 4 : 0;

    return (options->mss ? 4 : 0) + middle + (options->scale != SCALE_NONE ? 4 : 0);
}

/* In Linux's order, which middleboxes are used to. Returns the sum of what it wrote. */
static inline uint64_t tcp_options_write(const struct tcp_options *options, uint8_t *at)
{
    const uint32_t padding = OPTION_NOP << 8 | OPTION_NOP;
    const uint32_t sack = options->sack_permitted ? OPTION_SACK_PERMITTED << 8 | 2 : padding;
    uint64_t sum = 0;

    if (options->mss)
        sum += put_word(&at, OPTION_MSS << 24 | 4 << 16 | options->mss);
    if (options->has_timestamp) {
        sum += put_word(&at, sack << 16 | OPTION_TIMESTAMP << 8 | TIMESTAMP_LENGTH);
        sum += put_word(&at, options->tsval);
        sum += put_word(&at, options->tsecr);
    } else if (options->sack_permitted) {
        sum += put_word(&at, padding << 16 | sack);
    }
    if (options->scale != SCALE_NONE)
        sum += put_word(&at, OPTION_NOP << 24 | OPTION_SCALE << 16 | 3 << 8 | options->scale);
    return sum;
}

/* What a peer that names no MSS can take (RFC 9293). */
static inline uint16_t tcp_default_mss(enum family family)
{
    return family == IPV4 ? 536 : 1220;
}

static inline uint32_t tcp_mss_for_mtu(enum family family, uint32_t mtu)
{
    return mtu - ip_header_size(family) - sizeof(struct tcp);
}
