/* PATH.lock, by which one daemon at a time holds PATH. */
#pragma once

#include "weir/base/error.h"

/* A zeroed one is not held. */
struct lock_file {
    char *path;
    int descriptor;
};

enum lock_outcome { LOCK_TAKEN, LOCK_BUSY, LOCK_FAILED };

/* `error` is set only for LOCK_FAILED. */
enum lock_outcome lock_file_take(struct lock_file *lock, const char *path, struct error *error);
void lock_file_release(struct lock_file *lock);
