/*
 * Keeps a state that crashes weir from being tried again. The file is renamed to `FILE.tried` while
 * it is read, and by any fault while its flows are on probation. A rename needs no room on the
 * disk.
 */
#pragma once

/* The caller frees it. */
char *probation_path(const char *path);

/* From now on a fault renames the file. SIGKILL is no fault. */
void probation_begin(const char *path);
/* Does nothing if none has begun. */
void probation_end(void);
