/* Every metric, in Prometheus's text format. It is written in steps, with other work in between. */
#pragma once

#include <event2/buffer.h>

#include "control/state/running.h"

struct prometheus;

struct prometheus *prometheus_create(void);
void prometheus_free(struct prometheus *prometheus);

/* Does bounded work. The last step gives the text, which the caller frees; the others NULL. */
struct evbuffer *prometheus_step(struct prometheus *prometheus, const struct running *running);
