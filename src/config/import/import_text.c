/* From files to words, within the limits. As in keepalived, a file is bytes in no encoding. */
#include <stdlib.h>
#include <string.h>

#include "config/yaml/file.h"
#include "config/yaml/unicode.h"
#include "import.h"

#define BLANKS " \t\f\v"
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

/* keepalived and ipvsadm read a pasted dash or no-break space as it stands too. */
static void find_lookalikes(struct import *import, const char *line)
{
    line += strspn(line, BLANKS);

    char *bare = xasprintf("%.*s", (int)strcspn(line, COMMENT_MARKS "\"\n"), line);
    const char *advice = punctuation_advice(bare);

    if (*advice && import_may_note(import, import->line_count, import->lookalikes.count))
        *APPEND(import->lookalikes) = (struct lookalike){import->line_count, quote(bare), advice};
    free(bare);
}

static void count_lines(struct import *import, const char *text)
{
    for (const char *end;; text = end + 1) {
        end = strchrnul(text, '\n');
        import->line_count++;
        import->words_read += count_words(text);
        find_lookalikes(import, text);
        if (!import_within(import, import->line_count, end - text, IMPORT_LINE_MAX,
                           "bytes in a line") ||
            !import_within(import, import->line_count, import->words_read, IMPORT_WORDS_MAX,
                           "words") ||
            !*end)
            return;
    }
}

/* Ends each line with LF alone, and leaves out a byte order mark. False at a zero byte. */
static bool split_lines(char *text, size_t size, struct report *report)
{
    const char *at = text + (strncmp(text, UTF8_BOM, 3) ? 0 : 3), *end = text + size;
    struct place place = {1, 1};

    for (; *at; at++) {
        if (at[0] == '\r' && at[1] == '\n')
            continue;
        *text = (char)(*at == '\r' ? '\n' : *at);
        place = *text++ == '\n' ? (struct place){place.line + 1, 1}
                                : (struct place){place.line, place.column + 1};
    }
    *text = '\0';
    return at == end ||
           report_error(report, place,
                        "a zero byte: the file is in UTF-16, or is not text; convert it with "
                        "`iconv -f UTF-16 -t UTF-8`");
}

char *import_read(struct import *import, const char *path, uint32_t *base, struct report *report)
{
    size_t size = 0;
    char *text = file_read(path, &size, report);

    import->bytes_read += size;
    if (!text || !split_lines(text, size, report)) {
        free(text);
        return NULL;
    }
    *base = import->line_count;
    *APPEND(import->sources) = (struct import_source){xstrdup(path), *base};
    count_lines(import, text);
    return text;
}

/* As in keepalived, a backslash makes a comment mark part of the word. */
static char *next_bare_word(const char **line)
{
    const char *ends = **line == '$' ? BLANKS : BLANKS "{}" COMMENT_MARKS, *at = *line;
    char bare[IMPORT_LINE_MAX];
    int size = 0;

    for (; size < IMPORT_LINE_MAX && !strchr(ends, *at); bare[size++] = *at++)
        at += at[0] == '\\' && at[1] && strchr(COMMENT_MARKS, at[1]);
    *line = at;
    return xasprintf("%.*s", size, bare);
}

char *next_token(const char **line)
{
    const char *start = *line += strspn(*line, BLANKS);

    if (!*start || strchr(COMMENT_MARKS, *start))
        return NULL;
    if (*start == '"') {
        const char *end = strchrnul(start + 1, '"');

        *line = end + (*end == '"');
        return xasprintf("%.*s", (int)(end - start - 1), start + 1);
    }
    return strchr("{}", *start) ? xasprintf("%c", *(*line)++) : next_bare_word(line);
}
