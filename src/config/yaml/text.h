/* From a file as somebody saved it to clean UTF-8. */
#pragma once

#include "report.h"

enum { FILE_SIZE_MAX = 32 << 20 };

/* These return NULL when they have reported an error. The caller frees the result. */
char *file_read(const char *path, size_t *size, struct report *report);
/* Takes UTF-8, UTF-16 and Windows-1252 with any line ends, and gives UTF-8 with LF. */
char *text_decode(const char *bytes, size_t size, struct report *report);
