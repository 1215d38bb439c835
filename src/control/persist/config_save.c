/* Replaces the configuration file, and keeps a backup of it. */
#include "config_save.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"

#include "control/util/atomic_file.h"

struct revision {
    const char *text;
    const struct stat *old; /* NULL if there is no file yet */
    struct saved *saved;
};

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

static bool fill(int descriptor, const char *path, void *context, struct error *error)
{
    const struct revision *revision = context;
    const struct stat *old = revision->old;

    if (old && (fchown(descriptor, old->st_uid, old->st_gid) != 0 ||
                fchmod(descriptor, old->st_mode & ALLPERMS) != 0))
        return fail(error, "cannot keep the owner and mode of %s: %m", path);
    if (!write_all(descriptor, revision->text, strlen(revision->text)))
        return fail(error, "cannot write %s: %m", path);
    return !old || keep_backup(revision->saved, error);
}

bool config_file_save(const char *path, const char *text, struct saved *saved, struct error *error)
{
    struct stat old;
    struct revision revision = {text, NULL, saved};

    *saved = (struct saved){.path = realpath(path, NULL)};
    if (!saved->path && errno == ENOENT && lstat(path, &old) != 0)
        saved->path = xstrdup(path);
    else if (!saved->path || stat(saved->path, &old) != 0)
        return fail(error, "cannot follow %s: %m", path);
    else if (!S_ISREG(old.st_mode))
        return fail(error, "%s is not a regular file", saved->path);
    else
        revision.old = &old;
    if (holds_text(saved->path, text) ||
        atomic_file_replace(saved->path, true, fill, &revision, error))
        return true;
    if (saved->backup)
        unlink(saved->backup);
    return false;
}
