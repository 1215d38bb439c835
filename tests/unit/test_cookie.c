/* What a SYN cookie signs and carries, and how long it lasts. */
#include <openssl/evp.h>

#include "weir/net/cookie.h"

#include "unit.h"

enum { MAC_SHIFT = 9, EPOCH = 1001, ISN = 0x01020304 };

static const struct tcp_options offered = {.mss = 1459, .scale = 9, .sack_permitted = true};

static struct cookie_keys keys_of(uint64_t secret, bool use_aes)
{
    struct cookie_keys keys;

    cookie_keys_init(&keys, &(struct hash_key){{secret, 2}});
    if (use_aes && !keys.use_aes) {
        print_message("this CPU has no AES instructions\n");
        skip();
    }
    keys.use_aes = use_aes;
    cookie_keys_advance(&keys, (uint64_t)EPOCH * COOKIE_EPOCH_MS);
    return keys;
}

static struct tuple client_at(uint16_t port)
{
    return (struct tuple){addr_of("2001:db8:c::7"), addr_of("2001:db8::10"), htons(port), htons(80),
                          IPPROTO_TCP};
}

static uint32_t cookie_for(const struct cookie_keys *keys, const struct tuple *client)
{
    struct cookie_input input = cookie_input(keys, client, ISN, &offered);
    uint32_t cookie;

    cookies_make(keys, &input, 1, &cookie);
    return cookie;
}

static bool accepts(const struct cookie_keys *keys, const struct tuple *client, uint32_t isn,
                    uint32_t cookie)
{
    return cookie_check(keys, client, isn, cookie, &(struct tcp_options){0});
}

static uint32_t openssl_cbc_mac(const struct hash_key *key, const struct cookie_input *input)
{
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    uint8_t zeros[16] = {0}, blocks[sizeof(*input) + sizeof(zeros)];
    uint32_t mac;
    int size;

    assert_true(EVP_EncryptInit(context, EVP_aes_128_cbc(), (const uint8_t *)key, zeros));
    assert_true(EVP_EncryptUpdate(context, blocks, &size, (const uint8_t *)input, sizeof(*input)));
    assert_int_equal(size, sizeof(*input));
    EVP_CIPHER_CTX_free(context);
    memcpy(&mac, blocks + size - sizeof(zeros), sizeof(mac));
    return mac;
}

static uint32_t siphash_mac(const struct hash_key *key, const struct cookie_input *input)
{
    return siphash(key, input, sizeof(*input));
}

static void check_batches(bool use_aes,
                          uint32_t (*mac)(const struct hash_key *, const struct cookie_input *))
{
    struct cookie_keys keys = keys_of(1, use_aes);
    struct cookie_input inputs[COOKIE_BATCH_MAX];
    uint32_t cookies[COOKIE_BATCH_MAX];

    for (unsigned count = 1; count <= COOKIE_BATCH_MAX; count++) {
        struct tuple client = client_at(count);

        inputs[count - 1] = cookie_input(&keys, &client, ISN * count, &offered);
        cookie_keys_advance(&keys, (uint64_t)(EPOCH + count) * COOKIE_EPOCH_MS);
        cookies_make(&keys, inputs, count, cookies);
        for (unsigned i = 0; i < count; i++)
            assert_int_equal(cookies[i] >> MAC_SHIFT << MAC_SHIFT,
                             mac(&keys.by_parity[keys.epoch & 1].key, &inputs[i]) << MAC_SHIFT);
    }
}

TEST(the_mac_is_openssls_aes_cbc_for_any_batch_and_key)
{
    check_batches(true, openssl_cbc_mac);
}

TEST(without_aes_the_mac_is_siphash)
{
    check_batches(false, siphash_mac);
}

static void check_binding(bool use_aes)
{
    struct cookie_keys keys = keys_of(1, use_aes), externals = keys_of(2, use_aes);
    struct tuple client = client_at(40000);
    uint32_t cookie = cookie_for(&keys, &client);

    assert_true(accepts(&keys, &client, ISN, cookie));
    assert_false(accepts(&externals, &client, ISN, cookie));
    for (unsigned bit = 0; bit < 32; bit++) {
        assert_false(accepts(&keys, &client, ISN, cookie ^ 1u << bit));
        assert_false(accepts(&keys, &client, ISN ^ 1u << bit, cookie));
    }
    for (size_t bit = 0; bit < 8 * offsetof(struct tuple, protocol); bit++) {
        struct tuple other = client;

        ((uint8_t *)&other)[bit / 8] ^= 1 << bit % 8;
        assert_false(accepts(&keys, &other, ISN, cookie));
    }
}

TEST(every_bit_of_the_handshake_is_signed)
{
    check_binding(false);
    check_binding(true);
}

static void check_age(bool use_aes)
{
    struct cookie_keys keys = keys_of(1, use_aes);
    struct tuple client = client_at(40000);
    uint32_t cookie = cookie_for(&keys, &client);
    uint64_t end_ms = (uint64_t)(EPOCH + 2) * COOKIE_EPOCH_MS;

    cookie_keys_advance(&keys, end_ms - 1);
    assert_true(accepts(&keys, &client, ISN, cookie));
    assert_int_not_equal(cookie_for(&keys, &client) >> MAC_SHIFT, cookie >> MAC_SHIFT);
    for (uint64_t later = 0; later < 4; later++) {
        cookie_keys_advance(&keys, end_ms + later * COOKIE_EPOCH_MS);
        assert_false(accepts(&keys, &client, ISN, cookie));
    }
}

TEST(a_cookie_lasts_to_the_end_of_the_next_epoch)
{
    check_age(false);
    check_age(true);
}

TEST(the_options_come_back_with_the_mss_rounded_down)
{
    static const uint16_t rows[][2] = {{535, 216},   {536, 536},   {1219, 536},  {1220, 1220},
                                       {1380, 1340}, {1412, 1400}, {1452, 1440}, {1460, 1460},
                                       {8939, 1460}, {65535, 8940}};
    struct cookie_keys keys = keys_of(1, false);
    struct tuple client = client_at(40000);

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        for (unsigned scale = 0; scale <= SCALE_NONE; scale++) {
            struct tcp_options sent = {.mss = rows[i][0], .scale = scale, .sack_permitted = i & 1};
            struct cookie_input input = cookie_input(&keys, &client, ISN, &sent);
            struct tcp_options found = {0};
            uint32_t cookie;

            cookies_make(&keys, &input, 1, &cookie);
            assert_true(cookie_check(&keys, &client, ISN, cookie, &found));
            assert_int_equal(found.mss, rows[i][1]);
            assert_int_equal(found.scale, scale);
            assert_int_equal(found.sack_permitted, sent.sack_permitted);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_mac_is_openssls_aes_cbc_for_any_batch_and_key),
        cmocka_unit_test(without_aes_the_mac_is_siphash),
        cmocka_unit_test(every_bit_of_the_handshake_is_signed),
        cmocka_unit_test(a_cookie_lasts_to_the_end_of_the_next_epoch),
        cmocka_unit_test(the_options_come_back_with_the_mss_rounded_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
