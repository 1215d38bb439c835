/* Reports a frame that should not have come out of a link. */
#include "link.h"

#include <err.h>
#include <stdlib.h>

void reject(const void *frame, size_t size, const char *fault)
{
    char hex[2 * WIDTH_MAX * FRAME_SIZE + 1] = "";

    for (size_t i = 0; i < size; i++)
        sprintf(hex + 2 * i, "%02x", ((const uint8_t *)frame)[i]);
    errx(EXIT_FAILURE, "a packet came out %s: %s", fault, hex);
}
