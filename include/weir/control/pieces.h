/* Sending a request whose `base64` may not fit in one message. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* Start from zeroes. */
struct pieces {
    size_t sent;
    bool more;
    json_int_t upload;
};

/* The next request's parameters, which the caller releases. Most requests take only one. */
json_t *pieces_next(struct pieces *pieces, json_t *params);
/* Takes that request's result, or NULL. True if the next is due. */
bool pieces_go_on(struct pieces *pieces, const json_t *result);
