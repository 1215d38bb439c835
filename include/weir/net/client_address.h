/* The forms in which a backend is told its client's address. Each returns the size it wrote. */
#pragma once

#include "weir/net/tuple.h"

enum { PROXY_HEADER_MAX = 108, TOA_MAX = 20 };

unsigned proxy_v1_write(const struct tuple *client, uint8_t header[PROXY_HEADER_MAX]);
unsigned proxy_v2_write(const struct tuple *client, uint8_t header[PROXY_HEADER_MAX]);
unsigned toa_write(const struct tuple *client, uint8_t kind, uint8_t option[TOA_MAX]);
