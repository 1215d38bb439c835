/* What derives from the cluster's shared key. */
#pragma once

#include <openssl/ssl.h>

#include "weir/base/error.h"
#include "weir/net/keyed_hash.h"

enum { LINK_KEY_SIZE = 32 };

struct keys {
    SSL_CTX *tls; /* TLS 1.3, with the link key as the only credential */
    uint8_t link[LINK_KEY_SIZE];
    struct hash_key cookie_secret;
};

/* `keys` must not move afterwards. Call keys_free() even after a failure. */
bool keys_load(struct keys *keys, const char *path, struct error *error);
void keys_free(struct keys *keys);
