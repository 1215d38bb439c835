/* What has happened to a packet, in words. Replay's and weirctl's traces share them. */
#pragma once

#include <stdio.h>

#include "weir/engine/engine.h"
#include "weir/net/dissect.h"

const char *packet_event_name(enum packet_event event);

/* Where the packet came in or leaves, or NULL for an event that has no port. */
const char *observed_port(const struct snapshot *snapshot, const struct observation *seen,
                          const struct dissection *dissection);

/* One line, without its end. The observation's frame is not used. */
void trace_text(FILE *out, const struct snapshot *snapshot, unsigned workers,
                const struct observation *seen, const struct dissection *dissection);
