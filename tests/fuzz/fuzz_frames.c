/*
 * Frames byte for byte, where random traffic only damages sound ones. They go through its
 * differential pair under all its checks, and to the reader behind traces and samples of RSS. An
 * input is a list of frames with "NEXT" between them, each after a byte that says how it arrives.
 */
#include <sanitizer/lsan_interface.h>

#include "weir/net/dissect.h"

#include "fuzz.h"
#include "rig/random_traffic.h"

enum rx_packet {
    ON_WAN = 1,
    FROM_HOST = 2,
    CHECKED_BY_NIC = 4,
    UNSEALED = 8, /* else its checksums are mended, which a fuzzer could hardly do */
    FITTED = 16,  /* likewise, its IP length */
    WAITS_FOR_NEXT = 32,
    ANSWERED = 64, /* this many times the rounds in which hosts answer what they have heard */
};

enum { ANSWERS_IN_A_ROUND = 3, FRAMES_MAX = 64 };

static const char separator[] = {'N', 'E', 'X', 'T'};
static struct traffic *traffic;

int LLVMFuzzerInitialize(int *argc __rte_unused, char ***argv __rte_unused)
{
    /* Outside a test, cmocka would exit without a word. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    /* The search for leaks does not look into the mapped tables that hold the others. */
    __lsan_disable();
    /* One for all inputs, as a start costs far more than one of them. Every draw is zero. */
    traffic = traffic_start(
        &(struct conditions){.workers = 2, .online = true, .cramped = true, .damages = true},
        (struct rng){.bytes = (const uint8_t *)""});
    __lsan_enable();
    return 0;
}

static void fit_length(struct frame *frame)
{
    unsigned link = frame_link_size(frame), size = frame->size - link;
    uint8_t *ip = frame->bytes + link;

    if (frame_type(frame) == ETHER_IPV4)
        put_number(ip + offsetof(struct ipv4, length), 2, size);
    else if (frame_type(frame) == ETHER_IPV6)
        put_number(ip + offsetof(struct ipv6, payload_length), 2, size - sizeof(struct ipv6));
}

static void describe(const struct frame *frame)
{
    uint8_t *exact = xmemdup(frame->bytes, frame->size, 1);
    struct dissection dissection = dissect_frame(exact, frame->size);
    struct dissection_text text = dissection_text(&dissection);

    REQUIRE(strstr(text.text, " bytes"), "`%s` is cut short", text.text);
    free(exact);
}

static void arrive(enum rx_packet rx_packet, const uint8_t *bytes, size_t size)
{
    unsigned port = rx_packet & ON_WAN ? WAN : LAN;
    struct frame frame = {.size = RTE_MIN(size, (size_t)FRAME_MAX),
                          .device = rx_packet & FROM_HOST ? HOST_DEVICE : port,
                          .port = rx_packet & FROM_HOST ? port : 0,
                          .checked = rx_packet & CHECKED_BY_NIC};

    memcpy(frame.bytes, bytes, frame.size);
    if (rx_packet & FITTED)
        fit_length(&frame);
    if (!(rx_packet & UNSEALED))
        frame_seal(&frame);
    describe(&frame);
    traffic->pace = rx_packet & WAITS_FOR_NEXT ? BURST_MAX : 1;
    traffic_arrive(traffic, &frame);
    traffic->pace = 1;
    for (unsigned i = 0; i < rx_packet / ANSWERED * ANSWERS_IN_A_ROUND && traffic->heard.count; i++)
        traffic_step(traffic);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = data + size;

    for (unsigned count = 0; count < FRAMES_MAX && data < end; count++) {
        const uint8_t *bytes = data + 1,
                      *next = memmem(bytes, end - bytes, separator, sizeof(separator));

        arrive(*data, bytes, (next ? next : end) - bytes);
        data = next ? next + sizeof(separator) : end;
    }
    traffic_drain(traffic);
    return 0;
}
