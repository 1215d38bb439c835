/* The repeated check of one backend, and the queue in which all checks wait for their turn. */
#pragma once

#include <sys/queue.h>

#include "exec.h"
#include "paths.h"
#include "probe.h"
#include "verdict.h"

/* Where one backend's check goes. */
struct check_aim {
    uint32_t id;
    struct endpoint backend, target;
    enum client_address client_address; /* what the target's port expects */
};

struct check_queue {
    TAILQ_HEAD(, backend_check) waiting;
    unsigned in_flight, in_flight_max;
};

/* Programs have a queue of their own, so that slow ones hold up no other check. */
enum { QUEUE_PROGRAMS, QUEUE_SOCKETS, QUEUES };

/* A check waits for its timer, in the queue, for its probe, and after silence for its path. */
struct backend_check {
    struct check_aim aim;
    struct check_group *group;
    struct config_health *own; /* in place of the group's settings, or NULL */
    struct health_status status;
    uint64_t due_ms, started_ms;
    struct probe_result result; /* pending, unless it waits for the path */
    uint64_t ended_ms;
    enum path_state path; /* at the last review */
    struct event *timer;
    struct check_queue *queue; /* in which it waits, or else has its probe in flight; or NULL */
    TAILQ_ENTRY(backend_check) link;
    struct probe *probe;
};

/* What the checks of one service share. */
struct check_group {
    char *service;
    uint32_t id;
    struct checker *checker;
    struct config_health settings;
};

struct checker {
    /* Set these before checker_start(). */
    struct event_base *base;
    struct paths *paths;                                             /* or NULL */
    void (*changed)(void *context, const struct check_group *group); /* after a new verdict */
    void *context;
    struct direct_checks *direct;

    struct tls_contexts *tls;
    struct exec_runner runner;
    struct event *start_timer;
    struct check_queue queues[QUEUES];
    uint64_t scheduled; /* first checks so far */
    uint64_t next_warning_ms;
};

void checker_start(struct checker *checker);
void checker_stop(struct checker *checker);

/* It goes on from the verdict, and runs once it has been aimed. */
struct backend_check *backend_check_create(struct check_group *group,
                                           struct health_verdict verdict);
/* `own` may be NULL. The check starts anew if these or the group's settings have changed. */
void backend_check_aim(struct backend_check *check, const struct check_aim *aim,
                       const struct config_health *own, bool group_changed);
void backend_check_review_path(struct backend_check *check);
void backend_check_free(struct backend_check *check);

static inline const struct config_health *settings_of(const struct backend_check *check)
{
    return check->own ? check->own : &check->group->settings;
}
