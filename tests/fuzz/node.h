/*
 * A whole node for the targets of the control and cluster layers. Its workers' threads have been
 * stopped, so the target takes their turns and moves their clock.
 */
#pragma once

#include "control/lifecycle.h"
#include "control/rpc/socket_file.h"
#include "fuzz.h"

struct node {
    struct event_base *events;
    struct running running;
    char *directory; /* removed at exit */
    char last_log[1024];
};

/* Node c of the cluster a, b, c, which waits to be dialled. It has every mode, and two workers. */
struct node *node_start(void);

/* A listening socket in its directory, and a client of that which does not block. */
void node_claim_socket(const struct node *node, struct socket_file *file);
int node_connect(const struct socket_file *file);

/* Runs the workers until they rest. */
void node_work(struct node *node);
/* Lets time pass, and runs them before and after a turn of the event loop. */
void node_settle(struct node *node, uint64_t pause_ms);
/* Opens a flow through each service and rule. */
void node_open_flows(struct node *node);
/* Sends a packet each way through some flows. TCP segments have these flags. */
void node_use_flows(struct node *node, uint8_t tcp_flags);
/* Ends all flows, requires that nothing is left of them, and undoes changes. */
void node_reset(struct node *node);
