/* The repeated check of one backend, and the queue in which all checks wait for their turn. */
#pragma once

#include <sys/queue.h>

#include "paths.h"
#include "probe.h"
#include "verdict.h"

/* A check waits for its timer, in the queue, for its probe, and after silence for its path. */
struct backend_check {
    struct endpoint backend;
    struct check_group *group;
    struct health_status status;
    uint64_t due_ms, started_ms;
    struct probe_result result; /* pending, unless it waits for the path */
    uint64_t ended_ms;
    enum path_state path; /* at the last review */
    struct event *timer;
    bool queued;
    TAILQ_ENTRY(backend_check) queue;
    struct probe *probe;
};

/* What the checks of one service share. */
struct check_group {
    char *service;
    uint32_t id;
    struct checker *checker;
    struct config_health settings;
    struct port_range service_ports;
    enum client_address client_address;
};

struct checker {
    /* Set these before checker_start(). */
    struct event_base *base;
    struct paths *paths;                                             /* or NULL */
    void (*changed)(void *context, const struct check_group *group); /* after a new verdict */
    void *context;

    SSL_CTX *tls;
    struct event *start_timer;
    TAILQ_HEAD(, backend_check) queue;
    unsigned in_flight, in_flight_max;
    uint64_t scheduled; /* first checks so far */
    uint64_t next_warning_ms;
};

void checker_start(struct checker *checker);
void checker_stop(struct checker *checker);

/* It goes on from the verdict, and runs at once. */
struct backend_check *backend_check_create(struct check_group *group,
                                           const struct endpoint *backend,
                                           struct health_verdict verdict);
void backend_check_restart(struct backend_check *check);
void backend_check_review_path(struct backend_check *check);
void backend_check_free(struct backend_check *check);
