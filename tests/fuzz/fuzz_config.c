/* Any text is refused with a cause, or gives a model that compiles and survives being written. */
#include "weir/config/compile.h"

#include "mutate_text.h"
#include "promises.h"

/* Compiling spells out every address of a pool, which would take most of the fuzzer's time. */
static bool has_small_pools(const struct config *config)
{
    for (size_t i = 0; i < config->pools.count; i++) {
        for (size_t j = 0; j < pool_share_count(&config->pools.items[i]); j++) {
            struct address_ranges ranges = pool_share(&config->pools.items[i], j, 0).addresses;

            for (size_t k = 0; k < ranges.count; k++)
                if (ranges.items[k].count > 256)
                    return false;
        }
    }
    return true;
}

static void require_compilable(const struct config *config)
{
    struct host_facts facts = host_facts_offline();
    struct compiler *compiler = compiler_create(&facts);
    struct error error;
    struct snapshot *first = compile(compiler, config, NULL, TEARDOWN_NOW, &error);

    REQUIRE(first, "%s", error.text);

    struct snapshot *second = compile(compiler, config, first, TEARDOWN_NOW, &error);

    REQUIRE(second, "%s", error.text);
    REQUIRE(second->flows_serial == first->flows_serial &&
                second->routing_serial == first->routing_serial,
            "a reload of the same file must disturb nothing");
    snapshot_free(first);
    snapshot_free(second);
    compiler_free(compiler);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct diagnostics diagnostics = {0};
    struct config *config = config_load_text("f", (const char *)data, size, &diagnostics);

    require_sound_diagnostics(&diagnostics, !config);
    if (!config)
        return 0;

    struct config *copy = config_copy(config);

    config_free(config);
    require_round_trip(copy);
    if (has_small_pools(copy))
        require_compilable(copy);
    config_free(copy);
    return 0;
}
