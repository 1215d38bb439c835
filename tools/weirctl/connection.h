/* The client's side of the control socket. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "weir/base/error.h"

/* A patient connection waits for answers without limit. Close it with fclose(). */
FILE *connection_open(const char *path, bool patient, struct error *error);

/* The whole response, which has a `result` or an `error`; NULL if none came. */
json_t *connection_call(FILE *connection, const char *method, json_t *params, struct error *error);
/* What comes next. A call that streams sends notifications, with `params`, before its response. */
json_t *connection_receive(FILE *connection, struct error *error);
