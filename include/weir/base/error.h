/* The cause of a failure, in words for the operator. */
#pragma once

#include <stdbool.h>

struct error {
    char text[512];
};

/* Returns false, so that `return fail(error, ...)` reports and leaves in one line. */
bool fail(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
