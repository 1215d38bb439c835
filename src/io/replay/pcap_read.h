/* Reading a capture of any link type as Ethernet frames. */
#pragma once

#include <net/ethernet.h>
#include <stddef.h>

#include "weir/base/error.h"
#include "weir/net/address.h"

#define NANOSECONDS 1000000000ULL

/* Valid until the next is read. */
struct captured {
    uint64_t number; /* in its file, from 1 */
    uint64_t time_ns;
    bool headless;              /* cut within its link header, so the rest is empty */
    struct ether_header header; /* made up where the link has none */
    const uint8_t *payload;
    size_t size, original_size; /* of the payload: as captured, and as it was sent */
};

enum capture_result { CAPTURE_PACKET, CAPTURE_END, CAPTURE_DAMAGED };

struct capture;

/* `filter` may be NULL. */
struct capture *capture_open(const char *path, const char *filter, struct error *error);
void capture_close(struct capture *capture);

/* A file that ends within a packet, as when tcpdump was killed, gets a warning and ends. */
enum capture_result capture_next(struct capture *capture, struct captured *packet,
                                 struct error *error);

/* True if it is a pipe whose writer has nothing more for now. */
bool capture_may_block(const struct capture *capture);
/* True if its format can hold times finer than microseconds. */
bool capture_is_precise(const struct capture *capture);
bool capture_is_file(const struct capture *capture, const char *path);
