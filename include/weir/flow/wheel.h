/*
 * Timer wheels over numbered records. Packets never touch them: a record whose slot comes up is
 * looked at, and either ends or is put back further on.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { WHEEL_SLOTS = 4096, WHEEL_TICK_MS = 64 };

#define WHEEL_NONE UINT32_MAX

struct link {
    uint32_t next, previous;
};

struct wheel {
    struct link *links; /* one for each record, shared between wheels */
    uint32_t heads;     /* where among the links this wheel's WHEEL_SLOTS list heads are */
    uint32_t count;
    uint64_t tick;                       /* the earliest that may hold a record */
    uint64_t occupied[WHEEL_SLOTS / 64]; /* a set bit may be stale */
};

void wheel_init(struct wheel *wheel, struct link *links, uint32_t heads);
/* A time beyond the wheel's reach comes up early. */
void wheel_insert(struct wheel *wheel, uint32_t record, uint64_t now_ms, uint64_t due_ms);
void wheel_remove(struct wheel *wheel, uint32_t record);

/* The record in the earliest slot, which stays on the wheel. WHEEL_NONE if there is none. */
uint32_t wheel_first(struct wheel *wheel);
/* Likewise, but only if that slot has come up. */
uint32_t wheel_due(struct wheel *wheel, uint64_t now_ms);
/* No slot comes up before this time. UINT64_MAX if the wheel is empty. */
uint64_t wheel_next_ms(const struct wheel *wheel);
