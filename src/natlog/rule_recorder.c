/* Writes the history of the rules, on a thread of its own so that no command waits for the disk. */
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/base/files.h"
#include "weir/base/log.h"
#include "weir/base/thread.h"
#include "weir/natlog/rule_history.h"

#include "line.h"

enum { FILE_MAX = 16 << 20, TURN_US = 1000000 };

#define UNTIL_LINE "{\"until\":%" PRIu64 "}\n"

struct rule_recorder {
    char **paths;
    pthread_t thread;
    bool started;

    GMutex lock; /* of the next four */
    GCond news;
    GString *queued;
    char *open_line; /* of the present period, or NULL */
    bool stops;

    /* The thread's own. */
    const char *path; /* once one has opened */
    GString *unwritten;
    uint64_t true_ms; /* until when the file is known to be true */
    bool failing;
};

static int open_file(const char *path)
{
    return make_parents(path, S_IRWXU, &(struct error){""})
               ? open(path, O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                      0600)
               : -1;
}

/* A crash has left its last period open, and perhaps half a line. */
static int open_first(struct rule_recorder *recorder)
{
    for (char **path = recorder->paths; *path; path++) {
        int file = open_file(*path);
        struct stat status;

        if (file < 0)
            continue;
        recorder->path = *path;
        recorder->true_ms = fstat(file, &status) == 0 ? modified_ms_of(&status) : 0;
        if (lseek(file, 0, SEEK_END) > 0) {
            char *end = g_strdup_printf("\n" UNTIL_LINE, recorder->true_ms);

            g_string_prepend(recorder->unwritten, end);
            g_free(end);
        }
        return file;
    }
    return -1;
}

static bool append(int file, GString *text)
{
    bool has_text = text->len;

    for (ssize_t written; text->len; g_string_erase(text, 0, written))
        if ((written = write(file, text->str, text->len)) < 0)
            return false;
    return !has_text || fdatasync(file) == 0;
}

static void report(struct rule_recorder *recorder, bool written)
{
    if (!written && !recorder->failing)
        log_warning("`weir lookup` will be uncertain about this time: cannot write %s: %m",
                    recorder->path ? recorder->path : recorder->paths[0]);
    recorder->failing = !written;
}

static bool rotate(const char *path)
{
    char *older = g_strconcat(path, RULE_HISTORY_OLDER, NULL);
    bool renamed = rename(path, older) == 0;

    g_free(older);
    return renamed;
}

/* The file is opened anew each time, as it may have been removed. True if it has been rotated. */
static bool write_out(struct rule_recorder *recorder, const char *open_line, uint64_t now_ms)
{
    bool has_news = recorder->unwritten->len;

    if (!has_news && !open_line)
        return false;

    int file = recorder->path ? open_file(recorder->path) : open_first(recorder);

    if (file < 0) {
        report(recorder, false);
        return false;
    }
    if (!has_news && lseek(file, 0, SEEK_END) == 0)
        g_string_append(recorder->unwritten, open_line);
    report(recorder, append(file, recorder->unwritten));
    if (!recorder->failing)
        recorder->true_ms = now_ms;

    struct timespec time = {recorder->true_ms / 1000, recorder->true_ms % 1000 * 1000000};
    bool is_full = has_news && !recorder->failing && lseek(file, 0, SEEK_END) > FILE_MAX;

    /* Also after a failure, since even a write that fails sets the time. */
    futimens(file, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, time});
    close(file);
    return is_full && rotate(recorder->path);
}

static void *record(void *argument)
{
    struct rule_recorder *recorder = argument;

    for (bool stops = false; !stops;) {
        g_mutex_lock(&recorder->lock);
        if (!recorder->queued->len && !recorder->stops)
            g_cond_wait_until(&recorder->news, &recorder->lock, g_get_monotonic_time() + TURN_US);

        char *open_line = g_strdup(recorder->open_line);
        uint64_t now_ms = wall_clock_ms();

        /* To a reader that word is a damaged line. */
        if (recorder->queued->len && recorder->unwritten->len > FILE_MAX)
            g_string_assign(recorder->unwritten, "\nlost\n");
        g_string_append(recorder->unwritten, recorder->queued->str);
        g_string_truncate(recorder->queued, 0);
        stops = recorder->stops;
        g_mutex_unlock(&recorder->lock);
        if (write_out(recorder, open_line, now_ms))
            write_out(recorder, open_line, now_ms);
        g_free(open_line);
    }
    return NULL;
}

struct rule_recorder *rule_recorder_create(const struct config *config)
{
    struct rule_recorder *recorder = xcalloc(1, sizeof(*recorder));

    recorder->paths = rule_history_paths(config);
    recorder->queued = g_string_new("");
    recorder->unwritten = g_string_new("");
    g_mutex_init(&recorder->lock);
    g_cond_init(&recorder->news);
    return recorder;
}

void rule_recorder_note(struct rule_recorder *recorder, uint64_t until_ms, uint64_t since_ms,
                        const json_t *rules)
{
    char *text = fixed_rules_exist(rules) ? json_dumps(rules, JSON_COMPACT) : NULL;
    struct error error;

    g_mutex_lock(&recorder->lock);
    if (recorder->open_line)
        g_string_append_printf(recorder->queued, UNTIL_LINE, until_ms);
    g_free(recorder->open_line);
    recorder->open_line =
        text ? g_strdup_printf("{\"since\":%" PRIu64 ",\"rules\":%s}\n", since_ms, text) : NULL;
    g_string_append(recorder->queued, text ? recorder->open_line : "");
    g_cond_signal(&recorder->news);
    g_mutex_unlock(&recorder->lock);
    if (text && !recorder->started) {
        recorder->started =
            thread_start(&recorder->thread, "weir-nat-rules", record, recorder, &error);
        if (!recorder->started)
            log_warning("`weir lookup` will be uncertain about this time: %s", error.text);
    }
    free(text);
}

void rule_recorder_free(struct rule_recorder *recorder)
{
    rule_recorder_note(recorder, wall_clock_ms(), 0, NULL);
    g_mutex_lock(&recorder->lock);
    recorder->stops = true;
    g_cond_signal(&recorder->news);
    g_mutex_unlock(&recorder->lock);
    if (recorder->started)
        pthread_join(recorder->thread, NULL);
    g_cond_clear(&recorder->news);
    g_mutex_clear(&recorder->lock);
    g_string_free(recorder->unwritten, true);
    g_string_free(recorder->queued, true);
    g_strfreev(recorder->paths);
    free(recorder);
}
