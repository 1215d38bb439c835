/*
 * Which deterministic and static rules were in force, and when. In the file, a line with `since`
 * and `rules` begins a period, and one with `until` ends it. The last lasts until the file's time
 * of modification, which weir moves on only while the file is true. So neither a crash nor a full
 * disk makes it say too much.
 */
#pragma once

#include "weir/natlog/fixed_rules.h"
#include "weir/natlog/when.h"

/* A full file is renamed so, over the one before. */
#define RULE_HISTORY_OLDER ".1"

/* Where it may lie, the best place first. For g_strfreev(). */
char **rule_history_paths(const struct config *config);

/* What the files say of a time. Start from zeroes and `asked`, and json_decref() the rules. */
struct rules_then {
    struct period asked;
    json_t *rules;        /* of the first period that overlaps it, or NULL */
    struct period period; /* that one */
    bool several;
};

void rule_history_read(struct rules_then *then, const struct config *config);
/* One file's content. */
void rule_history_feed(struct rules_then *then, const char *text, size_t size,
                       uint64_t modified_ms);

static inline bool rules_then_are_sure(const struct rules_then *then)
{
    return then->rules && !then->several && then->period.from <= then->asked.from &&
           then->period.to >= then->asked.to;
}

/* rule_recorder.c */

/* It has no file or thread until there are such rules. */
struct rule_recorder *rule_recorder_create(const struct config *config);
/* The last rules were in force until the first time, and these are since the second. */
void rule_recorder_note(struct rule_recorder *recorder, uint64_t until_ms, uint64_t since_ms,
                        const json_t *rules);
void rule_recorder_free(struct rule_recorder *recorder);
