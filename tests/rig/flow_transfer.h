/* Flows from one harness to another, as the state file and the cluster's links would carry them. */
#pragma once

#include "harness.h"

/* Every flow, through its encoding. */
void harness_restore(struct harness *harness, struct harness *saved);

/* Makes it one of two nodes that back each other up. */
void harness_join(struct harness *harness);
/* Asks a node to send all its flows, which takes the next exchange. */
void harness_resend(struct harness *harness);
/* Carries notes both ways until there are no more. */
void harnesses_exchange(struct harness *harness, struct harness *peer);

/* As the control core does: keeps just those retired addresses that connections still use. */
void harness_settle_retired(struct harness *harness);
