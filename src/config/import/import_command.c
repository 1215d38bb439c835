/* From MISC_CHECK to an `exec` check. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/buffer.h"

#include "config/types/scalars.h"
#include "import.h"

#define BLANKS " \t\f\v"

/* What keepalived makes of a backslash and this, or 0 for its numeric forms. */
static char unescaped(char mark)
{
    static const char marks[] = "abEfnrtv", meanings[] = "\a\b\033\f\n\r\t\v";
    const char *known = strchr(marks, mark);

    if (!mark || strchr("xc01234567", mark))
        return 0;
    return (char)(known ? meanings[known - marks] : mark);
}

char *next_quoted_word(const char **line, bool resolves_escapes)
{
    const char *at = *line;
    struct buffer word;
    char open = 0;
    bool sound = true;

    buffer_open(&word);
    for (; sound && *at && (open || !strchr(BLANKS, *at)); at++) {
        if (*at == '\\' && !resolves_escapes && at[1]) {
            fprintf(word.out, "\\%c", *++at);
        } else if (*at == '\\') {
            sound = unescaped(at[1]);
            fputc(sound ? unescaped(*++at) : 0, word.out);
        } else if (open ? *at == open : *at == '"' || *at == '\'') {
            open = (char)(open ? 0 : *at);
            /* The line may go on with a brace or a comment. */
            if (!open && !resolves_escapes && at[1] && strchr("}" COMMENT_MARKS, at[1])) {
                at++;
                break;
            }
        } else {
            fputc(*at, word.out);
        }
    }

    char *text = buffer_close(&word);

    if (sound && !open) {
        *line = at;
        return text;
    }
    free(text);
    return NULL;
}

/* So that servers whose commands differ only in their addresses share a check. */
static char *without_address(const char *word, const struct addr *server)
{
    struct text address = addr_text(server);
    size_t size = strlen(address.text);
    struct buffer general;

    buffer_open(&general);
    for (const char *at = word; *at;) {
        if (!strncmp(at, address.text, size) && !isxdigit((unsigned char)at[size]) &&
            (at == word || !isdigit((unsigned char)at[-1]))) {
            fputs(COMMAND_ADDRESS, general.out);
            at += size;
        } else {
            fputc(*at++, general.out);
        }
    }
    return buffer_close(&general);
}

static bool add_word(struct config_health *health, const char *word, const struct addr *server,
                     struct error *error)
{
    if (health->command.count == COMMAND_WORDS_MAX)
        return fail(error, "it has more than the limit of %d words", COMMAND_WORDS_MAX);

    char *general = health->command.count ? without_address(word, server) : xstrdup(word);
    bool added = value_parse(NULL, &argument_type, general, APPEND(health->command), error);

    free(general);
    return added;
}

static bool split_command(const char *text, const struct addr *server, struct config_health *health,
                          struct error *error)
{
    bool sound = true;

    while (sound && *(text += strspn(text, BLANKS))) {
        char *word = next_quoted_word(&text, true);

        sound = word ? add_word(health, word, server, error)
                     : fail(error, "a quote is never closed, or an escape is numeric");
        free(word);
    }
    if (!sound)
        return false;

    const char *program = health->command.count ? health->command.items[0] : "";

    return command_names_program(program) ||
           fail(error, "its program needs a path that starts with /");
}

static bool looks_like_shell(const struct config_health *health)
{
    for (size_t i = 1; i < health->command.count; i++) {
        const char *word = health->command.items[i];

        if (is_one_of(word, "| || && ; &") || *word == '>' || !strncmp(word, "2>", 2) ||
            !strncmp(word, "&>", 2))
            return true;
    }
    return false;
}

/* NULL if the file names none. */
static struct statement *user_of(struct import *import, const struct statement *checker)
{
    const struct statement *globals = named_statement(import, "global_defs", "");
    struct statement *own = statement_take(checker, "user");

    return own || !globals ? own : statement_take(globals, "script_user");
}

static void convert_user(struct import *import, const struct statement *checker,
                         struct config_health *health)
{
    struct statement *user = user_of(import, checker);

    if (!user)
        note(import, checker->line,
             "weir runs the program as nobody, and keepalived as keepalived_script or root; if it "
             "needs files or rights of its own, set health.user");
    else if (is_one_of(statement_word(user, 1), "root"))
        import_skip(import, user, "no check runs as root, so weir runs the program as nobody");
    else if (import_set(import, user, &health_type, health, "user", statement_word(user, 1)) &&
             *statement_word(user, 2))
        note(import, user->line,
             "the group is not carried over: the program has its user's groups");
}

bool convert_command(struct import *import, struct statement *checker, const struct addr *server,
                     struct config_health *health)
{
    struct statement *path = statement_take(checker, "misc_path");
    struct statement *dynamic = statement_take(checker, "misc_dynamic");
    struct error error;

    if (!split_command(statement_word(path, 1), server, health, &error))
        return import_skip(import, path, error.text);
    if (*statement_word(path, 2))
        note(import, path->line,
             "the line from %s on is not carried over: keepalived too takes arguments only "
             "within quotes",
             quote(statement_word(path, 2)).text);
    if (looks_like_shell(health))
        note(import, path->line,
             "no shell reads this command, so its pipes and redirections are plain arguments; if "
             "it needs one, write [sh, -c, COMMAND]");
    convert_user(import, checker, health);
    if (!dynamic)
        return true;
    /* Status 2 is a pass with weight 0. */
    *APPEND(health->exit_status) = (struct port_range){3, UINT8_MAX};
    note(import, dynamic->line,
         "misc_dynamic is not carried over in full: exit statuses from 3 pass but set no weight, "
         "and 2 fails; a script can run weirctl backend weight");
    return true;
}
