/* The syntax of keepalived.conf: a statement on each line, blocks in braces, and `include`. */
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "weir/base/buffer.h"

#include "config/yaml/file.h"
#include "import.h"

struct blocks {
    struct import *import;
    struct statement *open[IMPORT_BLOCK_DEPTH_MAX + 1]; /* the root first */
    size_t depth;
    const char *reading[IMPORT_INCLUDE_DEPTH_MAX + 1]; /* each is included by the one before it */
    size_t include_depth, files;
};

static void parse_text_of(struct blocks *blocks, char *text, uint32_t base);

/* The brace may stand on the line after its statement. */
static void open_block(struct blocks *blocks, uint32_t line)
{
    struct statement *parent = blocks->open[blocks->depth];

    if (!import_within(blocks->import, line, blocks->depth + 1, IMPORT_BLOCK_DEPTH_MAX,
                       "nested blocks"))
        return;
    if (!parent->children.count)
        statement_add(parent, line, "{");
    blocks->open[++blocks->depth] = parent->children.items[parent->children.count - 1];
}

static void close_block(struct blocks *blocks, uint32_t line)
{
    if (blocks->depth)
        blocks->depth--;
    else
        note(blocks->import, line, "this } closes nothing; check the block above it");
}

static void include_file(struct blocks *blocks, struct statement *statement, const char *path)
{
    struct import *import = blocks->import;
    struct report report = {0};
    struct error error;
    uint32_t base;
    char *text = import_read(import, path, &base, &report);

    if (!report_to_error(&report, &error))
        note(import, statement->line, "%s is not carried over: %s", quote(path).text, error.text);
    if (import_within(import, statement->line, import->bytes_read, FILE_SIZE_MAX,
                      "bytes over all files") &&
        text) {
        blocks->reading[++blocks->include_depth] = path;
        parse_text_of(blocks, text, base);
        blocks->include_depth--;
    }
    free(text);
}

static bool may_include(const struct blocks *blocks, struct statement *statement, const char *path)
{
    struct stat file, outer;

    /* A pipe or a device might never end. */
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return note(blocks->import, statement->line,
                    "%s is not carried over: it is not a plain file", quote(path).text);
    for (size_t i = 0; i <= blocks->include_depth; i++) {
        if (stat(blocks->reading[i], &outer) == 0 && outer.st_dev == file.st_dev &&
            outer.st_ino == file.st_ino)
            return import_skip(blocks->import, statement, "it loops");
    }
    return import_within(blocks->import, statement->line, blocks->include_depth + 1,
                         IMPORT_INCLUDE_DEPTH_MAX, "nested includes");
}

/* A relative pattern starts from the directory of the file that holds it, if that has one. */
static char *include_pattern(const char *from, const char *name)
{
    const char *slash = *name == '/' || !strcmp(from, "/dev/stdin") ? NULL : strrchr(from, '/');
    struct buffer pattern;

    buffer_open(&pattern);
    for (; slash && from <= slash; from++)
        fprintf(pattern.out, "%s%c", strchr("*?[\\", *from) ? "\\" : "", *from);
    fputs(name, pattern.out);
    return buffer_close(&pattern);
}

static void include(struct blocks *blocks, struct statement *statement)
{
    char *pattern =
        include_pattern(blocks->reading[blocks->include_depth], statement_word(statement, 1));
    glob_t found = {0};

    statement->used = true;
    if (glob(pattern, 0, NULL, &found) != 0)
        import_skip(blocks->import, statement, "no such file is here");
    blocks->files += found.gl_pathc ? found.gl_pathc : 1;
    for (size_t i = 0; import_within(blocks->import, statement->line, blocks->files,
                                     IMPORT_FILES_MAX, "included files") &&
                       i < found.gl_pathc;
         i++) {
        if (may_include(blocks, statement, found.gl_pathv[i]))
            include_file(blocks, statement, found.gl_pathv[i]);
    }
    globfree(&found);
    free(pattern);
}

/* Only there does keepalived know single quotes, and quotes within quotes. */
static char *next_word_of(const struct statement *statement, const char **text)
{
    const char *start = *text + strspn(*text, " \t");
    bool is_command = statement && is_one_of(statement_word(statement, 0), "misc_path") &&
                      statement->words.count == 1 && (*start == '"' || *start == '\'');
    char *word = is_command ? next_quoted_word(&start, false) : NULL;

    if (!word)
        return next_token(text);
    *text = start;
    return word;
}

static void parse_line(struct blocks *blocks, const char *text, uint32_t line)
{
    struct statement *statement = NULL;

    for (char *token; (token = next_word_of(statement, &text)); free(token)) {
        if (!strcmp(token, "{")) {
            open_block(blocks, line);
            statement = NULL;
        } else if (!strcmp(token, "}")) {
            close_block(blocks, line);
            statement = NULL;
        } else if (statement) {
            statement_add_word(statement, token);
        } else {
            statement = statement_add(blocks->open[blocks->depth], line, token);
        }
    }
    if (statement && is_one_of(statement_word(statement, 0),
                               "include includer includem includew includeb includea"))
        include(blocks, statement);
}

static void parse_text_of(struct blocks *blocks, char *text, uint32_t base)
{
    for (uint32_t line = base + 1; text && !blocks->import->refusal.cause; line++)
        parse_line(blocks, strsep(&text, "\n"), line);
}

void parse_keepalived(struct import *import, char *text)
{
    struct blocks blocks = {
        .import = import, .open = {&import->root}, .reading = {import->sources.items[0].path}};

    parse_text_of(&blocks, text, 0);
    if (blocks.depth)
        note(import, blocks.open[1]->line, "this block is never closed");
    for (size_t i = 0; i < import->root.children.count; i++) {
        struct statement *statement = import->root.children.items[i];

        named_add(import, statement_word(statement, 0), statement_word(statement, 1), i);
    }
}
