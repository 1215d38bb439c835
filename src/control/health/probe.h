/* One check of one backend, from opening a socket to a result. */
#pragma once

#include <openssl/types.h>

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

struct probe_order {
    struct event_base *base;
    SSL_CTX *tls;
    const struct config_health *settings; /* must outlast the probe */
    struct endpoint target;
    struct probe_origin origin;
    enum client_address client_address; /* what the target's port expects */
    /* Runs once, from the event loop, when the probe has been freed. */
    void (*done)(void *context, const struct probe_result *result);
    void *context;
};

struct probe;

struct probe *probe_start(const struct probe_order *order);
void probe_cancel(struct probe *probe);

SSL_CTX *probe_tls_create(void);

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
