/* Opens a replay's inputs, outputs and engines, and runs it. */
#include <sched.h>

#include "weir/base/alloc.h"
#include "weir/base/log.h"

#include "replay_private.h"

static bool find_port(const struct config *config, const char *name, uint32_t *port,
                      struct error *error)
{
    for (*port = 0; *port < config->ports.count; ++*port)
        if (strcmp(config->ports.items[*port].name, name) == 0)
            return true;
    *port = PORT_NONE;
    if (strcmp(name, "auto") == 0)
        return true;
    fail(error, "--in names the port \"%s\", but the choices are ", name);
    for (size_t i = 0; i < config->ports.count; i++)
        fail_more(error, "%s, ", config->ports.items[i].name);
    return fail_more(error, "and auto");
}

static bool open_sources(struct replay *replay, struct error *error)
{
    const struct replay_options *options = replay->options;

    for (size_t i = 0; i < options->inputs.count; i++) {
        const struct replay_input *input = &options->inputs.items[i];
        struct replay_source *source = &replay->sources[i];

        if (!find_port(replay->config, input->port, &source->port, error) ||
            !capture_open(&source->capture, input->path, options->filter, error))
            return false;
        source->label = xstrdup(basename(input->path));
        make_printable(source->label);
        replay->precise |= source->capture.precise;
    }
    return true;
}

static bool start_engines(struct replay *replay, struct error *error)
{
    const struct config *config = replay->config;
    struct platform_plan plan = {.config = config, .hugepages = HUGEPAGES_OFF};
    cpu_set_t cpus;

    ownership_init(&replay->ownership, config->workers.count);
    replay->spray.key.words[0] = replay->options->seed;
    for (unsigned device = 0; device < config->device_count; device++)
        replay->mtus[device] = device_mtu(config, device);
    sched_getaffinity(0, sizeof(cpus), &cpus);
    if (!standalone_start(&replay->standalone, &plan, true, replay->options->seed, error))
        return false;
    /* The EAL has pinned this thread, which would make replays side by side wait for each other. */
    sched_setaffinity(0, sizeof(cpus), &cpus);
    return !replay->options->trace || replay_trace_start(replay, error);
}

static bool run(struct replay *replay, struct error *error)
{
    if (!open_sources(replay, error) || !replay_output_open(replay, error) ||
        !start_engines(replay, error))
        return false;
    replay_feed(replay);
    if (!replay_output_finish(replay, error))
        return false;
    replay_print_summary(replay);
    return !replay->damaged || fail(error, "%s", replay->damage.text);
}

bool replay(const struct config *config, const struct replay_options *options, struct error *error)
{
    struct replay *replay = xcalloc(1, sizeof(*replay));

    replay->config = config;
    replay->options = options;
    replay->sources = xcalloc(options->inputs.count, sizeof(*replay->sources));

    bool done = run(replay, error);

    replay_output_close(replay);
    for (size_t i = 0; i < options->inputs.count; i++) {
        capture_close(&replay->sources[i].capture);
        free(replay->sources[i].label);
    }
    standalone_stop(&replay->standalone);
    free(replay->sources);
    free(replay);
    return done;
}
