/* UTF-8, and the kinds of character that are not what they seem. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Steps over one character of a string. A byte that is not UTF-8 is read as Windows-1252. */
uint32_t utf8_next(const char **text);
/* Writes at most four bytes, and says how many. */
size_t utf8_put(char *out, uint32_t point);
/* Mends a string that was cut to fit a buffer. */
void utf8_drop_partial_end(char *text);

bool is_surrogate(uint32_t point);
bool is_odd_space(uint32_t point);
/* The byte order mark, the zero-width space and its kin, and the marks of text direction. */
bool has_no_width(uint32_t point);
/* What YAML forbids or takes for the end of a line, though an editor shows nothing of the kind. */
bool upsets_yaml(uint32_t point);
/* False for control characters, and for those that look like nothing or like a plain space. */
bool is_visible(uint32_t point);

bool is_curly_quote(uint32_t point);
bool is_typographic_dash(uint32_t point);
/* What Chinese and Japanese input methods give for ASCII. */
bool is_full_width(uint32_t point);
