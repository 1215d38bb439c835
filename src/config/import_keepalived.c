/* The syntax of keepalived.conf: a statement on each line, blocks in braces, and `include`. */
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "import.h"
#include "text.h"

enum { BLOCKS_MAX = 16, INCLUDE_DEPTH_MAX = 8, FILES_MAX = 20000 };

struct blocks {
    struct import *import;
    struct statement *open[BLOCKS_MAX];         /* the root first */
    size_t depth;                               /* may pass BLOCKS_MAX; the excess is flattened */
    const char *reading[INCLUDE_DEPTH_MAX + 1]; /* each file is included by the one before it */
    unsigned include_depth;
};

static void parse_text_of(struct blocks *blocks, char *text, uint32_t base);

static struct statement *innermost(const struct blocks *blocks)
{
    return blocks->open[blocks->depth < BLOCKS_MAX ? blocks->depth : BLOCKS_MAX - 1];
}

/* The brace may stand on the line after its statement. */
static void open_block(struct blocks *blocks, uint32_t line)
{
    struct statement *parent = innermost(blocks);

    if (!parent->children.count)
        statement_add(parent, line, "{");
    if (++blocks->depth < BLOCKS_MAX)
        blocks->open[blocks->depth] = parent->children.items[parent->children.count - 1];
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

    if (!report_to_error(&report, &error)) {
        note(import, statement->line, "%s is not carried over: %s", quote(path).text, error.text);
        return;
    }
    blocks->reading[++blocks->include_depth] = path;
    parse_text_of(blocks, text, base);
    blocks->include_depth--;
    free(text);
}

static bool same_file(const char *a, const char *b)
{
    struct stat x, y;

    return stat(a, &x) == 0 && stat(b, &y) == 0 && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

static bool may_include(const struct blocks *blocks, const char *path)
{
    const struct import *import = blocks->import;

    for (size_t i = 0; i <= blocks->include_depth; i++) {
        if (same_file(path, blocks->reading[i]))
            return false;
    }
    return blocks->include_depth < INCLUDE_DEPTH_MAX && import->sources.count < FILES_MAX &&
           import->bytes_read <= FILE_SIZE_MAX;
}

/* A relative pattern starts from the directory of the file that holds it. */
static void include(struct blocks *blocks, struct statement *statement)
{
    const char *from = blocks->reading[blocks->include_depth];
    const char *name = word(statement, 1), *slash = strrchr(from, '/');
    int directory = slash && *name != '/' ? (int)(slash + 1 - from) : 0;
    char *pattern = xasprintf("%.*s%s", directory, from, name);
    glob_t found = {0};

    statement->used = true;
    if (glob(pattern, 0, NULL, &found) != 0)
        import_skip(blocks->import, statement, "no such file is here");
    for (size_t i = 0; i < found.gl_pathc; i++) {
        if (may_include(blocks, found.gl_pathv[i]))
            include_file(blocks, statement, found.gl_pathv[i]);
        else
            import_skip(blocks->import, statement, "it loops, or passes the limits on includes");
    }
    globfree(&found);
    free(pattern);
}

static void parse_line(struct blocks *blocks, const char *text, uint32_t line)
{
    struct statement *statement = NULL;

    for (char *token; (token = next_token(&text)); free(token)) {
        if (!strcmp(token, "{")) {
            open_block(blocks, line);
            statement = NULL;
        } else if (!strcmp(token, "}")) {
            close_block(blocks, line);
            statement = NULL;
        } else if (statement) {
            statement_add_word(statement, token);
        } else {
            statement = statement_add(innermost(blocks), line, token);
        }
    }
    if (statement &&
        is_one_of(word(statement, 0), "include includer includem includew includeb includea"))
        include(blocks, statement);
}

static void parse_text_of(struct blocks *blocks, char *text, uint32_t base)
{
    for (uint32_t line = base + 1; text; line++)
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

        named_add(import, word(statement, 0), word(statement, 1), statement);
    }
}
