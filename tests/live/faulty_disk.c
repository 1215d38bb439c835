/*
 * Preloaded into weir. While the file $DISK_STUCK exists, a write to any file beside it hangs.
 * DISK_KILLS says when weir is killed: "restoring" a state file, once it has "restored" it, or
 * "forwarding", just before a file of its own would replace it.
 */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static bool lies_beside(int descriptor, const char *file)
{
    char link[64], path[PATH_MAX] = "";

    snprintf(link, sizeof(link), "/proc/self/fd/%d", descriptor);
    return readlink(link, path, sizeof(path) - 1) > 0 &&
           strncmp(path, file, strrchr(file, '/') + 1 - file) == 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
ssize_t write(int descriptor, const void *data, size_t size)
{
    const char *stuck = getenv("DISK_STUCK");

    while (stuck && access(stuck, F_OK) == 0 && lies_beside(descriptor, stuck))
        usleep(10000);
    return syscall(SYS_write, descriptor, data, size);
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int rename(const char *from, const char *to)
{
    const char *when = strstr(to, ".tried")     ? "restoring"
                       : strstr(from, ".tried") ? "restored"
                                                : "forwarding";
    const char *kills = getenv("DISK_KILLS");
    bool is_due = kills && strcmp(kills, when) == 0;

    if (is_due && strcmp(when, "forwarding") == 0)
        raise(SIGKILL);

    int result = renameat(AT_FDCWD, from, AT_FDCWD, to);

    if (is_due && result == 0)
        raise(SIGKILL);
    return result;
}
