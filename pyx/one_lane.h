/* simd.h for a compiler with no vector extensions, such as Microsoft's: a `vec` is one number. */
#include <math.h>

enum { LANES = 1, COLS = 2 };
typedef real vec;

static inline vec splat(real x) { return x; }
static inline real lane(vec v, int i) { return v; }
static inline real lane_sum(vec v) { return v; }
static inline vec load(const real *p, int64_t n) { return n > 0 ? *p : 0; }
static inline void store(real *p, vec v, int64_t n) {
    if (n > 0) *p = v;
}
static inline vec held(vec v) { return v; }
static inline void four_sums(real *out, const vec *v) { memcpy(out, v, 4 * sizeof(real)); }
static inline void transpose_square(vec *v) {}
static inline vec gather(const real *p, int64_t stride, int64_t n) { return load(p, n); }
static inline vec keep_first(vec v, int64_t n, vec rest) { return n > 0 ? v : rest; }
static inline vec unless_nonpositive(vec test, vec v) { return test <= 0 ? 0 : v; }
static inline vec if_nonzero(vec test, vec a, vec b) { return test != 0 ? a : b; }
static inline vec is_less(vec a, vec b) { return a < b; }
static inline vec is_equal(vec a, vec b) { return a == b; }
static inline vec at_least(vec x, vec low) { return x < low ? low : x; }
static inline vec at_most(vec x, vec high) { return x > high ? high : x; }
static inline vec vsqrt(vec x) { return (vec)sqrt(x); }
static inline vec as_exponent(vec v) {
    union { vec number; bits pattern; } both = {v};
    both.pattern = (bits)((uint64_t)both.pattern << FRACTION_BITS);
    return both.number;
}
static inline void prefetch(const real *p) {}
