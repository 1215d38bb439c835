/* What engines take from rte_malloc() in a test. */
#pragma once

extern struct heap {
    unsigned blocks;    /* in use */
    unsigned allowance; /* how many more it gives; UINT_MAX is no limit */
} heap;
