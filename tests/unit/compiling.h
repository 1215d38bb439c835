/* A compiler with its latest configuration and snapshot, fed with YAML. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "weir/config/compile.h"
#include "weir/config/load.h"

#include "unit.h"

#define PORTS                                                \
    "ports:\n"                                               \
    "  lan: {device: 'tap:lan', addresses: [10.0.0.1/16]}\n" \
    "  wan: {device: 'tap:wan', addresses: [198.51.100.1/24], host-allow: [tcp/22]}\n"

enum { LAN, WAN };

struct rig {
    struct compiler *compiler;
    struct config *config;
    struct snapshot *snapshot;
};

static inline struct config *config_of(const char *text)
{
    struct diagnostics diagnostics = {0};
    struct config *config = config_load_text("test", text, strlen(text), &diagnostics);

    if (!config)
        fail_msg("%s", diagnostics.errors.items[0]);
    diagnostics_free(&diagnostics);
    return config;
}

static inline const struct snapshot *rig_compile(struct rig *rig, enum teardown removed)
{
    struct error error;
    struct snapshot *next = compile(rig->compiler, rig->config, rig->snapshot, removed, &error);

    if (!next)
        fail_msg("%s", error.text);
    snapshot_free(rig->snapshot);
    rig->snapshot = next;
    runtime_prune(compiler_runtime(rig->compiler), rig->config, next);
    return next;
}

/* By their indexes. */
static inline struct backend_runtime *rig_backend(struct rig *rig, size_t service, size_t backend)
{
    return &compiler_runtime(rig->compiler)
                ->backends[rig->snapshot->services[service].backends[backend].id];
}

static inline const struct snapshot *rig_load(struct rig *rig, const char *text)
{
    struct host_facts facts = host_facts_offline();

    if (!rig->compiler)
        rig->compiler = compiler_create(&facts);
    if (rig->config)
        config_free(rig->config);
    rig->config = config_of(text);
    return rig_compile(rig, TEARDOWN_GRACEFUL);
}

static inline void rig_free(struct rig *rig)
{
    snapshot_free(rig->snapshot);
    config_free(rig->config);
    compiler_free(rig->compiler);
}
