/* Faults in the network around weir that drop no packet in it: their counts, examples and cures. */
#pragma once

#include <stdint.h>

#include "weir/base/error.h"

/* X(id, name, cure) */
#define PROBLEMS(X)                                                                               \
    X(NO_RETURN_ROUTE, "no-return-route",                                                         \
      "Under FULLNAT, route the pool's addresses from the backend to weir, and let them through " \
      "its firewall. Under DNAT, route its replies to clients through weir.")                     \
    X(ADDRESS_CONFLICT, "address-conflict",                                                       \
      "Take the address off that host. If it is a direct-return backend, set its `arp_ignore` "   \
      "to 1 and its `arp_announce` to 2.")                                                        \
    X(TOO_BIG_IGNORED, "too-big-ignored",                                                         \
      "Let ICMP's \"fragmentation needed\" and \"packet too big\" reach the sender, or set the "  \
      "port's `clamp-mss`.")                                                                      \
    X(MTU_BLACK_HOLE, "mtu-black-hole",                                                           \
      "A link on the way has a smaller MTU, and the sender is not told. Correct the MTUs, let "   \
      "ICMP through, or set the port's `clamp-mss` to a size that passes.")

enum problem {
#define X(id, ...) PROBLEM_##id,
    PROBLEMS(X)
#undef X
        PROBLEM_COUNT
};

enum { PROBLEM_EXAMPLES = 8 };

/* Times are by clock_ms(). */
struct problem_record {
    uint64_t count;
    uint64_t next_log_ms;
    struct problem_example {
        struct error what;
        uint64_t seen_ms, logged_ms; /* zero for never */
        bool is_news;
    } examples[PROBLEM_EXAMPLES];
};

const char *problem_name(enum problem problem);
const char *problem_cure(enum problem problem);

/* Keeps an example in place of the same one, or else of the oldest. It counts nothing. */
void problem_note(struct problem_record *record, const struct error *what, uint64_t now_ms);
/* Logs one example, if it is time to. */
void problem_log(struct problem_record *record, enum problem problem, uint64_t now_ms);
