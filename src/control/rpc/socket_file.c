#include "socket_file.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/files.h"
#include "weir/io/sockets.h"

/* Without a lock, two daemons that start together could each take the other's socket for stale. */
static bool take_lock(struct socket_file *file, struct error *error)
{
    enum lock_outcome outcome = lock_file_take(&file->lock, file->path, error);

    if (outcome == LOCK_BUSY)
        fail(error, "another weir is already running on %s", file->path);
    return outcome == LOCK_TAKEN;
}

bool socket_file_claim(struct socket_file *file, const char *path, struct error *error)
{
    *file = (struct socket_file){xstrdup(path), .listener = -1};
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
    lock_file_release(&file->lock);
    free(file->path);
    *file = (struct socket_file){.listener = -1};
}
