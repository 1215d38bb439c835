/* Says what is wrong with text that libyaml refuses, in terms of what its writer did. */
#pragma once

#include <yaml.h>

#include "report.h"

static inline struct place place_of(yaml_mark_t mark)
{
    return (struct place){mark.line + 1, mark.column + 1};
}

/* Returns false. */
bool report_syntax(const yaml_parser_t *yaml, const char *text, struct report *report);
