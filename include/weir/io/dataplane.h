/* The running data path as the control core sees it: EAL, devices, engines and worker threads. */
#pragma once

#include "weir/config/compile.h"
#include "weir/doctor/doctor.h"
#include "weir/engine/engines.h"
#include "weir/io/device_status.h"

struct dataplane;

/* What the machine whose /sys and /proc lie under `root` lacks. Opens nothing. */
struct findings dataplane_check(const struct config *config, const char *root);

/* Starts the EAL, opens the devices and creates the engines. Pins the caller to `control.cpu`. */
struct dataplane *dataplane_open(const struct config *config, struct error *error);
/* Needs a published snapshot. Returns once every worker polls. */
bool dataplane_start(struct dataplane *dataplane, struct error *error);
/* Before the start and after this, the engines are the caller's to use. */
void dataplane_stop(struct dataplane *dataplane);
/* The engines' clock: milliseconds since 1970, as of the start. */
uint64_t dataplane_now_ms(const struct dataplane *dataplane);
/* Only before any engine has been given a time. */
void dataplane_set_clock(struct dataplane *dataplane, uint64_t now_ms);
/* Stops the workers if they run, and closes the devices. The engines last as the platform does. */
void dataplane_close(struct dataplane *dataplane);

const struct host_facts *dataplane_facts(const struct dataplane *dataplane);
struct engines *dataplane_engines(const struct dataplane *dataplane);

/*
 * Provides the tables that the snapshot needs, swaps it in, and returns once no worker uses the
 * previous one. After a failure nothing has changed.
 */
bool dataplane_publish(struct dataplane *dataplane, const struct snapshot *snapshot,
                       struct error *error);

/* Whether its devices can serve the snapshot. dataplane_publish() asks this too. */
bool dataplane_admits(const struct dataplane *dataplane, const struct snapshot *snapshot,
                      struct error *error);

/* False if that takes a restart. */
bool dataplane_can_add_ports(const struct dataplane *dataplane, const struct config *config,
                             struct error *error);
/* Before a configuration is published: creates the host interfaces of its new VLANs. */
bool dataplane_add_ports(struct dataplane *dataplane, const struct config *config,
                         struct error *error);
/* Afterwards, or after a failure: removes those that the running one does not have. */
void dataplane_remove_ports(struct dataplane *dataplane, const struct config *config);

/* The wait until no worker uses a snapshot that has been replaced. */
struct grace {
    uint64_t token;
    unsigned turns_left;
};

/* Publishes a result of compile_update(), which needs nothing new, and does not wait. */
struct grace dataplane_swap(struct dataplane *dataplane, const struct snapshot *snapshot);
bool dataplane_grace_is_over(struct dataplane *dataplane, struct grace *grace);
void dataplane_await_grace(struct dataplane *dataplane, struct grace *grace);

/* Runs the function on the worker's thread between two bursts, and waits for it. */
void dataplane_call(struct dataplane *dataplane, unsigned worker,
                    void (*function)(struct engine *engine, void *argument), void *argument);
/* For what recurs. False if the worker does not start it at once, so the caller never stalls. */
bool dataplane_try_call(struct dataplane *dataplane, unsigned worker,
                        void (*function)(struct engine *engine, void *argument), void *argument);

/* While the workers run, the control core looks after the devices this often. */
enum { DATAPLANE_POLL_MS = 100 };
void dataplane_poll_devices(struct dataplane *dataplane);

void dataplane_device_status(struct dataplane *dataplane, unsigned device,
                             struct device_status *status);
struct host_status dataplane_host_status(const struct dataplane *dataplane, unsigned port);
/* Of the thread that carries the host's frames, at least one in 4 ms. Zero if there is none. */
uint64_t dataplane_host_turns(const struct dataplane *dataplane);
/* As of the last poll. */
bool dataplane_link_is_up(const struct dataplane *dataplane, unsigned device);

/* False past the last member of a bond, and for any other device. */
bool dataplane_member_status(struct dataplane *dataplane, unsigned device, unsigned index,
                             struct member_status *status);

struct worker_status {
    unsigned cpu;
    /* The CPU's node, then where the kernel says that the memory lies; -1 if unknown. */
    int numa_node, flows_node, mbufs_node;
    unsigned mbufs, mbufs_in_use; /* of its node's pool; devices' queues hold some */
    uint64_t busy_cycles, total_cycles;
};

void dataplane_worker_status(const struct dataplane *dataplane, unsigned index,
                             struct worker_status *status);

struct worker_progress {
    uint64_t cycles; /* grows with every turn */
    int thread;      /* the kernel's id */
};

/* For any thread, while the workers run. */
struct worker_progress dataplane_worker_progress(const struct dataplane *dataplane, unsigned index);
bool dataplane_uses_hugepages(const struct dataplane *dataplane);
