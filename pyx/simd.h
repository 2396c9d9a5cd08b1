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

/* v, which the compiler must now have in a register. It cannot load it again, or merge shuffles across it. */
INLINE vec held(vec v) {
#ifdef X86
    __asm__("" : "+v"(v));
#endif
    return v;
}

/* Cuts a and b into runs of `run` lanes, and takes a's and b's in turn: their even runs, or their odd ones. */
INLINE vec interleave(vec a, vec b, int run, int odd) {
#ifdef __clang__
    vec v;
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) v[i] = i & run ? b[i - run + odd * run] : a[i + odd * run];
    return v;
#else /* GCC does not see the shuffle in that loop */
    mask from = {0};
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) from[i] = (i & run ? LANES - run : 0) + i + odd * run;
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
    vec first = interleave(v[0], v[1], 1, 0) + interleave(v[0], v[1], 1, 1);
    vec last = interleave(v[2], v[3], 1, 0) + interleave(v[2], v[3], 1, 1);
    union { vec whole; four fours[(LANES + 3) / 4]; } parts;
    parts.whole = interleave(first, last, 2, 0) + interleave(first, last, 2, 1);
    four sum = parts.fours[0];
    for (int i = 1; i < LANES / 4; i++) sum += parts.fours[i];
    memcpy(out, &sum, sizeof(sum));
}

/* In each square of 2 * run vectors and lanes, swaps the two quarters that are off the diagonal. */
INLINE void swap_quarters(vec *v, int run) {
#pragma GCC unroll 16
    for (int i = 0; i < LANES; i++) {
        if (run >= LANES || i & run) continue;
        vec upper = v[i], lower = v[i + run];
        v[i] = held(interleave(upper, lower, run, 0));
        v[i + run] = held(interleave(upper, lower, run, 1));
    }
}

/* Transposes LANES vectors. */
INLINE void transpose_square(vec *v) {
    swap_quarters(v, 1);
    swap_quarters(v, 2);
    swap_quarters(v, 4);
    swap_quarters(v, 8);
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
