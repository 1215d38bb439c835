/* The TLS settings of checks: which servers will do, and whose certificates are trusted. */
#pragma once

#include <openssl/types.h>

#include "probe.h"

struct tls_contexts *tls_contexts_create(void);
void tls_contexts_free(struct tls_contexts *contexts);

/* A client for one check, or NULL and a result. */
SSL *tls_client_create(struct tls_contexts *contexts, const struct config_health *settings,
                       const struct addr *server, struct probe_result *result);
