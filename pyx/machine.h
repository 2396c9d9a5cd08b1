/* What differs between processors and builds: OpenMP, spinning, the floating-point mode, instruction sets. */
#include <sched.h>
#include <stdint.h>

#ifdef _OPENMP
#include <omp.h>
#else
static inline int omp_get_num_threads(void) { return 1; }
static inline int omp_get_max_threads(void) { return 1; }
#endif

#if defined(__x86_64__)
#include <xmmintrin.h>
enum { FLUSH_TO_ZERO = 0x8040 }; /* MXCSR: flush results, and read subnormal operands as zero */
static inline uint64_t float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
static inline void relax(void) { _mm_pause(); }
static inline int has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
static inline int has_avx512(void) { return __builtin_cpu_supports("avx512f"); }
#else
#if defined(__aarch64__)
enum { FLUSH_TO_ZERO = 1 << 24 }; /* FPCR.FZ */
static inline uint64_t float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
enum { FLUSH_TO_ZERO = 0 };
static inline uint64_t float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) {}
#endif
static inline void relax(void) {}
static inline int has_avx2(void) { return 0; }
static inline int has_avx512(void) { return 0; }
#endif

/* Adds one to a shared counter and waits until it reaches `target`. This is a third of the cost of libgomp's
   barrier, which makes a system call every time. A thread that waits long gives up its core. */
static inline void arrive_and_wait(int64_t *counter, int64_t target) {
    __atomic_add_fetch(counter, 1, __ATOMIC_ACQ_REL);
    for (int64_t spins = 0; __atomic_load_n(counter, __ATOMIC_ACQUIRE) < target; spins++)
        spins < 2000 ? relax() : (void)sched_yield();
}
