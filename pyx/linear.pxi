# One thread's share of a weight matrix, packed once and then applied at every step.

cdef enum:
    PANEL = 2 * COLS * LANES  # columns of the result: the widest tile's
    NEAR_BYTES = 1 << 15      # weights up to this size stay in the L1 cache from step to step
    CACHED_BYTES = 1 << 19    # and up to this size, in L2

cdef struct Linear:
    Matrix w            # (gates * H, K): this thread's units of the first gate, with the other gates H rows on
    index gates, H
    index width         # the thread's units, rounded up to whole vectors: each gate's part of the result
    Strips packed       # absent if w is to be used as it lies
    Matrix bias
    bint packs_late     # whether `packed` has room for one panel only, which is packed each time that it is used
    bint zigzags        # whether every other call reads the weights from last to first
    bint goes_back      # and whether the next call is one of those


cdef Linear new_linear(Thread* me, Matrix w, Matrix bias, index gates, Span units, index rows,
                       index calls) noexcept nogil:
    """Prepares to compute x @ w.T + bias for some units of every gate, on so many rows of x in so many calls."""
    if gates * units.count == w.rows:  # with all the units, the gates lie end to end and leave no idle lanes between
        gates, units = 1, Span(0, w.rows)
    cdef index g, H = w.rows // gates, width = round_up(units.count, LANES)
    cdef Linear m = Linear(rows_of(w, units.first, units.count), gates, H, width, Strips(NULL, 0, 0), absent(), 0, 0, 0)
    if not w.at:
        return m
    cdef bint stays_cached = gates * width * w.cols * sizeof(real) <= CACHED_BYTES
    if w.across != 1 or worth_packing(rows, calls, w.cols, w.rows):
        m.packs_late = calls <= (1 if stays_cached else 3) and gates * width > PANEL
        m.zigzags = rows <= 2 * calls and calls > 3 and w.rows * w.cols * sizeof(real) > NEAR_BYTES
        m.packed = new_strips(me, w.cols, PANEL if m.packs_late else gates * width)
    if bias.at:
        m.bias = Matrix(scratch(me, gates * width), 1, gates * width, 0, 1)
    if me.team.out_of_memory:
        return m
    if bias.at:
        memset(m.bias.at, 0, gates * width * sizeof(real))
    for g in range(gates):
        if m.packed.at and not m.packs_late:
            pack(strips_from(m.packed, 0, g * width), transposed(rows_of(m.w, g * H, units.count)))
        copy(cols_of(m.bias, g * width, width), cols_of(bias, g * H + units.first, units.count))
    return m


cdef inline void linear(Matrix out, Matrix start, Matrix x, Linear* m) noexcept nogil:
    """out = start + x @ w.T, with the gates side by side."""
    if m.goes_back:
        from_last_to_first(out, start, x, m.packed)
    elif m.packed.at and not m.packs_late:
        multiply(out, start, x, m.packed)
    else:
        by_panels(out, start, x, m)
    m.goes_back = m.zigzags and not m.goes_back


cdef void from_last_to_first(Matrix out, Matrix start, Matrix x, Strips w) noexcept nogil:
    """A row or two mostly wait for the weights. This starts with those that the last call left in the cache."""
    cdef index j, n, last = x.cols - 1
    x = Matrix(x.at + last, x.rows, x.cols, x.down, -1)
    w = Strips(w.at + last * w.down, -w.down, w.next)
    for j from (out.cols - 1) // PANEL * PANEL >= j >= 0 by PANEL:
        n = min(<index>PANEL, out.cols - j)
        multiply(cols_of(out, j, n), cols_of(start, j, n), x, strips_from(w, 0, j))


cdef void by_panels(Matrix out, Matrix start, Matrix x, Linear* m) noexcept nogil:
    cdef index g, j, n
    cdef Matrix w, out_j, start_j
    for g in range(m.gates):
        for j from 0 <= j < m.w.rows by PANEL:
            n = min(<index>PANEL, m.w.rows - j)
            w = rows_of(m.w, g * m.H + j, n)
            out_j, start_j = cols_of(out, g * m.width + j, n), cols_of(start, g * m.width + j, n)
            if m.packs_late:
                pack(m.packed, transposed(w))
                multiply(out_j, start_j, x, m.packed)
            else:
                dot_products(out_j, start_j, x, w)
