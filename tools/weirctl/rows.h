/* Rows of a long listing, printed unparsed, since parsing would take most of the time. */
#pragma once

#include <stddef.h>

/*
 * Prints each row of a response's listing as print_json() would, cuts them out of the line, and
 * returns their number. Leaves a line alone that is not written as weir writes it.
 */
size_t print_and_cut_rows(char *line, const char *listing);
