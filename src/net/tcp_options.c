#include "weir/net/tcp_options.h"

struct tcp_options tcp_options_read(const struct tcp *tcp)
{
    struct tcp_options options = {.scale = SCALE_NONE};

    FOR_EACH_TCP_OPTION(option, tcp) {
        unsigned kind = option[0], length = option[1];

        if (kind == OPTION_MSS && length == 4) {
            options.mss = ntohs(*(any_u16 *)(option + 2));
        } else if (kind == OPTION_SCALE && length == 3) {
            options.scale = option[2] < SCALE_MAX ? option[2] : SCALE_MAX;
        } else if (kind == OPTION_SACK_PERMITTED && length == 2) {
            options.sack_permitted = true;
        } else if (kind == OPTION_TIMESTAMP && length == TIMESTAMP_LENGTH) {
            options.has_timestamp = true;
            options.tsval = ntohl(*(any_u32 *)(option + 2));
            options.tsecr = ntohl(*(any_u32 *)(option + 6));
        }
    }
    return options;
}

unsigned tcp_options_size(const struct tcp_options *options)
{
    unsigned middle = options->has_timestamp ? TIMESTAMP_PADDED : options->sack_permitted ? 4 : 0;

    return (options->mss ? 4 : 0) + middle + (options->scale != SCALE_NONE ? 4 : 0);
}

static inline uint64_t put_word(uint8_t **at, uint32_t word)
{
    *(any_u32 *)*at = htonl(word);
    *at += sizeof(word);
    return htonl(word);
}

/* In Linux's order, which middleboxes are used to. */
uint64_t tcp_options_write(const struct tcp_options *options, uint8_t *at)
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
