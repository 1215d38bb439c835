/* Who counts as one client, and which worker keeps what is known of it. */
#include "balance.h"

/* One IPv6 subscriber has a whole /64 to send from. */
enum { RATE_IPV6_PREFIX = 64 };

struct store_key client_key(const struct service *service, enum message_kind kind,
                            const struct addr *client)
{
    enum family family = addr_family(client);
    unsigned length = kind == MESSAGE_PERSIST ? service->options.persistence.prefix[family]
                      : family == IPV4        ? 32
                                              : RATE_IPV6_PREFIX;

    return (struct store_key){
        .addr = addr_masked(client, length + (family == IPV4 ? IPV4_MAPPED_BITS : 0)),
        .scope = service->id};
}

uint64_t client_tag(const struct worker_ctx *ctx, const struct store_key *key)
{
    return siphash(&ctx->client_key, key, offsetof(struct store_key, number));
}

unsigned client_owner(const struct worker_ctx *ctx, const struct service *service,
                      enum message_kind kind, const struct addr *client)
{
    struct store_key key = client_key(service, kind, client);

    return ctx->workers == 1 ? 0 : hash_scale(client_tag(ctx, &key) >> 32, ctx->workers);
}
