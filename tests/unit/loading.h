/* Loading configurations from text, for the tests of the config layer. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "weir/config/edit.h"

#include "unit.h"

/* Takes lines 1 to 6. */
#define NETWORK                                                                \
    "ports:\n"                                                                 \
    "  wan: {device: tap:wan, addresses: [198.51.100.1/24, 2001:db8::1/64]}\n" \
    "  lan: {device: tap:lan, addresses: [10.0.0.1/24, fd00::1/64]}\n"         \
    "pools:\n"                                                                 \
    "  local: {addresses: [10.0.0.100]}\n"                                     \
    "  public: {addresses: [198.51.100.16/28]}\n"

static inline struct config *load(const char *text)
{
    struct diagnostics diagnostics = {0};
    struct config *config = config_load_text("f", text, strlen(text), &diagnostics);

    if (!config)
        fail_msg("%s\nin:\n%s", diagnostics.errors.items[0], text);
    diagnostics_free(&diagnostics);
    return config;
}

static inline void assert_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("expected: %s\nin:       %s", part, text);
}
