# The scan forward in time: at each step, one product and then the cell.

cdef enum:
    HOISTED_ROWS = 48  # W_ih x is computed ahead for this many rows: a large product, with a result that stays in cache
    MANY_WEIGHTS = 500000  # beyond this, it matters more to read W_ih seldom


def scan_forward(kind, sizes, weights, x, state, tuple leading, bint saves, int groups, int unit_parts):
    """Returns y, h and c, and then hs and saved, which are None unless it `saves`."""
    cdef Scan s
    y, h, c, hs, saved, _ = prepare_forward(&s, kind, sizes, weights, x, state, leading, saves)
    launch_scan(forward_worker, &s, groups, unit_parts)
    return y, h, c, hs, saved


cdef tuple prepare_forward(Scan* s, kind, sizes, weights, ndarray x, state, tuple leading, bint saves):
    """Describes the job, and returns the new arrays that it will write to."""
    s[0] = describe(kind, sizes, weights, leading[len(leading) - 1])
    s.x = matrix(x, READ, s.N, s.w_ih.cols)
    h, c = new_state(s, leading, state, x)
    hs = saved = None
    if saves:
        hs = new_rows(s.B + s.N, s.P, x)
        copy(matrix(hs, WRITE), s.h)
        y = last_rows(hs, x)
        if saved_count(s.cell):
            saved = new_rows(s.N, saved_count(s.cell) * s.H, x)
    else:
        y = new_with_width(x, s.P)
    m = new_rows(s.B, s.H, x) if s.w_hr.at else None
    s.y, s.saved, s.m = matrix(y, WRITE, s.N, s.P), matrix(saved, WRITE), matrix(m, WRITE)
    return y, h, c, hs, saved, m


cdef void forward_worker(void* job, Thread* me) noexcept nogil:
    cdef Scan* s = <Scan*>job
    cdef Share mine = my_share(s, me)
    cdef index G = gate_count(s.cell), b0 = mine.sequences.first, B = mine.sequences.count
    cdef index room = max(B, HOISTED_ROWS * (4 if s.w_ih.rows * s.w_ih.cols > MANY_WEIGHTS else 1))
    cdef Linear w_ih = new_linear(me, s.w_ih, s.b_ih, G, mine.units, mine.rows, round_up(mine.rows, room) // room)
    cdef Linear w_hh = new_linear(me, s.w_hh, s.b_hh, G, mine.units, mine.rows, mine.steps)
    cdef Linear w_hr = new_linear(me, s.w_hr, absent(), 1, mine.outputs, mine.rows, mine.steps)
    cdef Matrix gathered = new_matrix(me, room, s.x.cols), c = new_matrix(me, B, mine.units.count)
    cdef index columns = round_up(G * mine.width, LANES)  # a load may run past them, so there is a spare row
    cdef Matrix xw = new_matrix(me, room + 1, columns), hw = new_matrix(me, B + 1, columns)
    if not all_ready(me):
        return
    copy(c, part_of(s.c, mine.sequences, mine.units))

    cdef Matrix x, h, h_prev = rows_of(s.h, b0, B), ahead = rows_of(xw, 0, 0)
    cdef index t, n, r = b0  # r is the packed row of this thread's first sequence
    for t in range(s.sizes.count):
        if t % 8 == 7 and interrupted(me):
            return
        n = running(s, mine.sequences, t)
        h = rows_of(s.y, r, n)
        if n > ahead.rows:
            x = next_inputs(s, mine.sequences, t, r, gathered)
            ahead = rows_of(xw, 0, x.rows)
            linear(ahead, w_ih.bias, x, &w_ih)
        linear(rows_of(hw, 0, n), w_hh.bias, h_prev, &w_hh)
        forward_cells(s, &mine, r, ahead, hw, h_prev, c, rows_of(s.m, b0, n) if s.w_hr.at else h)
        barrier(me)
        if s.w_hr.at:
            linear(cols_of(h, mine.outputs.first, mine.outputs.count), absent(), rows_of(s.m, b0, n), &w_hr)
            barrier(me)
        keep_final_h(s, &mine, h, running(s, mine.sequences, t + 1))
        h_prev, ahead, r = h, rows_of(ahead, n, ahead.rows - n), r + s.sizes.at[t]
    copy(part_of(s.c, mine.sequences, mine.units), c)


cdef Matrix next_inputs(Scan* s, Span sequences, index t, index r, Matrix room) noexcept nogil:
    """These sequences' inputs for as many whole steps from t as would fit in the room, copied there if need be."""
    cdef index rows = 0, n = running(s, sequences, t)
    if n >= ROWS and s.w_ih.rows <= 4 * LANES:  # so narrow a product costs less than the copy: one step, as it lies
        return rows_of(s.x, r, n)
    cdef bint lie_apart = sequences.count < s.B
    cdef Matrix x = room if lie_apart else rows_of(s.x, r, 0)
    while 0 < n <= room.rows - rows:
        if lie_apart:
            copy(rows_of(x, rows, n), rows_of(s.x, r, n))
        rows, r, n, t = rows + n, r + s.sizes.at[t], running(s, sequences, t + 1), t + 1
    return rows_of(x, 0, rows)


cdef inline void keep_final_h(Scan* s, Share* mine, Matrix h, index continuing) noexcept nogil:
    cdef Span ended = Span(continuing, h.rows - continuing)
    if ended.count:
        copy(part_of(rows_of(s.h, mine.sequences.first, h.rows), ended, mine.outputs), part_of(h, ended, mine.outputs))


cdef inline void forward_rows(Cell cell, Scan* s, Share* mine, index r, Matrix xw, Matrix hw, Matrix h_prev, Matrix c,
                              Matrix h) noexcept nogil:
    """One step of this thread's sequences and units: load, apply the cell, store."""
    cdef index b, j, u, n, g, H = s.H, first = mine.units.first, width = mine.width
    cdef Matrix saved = rows_of(s.saved, r, h.rows)
    cdef Step step
    for b in range(h.rows):
        for j from 0 <= j < width by LANES:  # j counts units in the thread's own arrays, and u in the shared ones
            u, n = first + j, H - first - j
            for g in range(gate_count(cell)):
                step.xw[g] = load(row(xw, b) + g * width + j, LANES)
                step.hw[g] = load(row(hw, b) + g * width + j, LANES)
            if cell == GRU:
                step.h_prev = load(row(h_prev, b) + u, n)
            if has_c(cell):
                step.c = load(row(c, b) + j, LANES)
            for g in range(3 if cell == PEEPHOLE else 0):
                step.peephole[g] = load(s.w_ch.at + g * H + u, n)

            cell_forward(cell, &step)

            store(row(h, b) + u, step.h, n)
            if has_c(cell):
                store(row(c, b) + j, step.c, LANES)
            if saved.at:
                for g in range(saved_count(cell)):
                    store(row(saved, b) + g * H + u, step.saved[g], n)


cdef void forward_cells(Scan* s, Share* mine, index r, Matrix xw, Matrix hw, Matrix h_prev, Matrix c,
                        Matrix h) noexcept nogil:
    """Has the compiler make a copy of the loop for each cell."""
    if s.cell == TANH:
        forward_rows(TANH, s, mine, r, xw, hw, h_prev, c, h)
    elif s.cell == RELU:
        forward_rows(RELU, s, mine, r, xw, hw, h_prev, c, h)
    elif s.cell == GRU:
        forward_rows(GRU, s, mine, r, xw, hw, h_prev, c, h)
    elif s.cell == LSTM:
        forward_rows(LSTM, s, mine, r, xw, hw, h_prev, c, h)
    elif s.cell == PEEPHOLE:
        forward_rows(PEEPHOLE, s, mine, r, xw, hw, h_prev, c, h)
