/* Steps through UTF-8, and sorts characters by how they look. */
#include "unicode.h"

#include <string.h>
#include <unistr.h>

#include "weir/base/alloc.h"

uint32_t utf8_next(const char **text)
{
    ucs4_t point;
    int length = u8_strmbtouc(&point, (const uint8_t *)*text);

    *text += length < 0 ? 1 : length;
    return length < 0 ? NOT_UTF8 : point;
}

void utf8_drop_partial_end(char *text)
{
    const uint8_t *partial = u8_check((uint8_t *)text, strlen(text));

    if (partial)
        text[partial - (uint8_t *)text] = '\0';
}

bool is_hidden(uint32_t point)
{
    static const struct {
        uint32_t first, last;
    } ranges[] = {
        {0x80, 0xa0},     /* controls, and the no-break space */
        {0x2000, 0x200f}, /* spaces of other widths, and marks of direction */
        {0x2028, 0x202f}, /* line separators, and more of both */
        {0x2060, 0x2069}, /* joiners */
        {0x3000, 0x3000}, /* the ideographic space */
        {0xfeff, 0xfeff}, /* the byte order mark */
        {0xfffe, 0xffff}, /* which YAML forbids */
    };

    for (size_t i = 0; i < ARRAY_SIZE(ranges) && point >= ranges[i].first; i++)
        if (point <= ranges[i].last)
            return true;
    return false;
}

bool is_visible(uint32_t point)
{
    return point >= ' ' && point != 0x7f && point != NOT_UTF8 && !is_hidden(point);
}

bool is_curly_quote(uint32_t point)
{
    return point >= 0x2018 && point <= 0x201f;
}
