#include "unicode.h"

#include <string.h>

static uint32_t from_windows_1252(uint8_t byte)
{
    static const uint16_t upper_controls[] = u"€\ufffd‚ƒ„…†‡ˆ‰Š‹Œ\ufffdŽ\ufffd"
                                             u"\ufffd‘’“”•–—˜™š›œ\ufffdžŸ";

    return byte >= 0x80 && byte < 0xa0 ? upper_controls[byte - 0x80] : byte;
}

bool is_surrogate(uint32_t point)
{
    return point >= 0xd800 && point < 0xe000;
}

static unsigned utf8_length(uint8_t lead)
{
    return lead >= 0xf0 ? 4 : lead >= 0xe0 ? 3 : lead >= 0xc0 ? 2 : 1;
}

uint32_t utf8_next(const char **text)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const uint8_t *bytes = (const uint8_t *)*text;
    unsigned length = utf8_length(bytes[0]), taken = 1;
    uint32_t point = bytes[0] & (0xff >> length);

    while (taken < length && (bytes[taken] & 0xc0) == 0x80)
        point = point << 6 | (bytes[taken++] & 0x3f);
    if (length == 1 || taken < length || point < smallest[length] || point > 0x10ffff ||
        is_surrogate(point)) {
        *text += 1;
        return from_windows_1252(bytes[0]);
    }
    *text += length;
    return point;
}

size_t utf8_put(char *out, uint32_t point)
{
    size_t length = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;

    for (size_t i = length - 1; i > 0; i--, point >>= 6)
        out[i] = (char)(0x80 | (point & 0x3f));
    out[0] = (char)(length == 1 ? point : (0xf00 >> length) | point);
    return length;
}

void utf8_drop_partial_end(char *text)
{
    size_t size = strlen(text), lead = size;

    while (lead > 0 && (text[--lead] & 0xc0) == 0x80)
        continue;
    if (lead + utf8_length(text[lead]) > size)
        text[lead] = '\0';
}

bool is_odd_space(uint32_t point)
{
    return point == 0xa0 || (point >= 0x2000 && point <= 0x200a) || point == 0x202f ||
           point == 0x3000;
}

bool has_no_width(uint32_t point)
{
    return point == 0xfeff || (point >= 0x200b && point <= 0x200f) ||
           (point >= 0x202a && point <= 0x202e) || (point >= 0x2060 && point <= 0x2069);
}

bool upsets_yaml(uint32_t point)
{
    return (point >= 0x7f && point < 0xa0) || point == 0x2028 || point == 0x2029 ||
           point == 0xfffe || point == 0xffff;
}

bool is_visible(uint32_t point)
{
    return point >= ' ' && !upsets_yaml(point) && !is_odd_space(point) && !has_no_width(point);
}

bool is_curly_quote(uint32_t point)
{
    return point >= 0x2018 && point <= 0x201f;
}

bool is_typographic_dash(uint32_t point)
{
    return (point >= 0x2010 && point <= 0x2015) || point == 0x2212;
}

bool is_full_width(uint32_t point)
{
    return (point >= 0xff01 && point <= 0xff5e) || point == 0x3001 || point == 0x3002 ||
           point == 0x3010 || point == 0x3011;
}
