/* Every metric, in Prometheus's text format. It is written in steps, with other work in between. */
#pragma once

#include <event2/buffer.h>

#include "control/state/running.h"

struct exposition;

struct exposition *exposition_create(void);
void exposition_free(struct exposition *exposition);

/* Does bounded work. The last step gives the text, which the caller frees; the others NULL. */
struct evbuffer *exposition_step(struct exposition *exposition, const struct running *running);
