/* Reads the shared key, and derives the TLS and cookie keys from it. */
#include "keys.h"

#include <endian.h>
#include <fcntl.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "weir/base/log.h"
#include "weir/config/key_file.h"

#define IDENTITY "weir"

struct secret {
    uint8_t bytes[KEY_FILE_MAX + 1];
    size_t size;
};

static bool read_from(int descriptor, const char *path, struct secret *secret, struct error *error)
{
    struct stat status;

    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return fail(error, "cannot read cluster.key-file %s: %m", path);
    if (!S_ISREG(status.st_mode))
        return fail(error, "cluster.key-file %s is not a regular file", path);

    ssize_t size = read(descriptor, secret->bytes, sizeof(secret->bytes));

    if (size < 0)
        return fail(error, "cannot read cluster.key-file %s: %m", path);
    if (size < KEY_FILE_MIN || size > KEY_FILE_MAX)
        return fail(error, "cluster.key-file %s must hold %d to %d bytes, and has %jd", path,
                    KEY_FILE_MIN, KEY_FILE_MAX, (intmax_t)status.st_size);
    if (status.st_mode & S_IRWXO)
        log_warning("cluster.key-file %s is open to every user: chmod 600 it", path);
    /* An editor on one node may have ended the line, and on another not. */
    size -= secret->bytes[size - 1] == '\n';
    size -= secret->bytes[size - 1] == '\r';
    secret->size = size;
    return true;
}

static bool derive(const struct secret *secret, const char *purpose, void *key, size_t size)
{
    uint8_t digest[SHA256_DIGEST_LENGTH];

    if (!HMAC(EVP_sha256(), secret->bytes, (int)secret->size, (const uint8_t *)purpose,
              strlen(purpose), digest, NULL))
        return false;
    memcpy(key, digest, size);
    OPENSSL_cleanse(digest, sizeof(digest));
    return true;
}

static unsigned give_key(SSL *ssl, const char *identity, unsigned char *key, unsigned room)
{
    const struct keys *keys = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));

    if (!identity || strcmp(identity, IDENTITY) != 0 || room < LINK_KEY_SIZE)
        return 0;
    memcpy(key, keys->link, LINK_KEY_SIZE);
    return LINK_KEY_SIZE;
}

static unsigned offer_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
                          unsigned char *key, unsigned room)
{
    (void)hint;
    snprintf(identity, identity_room, IDENTITY);
    return give_key(ssl, identity, key, room);
}

static bool prepare_tls(struct keys *keys)
{
    SSL_CTX *tls = keys->tls = SSL_CTX_new(TLS_method());

    if (!tls)
        return false;
    SSL_CTX_set_psk_client_callback(tls, offer_key);
    SSL_CTX_set_psk_server_callback(tls, give_key);
    SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF);
    return SSL_CTX_set_app_data(tls, keys) && SSL_CTX_set_num_tickets(tls, 0) &&
           SSL_CTX_set_min_proto_version(tls, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(tls, "TLS_AES_128_GCM_SHA256");
}

static bool derive_all(struct keys *keys, const struct secret *secret)
{
    uint64_t *words = keys->cookie_secret.words;

    if (!derive(secret, "weir link", keys->link, sizeof(keys->link)) ||
        !derive(secret, "weir cookies", words, sizeof(keys->cookie_secret)))
        return false;
    words[0] = be64toh(words[0]);
    words[1] = be64toh(words[1]);
    return true;
}

bool keys_load(struct keys *keys, const char *path, struct error *error)
{
    struct secret secret = {0};
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool loaded = read_from(descriptor, path, &secret, error) &&
                  ((derive_all(keys, &secret) && prepare_tls(keys)) ||
                   fail(error, "OpenSSL offers no TLS 1.3 with a pre-shared key"));

    if (descriptor >= 0)
        close(descriptor);
    OPENSSL_cleanse(&secret, sizeof(secret));
    return loaded;
}

void keys_free(struct keys *keys)
{
    SSL_CTX_free(keys->tls);
    OPENSSL_cleanse(keys, sizeof(*keys));
}
