# Matrix products, built up from one tile of registers.
#
# Every kernel multiplies through this file and not through BLAS: a second pool of spinning threads would fight
# OpenMP's for the cores.

cdef enum:
    ROWS = 6            # rows in a tile
    DEPTH = 256         # a tile's columns of b, this deep, stay in or near the L1 cache
    BLOCK_ROWS = 96     # this many rows of a stay in L2
    BLOCK_COLS = 512
    FEW_ROWS = 6        # with no more rows than this, packing b costs more than it saves

cdef struct Strips:
    # The right operand, as strips one vector wide: b[k, j] is at[j // LANES * next + k * down + j % LANES].
    real* at
    index down, next


cdef inline index strip_size(index K) noexcept nogil:
    return (K + 2) * LANES  # the extra keeps neighbouring strips out of each other's cache sets


cdef inline index strips_size(index K, index N) noexcept nogil:
    return round_up(N, LANES) // LANES * strip_size(K)


cdef inline Strips new_strips(Thread* me, index K, index N) noexcept nogil:
    return Strips(scratch(me, strips_size(K, N)), LANES, strip_size(K))


cdef inline Strips strips_from(Strips b, index k, index j) noexcept nogil:
    """b[k:, j:]"""
    return Strips(b.at + j // LANES * b.next + k * b.down, b.down, b.next)


cdef void pack(Strips out, Matrix b) noexcept nogil:
    """Copies b into strips, so that a tile reads it in the order it lies in memory. The last is padded with 0."""
    cdef index k0, k, j, n, run = 16 if b.across == 1 else b.rows + 1  # either way, read along b's cache lines
    cdef real* strip
    cdef real* source
    if b.across != 1 and b.down == 1 and b.rows >= 4 and b.cols >= 4:  # such as a weight's transpose
        for j from 0 <= j < b.cols by LANES:
            n = min(<index>LANES, b.cols - j)
            copy_strip(dense(strips_from(out, 0, j).at, b.rows, LANES), cols_of(b, j, n), LANES)
        return
    for k0 from 0 <= k0 < b.rows by run:
        for j from 0 <= j < b.cols by LANES:
            strip, n = strips_from(out, 0, j).at, b.cols - j
            for k in range(k0, min(k0 + run, b.rows)):
                source = row(b, k) + j * b.across
                if b.across == 1:
                    store(strip + k * LANES, load(source, n), LANES)
                else:
                    store(strip + k * LANES, gather(source, b.across, n), LANES)


cdef inline void tile(int rows, int cols, Matrix c, Matrix start, Matrix a, Strips b) noexcept nogil:
    """c = start + a @ b, for rows x cols vectors of c. Both counts are constants, so the sums stay in registers."""
    cdef vec total[ROWS][2 * COLS]
    cdef index k, n
    cdef int i, j
    for i in range(rows):
        prefetch(row(c, i))
        for j in range(cols):
            total[i][j] = splat(0)
    for k in range(a.cols):
        for i in range(rows):
            for j in range(cols):
                total[i][j] += splat(row(a, i)[k * a.across]) * load(b.at + j * b.next + k * b.down, LANES)
    for i in range(rows):
        for j in range(cols):
            n = c.cols - j * LANES if j == cols - 1 else LANES
            if start.at:
                total[i][j] += load(row(start, i) + j * LANES, n)
            store(row(c, i) + j * LANES, total[i][j], n)


cdef inline index column(int cols, Matrix c, Matrix start, Matrix a, Strips b) noexcept nogil:
    """The first `cols` vectors of every row of c, tile by tile. Returns how many columns that is."""
    cdef index n
    while c.rows > 0:
        n = (c.rows + 1) // 2 if ROWS < c.rows < 2 * ROWS else min(c.rows, ROWS)  # 4 + 4 is quicker than 6 + 2
        if n == ROWS and cols <= COLS:
            tile(ROWS, cols, c, start, a, b)
        elif n == 5 and cols <= COLS:
            tile(5, cols, c, start, a, b)
        elif n == 4 and cols <= COLS:
            tile(4, cols, c, start, a, b)
        elif n == 3 and cols <= COLS:
            tile(3, cols, c, start, a, b)
        elif n == 2:
            tile(2, cols, c, start, a, b)
        else:
            tile(1, cols, c, start, a, b)
        c, start, a = rows_of(c, n, c.rows - n), rows_of(start, n, 0), rows_of(a, n, 0)
    return cols * LANES


cdef void multiply(Matrix c, Matrix start, Matrix a, Strips b) noexcept nogil:
    """c = start + a @ b, on this thread. The start is absent, or a bias, or c itself."""
    # With fewer rows, more of each fits in L2, and b is read in longer runs. Sums much longer would lose accuracy.
    cdef index k, j, n, depth = DEPTH * max(1, 256 // max(c.rows, 32))
    cdef Matrix a_k, c_j, start_j
    for k from 0 <= k < max(a.cols, 1) by depth:
        a_k, j = cols_of(a, k, min(a.cols - k, depth)), 0
        while j < c.cols:
            n = c.cols - j
            c_j, start_j = cols_of(c, j, n), cols_of(start if k == 0 else c, j, n)
            if c.rows <= 2 and n > (2 * COLS - 1) * LANES:  # few rows leave registers for a wider tile
                j += column(2 * COLS, c_j, start_j, a_k, strips_from(b, k, j))
            elif n > (COLS - 1) * LANES:
                j += column(COLS, c_j, start_j, a_k, strips_from(b, k, j))
            elif n > LANES:
                j += column(2, c_j, start_j, a_k, strips_from(b, k, j))
            else:
                j += column(1, c_j, start_j, a_k, strips_from(b, k, j))


cdef inline bint worth_packing(index rows, index calls, index K, index N) noexcept nogil:
    """Whether a transposed matrix should be packed, for so many rows in so many calls, or go through `dot_products`.

    That adds across a vector for each result, which is little beside a long row, and it wastes no lanes if N is small.
    With very few rows in a call, either way mostly waits for the matrix to be read.
    """
    cdef bint has_32_registers = COLS > 2  # with 16, packing is slower, and a tile of few rows is too small
    if K >= 16 * LANES and 2 * N <= LANES:
        return False
    if rows <= (2 if has_32_registers else 3) * calls:
        return rows > FEW_ROWS + min(K // 8, BLOCK_ROWS)
    return rows > 3 + min(K // (2 * LANES), 8 if has_32_registers else 20)


cdef inline void dot_tile(int rows, Matrix c, Matrix start, Matrix a, Matrix w) noexcept nogil:
    """`rows` x 4 results, or as many columns as c has left."""
    cdef vec total[3][4]
    cdef vec weights
    cdef real sums[4]
    cdef index k, whole = a.cols - a.cols % LANES
    cdef int i, j
    for i in range(rows):
        for j in range(4):
            total[i][j] = load(row(a, i) + whole, a.cols - whole) * load(nearest_row(w, j) + whole, a.cols - whole)
    for k from 0 <= k < whole by LANES:
        for j in range(4):
            weights = held(load(nearest_row(w, j) + k, LANES))
            for i in range(rows):
                total[i][j] += load(row(a, i) + k, LANES) * weights
    for i in range(rows):
        four_sums(sums, total[i])
        for j in range(4 if start.at else 0):
            sums[j] += row(start, i)[min(j, w.rows - 1)]
        if w.rows == 4:
            memcpy(row(c, i), sums, sizeof(sums))
        else:
            for j in range(w.rows):
                row(c, i)[j] = sums[j]


cdef inline real* nearest_row(Matrix m, index i) noexcept nogil:
    return row(m, min(i, m.rows - 1))


cdef void dot_products(Matrix c, Matrix start, Matrix a, Matrix w) noexcept nogil:
    """c = start + a @ w.T with w as it lies. Both have contiguous rows."""
    cdef index i, j
    cdef Matrix c_ij, start_ij, w_j
    for j in range(0, c.cols, 4):
        w_j = rows_of(w, j, min(4, c.cols - j))
        for i in range(0, c.rows, 3):
            c_ij, start_ij = part_of(c, Span(i, 0), Span(j, 0)), part_of(start, Span(i, 0), Span(j, 0))
            if c.rows - i >= 3:
                dot_tile(3, c_ij, start_ij, rows_of(a, i, 3), w_j)
            elif c.rows - i == 2:
                dot_tile(2, c_ij, start_ij, rows_of(a, i, 2), w_j)
            else:
                dot_tile(1, c_ij, start_ij, rows_of(a, i, 1), w_j)
