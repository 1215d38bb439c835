#include "save.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"

static bool holds_text(const char *path, const char *text)
{
    FILE *file = fopen(path, "re");
    int byte;

    if (!file)
        return false;
    while ((byte = getc(file)) != EOF && *text && byte == (unsigned char)*text)
        text++;
    fclose(file);
    return byte == EOF && !*text;
}

bool write_all(int descriptor, const void *data, size_t size)
{
    for (const char *at = data; size;) {
        ssize_t written = write(descriptor, at, size);

        if (written < 0 && errno == EINTR)
            continue;
        if (written < 0)
            return false;
        at += written;
        size -= written;
    }
    return true;
}

/* A hard link, so the backup has the very bytes, mode and owner. It never replaces another. */
static bool keep_backup(struct saved *saved, struct error *error)
{
    for (unsigned number = 1;; number++) {
        char *backup = xasprintf("%s.bak.%u", saved->path, number);

        if (link(saved->path, backup) == 0) {
            saved->backup = backup;
            return true;
        }

        bool taken = errno == EEXIST || fail(error, "cannot make the backup %s: %m", backup);

        free(backup);
        if (!taken)
            return false;
    }
}

void sync_directory(const char *path)
{
    char *copy = xstrdup(path);
    int directory = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (directory >= 0) {
        fsync(directory);
        close(directory);
    }
    free(copy);
}

static bool fill(int descriptor, const char *text, const struct stat *old, const char *path,
                 struct error *error)
{
    if (old && (fchown(descriptor, old->st_uid, old->st_gid) != 0 ||
                fchmod(descriptor, old->st_mode & ALLPERMS) != 0))
        return fail(error, "cannot keep the owner and mode of %s: %m", path);
    return (write_all(descriptor, text, strlen(text)) && fsync(descriptor) == 0) ||
           fail(error, "cannot write %s: %m", path);
}

/* `old` is NULL if there is no file yet. */
static bool replace(const char *text, const struct stat *old, struct saved *saved,
                    struct error *error)
{
    char *temporary = xasprintf("%s.XXXXXX", saved->path);
    int descriptor = mkostemp(temporary, O_CLOEXEC);

    if (descriptor < 0) {
        fail(error, "cannot create a file beside %s: %m", saved->path);
        free(temporary);
        return false;
    }

    bool replaced =
        fill(descriptor, text, old, saved->path, error) && (!old || keep_backup(saved, error)) &&
        (rename(temporary, saved->path) == 0 || fail(error, "cannot replace %s: %m", saved->path));

    close(descriptor);
    if (replaced)
        sync_directory(saved->path);
    else
        unlink(temporary);
    if (!replaced && saved->backup)
        unlink(saved->backup);
    free(temporary);
    return replaced;
}

bool save_file(const char *path, const char *text, struct saved *saved, struct error *error)
{
    struct stat old;

    *saved = (struct saved){.path = realpath(path, NULL)};
    if (!saved->path && errno == ENOENT && lstat(path, &old) != 0) {
        saved->path = xstrdup(path);
        return replace(text, NULL, saved, error);
    }
    if (!saved->path || stat(saved->path, &old) != 0)
        return fail(error, "cannot follow %s: %m", path);
    if (!S_ISREG(old.st_mode))
        return fail(error, "%s is not a regular file", saved->path);
    return holds_text(saved->path, text) || replace(text, &old, saved, error);
}
