/* What the scripts of findings share. A script's world is freed after it, or by the next. */
#pragma once

#include "world.h"

enum { A, B, C, D, E };
enum { MOMENT_MS = 300 };

/* Zero is the usual: many ports, long timeouts, routes, and node a active. */
struct site {
    unsigned nodes, pool_ports, active;
    unsigned unlisted; /* a bit for each node that is yet to be added */
    bool brief_timeouts, is_pair, has_firewall;
};

extern struct world *world;

#define BEGIN(...) script_begin((struct site){__VA_ARGS__})
#define SCRIPT(name) cmocka_unit_test_teardown(name, script_end)

void script_begin(struct site site);
int script_end(void **state);

void pass(uint64_t ms);
/* Requests go to the first, and replies to the second. With 0 the routes decide, and '-' drops. */
void steer(char requests, char replies);
/* Both ways. */
void cut(unsigned one, unsigned other, unsigned ms);
/* One way. Signs of life get through, but the flows of a resend take that long. */
void hold_resends(unsigned from, unsigned to, unsigned ms);
void kill_node(unsigned node);
/* Ends its flows, while it cannot tell the other. */
void flush_untold(unsigned node, unsigned other);
void reload_all(void);

/* Whether it gets an answer. A failed check fails the script. */
bool works(struct connection *connection);
struct connection *open_one(enum way mode);
/* One that then says nothing until it is asked to work. */
struct connection *open_idle(enum way mode);
