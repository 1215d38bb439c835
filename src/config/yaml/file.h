/* A user's file as bytes. */
#pragma once

#include "report.h"

/* NULL when it has reported an error. The caller frees the bytes, which a zero follows. */
char *file_read(const char *path, size_t *size, struct report *report);
/* False when it has reported that the size is past the limit. */
bool file_size_allowed(size_t size, struct report *report);
