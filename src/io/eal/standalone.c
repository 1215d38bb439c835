/* Compiles a snapshot, and starts engines for it without devices. */
#include "weir/io/standalone.h"

bool standalone_start(struct standalone *standalone, const struct platform_plan *plan, bool offline,
                      uint64_t seed, struct error *error)
{
    struct host_facts facts = host_facts_offline();
    struct engines_setup *setup = &standalone->platform.setup;
    struct random random = {.key = {{seed, GOLDEN_RATIO_64}}};

    standalone->compiler = compiler_create(&facts);
    standalone->snapshot =
        compile(standalone->compiler, plan->config, NULL, TEARDOWN_GRACEFUL, error);
    if (!standalone->snapshot || !platform_start(&standalone->platform, plan, error))
        return false;
    setup->secret = random_key(&random);
    setup->offline = offline;
    standalone->engines = engines_create(setup, error);
    return standalone->engines &&
           engines_allocate(standalone->engines, standalone->snapshot->features, error);
}

void standalone_stop(struct standalone *standalone)
{
    snapshot_free(standalone->snapshot);
    compiler_free(standalone->compiler);
}
