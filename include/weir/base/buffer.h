/* A string that is written as a stream. Running out of memory ends the process. */
#pragma once

#include <stdio.h>

/* It must stay where it is while it is open. */
struct buffer {
    FILE *out;
    char *text;
    size_t size;
};

void buffer_open(struct buffer *buffer);
/* The caller frees the text. */
char *buffer_close(struct buffer *buffer);
