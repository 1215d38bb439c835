/* Says what is wrong with text that libyaml refuses, in terms of what its writer did. */
#pragma once

#include <yaml.h>

#include "report.h"

static inline struct place place_of(yaml_mark_t mark)
{
    return (struct place){mark.line + 1, mark.column + 1};
}

/* libyaml at work on a file's bytes, whose encoding it finds by itself. */
struct yaml_input {
    yaml_parser_t yaml;
    const char *bytes;
    size_t size;
};

/* Returns false. */
bool report_syntax(const struct yaml_input *input, struct report *report);
/* libyaml compares each %TAG directive with all before it. Call this once the stream has begun. */
bool refuse_tag_directives(const struct yaml_input *input, struct report *report);
