/* The cause of a failure, in words for the operator. */
#pragma once

#include <stdbool.h>

struct error {
    char text[512];
};

/* Returns false, so that `return fail(error, ...)` reports and leaves in one line. */
bool fail(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* The same, but adds to the cause that is there, as far as there is room. */
bool fail_more(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
