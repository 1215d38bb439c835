/* A state file's records, behind a good header and checksum, into the engines and out again. */
#include <fcntl.h>
#include <unistd.h>

#include "weir/base/alloc.h"
#include "weir/base/clock.h"
#include "weir/engine/inspect.h"
#include "weir/net/wire.h"

#include "control/replace.h"
#include "control/state_file.h"
#include "control/state_format.h"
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
    int descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    state_header_code(&codec, &header);
    codec_bytes(&codec, (void *)records, size);
    codec_u8(&codec, &(uint8_t){RECORD_END});
    codec_u32(&codec, &(uint32_t){~state_checksum(UINT32_MAX, file, codec.at - file)});
    REQUIRE(write_all(descriptor, file, codec.at - file), "%s: %m", path);
    close(descriptor);
    free(file);
}

/* False if the file was set aside. */
static bool restore(void)
{
    struct counters counters;

    state_file_restore(&node->running);
    node_settle(node, 0);
    crew_counters(node->running.crew, &counters);
    REQUIRE(access(path, F_OK) != 0, "%s", node->last_log);

    bool used = unlink(aside) != 0;

    REQUIRE(used || !counters.flows_active, "a file that was set aside has left flows");
    return used;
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
    REQUIRE(state_file_save(&node->running, &error), "%s", error.text);
    node_reset(node);
    REQUIRE(restore(), "weir cannot read what it wrote: %s", node->last_log);
    node_reset(node);
    return 0;
}
