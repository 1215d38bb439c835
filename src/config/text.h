/* From a file as somebody saved it to clean UTF-8. */
#pragma once

#include <stdio.h>

#include "report.h"

enum { FILE_SIZE_MAX = 32 << 20 };

/* These return NULL when they have reported an error. The caller frees the result. */
char *file_read(const char *path, size_t *size, struct report *report);
/* Takes UTF-8, UTF-16 and Windows-1252 with any line ends, and gives UTF-8 with LF. */
char *text_decode(const char *bytes, size_t size, struct report *report);

/* Steps over one character of a string. A byte that is not UTF-8 is read as Windows-1252. */
uint32_t utf8_next(const char **text);
/* Writes at most four bytes, and says how many. */
size_t utf8_put(char *out, uint32_t point);
/* Mends a string that was cut to fit a buffer. */
void utf8_drop_partial_end(char *text);
/* False for control characters, and for those that look like nothing or like a plain space. */
bool is_visible(uint32_t point);

/* A string that is written as a stream. It must stay where it is while it is open. */
struct buffer {
    FILE *out;
    char *text;
    size_t size;
};

void buffer_open(struct buffer *buffer);
/* The caller frees the text. */
char *buffer_close(struct buffer *buffer);
