/* Lists of words between spaces. */
#pragma once

#include <stdbool.h>

/* Case counts. */
bool has_word(const char *list, const char *word);
