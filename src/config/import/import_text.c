/* From files to words, within the limits. */
#include <stdlib.h>
#include <string.h>

#include "config/yaml/text.h"
#include "import.h"

#define BLANKS " \t"
#define MARKS "{}\",="

/* Marks count too, since each may start a word in one syntax or the other. */
static size_t count_words(const char *line)
{
    size_t words = 0;

    for (; *(line += strspn(line, BLANKS)) && *line != '\n'; words++) {
        size_t size = strcspn(line, BLANKS MARKS "\n");

        line += size ? size : 1;
    }
    return words;
}

static void count_lines(struct import *import, const char *text)
{
    for (const char *end;; text = end + 1) {
        end = strchrnul(text, '\n');
        import->line_count++;
        import->words_read += count_words(text);
        if (!import_within(import, import->line_count, end - text, IMPORT_LINE_MAX,
                           "bytes in a line") ||
            !import_within(import, import->line_count, import->words_read, IMPORT_WORDS_MAX,
                           "words") ||
            !*end)
            return;
    }
}

char *import_read(struct import *import, const char *path, uint32_t *base, struct report *report)
{
    size_t size = 0;
    char *bytes = file_read(path, &size, report);
    char *text = bytes ? text_decode(bytes, size, report) : NULL;

    free(bytes);
    import->bytes_read += size;
    if (!text)
        return NULL;
    *base = import->line_count;
    *APPEND(import->sources) = (struct source){xstrdup(path), *base};
    count_lines(import, text);
    return text;
}

/* Text that was copied from a web page has the curly kind. */
static char *next_quoted(const char **line)
{
    static const char *const pairs[][2] = {{"\"", "\""}, {"“", "”"}};

    for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
        if (strncmp(*line, pairs[i][0], strlen(pairs[i][0])) != 0)
            continue;

        const char *start = *line + strlen(pairs[i][0]), *end = strstr(start, pairs[i][1]);

        *line = end ? end + strlen(pairs[i][1]) : strchr(start, '\0');
        return xasprintf("%.*s", (int)((end ? end : *line) - start), start);
    }
    return NULL;
}

char *next_token(const char **line)
{
    const char *start = *line += strspn(*line, BLANKS);

    if (!*start || *start == '#' || *start == '!')
        return NULL;

    char *quoted = next_quoted(line);

    if (quoted)
        return quoted;
    *line += strchr("{}", *start) ? 1 : strcspn(start, *start == '$' ? BLANKS : BLANKS "{}#!");
    return xasprintf("%.*s", (int)(*line - start), start);
}
