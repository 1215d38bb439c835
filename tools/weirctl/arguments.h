/* From a command line to a request, by the table of commands. */
#pragma once

#include <jansson.h>

#include "weir/base/error.h"
#include "weir/control/commands.h"

struct invocation {
    const char *socket;
    bool json, help, version;
    const char *topic;             /* the first word, even if it is no whole command */
    const struct command *command; /* NULL if the words name none */
    const char *upload;            /* the path of a file to send, or NULL */
    json_t *params;                /* the caller's to release, whatever the outcome */
};

bool parse_arguments(int count, char **words, struct invocation *invocation, struct error *error);

/* A name as the command line has it: spaces for a method's dots, and dashes for underscores. */
struct spelling {
    char text[32];
};

struct spelling spell(const char *name);
