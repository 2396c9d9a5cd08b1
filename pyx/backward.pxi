# The scan backward in time: at each step, the cell's gradients and then one product.

cdef enum:
    DB_IH = 0, DB_HH = 4, DW_CH = 8, SUMS = 11  # a thread's running sums: a row for each gate of each of the three


def scan_backward(block, h_prev, dy, dstate, tuple leading, bint needs_dh0, bint totals, int groups, int unit_parts):
    """Returns the fields of StepGradients."""
    kind, sizes, weights, _, y, saved = block
    cdef Scan s = describe(kind, sizes, weights, leading[len(leading) - 1])
    steps, vectors = prepare_backward(&s, y, saved, h_prev, dy, dstate, leading, needs_dh0, totals, groups)
    launch_scan(backward_worker, &s, groups, unit_parts)
    return steps + summed(vectors)


cdef tuple prepare_backward(Scan* s, y, saved, h_prev, dy, dstate, tuple leading, bint needs_dh0, bint totals,
                            int groups):
    """Fills in a scan that has been described, and returns the new arrays that it will write to."""
    cdef index GH = s.w_hh.rows
    s.y, s.saved = matrix(y, READ, s.N, s.P), matrix(saved, READ, s.N, saved_count(s.cell) * s.H)
    s.h_prev, s.dy = matrix(h_prev, READ, s.N, s.P), matrix(dy, READ, s.N, s.P)
    s.needs_dh = needs_dh0

    dh0, dc0 = new_state(s, leading, dstate, y)
    dxw = new_rows(s.N, GH, y)
    dhw = new_rows(s.N, GH, y) if s.cell == GRU else dxw
    dh = new_rows(s.N, s.P, y) if totals or s.w_hr.at else None
    dc = new_rows(s.N, s.H, y) if totals and has_c(s.cell) else None
    m = new_rows(s.N, s.H, y) if s.w_hr.at else None
    s.dxw, s.dhw, s.m = matrix(dxw, WRITE), matrix(dhw, WRITE), matrix(m, WRITE)
    s.dh_total, s.dc_total = matrix(dh, WRITE), matrix(dc, WRITE)
    return (dxw, dhw, dh, dc, m, dh0, dc0), new_vector_sums(s, groups, y)


cdef tuple new_vector_sums(Scan* s, index groups, like):
    """For db_ih, db_hh and dw_ch."""
    db_ih = new_sums(&s.db_ih, s.b_ih, groups, like)
    db_hh = new_sums(&s.db_hh, s.b_hh, groups, like)
    return db_ih, db_hh, new_sums(&s.dw_ch, s.w_ch, groups, like)


cdef new_sums(Matrix* sums, Matrix vector, index groups, like):
    """Zeros for a vector's gradient, with a row for each group. None if the layer has no such vector."""
    array = None
    if vector.at:
        array = empty((vector.cols,), like) if groups == 1 else new_rows(groups, vector.cols, like)
    sums[0] = matrix(array, WRITE, groups)
    start_from(sums[0], absent())
    return array


cdef tuple summed(tuple vectors):
    """Each with its groups' rows added up."""
    cdef list totals = list(vectors)
    cdef ndarray sums
    cdef index i
    for i, sums in enumerate(vectors):
        if sums is not None and sums.ndim == 2:
            totals[i] = new_array(1, sums.shape + 1, sums)
            launch_sum(as_rows(totals[i]), as_rows(sums))
    return tuple(totals)


cdef struct Carried:
    # What a thread keeps from step to step, for its own sequences and units.
    Share mine
    Linear w_hh, w_hr
    Matrix dh, dc, dm, sums


cdef void backward_worker(void* job, Thread* me) noexcept nogil:
    cdef Scan* s = <Scan*>job
    cdef Carried carried = new_carried(s, me)
    if not all_ready(me):
        return
    take_up(s, &carried)
    cdef index t, r = s.N + carried.mine.sequences.first  # r is the packed row of this thread's first sequence
    for t in range(s.sizes.count - 1, -1, -1):
        if t % 8 == 7 and interrupted(me):
            return
        r -= s.sizes.at[t]
        step_back(s, &carried, me, t, r)
    put_down(s, &carried)


cdef void step_back(Scan* s, Carried* c, Thread* me, index t, index r) noexcept nogil:
    cdef index n = running(s, c.mine.sequences, t)
    cdef Matrix dh = rows_of(c.dh, 0, n), dy = part_of(s.dy, Span(r, n), c.mine.outputs)
    if s.w_hr.at:  # h = m @ W_hr.T, so the cell's dh is dm = dh @ W_hr
        add(part_of(s.dh_total, Span(r, n), c.mine.outputs), dh, dy)
        barrier(me)
        linear(rows_of(c.dm, 0, n), absent(), rows_of(s.dh_total, r, n), &c.w_hr)
        backward_cells(s, &c.mine, r, rows_of(c.dm, 0, n), absent(), c.dc, c.sums)
    else:
        backward_cells(s, &c.mine, r, dh, dy, c.dc, c.sums)
    barrier(me)
    if t > 0 or s.needs_dh:  # the step before gets dh = dhw @ W_hh, and in the GRU a direct part too
        linear(dh, dh if s.cell == GRU else absent(), rows_of(s.dhw, r, n), &c.w_hh)


cdef Carried new_carried(Scan* s, Thread* me) noexcept nogil:
    cdef Carried c
    c.mine = my_share(s, me)
    cdef index B = c.mine.sequences.count, units = c.mine.units.count
    c.w_hh = new_linear(me, transposed(s.w_hh), absent(), 1, c.mine.outputs, c.mine.rows, c.mine.steps)
    c.w_hr = new_linear(me, transposed(s.w_hr), absent(), 1, c.mine.units, c.mine.rows, c.mine.steps)
    c.dh, c.dc = new_matrix(me, B, c.mine.outputs.count), new_matrix(me, B, units)
    c.dm, c.sums = new_matrix(me, B if s.w_hr.at else 0, units), new_matrix(me, SUMS, units)
    return c


cdef void take_up(Scan* s, Carried* c) noexcept nogil:
    """Before the first step back."""
    copy(c.dh, part_of(s.dh, c.mine.sequences, c.mine.outputs))
    copy(c.dc, part_of(s.dc, c.mine.sequences, c.mine.units))
    memset(c.sums.at, 0, SUMS * c.sums.down * sizeof(real))


cdef void put_down(Scan* s, Carried* c) noexcept nogil:
    """After the last."""
    copy(part_of(s.dh, c.mine.sequences, c.mine.outputs), c.dh)
    copy(part_of(s.dc, c.mine.sequences, c.mine.units), c.dc)
    hand_in(s.db_ih, rows_of(c.sums, DB_IH, gate_count(s.cell)), &c.mine, s.H)
    hand_in(s.db_hh, rows_of(c.sums, DB_HH if s.cell == GRU else DB_IH, gate_count(s.cell)), &c.mine, s.H)
    hand_in(s.dw_ch, rows_of(c.sums, DW_CH, 3), &c.mine, s.H)


cdef void hand_in(Matrix gradient, Matrix sums, Share* mine, index H) noexcept nogil:
    """Copies a thread's sums to its own units of each gate, in its group's row."""
    if gradient.at:
        copy(cols_of(dense(row(gradient, mine.group), sums.rows, H), mine.units.first, mine.units.count), sums)


cdef inline void accumulate(real* total, vec v) noexcept nogil:
    store(total, load(total, LANES) + v, LANES)


cdef inline void backward_rows(Cell cell, Scan* s, Share* mine, index r, Matrix dh, Matrix dy, Matrix dc,
                               Matrix sums) noexcept nogil:
    """One step back for this thread's sequences and units."""
    cdef index b, j, u, n, g, H = s.H, first = mine.units.first, width = mine.width
    cdef Matrix saved = s.saved, dxw = s.dxw, dhw = s.dhw, m = s.m, dh_total = s.dh_total, dc_total = s.dc_total
    cdef Step step
    for b in range(dh.rows):
        for j from 0 <= j < width by LANES:
            u, n = first + j, H - first - j
            step.dh = load(row(dh, b) + j, LANES)
            if dy.at:
                step.dh += load(row(dy, b) + j, n)  # from the next step, plus from the layer above
            for g in range(saved_count(cell)):
                step.saved[g] = load(row(saved, r + b) + g * H + u, n)
            if has_c(cell):
                step.dc = load(row(dc, b) + j, LANES)
            elif cell == GRU:
                step.h_prev = load(row(s.h_prev, r + b) + u, n)
            else:
                step.h = load(row(s.y, r + b) + u, n)
            for g in range(3 if cell == PEEPHOLE else 0):
                step.peephole[g] = load(s.w_ch.at + g * H + u, n)

            cell_backward(cell, &step)

            for g in range(gate_count(cell)):
                store(row(dxw, r + b) + g * H + u, step.dxw[g], n)
                accumulate(row(sums, DB_IH + g) + j, step.dxw[g])
                if cell == GRU:
                    store(row(dhw, r + b) + g * H + u, step.dhw[g], n)
                    accumulate(row(sums, DB_HH + g) + j, step.dhw[g])
            if cell == GRU:
                store(row(dh, b) + j, step.dh_prev, LANES)
            if has_c(cell):
                store(row(dc, b) + j, step.dc_prev, LANES)
                if dc_total.at:
                    store(row(dc_total, r + b) + u, step.dc, n)
            if has_c(cell) and m.at:
                store(row(m, r + b) + u, step.h, n)
            elif dh_total.at:
                store(row(dh_total, r + b) + u, step.dh, n)
            for g in range(3 if cell == PEEPHOLE else 0):
                accumulate(row(sums, DW_CH + g) + j, step.dpeephole[g])


cdef void backward_cells(Scan* s, Share* mine, index r, Matrix dh, Matrix dy, Matrix dc, Matrix sums) noexcept nogil:
    if s.cell == TANH:
        backward_rows(TANH, s, mine, r, dh, dy, dc, sums)
    elif s.cell == RELU:
        backward_rows(RELU, s, mine, r, dh, dy, dc, sums)
    elif s.cell == GRU:
        backward_rows(GRU, s, mine, r, dh, dy, dc, sums)
    elif s.cell == LSTM:
        backward_rows(LSTM, s, mine, r, dh, dy, dc, sums)
    elif s.cell == PEEPHOLE:
        backward_rows(PEEPHOLE, s, mine, r, dh, dy, dc, sums)
