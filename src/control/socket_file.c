#include "socket_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/files.h"
#include "weir/io/sockets.h"

static bool is_linked_at(int descriptor, const char *path)
{
    struct stat held, named;

    return fstat(descriptor, &held) == 0 && lstat(path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

/* Without a lock, two daemons that start together could each take the other's socket for stale. */
static bool take_lock(struct socket_file *file, struct error *error)
{
    while (file->lock < 0) {
        int lock = open(file->lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

        if (lock < 0)
            return fail(error, "cannot create %s: %m", file->lock_path);
        if (flock(lock, LOCK_EX | LOCK_NB) != 0) {
            if (errno == EWOULDBLOCK)
                fail(error, "another weir is already running on %s", file->path);
            else
                fail(error, "cannot lock %s: %m", file->lock_path);
            close(lock);
            return false;
        }
        /* A daemon that was just stopping may have unlinked this one. */
        if (is_linked_at(lock, file->lock_path))
            file->lock = lock;
        else
            close(lock);
    }
    return true;
}

bool socket_file_claim(struct socket_file *file, const char *path, struct error *error)
{
    *file =
        (struct socket_file){xstrdup(path), xasprintf("%s.lock", path), .listener = -1, .lock = -1};
    if (make_parents(path, 0755, error) && take_lock(file, error))
        file->listener = socket_listen_at_path(path, SOCK_STREAM, error);
    if (file->listener >= 0)
        return true;
    socket_file_release(file);
    return false;
}

void socket_file_release(struct socket_file *file)
{
    if (file->listener >= 0) {
        unlink(file->path);
        close(file->listener);
    }
    if (file->lock >= 0) {
        /* With anything in it, the file is someone else's. */
        if (lseek(file->lock, 0, SEEK_END) == 0)
            unlink(file->lock_path);
        close(file->lock);
    }
    free(file->path);
    free(file->lock_path);
    *file = (struct socket_file){.listener = -1, .lock = -1};
}
