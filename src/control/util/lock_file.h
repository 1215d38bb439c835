/* PATH.lock, by which one daemon at a time holds PATH. */
#pragma once

#include "weir/base/error.h"

/* A zeroed one is not held. */
struct lock_file {
    char *path;
    int descriptor;
};

enum lock_outcome { LOCK_TAKEN, LOCK_BUSY, LOCK_FAILED };

/* The cause for LOCK_BUSY is "another weir is DOING PATH". */
enum lock_outcome lock_file_take(struct lock_file *lock, const char *path, const char *doing,
                                 struct error *error);
void lock_file_release(struct lock_file *lock);
