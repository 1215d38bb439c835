/* Opens, follows and writes the NAT log's file. */
#include "log_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/files.h"
#include "weir/base/log.h"
#include "weir/natlog/writer.h"

/* Also how long logrotate gets to create the next file, which it refuses to find there. */
enum { RETRY_MS = 500 };

static int open_for_appending(const char *path, struct error *error)
{
    if (!make_parents(path, 0750, error))
        return -1;

    int descriptor = open(path, O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0640);

    if (descriptor < 0)
        fail(error, "cannot open the NAT log %s: %m", path);
    return descriptor;
}

bool natlog_can_write(const char *file, struct error *error)
{
    int descriptor = open_for_appending(file, error);

    if (descriptor < 0)
        return false;

    bool taken = log_file_vouched(descriptor);

    close(descriptor);
    return !taken || fail(error, "another weir writes the NAT log %s", file);
}

bool natlog_could_write(const char *file, struct error *error)
{
    if (access(file, F_OK) == 0)
        return natlog_can_write(file, error);

    char *copy = xstrdup(file), *path = copy;

    while (access(path, F_OK) != 0 && errno == ENOENT && strcmp(path, ".") != 0)
        path = dirname(path);

    bool could = access(path, W_OK) == 0 || fail(error, "cannot open the NAT log %s: %m", file);

    free(copy);
    return could;
}

void log_file_init(struct log_file *file, const char *path)
{
    *file = (struct log_file){.path = xstrdup(path), .descriptor = -1, .backlog = g_string_new("")};
}

static void let_go(struct log_file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
    file->written = 0;
}

void log_file_close(struct log_file *file)
{
    if (file->backlog->len)
        log_error("the NAT log %s lacks its last %zu bytes", file->path, file->backlog->len);
    let_go(file);
    g_string_free(file->backlog, true);
    free(file->path);
}

static void note_failure(struct log_file *file, const struct error *error)
{
    if (!file->failing)
        log_error("%s; records wait, and then no port block is handed out", error->text);
    file->failing = true;
    file->errors++;
}

/* A crash or a full disk may have left half a line. */
static bool ends_within_line(const struct log_file *file)
{
    char last;

    return file->seen.st_size && pread(file->descriptor, &last, 1, file->seen.st_size - 1) == 1 &&
           last != '\n';
}

static bool reopen(struct log_file *file, uint64_t now_ms)
{
    struct error error;

    file->retry_ms = now_ms + RETRY_MS;
    file->descriptor = open_for_appending(file->path, &error);
    if (file->descriptor < 0) {
        note_failure(file, &error);
        return false;
    }
    fstat(file->descriptor, &file->seen);
    if (ends_within_line(file))
        g_string_prepend_c(file->backlog, '\n');
    return true;
}

bool log_file_follow(struct log_file *file, uint64_t now_ms)
{
    struct stat named;
    bool exists = stat(file->path, &named) == 0;

    if (file->descriptor < 0)
        return (now_ms >= file->retry_ms || (exists && !file->failing)) && reopen(file, now_ms);
    if (exists && named.st_ino == file->seen.st_ino && named.st_dev == file->seen.st_dev &&
        named.st_size >= file->seen.st_size)
        return false;
    let_go(file);
    file->retry_ms = now_ms + RETRY_MS;
    return exists && reopen(file, now_ms);
}

bool log_file_flush(struct log_file *file)
{
    GString *backlog = file->backlog;

    if (file->descriptor < 0 || !backlog->len)
        return file->descriptor >= 0;

    ssize_t size =
        write(file->descriptor, backlog->str + file->written, backlog->len - file->written);
    struct error error;

    if (size < 0) {
        fail(&error, "cannot write the NAT log %s: %m", file->path);
        note_failure(file, &error);
        return false;
    }
    file->written += size;
    file->seen.st_size += S_ISREG(file->seen.st_mode) ? size : 0;

    const char *end = memrchr(backlog->str, '\n', file->written);
    size_t whole = end ? end + 1 - backlog->str : 0;

    g_string_erase(backlog, 0, (gssize)whole);
    file->written -= whole;
    if (file->failing && !backlog->len)
        log_info("the NAT log %s is written again", file->path);
    file->failing &= backlog->len > 0;
    return !backlog->len;
}

void log_file_vouch(const struct log_file *file, uint64_t through_ms)
{
    fcntl(file->descriptor, F_OFD_SETLK,
          &(struct flock){.l_type = F_WRLCK, .l_len = (off_t)through_ms});
}

uint64_t log_file_vouched(int descriptor)
{
    struct flock lock = {.l_type = F_RDLCK};

    return fcntl(descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type == F_WRLCK ? lock.l_len : 0;
}
