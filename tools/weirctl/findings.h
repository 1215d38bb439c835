/* The answers to "why?", for people. */
#pragma once

#include <jansson.h>

void print_drops(const json_t *result);
void print_problems(const json_t *result);
void print_counts(const json_t *result);
void print_explanation(const json_t *result);
