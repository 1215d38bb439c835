/* Writes lines of the log, without control characters. */
#include "weir/base/log.h"

#include <stdarg.h>
#include <stdio.h>

void make_printable(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        /* UTF-8 for U+0080 to U+009F, which terminals obey as they do escape sequences. */
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f)
            at[0] = at[1] = '?';
        else if (*at < ' ' || *at == 0x7f)
            *at = '?';
    }
}

void log_line(enum log_level level, const char *format, ...)
{
    static const char *const labels[] = {"error: ", "warning: ", ""};
    char text[1024];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    make_printable(text);
    fprintf(stderr, "weir: %s%s\n", labels[level], text);
}
