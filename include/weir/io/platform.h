/* What engines stand on: the EAL, memory on the workers' nodes, and packet buffers. */
#pragma once

#include "weir/config/model.h"
#include "weir/doctor/doctor.h"
#include "weir/engine/engines.h"

/* The control core is lcore 0. */
#define WORKER_LCORE(worker) ((worker) + 1)

struct platform_plan {
    const struct config *config;
    const char *root; /* of /sys, for a live plan: empty, but for `weir doctor --root` */
    enum hugepages hugepages;
    /*
     * True gives each worker a thread, and follows the file's CPUs, PCI devices and `eal-args`.
     * Otherwise the caller runs the engines itself.
     */
    bool live;
    bool shared_mbufs;   /* a device reaches into mbufs, so they must lie in the EAL's own memory */
    unsigned held_mbufs; /* for each worker: the most that devices and rings hold */
    unsigned host_mbufs; /* for each pool: the most that queues for the host hold */
};

struct platform {
    struct engines_setup setup; /* all but `secret` and `offline` */
    bool hugepages;
    unsigned pools;
    unsigned features; /* the FEATURE_ bits that there is memory for */
    int node[WORKERS_MAX];
};

/*
 * Once in a process. Its memory, with the engines in it, is given back only when the process ends:
 * rte_free() would first write to every page of it.
 */
bool platform_start(struct platform *platform, const struct platform_plan *plan,
                    struct error *error);
/* Finds memory for the tables that engines_allocate() is about to add. Workers may be running. */
bool platform_allocate(struct platform *platform, unsigned features, struct error *error);

/* What a live plan asks of the machine. Starts nothing. */
struct requirements platform_requirements(const struct platform_plan *plan);

/* The bytes after its headroom that an mbuf needs for this MTU. A multiple of 1024. */
unsigned frame_room(unsigned mtu);
/* The largest MTU among the ports of a device. */
unsigned device_mtu(const struct config *config, unsigned device);
/* The NUMA node that the kernel has put this memory on, or -1. */
int memory_node(const void *address);
