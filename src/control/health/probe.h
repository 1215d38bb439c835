/* One check of one backend, from opening a socket to a result. */
#pragma once

#include "health.h"
#include "paths.h"

enum outcome {
    OUTCOME_PENDING,
    OUTCOME_PASSED,
    OUTCOME_FAILED,  /* the backend has answered, but wrongly */
    OUTCOME_SILENT,  /* it has not, which may be the fault of the path */
    OUTCOME_UNTRIED, /* the trouble is weir's own, and says nothing about the backend */
};

struct probe_result {
    enum outcome outcome;
    char cause[HEALTH_CAUSE_SIZE];
};

/* Keeps an earlier outcome. Returns true, so that a step can conclude and leave in one line. */
bool probe_conclude(struct probe_result *result, enum outcome outcome, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#define LACKS_TEXT "the reply lacks the expected text"

struct exec_runner;
struct tls_contexts;

struct probe_order {
    struct event_base *base;
    struct tls_contexts *tls;
    struct exec_runner *runner;
    const char *service;
    const struct config_health *settings; /* must outlast the probe */
    struct endpoint target;
    struct probe_origin origin;
    /* If the target is the service's address: where to tell the workers the backend's id. */
    struct direct_checks *direct;
    uint32_t backend;
    enum client_address client_address; /* what the target's port expects */
    /* Runs once, from the event loop, when the probe has been freed. */
    void (*done)(void *context, const struct probe_result *result);
    void *context;
};

struct probe;

struct probe *probe_start(const struct probe_order *order);
void probe_cancel(struct probe *probe);

/*
 * Binds the socket, and has the workers send its packets to the order's backend. Gives the slot
 * that says so, or NULL and errno. Then EADDRINUSE means that another socket may have more luck.
 */
uint64_t *direct_check_begin(const struct probe_order *order, int fd, bool is_tcp);
/* Takes NULL too. */
void direct_check_end(struct event_base *base, uint64_t *slot);

/* What a check says and has heard. All zeroes but for the settings is a new one. */
struct dialogue {
    const struct config_health *settings;
    struct bytes request;
    size_t sent, received;
    struct evbuffer *input;
    unsigned step;
};

/* Makes that the next request. */
void dialogue_say(struct dialogue *dialogue, const void *data, size_t size);
void dialogue_end(struct dialogue *dialogue);
bool dns_ask(struct dialogue *dialogue);
/* These judge what has come, and return true when the check is over. A stream ends with size 0. */
bool text_read(struct dialogue *dialogue, const char *data, size_t size,
               struct probe_result *result);
bool smtp_read(struct dialogue *dialogue, const char *data, size_t size,
               struct probe_result *result);
bool dns_read(struct dialogue *dialogue, const char *data, size_t size,
              struct probe_result *result);

/* Judges an HTTP response as it arrives, in bounded memory. */
struct http_reader;

char *http_request(const struct config_health *settings, const struct endpoint *target);
struct http_reader *http_reader_create(const struct config_health *settings);
void http_reader_free(struct http_reader *reader);
/*
 * Size 0 is the end of the stream. Concludes as early as it can, but returns true only when the
 * response is over, so that the server is not cut off while it writes.
 */
bool http_read(struct http_reader *reader, const char *data, size_t size,
               struct probe_result *result);
