/* A state file's records and options, behind a good header and checksum, in and out again. */
#include <fcntl.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/config/edit.h"
#include "weir/engine/inspect.h"
#include "weir/net/wire.h"

#include "control/persist/state_file.h"
#include "control/persist/state_format.h"
#include "control/util/atomic_file.h"
#include "node.h"

/* An input begins with the seconds for which weir was stopped, and the flags of later segments. */
enum { PRELUDE = 2, FRAME_ROOM = 64 };

static struct node *node;
static char *path, *aside;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    node = node_start();
    path = xstrdup(node->running.config->control.state_file);
    aside = xasprintf("%s.rejected.1", path);
    return 0;
}

static void write_file(uint64_t downtime_ms, const uint8_t *records, size_t size)
{
    uint8_t *file = xcalloc(1, size + FRAME_ROOM);
    struct codec codec = {file, file + size + FRAME_ROOM, .writing = true};
    struct state_header header = {STATE_MAGIC, STATE_VERSION,
                                  .saved_ms = wall_clock_ms() - downtime_ms};
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    state_header_code(&codec, &header);
    codec_bytes(&codec, (void *)records, size);
    codec_u8(&codec, &(uint8_t){RECORD_END});
    codec_u32(&codec, &(uint32_t){~state_checksum(UINT32_MAX, file, codec.at - file)});
    REQUIRE(write_all(descriptor, file, codec.at - file), "%s: %m", path);
    close(descriptor);
    free(file);
}

/* False if the file was set aside, or is another weir's. */
static bool restore(void)
{
    struct counters counters;
    struct error error;
    bool ours = state_file_restore(&node->running, &error);

    if (ours)
        REQUIRE(state_file_take_over(&node->running, &error), "%s", error.text);
    node_settle(node, 0);
    engines_counters(node->running.engines, &counters);

    bool used = unlink(aside) != 0 && ours;

    REQUIRE(used || !counters.flows_active, "a file that was not used has left flows");
    return used;
}

static uint32_t weight(void)
{
    return node->running.config->services.items[0].backends.items[0].weight;
}

/* As a command would, so that the save has a configuration to carry. */
static void set_weight(uint32_t value)
{
    struct config *draft = config_copy(node->running.config);
    struct error error;

    draft->services.items[0].backends.items[0].weight = value;
    REQUIRE(running_commit(&node->running, draft, TEARDOWN_NOW, &error), "%s", error.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error error;

    if (size < PRELUDE)
        return 0;
    write_file(data[0] * 1000ULL, data + PRELUDE, size - PRELUDE);
    if (!restore())
        return 0;
    node_use_flows(node, TCP_ACK);
    node_use_flows(node, data[1]);
    set_weight(data[1]);
    REQUIRE(state_file_save(&node->running, &error), "%s", error.text);
    node_reset(node);
    REQUIRE(restore(), "weir cannot read what it wrote: %s", node->last_log);
    REQUIRE(weight() == data[1], "a command was not resumed: %s", node->last_log);
    node_reset(node);
    return 0;
}
