/* cmocka with the headers that it needs, and addresses written as text. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* cmocka's fail() would hide the one of weir/base/error.h. */
#include <cmocka.h>
#undef fail
#undef fail_msg
#define fail_msg(format, ...) \
    (print_error(format "\n", ##__VA_ARGS__), _fail(__FILE__, __LINE__), __builtin_unreachable())

#include "weir/base/alloc.h"
#include "weir/net/address.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

static inline struct addr addr_of(const char *text)
{
    struct addr addr;

    assert_true(addr_parse(text, &addr));
    return addr;
}

static inline struct prefix prefix_of(const char *text)
{
    struct prefix prefix;

    assert_true(prefix_parse(text, &prefix));
    return prefix;
}

/* Pointers to temporaries that last until the end of the enclosing block. */
#define ADDR(text) ((const struct addr[]){addr_of(text)})
#define PREFIX(text) ((const struct prefix[]){prefix_of(text)})
