/* Finds a word in a list. */
#include "weir/base/words.h"

#include <string.h>

bool has_word(const char *list, const char *word)
{
    size_t size = strlen(word);

    for (const char *at = list; size && (at = strstr(at, word)); at++)
        if ((at == list || at[-1] == ' ') && (at[size] == ' ' || !at[size]))
            return true;
    return false;
}
