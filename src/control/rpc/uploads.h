/* Files that come in pieces, from a client or a peer. */
#pragma once

#include "call.h"

struct uploads;

struct uploads *uploads_create(void);
/* Takes NULL too. */
void uploads_free(struct uploads *uploads);
/* Forgets those whose sender has stopped. */
void uploads_expire(struct uploads *uploads);

/* Answers the call and returns false, unless its `base64` is now the whole file. */
bool uploads_take(struct uploads *uploads, struct call *call);
