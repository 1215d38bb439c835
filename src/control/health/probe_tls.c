/* Keeps a TLS context for each source of trusted certificates, and makes clients from them. */
#include "probe_tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "weir/base/alloc.h"

enum { VERIFIERS_MAX = 256 };

/* Loading the system's certificates takes tens of milliseconds, so it is done once. */
struct verifier {
    char *ca_file; /* empty for the system's */
    struct stat loaded;
    SSL_CTX *context; /* NULL if the file is of no use */
};

struct tls_contexts {
    SSL_CTX *lenient;
    LIST(struct verifier) verifiers;
};

/*
 * Checks ask whether a backend serves, not who it is, and carry no secret. So without `verify` any
 * certificate, version, cipher and key will do, whatever the system's policy says.
 */
static SSL_CTX *create_lenient(void)
{
    SSL_CTX *tls = SSL_CTX_new(TLS_client_method());

    if (!tls)
        return NULL;
    SSL_CTX_set_options(tls, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_LEGACY_SERVER_CONNECT);
    SSL_CTX_clear_options(tls, SSL_OP_NO_SSL_MASK);
    SSL_CTX_set_min_proto_version(tls, 0);
    SSL_CTX_set_security_level(tls, 0);
    SSL_CTX_set_cipher_list(tls, "ALL:COMPLEMENTOFALL");
    /* A build that lacks one of these keeps its own list. */
    SSL_CTX_set1_groups_list(tls, "X25519:P-256:X448:P-384:P-521:ffdhe2048:ffdhe3072:ffdhe4096:"
                                  "ffdhe6144:ffdhe8192:P-224:P-192:secp256k1:brainpoolP256r1:"
                                  "brainpoolP384r1:brainpoolP512r1");
    SSL_CTX_set_ciphersuites(tls, "TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256:"
                                  "TLS_AES_128_GCM_SHA256:TLS_AES_128_CCM_SHA256:"
                                  "TLS_AES_128_CCM_8_SHA256");
    return tls;
}

/* The lenient one would take a cipher without certificates, or a forged MD5 signature. */
static SSL_CTX *create_verifying(const char *ca_file)
{
    SSL_CTX *tls = SSL_CTX_new(TLS_client_method());

    if (!tls || !(*ca_file ? SSL_CTX_load_verify_file(tls, ca_file)
                           : SSL_CTX_set_default_verify_paths(tls))) {
        SSL_CTX_free(tls);
        ERR_clear_error();
        return NULL;
    }
    SSL_CTX_set_options(tls, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_verify(tls, SSL_VERIFY_PEER, NULL);
    /* The file may hold an intermediate, or the server's own certificate. */
    if (*ca_file)
        X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(tls), X509_V_FLAG_PARTIAL_CHAIN);
    return tls;
}

static void forget_verifiers(struct tls_contexts *contexts)
{
    while (contexts->verifiers.count) {
        struct verifier *verifier = &contexts->verifiers.items[--contexts->verifiers.count];

        free(verifier->ca_file);
        SSL_CTX_free(verifier->context);
    }
}

struct tls_contexts *tls_contexts_create(void)
{
    return xmemdup(&(struct tls_contexts){.lenient = create_lenient()}, 1,
                   sizeof(struct tls_contexts));
}

void tls_contexts_free(struct tls_contexts *contexts)
{
    forget_verifiers(contexts);
    free(contexts->verifiers.items);
    SSL_CTX_free(contexts->lenient);
    free(contexts);
}

static struct verifier *find_verifier(struct tls_contexts *contexts, const char *ca_file)
{
    for (size_t i = 0; i < contexts->verifiers.count; i++)
        if (!strcmp(contexts->verifiers.items[i].ca_file, ca_file))
            return &contexts->verifiers.items[i];
    if (contexts->verifiers.count == VERIFIERS_MAX)
        forget_verifiers(contexts);

    struct verifier *verifier = APPEND(contexts->verifiers);

    *verifier = (struct verifier){xstrdup(ca_file), .loaded.st_size = -1};
    return verifier;
}

static bool same_version(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

/* A file that has changed is read again. Else returns why there is no context. */
static const char *load_verifier(struct verifier *verifier)
{
    bool is_given = *verifier->ca_file;
    struct stat now = {0};

    if (stat(is_given ? verifier->ca_file : X509_get_default_cert_file(), &now) != 0 && is_given)
        return strerror(errno);
    /* A pipe might never end. */
    if (is_given && !S_ISREG(now.st_mode))
        return "it is not a plain file";
    if (!same_version(&now, &verifier->loaded)) {
        SSL_CTX_free(verifier->context);
        verifier->context = create_verifying(verifier->ca_file);
        verifier->loaded = now;
    }
    return verifier->context ? NULL : "no certificate in PEM can be read";
}

/* A server name has no port, and is never an address (RFC 6066). */
static bool name_server(SSL *client, const char *host, const struct addr *server)
{
    X509_VERIFY_PARAM *wanted = SSL_get0_param(client);
    struct endpoint literal = {*server, 0};

    if (!host || endpoint_parse(host, &literal))
        return X509_VERIFY_PARAM_set1_ip_asc(wanted, addr_text(&literal.addr).text);

    char *name = xasprintf("%.*s", (int)strcspn(host, ":"), host);
    bool named = *name && X509_VERIFY_PARAM_set1_host(wanted, name, 0);

    X509_VERIFY_PARAM_set_hostflags(wanted, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    SSL_set_tlsext_host_name(client, name);
    free(name);
    return named;
}

SSL *tls_client_create(struct tls_contexts *contexts, const struct config_health *settings,
                       const struct addr *server, struct probe_result *result)
{
    struct verifier *verifier =
        settings->verify ? find_verifier(contexts, settings->ca_file ? settings->ca_file : "")
                         : NULL;
    const char *trouble = verifier ? load_verifier(verifier) : NULL;

    if (trouble) {
        probe_conclude(result, OUTCOME_UNTRIED, "cannot load ca-file: %s", trouble);
        return NULL;
    }

    SSL *client = SSL_new(verifier ? verifier->context : contexts->lenient);

    if (client && (name_server(client, settings->host, server) || !verifier)) {
        SSL_set_connect_state(client);
        return client;
    }
    SSL_free(client);
    probe_conclude(result, OUTCOME_UNTRIED, "cannot set up TLS");
    return NULL;
}
