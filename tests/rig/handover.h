/* Flows from one box to another, as the state file and the cluster's links would carry them. */
#pragma once

#include "box.h"

/* Every flow, through its encoding. */
void box_restore(struct box *box, struct box *saved);

/* Makes it one of two nodes that back each other up. */
void box_join(struct box *box);
/* Asks a node to send all its flows, which takes the next exchange. */
void box_resend(struct box *box);
/* Carries notes both ways until there are no more. */
void boxes_exchange(struct box *box, struct box *peer);

/* As the control core does: keeps just those retired addresses that connections still use. */
void box_settle_retired(struct box *box);
