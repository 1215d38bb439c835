/* `top`'s screen. */
#include <ctype.h>
#include <curses.h>
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <wchar.h>

#include "weir/base/alloc.h"

#include "stream.h"
#include "table.h"

enum { HEADER_LINES = 2, CELL_WIDTH = 9, WIDTH_MAX = 120 };

struct section {
    const char *key, *title;
    const char *name[2]; /* paths, whose values are joined */
    const struct column *cells;
};

static const struct column port_cells[] = {
    {"LINK", "link", AS_TEXT},
    {"RX PKT/S", "rx_packets", AS_BRIEF},
    {"RX BIT/S", "rx_bits", AS_BRIEF},
    {"TX PKT/S", "tx_packets", AS_BRIEF},
    {"TX BIT/S", "tx_bits", AS_BRIEF},
    {"MISSED/S", "missed", AS_BRIEF},
    {0},
};
static const struct column worker_cells[] = {
    {"CPU", "cpu", AS_NUMBER},
    {"BUSY%", "busy_percent", AS_NUMBER},
    {"RX PKT/S", "received", AS_BRIEF},
    {"HANDED/S", "handed_off", AS_BRIEF},
    {"FLOWS", "flows", AS_BRIEF},
    {"FILL%", "fill_percent", AS_NUMBER},
    {0},
};
static const struct column usage_cells[] = {
    {"OPEN", "open", AS_BRIEF},         {"NEW/S", "created", AS_BRIEF},
    {"PKT/S", "packets", AS_BRIEF},     {"RX BIT/S", "bits_in", AS_BRIEF},
    {"TX BIT/S", "bits_out", AS_BRIEF}, {0},
};
static const struct column pool_cells[] = {
    {"IN USE", "ports_in_use", AS_BRIEF},
    {"SIZE", "size", AS_BRIEF},
    {"FILL%", "fill_percent", AS_NUMBER},
    {0},
};
static const struct column drop_cells[] = {
    {"PKT/S", "rate", AS_BRIEF}, {"TOTAL", "count", AS_BRIEF}, {0}};

static const struct section sections[] = {
    {"ports", "PORTS", {"name"}, port_cells},
    {"workers", "WORKERS", {"worker"}, worker_cells},
    {"services", "SERVICES, NAT", {"service|rule"}, usage_cells},
    {"backends", "BACKENDS", {"backend", "service"}, usage_cells},
    {"pools", "POOLS", {"name"}, pool_cells},
    {"drops", "DROPS", {"reason"}, drop_cells},
};

enum { SECTIONS = ARRAY_SIZE(sections) };

struct top {
    SCREEN *screen;
    json_t *frame;
    const struct section *only; /* or NULL for all */
};

static const json_t *rows_of(const struct top *top, const struct section *section)
{
    return top->only && top->only != section ? NULL
                                             : value_at(value_at(top->frame, section->key), "rows");
}

/* As much of the text as fits into that many cells. What the locale cannot show is `?`. */
static void draw_text(int line, int column, int width, const char *text)
{
    mbstate_t state = {0};

    if (move(line, column) == ERR)
        return;
    for (size_t left = strlen(text); left;) {
        wchar_t character;
        size_t length = mbrtowc(&character, text, left, &state);

        if (length > left || wcwidth(character) < 0) {
            character = L'?';
            length = length > left ? 1 : length;
            state = (mbstate_t){0};
        }
        width -= wcwidth(character);
        if (width < 0)
            return;
        addnstr(character == L'?' ? "?" : text, character == L'?' ? 1 : (int)length);
        text += length;
        left -= length;
    }
}

/* A NULL row stands for the titles. The cells end at the right edge, and the name has the rest. */
static void draw_row(int line, const struct section *section, const char *name, const json_t *row)
{
    int edge = COLS < WIDTH_MAX ? COLS : WIDTH_MAX, count = 0;

    while (section->cells[count].title)
        count++;
    draw_text(line, 0, edge - count * CELL_WIDTH, name);
    for (int i = 0; i < count; i++) {
        const struct column *cell = &section->cells[i];
        char *text =
            row ? format_value(value_at(row, cell->path), cell->format) : xstrdup(cell->title);

        draw_text(line, edge - (count - 1 - i) * CELL_WIDTH - (int)strlen(text), CELL_WIDTH, text);
        free(text);
    }
}

static char *name_of(const struct section *section, const json_t *row)
{
    char *first = format_value(value_at(row, section->name[0]), AS_TEXT);
    char *second = section->name[1] ? format_value(value_at(row, section->name[1]), AS_TEXT) : NULL;
    char *name = xasprintf("%s %s", first, second ? second : "");

    free(first);
    free(second);
    return name;
}

/* For a backend, what its rates do not show. Releases the name. */
static char *add_remarks(char *name, const json_t *row)
{
    json_int_t downs = json_integer_value(value_at(row, "downs_last_hour"));
    char flaps[48] = "";

    if (downs)
        snprintf(flaps, sizeof(flaps), " (%lld down/h)", downs);

    char *text =
        xasprintf("%s%s%s", name, json_is_true(value_at(row, "drain")) ? " (drain)" : "", flaps);

    free(name);
    return text;
}

/* A backend that does not work has no rates worth their room. */
static void draw_outage(int line, const char *name, const json_t *row)
{
    char *state = format_value(value_at(row, "state"), AS_TEXT);
    char *age = format_value(value_at(row, "for_ms"), AS_SECONDS);
    char *cause = format_value(value_at(row, "cause"), AS_TEXT);

    for (char *at = state; *at; at++)
        *at = (char)toupper((unsigned char)*at);

    char *text = xasprintf("%s  %s for %s: %s", name, state, age, cause);

    attron(A_BOLD);
    draw_text(line, 0, COLS, text);
    attroff(A_BOLD);
    free(text);
    free(cause);
    free(age);
    free(state);
}

static void draw_section(const struct top *top, int line, const struct section *section, int shown)
{
    json_int_t total = json_integer_value(value_at(value_at(top->frame, section->key), "total"));
    char *title = xasprintf(shown < total ? "%d %s (%d of %lld)" : "%d %s",
                            (int)(section - sections) + 1, section->title, shown, total);

    attron(A_REVERSE);
    mvhline(line, 0, ' ' | A_REVERSE, COLS);
    draw_row(line, section, title, NULL);
    attroff(A_REVERSE);
    free(title);
    for (int i = 0; i < shown; i++) {
        const json_t *row = json_array_get(rows_of(top, section), i);
        char *name = add_remarks(name_of(section, row), row);

        if (value_at(row, "cause"))
            draw_outage(line + 1 + i, name, row);
        else
            draw_row(line + 1 + i, section, name, row);
        free(name);
    }
}

/* Deals the lines out in turn. A section's first row takes two, for its titles. */
static void share_lines(const struct top *top, int left, int shown[SECTIONS])
{
    for (bool dealt = true; dealt;) {
        dealt = false;
        for (int i = 0; i < SECTIONS; i++) {
            int cost = shown[i] ? 1 : 2;

            if (left < cost || shown[i] == (int)json_array_size(rows_of(top, &sections[i])))
                continue;
            left -= cost;
            shown[i]++;
            dealt = true;
        }
    }
}

/* Each `{path}` in the pattern stands for that value of the frame, and one ends it. */
static void draw_summary(const struct top *top, int line, const char *pattern)
{
    char text[256] = "";

    for (const char *brace; (brace = strchr(pattern, '{')); pattern = strchr(brace, '}') + 1) {
        char *path = xasprintf("%.*s", (int)strcspn(brace + 1, "}"), brace + 1);
        char *value = format_value(value_at(top->frame, path), AS_BRIEF);

        snprintf(text + strlen(text), sizeof(text) - strlen(text), "%.*s%s", (int)(brace - pattern),
                 pattern, value);
        free(value);
        free(path);
    }
    draw_text(line, 0, COLS, text);
}

static void draw(const struct top *top)
{
    int shown[SECTIONS] = {0}, line = HEADER_LINES;

    erase();
    draw_summary(top, 0,
                 "packets/s: received {received}  sent {sent}  dropped {dropped}  backends down: "
                 "{backends_down}");
    draw_summary(
        top, 1,
        "flows: {flows} of {capacity} ({fill_percent}%)  new/s {created}  evicted/s {evicted}");
    share_lines(top, LINES - HEADER_LINES - 1, shown);
    for (int i = 0; i < SECTIONS; i++) {
        if (shown[i])
            draw_section(top, line, &sections[i], shown[i]);
        line += shown[i] ? shown[i] + 1 : 0;
    }
    draw_text(LINES - 1, 0, COLS, "1-6 one section  0 all  q quit");
    refresh();
}

static bool open_screen(void **state, const char *path, struct error *error)
{
    SCREEN *screen = newterm(NULL, stdout, stdin);

    (void)path;
    if (!screen)
        return fail(error, "this kind of terminal is unknown: check TERM");
    cbreak();
    noecho();
    curs_set(0);
    keypad(stdscr, true);
    nodelay(stdscr, true);
    *state = xmemdup(&(struct top){.screen = screen}, 1, sizeof(struct top));
    return true;
}

/* False for the key that quits. */
static bool read_keys(struct top *top)
{
    for (int key; (key = getch()) != ERR;) {
        if (key == 'q')
            return false;
        if (key >= '0' && key <= '0' + SECTIONS)
            top->only = key == '0' ? NULL : &sections[key - '1'];
        draw(top);
    }
    return true;
}

static bool wait_for_weir(void *state, int connection)
{
    struct pollfd sources[] = {{connection, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};

    /* A change of size interrupts the wait, and then comes as a key. */
    while (!sources[0].revents) {
        if (!read_keys(state) || sources[1].revents & (POLLHUP | POLLERR | POLLNVAL))
            return false;
        if (poll(sources, ARRAY_SIZE(sources), -1) < 0 && errno != EINTR)
            return false;
    }
    return true;
}

static void take(void *state, const json_t *frame)
{
    struct top *top = state;

    json_decref(top->frame);
    top->frame = json_incref((json_t *)frame);
    draw(top);
}

static void close_screen(void *state)
{
    struct top *top = state;

    endwin();
    delscreen(top->screen);
    json_decref(top->frame);
    free(top);
}

const struct stream_sink top_sink = {
    .open = open_screen, .wait = wait_for_weir, .take = take, .close = close_screen};
