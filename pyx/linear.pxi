# One thread's share of a weight matrix, packed once and then applied at every step.

cdef struct Linear:
    Matrix w            # (gates * H, K): this thread's units of the first gate, with the other gates H rows on
    index gates, H
    index width         # the thread's units, rounded up to whole vectors: each gate's part of the result
    Strips packed       # absent if w is to be used as it lies
    Matrix bias


cdef Linear new_linear(Thread* me, Matrix w, Matrix bias, index gates, Span units, index uses) noexcept nogil:
    """Prepares to compute x @ w.T + bias for some units of every gate, on `uses` rows of x in all."""
    if gates * units.count == w.rows:  # with all the units, the gates lie end to end and leave no idle lanes between
        gates, units = 1, Span(0, w.rows)
    cdef index g, H = w.rows // gates, width = round_up(units.count, LANES)
    cdef Linear m = Linear(rows_of(w, units.first, units.count), gates, H, width, Strips(NULL, 0, 0), absent())
    if not w.at:
        return m
    if w.across != 1 or worth_packing(uses, w.cols, H):
        m.packed = new_strips(me, w.cols, gates * width)
    if bias.at:
        m.bias = Matrix(scratch(me, gates * width), 1, gates * width, 0, 1)
    if me.team.out_of_memory:
        return m
    if bias.at:
        memset(m.bias.at, 0, gates * width * sizeof(real))
    for g in range(gates):
        if m.packed.at:
            pack(strips_from(m.packed, 0, g * width), transposed(rows_of(m.w, g * H, units.count)))
        copy(cols_of(m.bias, g * width, width), cols_of(bias, g * H + units.first, units.count))
    return m


cdef inline void linear(Matrix out, Matrix start, Matrix x, Linear* m) noexcept nogil:
    """out = start + x @ w.T, with the gates side by side."""
    cdef index g, n = m.w.rows
    if m.packed.at:
        multiply(out, start, x, m.packed)
    else:
        for g in range(m.gates):
            dot_products(cols_of(out, g * m.width, n), cols_of(start, g * m.width, n), x, rows_of(m.w, g * m.H, n))
