# Aligned memory, from a pool.
#
# malloc hands large blocks back to the system, and every fresh page then costs a fault: at teaching sizes that is
# as much as the arithmetic. A training loop asks for the same sizes again and again, so recent blocks are kept.
# They lie on shelves, by size and by the thread that had them, in whose core's cache they may still be.

from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock, PyThread_type_lock,
)
from libc.stdlib cimport free, malloc

cdef extern from "machine.h":
    enum:
        CACHE_LINE
        POOL_BYTES

cdef enum:
    POOL_SMALLEST = 1 << 14  # malloc reuses smaller blocks well enough
    SIZES = 8 * 14           # eight to each doubling, from there to beyond POOL_BYTES
    OWNERS = 16

cdef struct Block:
    char* start
    index size
    index shelf  # or -1, if it is not for the pool

cdef struct Shelf:
    char* top    # the newest block. Each begins with the address of the one under it
    index size
    index used_at

cdef Shelf shelves[OWNERS * SIZES]
cdef index pool_bytes = 0, pool_clock = 0
cdef PyThread_type_lock pool_lock = PyThread_allocate_lock()


cdef inline index round_up(index n, index step) noexcept nogil:
    return (n + step - 1) // step * step


cdef inline void* aligned(Block block) noexcept nogil:
    return block.start + (-<size_t>block.start) % CACHE_LINE


cdef Block rounded(index size, index thread) noexcept nogil:
    """A block with no memory yet, of the smallest shelf's size that will do."""
    if not POOL_SMALLEST <= size <= POOL_BYTES:
        return Block(NULL, size, -1)
    cdef index doublings = 0, step = POOL_SMALLEST // 8
    while size > 16 * step:
        doublings, step = doublings + 1, 2 * step
    size = round_up(size, step)
    return Block(NULL, size, thread % OWNERS * SIZES + 8 * doublings + size // step - 8)


cdef char* take_down(Shelf* shelf) noexcept nogil:
    global pool_bytes
    cdef char* start = shelf.top
    if start:
        shelf.top = (<char**>start)[0]
        pool_bytes -= shelf.size
    return start


cdef Shelf* stalest() noexcept nogil:
    """Of the shelves that hold a block, the one that has gone longest unused."""
    cdef Shelf* found = NULL
    cdef index i
    for i in range(OWNERS * SIZES):
        if shelves[i].top and (found == NULL or shelves[i].used_at < found.used_at):
            found = &shelves[i]
    return found


cdef Block allocate(index size, index thread) noexcept nogil:
    """At least `size` bytes. The start is NULL if there is no memory."""
    cdef Block block = rounded(size, thread)
    if block.shelf >= 0:
        PyThread_acquire_lock(pool_lock, WAIT_LOCK)
        block.start = take_down(&shelves[block.shelf])
        PyThread_release_lock(pool_lock)
    if block.start == NULL:
        block.start = <char*>malloc(block.size + CACHE_LINE)
    return block


cdef void release(Block block) noexcept nogil:
    global pool_bytes, pool_clock
    if block.start == NULL or block.shelf < 0:
        free(block.start)
        return
    cdef Shelf* shelf = &shelves[block.shelf]
    PyThread_acquire_lock(pool_lock, WAIT_LOCK)
    pool_clock += 1
    (<char**>block.start)[0] = shelf.top
    shelf[0] = Shelf(block.start, block.size, pool_clock)
    pool_bytes += block.size
    while pool_bytes > POOL_BYTES:
        shelf = stalest()
        while shelf.top and pool_bytes > POOL_BYTES:
            free(take_down(shelf))
    PyThread_release_lock(pool_lock)


cdef void forget_pool() noexcept:
    """In a forked child, since another thread may have been inside it."""
    global pool_lock, pool_bytes
    pool_lock, pool_bytes = PyThread_allocate_lock(), 0
    memset(shelves, 0, sizeof(shelves))


cdef class Memory:
    """Memory for a NumPy array, which goes back to the pool with the array's last view."""
    cdef Block block

    def __cinit__(self, index size):
        self.block = allocate(size, 0)
        if self.block.start == NULL:
            raise MemoryError(f"Could not allocate {size:,} bytes.")

    def __dealloc__(self):
        release(self.block)
