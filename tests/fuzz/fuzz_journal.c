/* A journal's records, with good checksums, and then the same torn at some byte. */
#include <stdlib.h>

#include "weir/base/alloc.h"

#include "control/persist/journal_format.h"
#include "fuzz.h"

/* An input is where to tear in two bytes, and then for each record its kind, size and value. */
enum { PRELUDE = 2, GROWTH = 32 };

/* A part is the records and options of a state file, and gets that file's frame. */
static void put_value(struct codec *out, uint8_t kind, const uint8_t *value, size_t size)
{
    uint8_t *start = out->at;

    if (kind >= JOURNAL_PART)
        state_header_code(out, &(struct state_header){STATE_MAGIC, .version = STATE_VERSION});
    codec_bytes(out, (void *)value, size);
    if (kind >= JOURNAL_PART)
        codec_u32(out, &(uint32_t){~state_checksum(UINT32_MAX, start, out->at - start)});
}

/* Gives the size of the whole, and in `whole` that of the records that end by `tear`. */
static size_t build(uint8_t *file, size_t room, const uint8_t *at, const uint8_t *end, size_t tear,
                    size_t *whole)
{
    struct codec out = {file, file + room, .writing = true};

    journal_header_code(&out, &(struct journal_header){JOURNAL_MAGIC, .version = JOURNAL_VERSION});
    *whole = out.at - file;
    while (end - at >= 2) {
        size_t size = RTE_MIN((size_t)at[1], (size_t)(end - at - 2));
        uint8_t *record = out.at;

        out.at += JOURNAL_HEAD_SIZE;
        put_value(&out, at[0], at + 2, size);
        out.at = record + journal_frame(record, at[0], out.at - record - JOURNAL_HEAD_SIZE);
        at += 2 + size;
        if ((size_t)(out.at - file) <= tear)
            *whole = out.at - file;
    }
    return out.at - file;
}

/* From a copy of just that size, so that a read beyond it is caught. */
static bool read_first(const uint8_t *file, size_t size, struct journal_summary *summary)
{
    uint8_t *copy = xmemdup(file, size, 1);
    struct state_content content;
    struct error error;
    bool read = journal_read((struct codec){.at = copy, .end = copy + size}, NULL, summary, &error);
    const struct state_image *image = &summary->image;

    free(copy);
    /* Two parts may each be sensible, and contradict each other. So it need not pass. */
    if (read) {
        REQUIRE(state_has_right_checksum(image->data, image->size), "the image is not whole");
        state_check((struct codec){.at = image->data, .end = image->data + image->size}, &content,
                    &error);
    }
    return read;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < PRELUDE)
        return 0;

    size_t room = size * GROWTH, tear = data[0] << 8 | data[1], whole;
    uint8_t *file = xcalloc(room, 1);
    size_t built = build(file, room, data + PRELUDE, data + size, tear, &whole);
    struct journal_summary all, cut, torn;

    tear = RTE_MAX(RTE_MIN(tear, built), whole);
    REQUIRE(!read_first(file, built, &all) || !all.torn_bytes, "a whole journal counts as torn");

    bool read = read_first(file, whole, &cut);

    REQUIRE(read_first(file, tear, &torn) == read, "a torn end has changed the verdict");
    REQUIRE(!read || (torn.torn_bytes == tear - whole && torn.image.size == cut.image.size &&
                      !memcmp(torn.image.data, cut.image.data, cut.image.size)),
            "a torn end has lost more than itself");
    free(all.image.data);
    free(cut.image.data);
    free(torn.image.data);
    free(file);
    return 0;
}
