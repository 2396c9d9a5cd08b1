# `@` on whole matrices and on batches of them: cut into blocks for matmul.pxi, and shared among the threads.

cdef enum:
    SMALL_OPERAND = 8192  # elements: it stays in or near the L1 cache, and so is read as it lies


cdef void product(Thread* me, Matrix c, Matrix start, Matrix a, Matrix b) noexcept nogil:
    """c = start + a @ b on this thread, for operands with any strides, in blocks that fit the caches."""
    cdef index i, j, k, m, n, depth
    cdef Matrix a_ik, c_ij
    if b.down == 1 and a.across == 1 and not worth_packing(c.rows, 1, a.cols, c.cols):
        dot_products(c, start, a, transposed(b))
        return
    cdef bint is_small = b.rows * b.down <= SMALL_OPERAND and a.rows * a.cols <= SMALL_OPERAND
    if (c.rows <= FEW_ROWS or is_small) and b.across == 1:  # b's whole vectors need no packing
        n = b.cols - b.cols % LANES
        if n == b.cols or n >= COLS * LANES:
            multiply(cols_of(c, 0, n), start, a, Strips(b.at, b.down, LANES))
            c, start, b = cols_of(c, n, c.cols - n), cols_of(start, n, 0), cols_of(b, n, b.cols - n)
        if c.cols == 0:
            return
    cdef Strips b_kj = new_strips(me, min(a.cols, DEPTH), min(c.cols, BLOCK_COLS))
    # An odd number of cache lines in each row spreads a column over all the cache's sets.
    cdef Matrix a_copy = new_matrix(me, min(a.cols, DEPTH), BLOCK_ROWS + CACHE_LINE // sizeof(real))
    for j from 0 <= j < c.cols by BLOCK_COLS:
        for k from 0 <= k < max(a.cols, 1) by DEPTH:
            n, depth = min(c.cols - j, BLOCK_COLS), min(a.cols - k, DEPTH)
            if me.team.out_of_memory:
                return
            pack(b_kj, cols_of(rows_of(b, k, depth), j, n))
            for i from 0 <= i < c.rows by BLOCK_ROWS:
                if interrupted(me):
                    return
                m = min(c.rows - i, BLOCK_ROWS)
                a_ik, c_ij = cols_of(rows_of(a, i, m), k, depth), cols_of(rows_of(c, i, m), j, n)
                if a.across * depth > SMALL_OPERAND:  # each k is on a far cache line: bring them together
                    copy(a_copy, transposed(a_ik))
                    a_ik = transposed(part_of(a_copy, Span(0, depth), Span(0, m)))
                multiply(c_ij, cols_of(rows_of(start, i, m), j, n) if k == 0 else c_ij, a_ik, b_kj)


cdef struct Matmul:
    Matrix c, start, a, b
    index count, next_a, next_b  # for a batch: how many products, and how far apart their operands are


cdef void matmul_worker(void* job, Thread* me) noexcept nogil:
    cdef Matmul m = (<Matmul*>job)[0]
    cdef Span s
    if m.c.rows >= m.c.cols:
        s = share(m.c.rows, me.number, me.count, 2)
        m.c, m.start, m.a = rows_of(m.c, s.first, s.count), rows_of(m.start, s.first, 0), rows_of(m.a, s.first, s.count)
    else:
        s = share(m.c.cols, me.number, me.count, COLS * LANES)
        m.c, m.start, m.b = cols_of(m.c, s.first, s.count), cols_of(m.start, s.first, 0), cols_of(m.b, s.first, s.count)
    product(me, m.c, m.start, m.a, m.b)


cdef inline index product_work(Matrix a, Matrix b) noexcept:
    """In multiply-adds. To pack b costs about as much as 8 rows do."""
    return (a.rows + 8) * b.rows * b.cols


cdef int launch_product(Matrix c, Matrix start, Matrix a, Matrix b, int threads) except -1:
    """c = start + a @ b. If c is narrow, its vectors would be mostly idle, so the product is taken another way."""
    cdef Matmul m = Matmul(c, start, a, b, 0, 0, 0)
    if not (0 < c.cols <= 4 and a.cols >= 64 and a.rows >= 64):
        return launch(matmul_worker, &m, threads)

    cdef Memory memory = Memory(c.cols * max(a.rows, a.cols) * sizeof(real))
    if a.down != 1:  # with contiguous columns in b, `product` takes dot products
        m.b = transposed(dense(<real*>aligned(memory.block), b.cols, b.rows))
        copy(transposed(m.b), transposed(b))
        return launch(matmul_worker, &m, threads)

    m = Matmul(dense(<real*>aligned(memory.block), c.cols, c.rows), absent(), transposed(b), transposed(a), 0, 0, 0)
    launch(matmul_worker, &m, threads)  # c.T = b.T @ a.T
    cdef index i, j
    for i in range(c.rows):
        for j in range(c.cols):
            row(c, i)[j] = row(m.c, j)[i] + (row(start, i)[j] if start.at else 0)
    return 0


def matmul(c, start, a, b):
    """c = start + a @ b. The start is None, or a bias of shape (N,), or c itself."""
    cdef Matrix out = matrix(c, WRITE)
    cdef Matrix left = matrix(a, STRIDED, out.rows)
    cdef Matrix right = matrix(b, STRIDED, left.cols, out.cols)
    launch_product(out, matrix(start, READ, out.rows, out.cols), left, right, threads_for(product_work(left, right)))


cdef void batch_worker(void* job, Thread* me) noexcept nogil:
    cdef Matmul m = (<Matmul*>job)[0]
    cdef Span mine = share(m.count, me.number, me.count, 1)
    cdef index i
    for i in range(mine.first, mine.first + mine.count):
        product(me, rows_of(m.c, i * m.a.rows, m.a.rows), absent(), moved(m.a, i * m.next_a), moved(m.b, i * m.next_b))
        release_scratch(me)


def batch_matmul(c, a, b, int threads):
    """c[i] = a[i] @ b[i] for each i. c is contiguous."""
    cdef Matmul m
    m.a = matrix(a[0], STRIDED)
    m.b = matrix(b[0], STRIDED, m.a.cols)
    m.count, m.next_a, m.next_b = min(len(a), len(b)), a.strides[0] // a.itemsize, b.strides[0] // b.itemsize
    m.c = matrix(c.reshape(-1, m.b.cols), WRITE, m.count * m.a.rows, m.b.cols)
    launch(batch_worker, &m, threads)
