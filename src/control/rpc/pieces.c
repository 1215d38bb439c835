/* Cuts `base64` between its groups of four, so that each piece decodes by itself. */
#include "weir/control/pieces.h"

#include "weir/control/commands.h"

enum { PIECE_SIZE = RPC_MESSAGE_MAX / 2 };

json_t *pieces_next(struct pieces *pieces, json_t *params)
{
    const json_t *whole = json_object_get(params, "base64");
    size_t left = json_string_length(whole) - pieces->sent;
    size_t size = left > PIECE_SIZE ? PIECE_SIZE : left;

    if (!whole)
        return json_incref(params);

    json_t *next = json_copy(params);

    json_object_set_new(next, "base64",
                        json_stringn(json_string_value(whole) + pieces->sent, size));
    if (pieces->sent)
        json_object_set_new(next, "upload", json_integer(pieces->upload));
    pieces->sent += size;
    pieces->more = size < left;
    json_object_set_new(next, "more", json_boolean(pieces->more));
    return next;
}

bool pieces_go_on(struct pieces *pieces, const json_t *result)
{
    pieces->upload = json_integer_value(json_object_get(result, "upload"));
    return pieces->more && pieces->upload;
}
