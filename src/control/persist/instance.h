/* What tells one weir on a machine from the others over a restart. */
#pragma once

#include "weir/config/model.h"

/* Each is a hash. They are stored, so they must not change between releases. */
struct instance {
    uint32_t netns;        /* zero for the machine's own */
    uint32_t socket, file; /* of their absolute paths */
    uint32_t devices;
};

struct instance instance_identify(const char *config_path, const struct config *config);

/* The same, or the same after one change: of the socket, of the file's path or of the devices. */
bool instance_is_same(const struct instance *a, const struct instance *b);
/* They have no socket, file or network in common. Two may be neither the same nor others. */
bool instance_is_other(const struct instance *a, const struct instance *b);

/* Follows no links. The caller frees it. */
char *absolute_path(const char *path);
