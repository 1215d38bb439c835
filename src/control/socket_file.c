#include "socket_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "weir/base/alloc.h"

static bool make_parents(const char *path, struct error *error)
{
    char *copy = xstrdup(path);
    bool made = true;

    for (char *slash = strchr(copy + 1, '/'); slash && made; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(copy, F_OK) != 0 && mkdir(copy, 0755) != 0 && errno != EEXIST)
            made = fail(error, "cannot make the directory %s for the control socket: %m", copy);
        *slash = '/';
    }
    free(copy);
    return made;
}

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

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static bool is_stale(const struct sockaddr_un *address)
{
    int probe = open_socket();

    if (probe < 0)
        return false;

    bool stale = connect(probe, (const struct sockaddr *)address, sizeof(*address)) != 0 &&
                 errno == ECONNREFUSED;

    close(probe);
    return stale;
}

static bool remove_stale(const struct sockaddr_un *address, struct error *error)
{
    const char *path = address->sun_path;
    struct stat status;

    if (lstat(path, &status) != 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return fail(error, "%s exists and is not a socket; move it or change `control.socket`",
                    path);
    if (!is_stale(address))
        return fail(error, "another program is already listening on %s", path);
    return unlink(path) == 0 || fail(error, "cannot remove the stale socket %s: %m", path);
}

static bool start_listening(struct socket_file *file, const struct sockaddr_un *address,
                            struct error *error)
{
    int listener = open_socket();

    if (listener < 0)
        return fail(error, "cannot open a socket: %m");

    mode_t mask = umask(0177);
    bool bound = bind(listener, (const struct sockaddr *)address, sizeof(*address)) == 0;

    umask(mask);
    if (!bound || listen(listener, SOMAXCONN) != 0) {
        fail(error, "cannot listen on %s: %m", file->path);
        close(listener);
        return false;
    }
    file->listener = listener;
    return true;
}

bool socket_file_claim(struct socket_file *file, const char *path, struct error *error)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);

    *file = (struct socket_file){.listener = -1, .lock = -1};
    if (length == 0 || length >= sizeof(address.sun_path))
        return fail(error, "`control.socket` has %zu bytes, but a socket's path takes 1 to %zu",
                    length, sizeof(address.sun_path) - 1);
    memcpy(address.sun_path, path, length + 1);
    file->path = xstrdup(path);
    file->lock_path = xasprintf("%s.lock", path);
    if (make_parents(path, error) && take_lock(file, error) && remove_stale(&address, error) &&
        start_listening(file, &address, error))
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
