/* Replacing a file that a person has written, without losing it. */
#pragma once

#include "weir/base/error.h"

/* The caller frees both, whatever the outcome. */
struct saved {
    char *path;   /* with symbolic links followed */
    char *backup; /* PATH.bak.N; NULL if the file was missing or held this text already */
};

/* Atomic, and keeps the file's mode and owner. After a failure the file is as it was. */
bool config_file_save(const char *path, const char *text, struct saved *saved, struct error *error);
