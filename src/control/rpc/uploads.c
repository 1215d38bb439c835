/* Keeps the pieces of a few files, and joins them when the last comes. */
#include "uploads.h"

#include <glib.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "weir/base/clock.h"
#include "weir/config/load.h"

enum { UPLOADS_MAX = 8, PATIENCE_MS = 60000 };

struct upload {
    int64_t number; /* zero while it is unused */
    uint64_t used_ms;
    GByteArray *bytes;
};

struct uploads {
    struct upload items[UPLOADS_MAX];
    int64_t last_number;
};

/* No number is used again after a restart, when a sender may go on with an old one. */
struct uploads *uploads_create(void)
{
    return xmemdup(&(struct uploads){.last_number = (int64_t)wall_clock_ms()}, 1,
                   sizeof(struct uploads));
}

static void forget(struct upload *upload)
{
    if (upload->bytes)
        g_byte_array_unref(upload->bytes);
    *upload = (struct upload){0};
}

void uploads_free(struct uploads *uploads)
{
    for (unsigned i = 0; uploads && i < UPLOADS_MAX; i++)
        forget(&uploads->items[i]);
    free(uploads);
}

void uploads_expire(struct uploads *uploads)
{
    for (unsigned i = 0; i < UPLOADS_MAX; i++)
        if (clock_ms() >= uploads->items[i].used_ms + PATIENCE_MS)
            forget(&uploads->items[i]);
}

/* Zero finds an unused one. */
static struct upload *find(struct uploads *uploads, int64_t number)
{
    for (unsigned i = 0; i < UPLOADS_MAX; i++)
        if (uploads->items[i].number == number)
            return &uploads->items[i];
    return NULL;
}

/* GLib's decoder would skip what is not. */
static bool is_base64(const char *text)
{
    size_t size = strspn(text, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "+/");
    size_t padding = strspn(text + size, "=");

    return !text[size + padding] && padding < 3 && (size + padding) % 4 == 0;
}

static bool check_piece(struct call *call)
{
    const char *base64 = call_text(call, "base64"), *name = call_text(call, "name");

    if (!base64 == !call_text(call, "text"))
        return call_reject(call, "give the file's content as either `text` or `base64`");
    if (name && strlen(name) >= PATH_MAX)
        return call_reject(call, "`name` takes less than %d bytes", PATH_MAX);
    return !base64 || is_base64(base64) ||
           call_reject(call, "`base64` must be padded base64, without line breaks");
}

static void append_piece(GByteArray *bytes, const struct call *call)
{
    const char *text = call_text(call, "text");
    gsize size = text ? strlen(text) : 0;
    guchar *decoded = text ? NULL : g_base64_decode(call_text(call, "base64"), &size);

    g_byte_array_append(bytes, text ? (const guint8 *)text : decoded, size);
    g_free(decoded);
}

static void make_whole(struct call *call, const GByteArray *bytes)
{
    char *base64 = g_base64_encode(bytes->data, bytes->len);

    json_object_del(call->params, "text");
    json_object_del(call->params, "upload");
    json_object_set_new(call->params, "base64", json_string_nocheck(base64));
    g_free(base64);
}

bool uploads_take(struct uploads *uploads, struct call *call)
{
    int64_t number = call_number(call, "upload", 0);
    bool more = call_flag(call, "more");
    struct upload only = {0}, *upload = number || more ? find(uploads, number) : &only;

    if (!check_piece(call))
        return false;
    if (!upload && number)
        return call_refuse(call, REFUSAL_NOT_FOUND, "that `upload` has ended or expired");
    if (!upload)
        return call_refuse(call, REFUSAL_BUSY,
                           "%d files are on their way already, which is the most", UPLOADS_MAX);
    if (!number)
        *upload = (struct upload){++uploads->last_number, .bytes = g_byte_array_new()};
    upload->used_ms = clock_ms();
    append_piece(upload->bytes, call);
    if (!more)
        make_whole(call, upload->bytes);
    else if (upload->bytes->len > FILE_SIZE_MAX)
        call_refuse(call, REFUSAL_INVALID, "the file is larger than the limit of %d MiB",
                    FILE_SIZE_MAX >> 20);
    else
        call->result = json_pack("{so}", "upload", json_count(upload->number));
    if (!call->result)
        forget(upload);
    return !more;
}
