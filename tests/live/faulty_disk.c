/*
 * Preloaded into weir. While the file $DISK_STUCK exists, a write to any file beside it hangs. With
 * DISK_KILLS set, weir is killed as soon as it has begun to restore a state file.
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
    int result = renameat(AT_FDCWD, from, AT_FDCWD, to);

    if (result == 0 && getenv("DISK_KILLS") && strstr(to, ".tried"))
        raise(SIGKILL);
    return result;
}
