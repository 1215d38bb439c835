/* Lists a cmocka test twice, for one worker and for three. Its state points to that number. */
#pragma once

/* clang-format off */
#define BY_WORKERS(test, teardown)                     \
    {#test, test, NULL, teardown, &(unsigned){1}},     \
    {#test ", three workers", test, NULL, teardown, &(unsigned){3}}
/* clang-format on */
