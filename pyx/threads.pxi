# The one parallel region, and what a worker can do inside it: take its share, get scratch memory, wait for the others.
# Its threads come from OpenMP or from helpers.pxi. A worker cannot tell which.

import os

from cython.parallel cimport parallel, threadid
from libc.stdint cimport INT64_MAX, uint64_t

cdef extern from "machine.h" nogil:
    enum:
        FLUSH_TO_ZERO
        HAS_OPENMP
    int omp_get_num_threads()
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)
    bint has_avx2()
    bint has_avx512()
    double wall_time()
    double thread_time()
    int64_t atomic_add(int64_t* counter, int64_t n)
    int64_t atomic_read(int64_t* counter)
    void spin(int64_t spins)
    void arrive_and_wait(int64_t* counter, int64_t target)

cdef extern from "Python.h":
    int PyErr_CheckSignals()

include "crowding.pxi"

ctypedef void (*Worker)(void* job, Thread* me) noexcept nogil

cdef struct Team:
    Worker worker
    void* job
    index shares
    bint meets          # whether its threads wait for each other at barriers
    bint out_of_memory
    index stop_at       # after Ctrl-C, the number of barriers after which every thread gives up
    double started, looked_for_signals
    index padding[8]    # keeps the counter on a cache line of its own
    index arrivals
    index more_padding[8]

cdef struct Thread:
    Team* team
    index number, count  # which share this is, of how many
    index barriers       # how many this thread has passed
    index thread         # which thread has this share. Number 0 is the one that Python called
    Block scratch[16]
    index scratch_count

include "helpers.pxi"

cdef enum:
    MOVE = 8  # what it costs to move a number, as in kernels/splitting.py
    TINY = 1 << 12  # a job of less takes no longer than to ask how many threads it should have

cdef bint on_openmp = HAS_OPENMP
cdef object cpu = None  # kernels/cpu.py, which chooses the threads for those kernels that are called from elsewhere


def connect(module):
    global cpu
    cpu = module


cdef int threads_for(index work) except -1:
    return cpu.threads_for(work) if work >= TINY else 1


cdef int launch(Worker worker, void* job, int shares, bint meets=False) except -1:
    """Runs the worker once for each share, on a team of threads and without the GIL."""
    cdef Team team
    memset(&team, 0, sizeof(team))
    team.worker, team.job, team.shares, team.meets, team.stop_at = worker, job, shares, meets, INT64_MAX
    team.started = team.looked_for_signals = wall_time()
    cdef int threads = shares if meets or shares == 1 else min(shares, room_for_threads())
    if threads == 1:
        with nogil:
            run_shares(&team, 0, 1)
    else:
        if on_openmp:
            run_with_openmp(&team, threads)
        else:
            run_with_helpers(&team, threads)
        review_crowding(threads, wall_time() - team.started)
    if team.stop_at < INT64_MAX:
        return -1  # the signal's handler has set the exception
    if team.out_of_memory:
        raise MemoryError("A kernel could not allocate its scratch memory.")
    return 0


cdef void run_with_openmp(Team* team, int wanted) noexcept:
    with nogil, parallel(num_threads=wanted):
        run_timed(team, threadid(), omp_get_num_threads())  # the team may be smaller than was wanted


cdef void run_timed(Team* team, index thread, index threads) noexcept nogil:
    cdef double before = thread_time()
    run_shares(team, thread, threads)
    crowding.lost[thread] += (wall_time() - team.started) - (thread_time() - before)


cdef void run_shares(Team* team, index thread, index threads) noexcept nogil:
    cdef Thread me
    cdef index number
    cdef uint64_t mode = float_mode()
    set_float_mode(mode | FLUSH_TO_ZERO)  # vanishing gradients pass through subnormals, which some cores crawl on
    me.team, me.count, me.barriers, me.thread = team, threads if team.meets else team.shares, 0, thread
    for number from thread <= number < me.count by threads:
        me.number, me.scratch_count = number, 0
        team.worker(team.job, &me)
        release_scratch(&me)
    set_float_mode(mode)


cdef bint interrupted(Thread* me) noexcept nogil:
    """Whether a long worker should give up. Threads that meet all learn of it after the same barrier."""
    if me.thread == 0 and me.team.stop_at == INT64_MAX and wall_time() > me.team.looked_for_signals + 0.2:
        me.team.looked_for_signals = wall_time()
        with gil:
            if PyErr_CheckSignals() < 0:
                me.team.stop_at = me.barriers + me.team.meets
    return me.barriers >= me.team.stop_at


cdef real* scratch(Thread* me, index size) noexcept nogil:
    """Memory until the worker returns. Check `me.team.out_of_memory` before using it."""
    cdef Block block = allocate(size * sizeof(real), me.thread)
    me.scratch[me.scratch_count] = block
    me.scratch_count += 1
    if block.start == NULL:
        me.team.out_of_memory = True
    return <real*>aligned(block)


cdef void release_scratch(Thread* me) noexcept nogil:
    while me.scratch_count:
        me.scratch_count -= 1
        release(me.scratch[me.scratch_count])


cdef inline Matrix new_matrix(Thread* me, index rows, index cols) noexcept nogil:
    """In scratch memory, with room to load and store whole vectors to the end of each row."""
    return cols_of(dense(scratch(me, rows * round_up(cols, LANES)), rows, round_up(cols, LANES)), 0, cols)


cdef inline bint all_ready(Thread* me) noexcept nogil:
    """Whether every thread got its scratch memory. They must agree, or some would wait at a barrier for ever."""
    barrier(me)
    return not me.team.out_of_memory


cdef inline void barrier(Thread* me) noexcept nogil:
    if me.team.meets:
        me.barriers += 1
        arrive_and_wait(&me.team.arrivals, me.barriers * me.count)


cdef inline Span share(index n, index part, index parts, index step) noexcept nogil:
    """One of `parts` nearly equal pieces of range(n), cut at multiples of `step`."""
    cdef index steps = round_up(n, step) // step
    cdef index first = min(n, steps * part // parts * step)
    return Span(first, min(n, steps * (part + 1) // parts * step) - first)


def use_openmp(bint wanted):
    """Chooses between OpenMP and the helpers. Returns whether OpenMP is now in use, since a build may have none."""
    global on_openmp
    on_openmp = wanted and HAS_OPENMP
    return on_openmp


def after_fork():
    """Only the thread that forked lives on in the child, which would wait for the others for ever."""
    global idle_helpers
    idle_helpers = NULL
    use_openmp(False)  # which has no way to forget its threads
    forget_pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=after_fork)


def instruction_sets():
    """Those that this processor runs, best first."""
    return ["avx512"] * (has_avx512() != 0) + ["avx2"] * (has_avx2() != 0) + ["baseline"]
