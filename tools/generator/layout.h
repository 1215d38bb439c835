/* The network of `weir bench`. tools/comparison/layout.py gives the same to each contender. */
#pragma once

#include <rte_ip.h>

#define CLIENT_FIRST RTE_IPV4(10, 0, 0, 0)
#define FORGER_FIRST RTE_IPV4(10, 128, 0, 0)
#define POOL_FIRST RTE_IPV4(100, 64, 0, 0)
#define BACKEND_FIRST RTE_IPV4(172, 16, 0, 0)
#define TUNNEL_SOURCE RTE_IPV4(198, 51, 100, 1)
#define SERVER_FIRST RTE_IPV4(203, 0, 113, 0)

enum { BACKEND_COUNT = 16, BACKEND_PORT = 8080, SERVER_COUNT = 64, SERVER_PORT = 80 };
