/* What every libFuzzer target defines, and how it reports a broken promise. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerInitialize(int *argc, char ***argv); /* optional; runs once */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unless the condition holds, says why and aborts, which makes libFuzzer keep the input. */
#define REQUIRE(condition, format, ...)                                                    \
    do {                                                                                   \
        if (!(condition)) {                                                                \
            fprintf(stderr, "%s:%d: not %s: " format "\n", __FILE__, __LINE__, #condition, \
                    ##__VA_ARGS__);                                                        \
            abort();                                                                       \
        }                                                                                  \
    } while (0)
