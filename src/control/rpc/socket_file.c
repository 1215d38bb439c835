/* Locks the control socket's path, and listens on it. */
#include "socket_file.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/files.h"
#include "weir/io/sockets.h"

bool socket_file_claim(struct socket_file *file, const char *path, struct error *error)
{
    *file = (struct socket_file){xstrdup(path), .listener = -1};
    /* Without a lock, two daemons that start together could take each other's socket for stale. */
    if (make_parents(path, 0755, error) &&
        lock_file_take(&file->lock, path, "already running on", error) == LOCK_TAKEN)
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
