/* Makes directories, and closes descriptors. */
#include "weir/base/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/alloc.h"

bool make_parents(const char *path, mode_t mode, struct error *error)
{
    char *copy = xstrdup(path);
    bool made = true;

    for (char *slash = strchr(copy + !!*copy, '/'); slash && made; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        made = access(copy, F_OK) == 0 || mkdir(copy, mode) == 0 || errno == EEXIST ||
               fail(error, "cannot create the directory %s: %m", copy);
        *slash = '/';
    }
    free(copy);
    return made;
}

void close_keeping_errno(int descriptor)
{
    int number = errno;

    close(descriptor);
    errno = number;
}
