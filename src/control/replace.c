#include "replace.h"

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

bool replace_file(const char *path, file_filler *fill, void *context, struct error *error)
{
    char *temporary = xasprintf("%s.XXXXXX", path);
    int descriptor = mkostemp(temporary, O_CLOEXEC);

    if (descriptor < 0) {
        fail(error, "cannot create a file beside %s: %m", path);
        free(temporary);
        return false;
    }

    bool replaced = fill(descriptor, context, error) &&
                    (fsync(descriptor) == 0 || fail(error, "cannot write %s: %m", path)) &&
                    (rename(temporary, path) == 0 || fail(error, "cannot replace %s: %m", path));

    close(descriptor);
    if (replaced)
        sync_directory(path);
    else
        unlink(temporary);
    free(temporary);
    return replaced;
}
