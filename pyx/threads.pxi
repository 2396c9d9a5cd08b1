# The one OpenMP region, and what a worker can do inside it: take its share, get scratch memory, wait for the others.

from cython.parallel cimport parallel, threadid
from libc.stdint cimport uint64_t

cdef extern from "machine.h" nogil:
    enum: FLUSH_TO_ZERO
    int omp_get_num_threads()
    int omp_get_max_threads()
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)
    bint has_avx2()
    bint has_avx512()
    void arrive_and_wait(int64_t* counter, int64_t target)

cdef struct Team:
    index padding[8]    # keeps the counter on a cache line of its own
    index arrivals
    bint out_of_memory
    index more_padding[8]

cdef struct Thread:
    Team* team
    index number, count  # count is the team's real size, which may be less than was asked for
    index barriers       # how many this thread has passed
    Block scratch[12]
    index scratch_count

ctypedef void (*Worker)(void* job, Thread* me) noexcept nogil


cdef int launch(Worker worker, void* job, int threads) except -1:
    """Runs the worker on each thread of a team, without the GIL."""
    cdef Team team
    team.arrivals, team.out_of_memory = 0, False
    if threads == 1:
        with nogil:
            run(worker, job, &team, 0, 1)
    else:
        with nogil, parallel(num_threads=threads):
            run(worker, job, &team, threadid(), omp_get_num_threads())
    if team.out_of_memory:
        raise MemoryError("A kernel could not allocate its scratch memory.")
    return 0


cdef void run(Worker worker, void* job, Team* team, index number, index count) noexcept nogil:
    cdef Thread me
    cdef index i
    cdef uint64_t mode = float_mode()
    me.team, me.number, me.count, me.barriers, me.scratch_count = team, number, count, 0, 0
    set_float_mode(mode | FLUSH_TO_ZERO)  # vanishing gradients pass through subnormals, which some cores crawl on
    worker(job, &me)
    set_float_mode(mode)
    for i in range(me.scratch_count):
        release(me.scratch[i])


cdef real* scratch(Thread* me, index size) noexcept nogil:
    """Memory until the worker returns. Check `me.team.out_of_memory` before using it."""
    cdef Block block = allocate(size * sizeof(real))
    me.scratch[me.scratch_count] = block
    me.scratch_count += 1
    if block.start == NULL:
        me.team.out_of_memory = True
    return <real*>aligned(block)


cdef inline Matrix new_matrix(Thread* me, index rows, index cols) noexcept nogil:
    """In scratch memory, with room to load and store whole vectors to the end of each row."""
    return cols_of(dense(scratch(me, rows * round_up(cols, LANES)), rows, round_up(cols, LANES)), 0, cols)


cdef inline bint all_ready(Thread* me) noexcept nogil:
    """Whether every thread got its scratch memory. They must agree, or some would wait at a barrier for ever."""
    barrier(me)
    return not me.team.out_of_memory


cdef inline void barrier(Thread* me) noexcept nogil:
    me.barriers += 1
    arrive_and_wait(&me.team.arrivals, me.barriers * me.count)


cdef inline Span share(index n, index part, index parts, index step) noexcept nogil:
    """One of `parts` nearly equal pieces of range(n), cut at multiples of `step`."""
    cdef index steps = round_up(n, step) // step
    cdef index first = min(n, steps * part // parts * step)
    return Span(first, min(n, steps * (part + 1) // parts * step) - first)


def default_threads():
    """What OpenMP would use: OMP_NUM_THREADS, or else the cores that this process may run on."""
    return omp_get_max_threads()


def instruction_sets():
    """Those that this processor runs, best first."""
    return ["avx512"] * (has_avx512() != 0) + ["avx2"] * (has_avx2() != 0) + ["baseline"]
