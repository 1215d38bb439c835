/* Takes and releases a lock file with flock(). */
#include "lock_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"

static bool is_linked_at(int descriptor, const char *path)
{
    struct stat held, named;

    return fstat(descriptor, &held) == 0 && lstat(path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

static enum lock_outcome take(struct lock_file *lock, struct error *error)
{
    for (;;) {
        lock->descriptor = open(lock->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
        if (lock->descriptor < 0) {
            fail(error, "cannot create %s: %m", lock->path);
            return LOCK_FAILED;
        }
        if (flock(lock->descriptor, LOCK_EX | LOCK_NB) != 0) {
            bool busy = errno == EWOULDBLOCK || fail(error, "cannot lock %s: %m", lock->path);

            close(lock->descriptor);
            return busy ? LOCK_BUSY : LOCK_FAILED;
        }
        /* A daemon that was just stopping may have unlinked this one. */
        if (is_linked_at(lock->descriptor, lock->path))
            return LOCK_TAKEN;
        close(lock->descriptor);
    }
}

enum lock_outcome lock_file_take(struct lock_file *lock, const char *path, const char *doing,
                                 struct error *error)
{
    lock->path = xasprintf("%s.lock", path);

    enum lock_outcome outcome = take(lock, error);

    if (outcome == LOCK_BUSY)
        fail(error, "another weir is %s %s", doing, path);
    if (outcome != LOCK_TAKEN) {
        free(lock->path);
        *lock = (struct lock_file){0};
    }
    return outcome;
}

void lock_file_release(struct lock_file *lock)
{
    if (!lock->path)
        return;
    /* With anything in it, the file is someone else's. */
    if (lseek(lock->descriptor, 0, SEEK_END) == 0)
        unlink(lock->path);
    close(lock->descriptor);
    free(lock->path);
    *lock = (struct lock_file){0};
}
