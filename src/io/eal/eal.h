/* Starting DPDK's environment, and keeping its messages in hand. */
#pragma once

#include <stdio.h>

#include "weir/io/platform.h"

/* `megabytes` is the EAL's own memory if there are no hugepages. */
bool eal_start(const struct platform_plan *plan, bool hugepages, size_t megabytes,
               struct error *error);

/* DPDK's errors are kept, not printed, until eal_log_openly(). */
void eal_forget_errors(void);
/* What DPDK has complained of since, as " (DPDK: ...)", or an empty text. */
const char *eal_errors(void);
void eal_log_openly(bool openly);

/* For libraries that print past DPDK's log. The first returns what the second takes. */
int eal_mute(FILE *stream);
void eal_unmute(FILE *stream, int saved);
