/* Replacing a file whole or not at all. */
#pragma once

#include <stddef.h>

#include "weir/base/error.h"

/* Writes the new content. The file is private until this says otherwise. */
typedef bool file_filler(int descriptor, const char *path, void *context, struct error *error);

/*
 * Writes beside the path and renames; with `sync`, so that it outlasts a power cut. After a failure
 * all is as it was. The caller must be the path's only writer.
 */
bool atomic_file_replace(const char *path, bool sync, file_filler *fill, void *context,
                         struct error *error);

/* The same in steps, and not synced. The first gives a descriptor for the caller to close, or -1.
 */
int atomic_file_begin(const char *path, struct error *error);
bool atomic_file_finish(const char *path, struct error *error);
void atomic_file_abandon(const char *path);

bool write_all(int descriptor, const void *data, size_t size);
