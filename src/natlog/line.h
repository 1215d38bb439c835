/* The lines of the NAT log. Each begins alike, so that a reader can pass over most of them quickly.
 */
#pragma once

#include <glib.h>
#include <jansson.h>
#include <sys/stat.h>

#include "weir/config/model.h"
#include "weir/natlog/lookup.h"

enum { RUN_ID_SIZE = 12, TIME_TEXT_SIZE = 24 };

/* An event that is about a holding is one of each, with a dash between. */
extern const char *const holding_names[HOLDING_KINDS];
extern const char *const phase_names[3];

/* What a run has written so far. */
struct line_writer {
    GString *out;
    char run[RUN_ID_SIZE + 1];
    uint64_t seq;
};

struct nat_record;

/* Its times are the wall's. */
void line_put_record(struct line_writer *writer, const struct nat_record *record);
/* Takes the members over, which may be NULL. */
void line_put(struct line_writer *writer, uint64_t ms, const char *event, json_t *members);

bool line_time_parse(const char *text, uint64_t *ms);

/* pool_line.c */

/* Of each pool that a NAT rule uses, by name: all that a lookup needs to know of it. */
json_t *pools_describe(const struct config *config, const bool *standby);
/* False if it makes no sense. Gives the holding its ports only if the pool has the endpoint. */
bool pool_line_read(const json_t *line, const struct endpoint *public, struct holding *holding);
/* Of its deterministic rule, for free(). NULL if it has none that makes sense. */
struct deterministic *pool_line_plan(const json_t *line);

/* These are false for what is missing or out of range. */
bool member_number(const json_t *object, const char *key, uint64_t most, uint64_t *number);
bool member_port(const json_t *object, const char *key, uint16_t *port);

static inline uint64_t modified_ms_of(const struct stat *status)
{
    return status->st_mtim.tv_sec * 1000ULL + status->st_mtim.tv_nsec / 1000000;
}

/* Empty unless it is text. */
static inline const char *text_of(const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : "";
}

static inline const char *member_text(const json_t *object, const char *key)
{
    return text_of(json_object_get(object, key));
}
