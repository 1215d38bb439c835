/* What the files that make up the dataplane share. */
#pragma once

#include <pthread.h>

#include "weir/io/dataplane.h"
#include "weir/io/worker.h"

#include "io/device/bond.h"
#include "io/kernel/host.h"
#include "io/os/netlink.h"

/* Of a ring between two workers, or between one and the host thread. */
enum { RING_FRAMES = 1024 };

struct dataplane {
    struct worker_shared shared; /* first and apart, because every turn of a worker reads it */
    char apart[RTE_CACHE_LINE_SIZE];

    struct platform platform;
    struct host_facts facts;
    struct engines *engines;
    struct nic nics[DEVICES_MAX];
    unsigned nic_count;
    struct mnl_socket *link_events;
    struct worker *workers[WORKERS_MAX];
    unsigned cpus[WORKERS_MAX];
    bool running;

    struct host *host; /* NULL if no port has a host interface */
    pthread_t host_thread;
    bool host_thread_runs;
    uint64_t host_thread_turns;
    unsigned polls;
};

/* Returns once every worker has ended the turn that it was in. */
void dataplane_await_turns(struct dataplane *dataplane);

/* Creates the workers, which last as the platform does, and connects them to their queues. */
bool queue_map_create(struct dataplane *dataplane, struct error *error);

/* These do nothing without a host interface. */
bool host_thread_start(struct dataplane *dataplane, struct error *error);
void host_thread_stop(struct dataplane *dataplane);
