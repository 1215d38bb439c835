/* Reads a file as bytes, so that weir judges its encoding as it does that of its own. */
#include "upload.h"

#include <glib.h>
#include <string.h>

#include "weir/base/alloc.h"
#include "weir/config/load.h"

/* One byte past the limit is enough for weir to refuse it. */
static bool add_content(json_t *params, FILE *file)
{
    uint8_t *bytes = xcalloc(FILE_SIZE_MAX + 1, 1);
    size_t size = fread(bytes, 1, FILE_SIZE_MAX + 1, file);

    if (!ferror(file)) {
        char *base64 = g_base64_encode(bytes, size);

        json_object_set_new(params, "base64", json_string_nocheck(base64));
        g_free(base64);
    }
    free(bytes);
    return !ferror(file);
}

bool upload_read(const struct invocation *invocation, struct error *error)
{
    if (!invocation->upload)
        return true;

    bool is_input = strcmp(invocation->upload, "-") == 0;
    char *name = g_utf8_make_valid(is_input ? "standard input" : invocation->upload, -1);
    FILE *file = is_input ? stdin : fopen(invocation->upload, "re");
    bool read =
        (file && add_content(invocation->params, file)) || fail(error, "cannot read %s: %m", name);

    json_object_set_new(invocation->params, "name", json_string(name));
    if (file && !is_input)
        fclose(file);
    g_free(name);
    return read;
}
