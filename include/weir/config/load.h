/* From YAML to a checked configuration. Needs no privileges and no EAL. */
#pragma once

#include "weir/base/error.h"
#include "weir/config/model.h"

enum { FILE_SIZE_MAX = 32 << 20 };

struct lines {
    char **items;
    size_t count;
};

void lines_free(struct lines *lines);

/* Lines of the form `FILE:LINE:COLUMN: cause`, in the file's order. Start from zeroes. */
struct diagnostics {
    struct lines errors, warnings;
};

void diagnostics_print(const struct diagnostics *diagnostics); /* on stderr */
void diagnostics_free(struct diagnostics *diagnostics);

/*
 * These return NULL exactly when they have added an error. What is to replace a running
 * configuration must be loaded with that, so that ports keep their indexes. Otherwise it is NULL.
 */
struct config *config_load_file(const struct config *running, const char *path,
                                struct diagnostics *diagnostics);
struct config *config_load_next_text(const struct config *running, const char *name,
                                     const char *text, size_t size,
                                     struct diagnostics *diagnostics);
/* From another node's file it takes what nodes share, and the rest from `running`. */
struct config *config_load_cluster_text(const struct config *running, const char *name,
                                        const char *text, size_t size,
                                        struct diagnostics *diagnostics);
struct config *config_load_text(const char *name, const char *text, size_t size,
                                struct diagnostics *diagnostics);

/* Loads the file, and prints its errors and warnings on stderr. */
struct config *config_load_or_report(const char *path);

/* Gives back the text of a new file, or frees it and adds why it does not load. */
char *config_keep_if_loadable(char *text, struct lines *errors);
/* config_dump(), or NULL if that passes a limit on files, as it can with aliases written out. */
char *config_dump_for_saving(const struct config *config, struct error *error);

/* A line for each difference that a running weir cannot follow. */
struct lines config_restart_needs(const struct config *running, const struct config *next);
/* True if there is none; else names the first. */
bool config_can_reload(const struct config *running, const struct config *next,
                       struct error *error);
