/* The backends from DNS that the last run had. */
#pragma once

#include "state_format.h"

/* However old they are, they are better than none while a resolver is down. */
void state_resume_records(struct running *running, struct codec options);
