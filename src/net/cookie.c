/* Signs and checks SYN cookies, with AES where the CPU has it and else with SipHash. */
#include "weir/net/cookie.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#ifdef __x86_64__
#define WITH_AES __attribute__((target("aes")))

static bool cpu_has_aes(void)
{
    return __builtin_cpu_supports("aes");
}

WITH_AES static void expand_key(struct cookie_key *key)
{
    static const uint8_t constants[] = {1, 2, 4, 8, 16, 32, 64, 128, 27, 54};
    __m128i *rounds = (__m128i *)key->rounds;

    rounds[0] = _mm_loadu_si128((const __m128i *)&key->key);
    for (unsigned round = 1; round < AES_ROUND_KEYS; round++) {
        __m128i words = rounds[round - 1];
        __m128i mixed = _mm_shuffle_epi32(_mm_aeskeygenassist_si128(words, 0), 0xff);

        words ^= _mm_slli_si128(words, 4);
        words ^= _mm_slli_si128(words, 8);
        rounds[round] = words ^ mixed ^ _mm_set1_epi32(constants[round - 1]);
    }
}

/* CBC-MAC, which is sound for messages of one length. */
WITH_AES static void sign_with_aes(const struct cookie_key *key, const struct cookie_input *inputs,
                                   unsigned count, uint32_t *macs)
{
    const __m128i *rounds = (const __m128i *)key->rounds;
    __m128i states[COOKIE_BATCH_MAX];

    for (unsigned block = 0; block < sizeof(*inputs) / sizeof(__m128i); block++) {
        for (unsigned i = 0; i < count; i++) {
            __m128i state = _mm_loadu_si128((const __m128i *)&inputs[i] + block) ^ rounds[0];

            if (block)
                state ^= states[i];
            for (unsigned round = 1; round < AES_ROUND_KEYS - 1; round++)
                state = _mm_aesenc_si128(state, rounds[round]);
            states[i] = _mm_aesenclast_si128(state, rounds[AES_ROUND_KEYS - 1]);
        }
    }
    for (unsigned i = 0; i < count; i++)
        macs[i] = _mm_cvtsi128_si32(states[i]);
}
#else
#define cpu_has_aes() false
#define expand_key(key) __builtin_trap()
#define sign_with_aes(...) __builtin_trap()
#endif

static void derive_key(struct cookie_keys *keys, uint64_t epoch)
{
    struct cookie_key *key = &keys->by_parity[epoch & 1];

    for (uint64_t half = 0; half < 2; half++)
        key->key.words[half] = siphash(&keys->secret, (uint64_t[]){epoch, half}, 16);
    if (keys->use_aes)
        expand_key(key);
}

static void enter_epoch(struct cookie_keys *keys, uint64_t epoch)
{
    keys->epoch = epoch;
    derive_key(keys, epoch - 1);
    derive_key(keys, epoch);
}

void cookie_keys_init(struct cookie_keys *keys, const struct hash_key *secret)
{
    keys->secret = *secret;
    keys->use_aes = cpu_has_aes();
    enter_epoch(keys, 0);
}

void cookie_keys_advance(struct cookie_keys *keys, uint64_t now_ms)
{
    if (now_ms / COOKIE_EPOCH_MS != keys->epoch)
        enter_epoch(keys, now_ms / COOKIE_EPOCH_MS);
}

static void sign(const struct cookie_keys *keys, uint64_t epoch, const struct cookie_input *inputs,
                 unsigned count, uint32_t *cookies)
{
    const struct cookie_key *key = &keys->by_parity[epoch & 1];

    if (keys->use_aes)
        sign_with_aes(key, inputs, count, cookies);
    for (unsigned i = 0; i < count; i++) {
        uint32_t mac = keys->use_aes ? cookies[i] : siphash(&key->key, &inputs[i], sizeof(*inputs));

        cookies[i] = mac << COOKIE_CLEAR_BITS | (uint32_t)(epoch & 1) << COOKIE_EPOCH_SHIFT |
                     inputs[i].options;
    }
}

void cookies_make(const struct cookie_keys *keys, const struct cookie_input *inputs, unsigned count,
                  uint32_t *cookies)
{
    sign(keys, keys->epoch, inputs, count, cookies);
}

bool cookie_check(const struct cookie_keys *keys, const struct tuple *client, uint32_t isn,
                  uint32_t cookie, struct tcp_options *options)
{
    uint64_t epoch = keys->epoch - ((keys->epoch ^ cookie >> COOKIE_EPOCH_SHIFT) & 1);
    struct cookie_input input =
        cookie_input_of(client, isn, epoch, cookie & ((1 << COOKIE_EPOCH_SHIFT) - 1));
    uint32_t expected;

    sign(keys, epoch, &input, 1, &expected);
    options->mss = cookie_mss_steps[cookie & COOKIE_MSS_MASK];
    options->scale = cookie >> COOKIE_SCALE_SHIFT & SCALE_NONE;
    options->sack_permitted = cookie >> COOKIE_SACK_SHIFT & 1;
    return cookie == expected;
}
