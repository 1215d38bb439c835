/* What holds for every configuration, whether a file, a command or an import made it. */
#pragma once

#include <string.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"
#include "weir/config/edit.h"

#include "fuzz.h"

static inline void require_printable(const char *line)
{
    char *cleaned = xstrdup(line);

    make_printable(cleaned);
    REQUIRE(*line && !strcmp(cleaned, line), "%s", cleaned);
    free(cleaned);
}

/* Frees them. */
static inline void require_sound_diagnostics(struct diagnostics *diagnostics, bool refused)
{
    REQUIRE(refused == (diagnostics->errors.count > 0), "a refusal, and nothing else, has errors");
    for (size_t i = 0; i < diagnostics->errors.count; i++)
        require_printable(diagnostics->errors.items[i]);
    for (size_t i = 0; i < diagnostics->warnings.count; i++)
        require_printable(diagnostics->warnings.items[i]);
    diagnostics_free(diagnostics);
}

static inline struct config *require_loadable(const char *text)
{
    struct diagnostics diagnostics = {0};
    struct config *config = config_load_text("written", text, strlen(text), &diagnostics);

    REQUIRE(config, "%s\n%s", diagnostics.errors.items[0], text);
    diagnostics_free(&diagnostics);
    return config;
}

static inline void require_equal(const struct config *a, const struct config *b)
{
    struct lines changes = config_diff(a, b);

    REQUIRE(!changes.count, "%s", changes.items[0]);
    lines_free(&changes);
}

/* What is written loads as the same model, and is written the same again. */
static inline void require_round_trip(const struct config *config)
{
    char *text = config_dump(config);
    struct config *loaded = require_loadable(text);
    char *again = config_dump(loaded);
    struct error error;

    require_equal(config, loaded);
    REQUIRE(config_can_reload(config, loaded, &error), "%s", error.text);
    REQUIRE(!strcmp(text, again), "\n%s\nbecame\n%s", text, again);
    free(again);
    free(text);
    config_free(loaded);
}
