/* Reads a file whole, up to a limit. */
#include "file.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

bool file_size_allowed(size_t size, struct report *report)
{
    return size <= FILE_SIZE_MAX ||
           report_error(report, ((struct place){1, 1}),
                        "the file is larger than the limit of %d MiB", FILE_SIZE_MAX >> 20);
}

char *file_read(const char *path, size_t *size, struct report *report)
{
    FILE *file = fopen(path, "re");

    if (!file) {
        report_error(report, (struct place){0}, "cannot open the file: %m");
        return NULL;
    }

    char *bytes = NULL;
    size_t room = 0;

    /* Reads one byte past the limit, which shows an excess, and leaves a zero after the last. */
    for (*size = 0; *size == room && room <= FILE_SIZE_MAX;) {
        room = MIN(2 * room + BUFSIZ, FILE_SIZE_MAX + 1);
        bytes = xreallocarray(bytes, room + 1, 1);
        *size += fread(bytes + *size, 1, room - *size, file);
        bytes[*size] = '\0';
    }
    if (ferror(file))
        report_error(report, (struct place){0}, "cannot read the file: %m");
    if (ferror(file) || !file_size_allowed(*size, report)) {
        free(bytes);
        bytes = NULL;
    }
    fclose(file);
    return bytes;
}
