# The scan backward in time: at each step, the cell's gradients and then one product.

cdef enum:
    DB_IH = 0, DB_HH = 4, DW_CH = 8, SUMS = 11  # a thread's running sums: a row for each gate of each of the three


def scan_backward(block, h_prev, dy, dstate, tuple leading, bint needs_dh0, bint totals, int groups, int unit_parts):
    """Returns the fields of StepGradients."""
    cdef Scan s
    steps = prepare_backward(&s, block, h_prev, dy, dstate, leading, needs_dh0, totals, groups)
    launch_scan(backward_worker, &s, groups, unit_parts)
    dxw, dhw, dh, dc, m, dh0, dc0, db_ih, db_hh, dw_ch = steps
    return dxw, dhw, dh, dc, m, dh0, dc0, summed(db_ih), summed(db_hh), summed(dw_ch)


cdef tuple prepare_backward(Scan* s, block, h_prev, dy, dstate, tuple leading, bint needs_dh0, bint totals, int groups):
    """Describes the job, and returns the new arrays that it will write to."""
    kind, sizes, weights, _, y, saved = block
    s[0] = describe(kind, sizes, weights, leading[len(leading) - 1])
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
    db_ih = new_sums(&s.db_ih, s.b_ih, groups, y)
    db_hh = new_sums(&s.db_hh, s.b_hh, groups, y)
    dw_ch = new_sums(&s.dw_ch, s.w_ch, groups, y)
    return dxw, dhw, dh, dc, m, dh0, dc0, db_ih, db_hh, dw_ch


cdef new_sums(Matrix* sums, Matrix vector, index groups, like):
    """Zeros for a vector's gradient, with a row for each group. None if the layer has no such vector."""
    array = None
    if vector.at:
        array = empty((vector.cols,), like) if groups == 1 else new_rows(groups, vector.cols, like)
    sums[0] = matrix(array, WRITE, groups)
    start_from(sums[0], absent())
    return array


cdef summed(ndarray sums):
    """The groups' rows, added up."""
    if sums is None or sums.ndim == 1:
        return sums
    total = new_array(1, sums.shape + 1, sums)
    launch_sum(as_rows(total), as_rows(sums))
    return total


cdef void backward_worker(void* job, Thread* me) noexcept nogil:
    cdef Scan* s = <Scan*>job
    cdef Share mine = my_share(s, me)
    cdef index B = mine.sequences.count
    cdef Linear w_hh = new_linear(me, transposed(s.w_hh), absent(), 1, mine.outputs, s.N)
    cdef Linear w_hr = new_linear(me, transposed(s.w_hr), absent(), 1, mine.units, s.N)
    cdef Matrix dm = new_matrix(me, B if s.w_hr.at else 0, mine.units.count)
    cdef Matrix dh = new_matrix(me, B, mine.outputs.count), dc = new_matrix(me, B, mine.units.count)
    cdef Matrix sums = new_matrix(me, SUMS, mine.units.count)
    if not all_ready(me):
        return
    copy(dh, part_of(s.dh, mine.sequences, mine.outputs))
    copy(dc, part_of(s.dc, mine.sequences, mine.units))
    memset(sums.at, 0, SUMS * sums.down * sizeof(real))

    cdef Matrix dy
    cdef index t, n, r = s.N + mine.sequences.first
    for t in range(s.sizes.count - 1, -1, -1):
        if t % 8 == 7 and interrupted(me):
            return
        n, r = running(s, mine.sequences, t), r - s.sizes.at[t]
        dy = part_of(s.dy, Span(r, n), mine.outputs)
        if s.w_hr.at:  # h = m @ W_hr.T, so the cell's dh is dm = dh @ W_hr
            add(part_of(s.dh_total, Span(r, n), mine.outputs), dh, dy)
            barrier(me)
            linear(rows_of(dm, 0, n), absent(), rows_of(s.dh_total, r, n), &w_hr)
            backward_cells(s, &mine, r, rows_of(dm, 0, n), absent(), dc, sums)
        else:
            backward_cells(s, &mine, r, rows_of(dh, 0, n), dy, dc, sums)
        barrier(me)
        if t > 0 or s.needs_dh:  # the step before gets dh = dhw @ W_hh, and in the GRU a direct part too
            linear(rows_of(dh, 0, n), dh if s.cell == GRU else absent(), rows_of(s.dhw, r, n), &w_hh)

    copy(part_of(s.dh, mine.sequences, mine.outputs), dh)
    copy(part_of(s.dc, mine.sequences, mine.units), dc)
    hand_in(s.db_ih, rows_of(sums, DB_IH, gate_count(s.cell)), &mine, s.H)
    hand_in(s.db_hh, rows_of(sums, DB_HH if s.cell == GRU else DB_IH, gate_count(s.cell)), &mine, s.H)
    hand_in(s.dw_ch, rows_of(sums, DW_CH, 3), &mine, s.H)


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
