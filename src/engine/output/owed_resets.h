/*
 * The ends of connections that were reset with numbers that may be out of date, as after a crash.
 * Such an end's next segment says which number it takes, and gets a RST though its flow has gone.
 */
#pragma once

#include "engine/core/context.h"

enum { OWED_WORDS = 1 << 16 };

/*
 * A Bloom filter that all workers share, so that it forgets no end however many there are. An
 * error only gives a RST to another segment that has no flow.
 */
struct owed_resets {
    uint64_t until_ms; /* of the latest entry */
    uint64_t words[OWED_WORDS];
};

/* Takes the tuple as that end sends it. */
void owed_resets_add(struct worker_ctx *ctx, const struct tuple *tuple);
/* For a packet without a flow that is about to be dropped. */
void owed_resets_answer(struct worker_ctx *ctx, const struct packet *packet, enum drop reason,
                        bool to_sender);
