/* Whether the cluster's key is there. It is never read, so this needs no privileges. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "weir/config/key_file.h"

#include "checks.h"

void check_key(struct doctor *doctor)
{
    const char *path = doctor->config->cluster.key_file;
    struct stat status;

    /* A copy of another machine's /sys and /proc has no key. */
    if (!config_has_cluster(doctor->config) || *doctor->root)
        return;

    int cause = stat(path, &status) == 0 ? 0 : errno;

    if (cause)
        report(doctor, cause == EACCES ? FINDING_WARNING : FINDING_ERROR,
               "cannot read cluster.key-file %s: %s", path, strerror(cause));
    else if (!S_ISREG(status.st_mode))
        report(doctor, FINDING_ERROR, "cluster.key-file %s is not a regular file", path);
    else if (status.st_size < KEY_FILE_MIN || status.st_size > KEY_FILE_MAX)
        report(doctor, FINDING_ERROR, "cluster.key-file %s must hold %d to %d bytes, and has %jd",
               path, KEY_FILE_MIN, KEY_FILE_MAX, (intmax_t)status.st_size);
    else
        report(doctor, FINDING_OK, "%s holds a key", path);
}
