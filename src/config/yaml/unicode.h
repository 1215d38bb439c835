/* UTF-8, and the kinds of character that are not what they seem. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define UTF8_BOM "\ufeff"

/* Past the end of Unicode. */
enum { NOT_UTF8 = 0x110000 };

/* Steps over one character of a string, or over one byte and gives NOT_UTF8. */
uint32_t utf8_next(const char **text);
/* Mends a string that was cut to fit a buffer. */
void utf8_drop_partial_end(char *text);

/* False for control characters, for what looks like nothing or a plain space, and for NOT_UTF8. */
bool is_visible(uint32_t point);
/* What is neither visible nor ASCII, such as a no-break space. */
bool is_hidden(uint32_t point);
bool is_curly_quote(uint32_t point);
