/* The control socket's place in the file system, which only one daemon can hold. */
#pragma once

#include "control/util/lock_file.h"

struct socket_file {
    char *path;
    int listener; /* non-blocking */
    struct lock_file lock;
};

bool socket_file_claim(struct socket_file *file, const char *path, struct error *error);
void socket_file_release(struct socket_file *file);
