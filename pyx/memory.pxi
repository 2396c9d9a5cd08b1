# Aligned memory, from a small pool.
#
# malloc hands large blocks back to the system, and every fresh page then costs a fault: at teaching sizes that is
# as much as the arithmetic. A training loop asks for the same sizes again and again, so recent blocks are kept.

from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_release_lock, PyThread_type_lock,
)
from libc.stdlib cimport free, malloc

cdef extern from "machine.h":
    enum:
        CACHE_LINE
        POOL_BYTES

cdef enum:
    POOL_SMALLEST = 1 << 15  # malloc reuses smaller blocks well enough
    POOL_BLOCKS = 64

cdef struct Block:
    char* start
    index size

cdef Block pool[POOL_BLOCKS]  # oldest first
cdef index pool_blocks = 0, pool_bytes = 0
cdef PyThread_type_lock pool_lock = PyThread_allocate_lock()


cdef inline index round_up(index n, index step) noexcept nogil:
    return (n + step - 1) // step * step


cdef inline void* aligned(Block block) noexcept nogil:
    return block.start + (-<size_t>block.start) % CACHE_LINE


cdef Block remove_from_pool(index i) noexcept nogil:
    global pool_blocks, pool_bytes
    cdef Block block = pool[i]
    cdef index j
    pool_blocks -= 1
    pool_bytes -= block.size
    for j in range(i, pool_blocks):
        pool[j] = pool[j + 1]
    return block


cdef Block allocate(index size) noexcept nogil:
    """At least `size` bytes. The start is NULL if there is no memory."""
    cdef Block block = Block(NULL, size)
    cdef index i
    if size >= POOL_SMALLEST:
        PyThread_acquire_lock(pool_lock, WAIT_LOCK)
        for i in range(pool_blocks - 1, -1, -1):  # the newest is the likeliest to be in cache
            if size <= pool[i].size <= size + size // 4:
                block = remove_from_pool(i)
                break
        PyThread_release_lock(pool_lock)
    if block.start == NULL:
        block.start = <char*>malloc(size + CACHE_LINE)
    return block


cdef void release(Block block) noexcept nogil:
    global pool_blocks, pool_bytes
    if block.start == NULL or block.size < POOL_SMALLEST or block.size > POOL_BYTES:
        free(block.start)
        return
    PyThread_acquire_lock(pool_lock, WAIT_LOCK)
    while pool_blocks == POOL_BLOCKS or pool_bytes + block.size > POOL_BYTES:
        free(remove_from_pool(0).start)
    pool[pool_blocks] = block
    pool_blocks += 1
    pool_bytes += block.size
    PyThread_release_lock(pool_lock)


cdef class Memory:
    """Memory for a NumPy array, which goes back to the pool with the array's last view."""
    cdef Block block

    def __cinit__(self, index size):
        self.block = allocate(size)
        if self.block.start == NULL:
            raise MemoryError(f"Could not allocate {size:,} bytes.")

    def __dealloc__(self):
        release(self.block)
