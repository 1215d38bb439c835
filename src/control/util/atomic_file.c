/* Writes a temporary file, and renames it over the old one. */
#include "atomic_file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "weir/base/alloc.h"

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

/* Makes a rename last. It has happened either way, so a failure here is not the save's. */
static void sync_directory(const char *path)
{
    char *copy = xstrdup(path);
    int directory = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (directory >= 0) {
        fsync(directory);
        close(directory);
    }
    free(copy);
}

/* Always the same, so that what a crash leaves of it does not pile up. */
static char *temporary_of(const char *path)
{
    return xasprintf("%s.weir-new", path);
}

void atomic_file_abandon(const char *path)
{
    char *temporary = temporary_of(path);

    unlink(temporary);
    free(temporary);
}

int atomic_file_begin(const char *path, struct error *error)
{
    char *temporary = temporary_of(path);

    unlink(temporary);

    int descriptor = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (descriptor < 0)
        fail(error, "cannot create a file beside %s: %m", path);
    free(temporary);
    return descriptor;
}

bool atomic_file_finish(const char *path, struct error *error)
{
    char *temporary = temporary_of(path);
    bool replaced = rename(temporary, path) == 0 || fail(error, "cannot replace %s: %m", path);

    free(temporary);
    return replaced;
}

bool atomic_file_replace(const char *path, bool sync, file_filler *fill, void *context,
                         struct error *error)
{
    int descriptor = atomic_file_begin(path, error);

    if (descriptor < 0)
        return false;

    bool replaced = fill(descriptor, path, context, error) &&
                    (!sync || fsync(descriptor) == 0 || fail(error, "cannot write %s: %m", path)) &&
                    atomic_file_finish(path, error);

    close(descriptor);
    if (!replaced)
        atomic_file_abandon(path);
    else if (sync)
        sync_directory(path);
    return replaced;
}
