/* The number type `real`, and `vec`: as many reals as fit in one register of the target instruction set. */
#include <stdint.h>
#include <string.h>

#ifdef FLOAT64
typedef double real;
typedef int64_t bits;
enum { FRACTION_BITS = 52, EXPONENT_BIAS = 1023 };
#define TYPED(name) name##_pd
#else
typedef float real;
typedef int32_t bits;
enum { FRACTION_BITS = 23, EXPONENT_BIAS = 127 };
#define TYPED(name) name##_ps
#endif

#ifdef ONE_LANE
#include "one_lane.h"
#else

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, COLS = 4 }; /* A product's tile is 6 x COLS vectors: about 3/4 of the registers. */
#define X86(name) TYPED(_mm512_##name)
#elif defined(__AVX2__)
enum { VECTOR_BYTES = 32, COLS = 2 };
#define X86(name) TYPED(_mm256_##name)
#elif defined(__aarch64__)
enum { VECTOR_BYTES = 16, COLS = 4 };
#else
enum { VECTOR_BYTES = 16, COLS = 2 };
#endif
#ifdef X86
#include <immintrin.h>
#endif

enum { LANES = VECTOR_BYTES / sizeof(real) };
typedef real vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));
typedef bits mask __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));
#define INLINE static inline __attribute__((always_inline))

INLINE vec splat(real x) { return x - (vec){0}; }
INLINE real lane(vec v, int i) { return v[i]; }

/* In pieces of 16 bytes first, which are added whole. */
INLINE real lane_sum(vec v) {
    typedef real piece __attribute__((vector_size(16)));
    union { vec whole; piece pieces[VECTOR_BYTES / 16]; } parts = {v};
    piece sum = parts.pieces[0];
    for (int i = 1; i < VECTOR_BYTES / 16; i++) sum += parts.pieces[i];
    enum { LAST = 16 / sizeof(real) - 1 };
    return LAST == 1 ? sum[0] + sum[1] : (sum[0] + sum[LAST - 1]) + (sum[1] + sum[LAST]);
}

/* All ones in the first n lanes, for 0 <= n <= LANES. */
INLINE mask first(int64_t n) {
    static const bits edge[32] = {-1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
    return *(const mask *)(edge + 16 - n);
}

/* load and store touch the first min(n, LANES) elements only, so rows of any length need no padding. */
INLINE vec load(const real *p, int64_t n) {
    if (__builtin_expect(n >= LANES, 1)) return *(const vec *)p;
#if defined(__AVX512F__)
    return X86(maskz_loadu)((1u << n) - 1, p);
#elif defined(__AVX2__)
    return X86(maskload)(p, (__m256i)first(n));
#else
    vec v = {0};
    for (int i = 0; i < LANES - 1; i++)
        if (i < n) v[i] = p[i];
    return v;
#endif
}

INLINE void store(real *p, vec v, int64_t n) {
    if (__builtin_expect(n >= LANES, 1)) {
        *(vec *)p = v;
        return;
    }
#if defined(__AVX512F__)
    X86(mask_storeu)(p, (1u << n) - 1, v);
#elif defined(__AVX2__)
    X86(maskstore)(p, (__m256i)first(n), v);
#else
    for (int i = 0; i < LANES - 1; i++)
        if (i < n) p[i] = v[i];
#endif
}

/* Half of a's lanes and half of b's, taken in turn: the first halves, or the second. */
INLINE vec zip_halves(vec a, vec b, int half) {
#ifdef __clang__
    vec v;
    for (int i = 0; i < LANES; i++) v[i] = (i % 2 ? b : a)[half * LANES / 2 + i / 2];
    return v;
#else /* GCC does not see the shuffle in that loop */
    mask from = {0};
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) from[i] = i % 2 * LANES + half * LANES / 2 + i / 2;
    return __builtin_shuffle(a, b, from);
#endif
}

/* The lane_sum of each of four vectors, for about the cost of one. */
INLINE void four_sums(real *out, const vec *v) {
    if (LANES < 4) {
        for (int i = 0; i < 4; i++) out[i] = lane_sum(v[i]);
        return;
    }
    typedef real four __attribute__((vector_size(4 * sizeof(real))));
    vec even = zip_halves(v[0], v[2], 0) + zip_halves(v[0], v[2], 1);
    vec odd = zip_halves(v[1], v[3], 0) + zip_halves(v[1], v[3], 1);
    union { vec whole; four fours[(LANES + 3) / 4]; } parts = {zip_halves(even, odd, 0) + zip_halves(even, odd, 1)};
    four sum = parts.fours[0];
    for (int i = 1; i < LANES / 4; i++) sum += parts.fours[i];
    memcpy(out, &sum, sizeof(sum));
}

/* Transposes LANES vectors. Each round zips the first half of them with the second. */
INLINE void transpose_square(vec *v) {
#pragma GCC unroll 4
    for (int round = 1; round < LANES; round *= 2) {
        vec zipped[LANES];
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) zipped[i] = zip_halves(v[i / 2], v[i / 2 + LANES / 2], i % 2);
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) v[i] = zipped[i];
    }
}

/* The first min(n, LANES) elements of a column, and then zeros. */
INLINE vec gather(const real *p, int64_t stride, int64_t n) {
    vec v = {0};
    if (n >= LANES)
        for (int i = 0; i < LANES; i++) v[i] = p[i * stride];
    else
        for (int i = 0; i < n; i++) v[i] = p[i * stride];
    return v;
}

INLINE vec choose(mask m, vec a, vec b) { return (vec)((m & (mask)a) | (~m & (mask)b)); }
INLINE vec keep_first(vec v, int64_t n, vec rest) { return n >= LANES ? v : choose(first(n), v, rest); }
INLINE vec unless_nonpositive(vec test, vec v) { return choose(test <= 0, splat(0), v); }
INLINE vec if_nonzero(vec test, vec a, vec b) { return choose(test != 0, a, b); }
INLINE vec is_less(vec a, vec b) { return choose(a < b, splat(1), splat(0)); }
INLINE vec is_equal(vec a, vec b) { return choose(a == b, splat(1), splat(0)); }

/* A NaN in x comes through both of these. */
#ifdef X86
INLINE vec at_least(vec x, vec low) { return X86(max)(low, x); }
INLINE vec at_most(vec x, vec high) { return X86(min)(high, x); }
INLINE vec vsqrt(vec x) { return X86(sqrt)(x); }
#else
INLINE vec at_least(vec x, vec low) { return choose(x < low, low, x); }
INLINE vec at_most(vec x, vec high) { return choose(x > high, high, x); }
INLINE vec vsqrt(vec x) {
    for (int i = 0; i < LANES; i++) x[i] = __builtin_sqrt(x[i]);
    return x;
}
#endif

/* Moves the lowest bits of v into the exponent field. */
INLINE vec as_exponent(vec v) { return (vec)((mask)v << (int)FRACTION_BITS); }
INLINE void prefetch(const real *p) { __builtin_prefetch(p); }
#endif
