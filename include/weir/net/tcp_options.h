/* Reading and writing TCP options. */
#pragma once

#include <stddef.h>

#include "weir/net/wire.h"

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

struct tcp_options tcp_options_read(const struct tcp *tcp);
unsigned tcp_options_size(const struct tcp_options *options);
/* Returns the sum of what it wrote. */
uint64_t tcp_options_write(const struct tcp_options *options, uint8_t *at);

/* What a peer that names no MSS can take (RFC 9293). */
static inline uint16_t tcp_default_mss(enum family family)
{
    return family == IPV4 ? 536 : 1220;
}

static inline uint32_t tcp_mss_for_mtu(enum family family, uint32_t mtu)
{
    return mtu - ip_header_size(family) - sizeof(struct tcp);
}
