# The time loop, forward and backward, for every cell: one layer, one direction, one block of steps.
#
# Rows are packed: step 0's sizes[0] sequences, then step 1's sizes[1], and so on, N rows in all. Sequences are
# sorted longest first, so the batch only shrinks, and sequence b is row b of every step that it reaches.
#
# A thread owns some sequences and some units, for all the steps. Threads that share sequences need each other's
# units of h, and meet at a barrier once a step. Threads that share no sequences never wait.

cdef struct Scan:
    Cell cell
    Integers sizes
    index N, B, H
    index P                     # the width of h: H, unless it is projected
    index unit_parts            # how many threads should share a sequence
    Matrix w_ih, w_hh, b_ih, b_hh
    Matrix w_ch, w_hr           # peepholes (3H,) and projection (P, H); usually absent
    Matrix x, y, kept           # (N, I), (N, P), (N, kept_count * H); nothing is kept in inference
    Matrix h, c                 # (B, P), (B, H): the state before the block, and then after it
    Matrix m                    # h before it is projected: (B, H) forward, (N, H) backward

    Matrix h_prev, dy           # (N, P)
    Matrix dh, dc               # the state's gradient after the block, and then before it
    Matrix dxw, dhw             # (N, G * H): one array, except in the GRU
    Matrix dh_total             # (N, P), for the projection's gradient
    Matrix sums                 # (threads, 11 * H): each thread adds to its own db_ih, db_hh and dw_ch
    bint needs_dh

cdef struct Share:
    Span sequences, units, outputs
    bint waits


cdef Share my_share(Scan* s, Thread* me) noexcept nogil:
    cdef index parts = min(s.unit_parts, me.count)
    while me.count % parts:
        parts += 1
    cdef index group = me.number // parts, groups = me.count // parts, part = me.number % parts
    cdef index first = sequences_holding(s, s.N * group // groups)
    cdef Span sequences = Span(first, sequences_holding(s, s.N * (group + 1) // groups) - first)
    return Share(sequences, share(s.H, part, parts, LANES), share(s.P, part, parts, LANES), parts > 1)


cdef index sequences_holding(Scan* s, index rows) noexcept nogil:
    """How many sequences, longest first, make up this many rows. Threads get equal rows, not equal sequences."""
    cdef index b = 0, length = s.sizes.count
    while rows > 0:
        while s.sizes.at[length - 1] <= b:
            length -= 1
        rows -= length
        b += 1
    return b


cdef inline index running(Scan* s, Span sequences, index t) noexcept nogil:
    """How many of these sequences reach step t."""
    return max(0, min(s.sizes.at[t] - sequences.first, sequences.count)) if t < s.sizes.count else 0


# ---- Forward

cdef enum:
    HOISTED_ROWS = 48  # W_ih x is computed ahead for this many rows: a large product, with a result that stays in cache


cdef void forward_worker(void* job, Thread* me) noexcept nogil:
    cdef Scan* s = <Scan*>job
    cdef Share mine = my_share(s, me)
    cdef index G = gate_count(s.cell), b0 = mine.sequences.first, B = mine.sequences.count
    cdef Linear w_ih = new_linear(me, s.w_ih, s.b_ih, G, mine.units, s.N)
    cdef Linear w_hh = new_linear(me, s.w_hh, s.b_hh, G, mine.units, s.N)
    cdef Linear w_hr
    if s.w_hr.at:
        w_hr = new_linear(me, s.w_hr, absent(), 1, mine.outputs, s.N)
    cdef index room = max(B, HOISTED_ROWS), width = G * w_hh.width
    cdef Matrix x = dense(scratch(me, room * s.x.cols), room, s.x.cols)
    cdef Matrix xw = dense(scratch(me, room * width), room, width)
    cdef Matrix hw = dense(scratch(me, B * width), B, width)
    barrier(me)
    if me.team.out_of_memory:
        return

    cdef Matrix h, h_prev = rows_of(s.h, b0, B), ahead = rows_of(xw, 0, 0)
    cdef index t, n, r = b0  # r is the packed row of this thread's first sequence
    for t in range(s.sizes.count):
        n = running(s, mine.sequences, t)
        h = rows_of(s.y, r, n)
        if n > ahead.rows:
            ahead = rows_of(xw, 0, gather_inputs(s, mine.sequences, t, r, x))
            linear(ahead, w_ih.bias, x, &w_ih)
        linear(rows_of(hw, 0, n), w_hh.bias, h_prev, &w_hh)
        forward_cells(s, mine, r, ahead, hw, h_prev, rows_of(s.m, b0, n) if s.w_hr.at else h)
        if mine.waits:
            barrier(me)
        if s.w_hr.at:
            linear(cols_of(h, mine.outputs.first, mine.outputs.count), absent(), rows_of(s.m, b0, n), &w_hr)
            if mine.waits:
                barrier(me)
        leave_final_states(s, mine, h, running(s, mine.sequences, t + 1))
        h_prev, ahead, r = h, rows_of(ahead, n, ahead.rows - n), r + s.sizes.at[t]


cdef index gather_inputs(Scan* s, Span sequences, index t, index r, Matrix x) noexcept nogil:
    """Fills x with these sequences' inputs for as many whole steps from t as fit. Returns the number of rows."""
    cdef index rows = 0, n = running(s, sequences, t)
    while 0 < n <= x.rows - rows:
        copy(rows_of(x, rows, n), rows_of(s.x, r, n))
        rows, r, n, t = rows + n, r + s.sizes.at[t], running(s, sequences, t + 1), t + 1
    return rows


cdef inline void leave_final_states(Scan* s, Share mine, Matrix h, index continuing) noexcept nogil:
    cdef Span p = mine.outputs
    cdef index ended = h.rows - continuing
    if ended:
        copy(cols_of(rows_of(s.h, mine.sequences.first + continuing, ended), p.first, p.count),
             cols_of(rows_of(h, continuing, ended), p.first, p.count))


cdef inline void forward_rows(Cell cell, Scan* s, Share mine, index r, Matrix xw, Matrix hw,
                              Matrix h_prev, Matrix h) noexcept nogil:
    """One step of this thread's sequences and units: load, apply the cell, store."""
    cdef index b, j, u, n, g, H = s.H, width = round_up(mine.units.count, LANES)
    cdef Matrix c = rows_of(s.c, mine.sequences.first, h.rows), kept = rows_of(s.kept, r, h.rows)
    cdef Step step
    for b in range(h.rows):
        for j from 0 <= j < width by LANES:
            u = mine.units.first + j
            n = H - u
            for g in range(gate_count(cell)):
                step.xw[g] = load(row(xw, b) + g * width + j, LANES)
                step.hw[g] = load(row(hw, b) + g * width + j, LANES)
            if cell == GRU:
                step.h_prev = load(row(h_prev, b) + u, n)
            if has_c(cell):
                step.c = load(row(c, b) + u, n)
            for g in range(3 if cell == PEEPHOLE else 0):
                step.peephole[g] = load(s.w_ch.at + g * H + u, n)

            cell_forward(cell, &step)

            store(row(h, b) + u, step.h, n)
            if has_c(cell):
                store(row(c, b) + u, step.c, n)
            if kept.at:
                for g in range(kept_count(cell)):
                    store(row(kept, b) + g * H + u, step.kept[g], n)


cdef void forward_cells(Scan* s, Share mine, index r, Matrix xw, Matrix hw, Matrix h_prev, Matrix h) noexcept nogil:
    if s.cell == TANH:  # the compiler makes a copy of the loop for each cell
        forward_rows(TANH, s, mine, r, xw, hw, h_prev, h)
    elif s.cell == RELU:
        forward_rows(RELU, s, mine, r, xw, hw, h_prev, h)
    elif s.cell == GRU:
        forward_rows(GRU, s, mine, r, xw, hw, h_prev, h)
    elif s.cell == LSTM:
        forward_rows(LSTM, s, mine, r, xw, hw, h_prev, h)
    else:
        forward_rows(PEEPHOLE, s, mine, r, xw, hw, h_prev, h)


# ---- Backward

cdef void backward_worker(void* job, Thread* me) noexcept nogil:
    cdef Scan* s = <Scan*>job
    cdef Share mine = my_share(s, me)
    cdef Span p = mine.outputs, units = mine.units
    cdef index b0 = mine.sequences.first, B = mine.sequences.count
    cdef Linear w_hh = new_linear(me, transposed(s.w_hh), absent(), 1, p, s.N)
    cdef Linear w_hr
    cdef Matrix dm
    if s.w_hr.at:
        w_hr = new_linear(me, transposed(s.w_hr), absent(), 1, units, s.N)
        dm = dense(scratch(me, B * units.count), B, units.count)
    barrier(me)
    if me.team.out_of_memory:
        return

    cdef Matrix dh, dy
    cdef index t, n, r = s.N + b0
    for t in range(s.sizes.count - 1, -1, -1):
        n, r = running(s, mine.sequences, t), r - s.sizes.at[t]
        dh, dy = cols_of(rows_of(s.dh, b0, n), p.first, p.count), cols_of(rows_of(s.dy, r, n), p.first, p.count)
        if s.w_hr.at:
            add(cols_of(rows_of(s.dh_total, r, n), p.first, p.count), dh, dy)
            if mine.waits:
                barrier(me)
            linear(rows_of(dm, 0, n), absent(), rows_of(s.dh_total, r, n), &w_hr)
            backward_cells(s, mine, r, rows_of(dm, 0, n), absent(), row(s.sums, me.number))
        else:
            backward_cells(s, mine, r, dh, dy, row(s.sums, me.number))
        if mine.waits:
            barrier(me)
        if t > 0 or s.needs_dh:  # dh_prev = dhw @ W_hh, and in the GRU what came directly
            linear(dh, dh if s.cell == GRU else absent(), rows_of(s.dhw, r, n), &w_hh)


cdef void add(Matrix out, Matrix a, Matrix b) noexcept nogil:
    cdef index i, j
    for i in range(out.rows):
        for j in range(out.cols):
            row(out, i)[j] = row(a, i)[j] + row(b, i)[j]


cdef inline void accumulate(real* total, vec v, index n) noexcept nogil:
    store(total, load(total, n) + v, n)


cdef inline void backward_rows(Cell cell, Scan* s, Share mine, index r, Matrix dh, Matrix dy,
                               real* sums) noexcept nogil:
    """One step back for this thread's sequences and units. dh and dy hold its own columns only."""
    cdef index b, j, u, n, g, H = s.H
    cdef Matrix dc = rows_of(s.dc, mine.sequences.first, dh.rows), kept = s.kept, dxw = s.dxw, dhw = s.dhw
    cdef Step step
    for b in range(dh.rows):
        for j from 0 <= j < mine.units.count by LANES:
            u = mine.units.first + j
            n = H - u
            step.dh = load(row(dh, b) + j, n)
            if dy.at:
                step.dh += load(row(dy, b) + j, n)  # from the next step, plus from the layer above
            for g in range(kept_count(cell)):
                step.kept[g] = load(row(kept, r + b) + g * H + u, n)
            if has_c(cell):
                step.dc = load(row(dc, b) + u, n)
            elif cell == GRU:
                step.h_prev = load(row(s.h_prev, r + b) + u, n)
            else:
                step.h = load(row(s.y, r + b) + u, n)
            for g in range(3 if cell == PEEPHOLE else 0):
                step.peephole[g] = load(s.w_ch.at + g * H + u, n)

            cell_backward(cell, &step)

            for g in range(gate_count(cell)):
                store(row(dxw, r + b) + g * H + u, step.dxw[g], n)
                accumulate(sums + g * H + u, step.dxw[g], n)
                if cell == GRU:
                    store(row(dhw, r + b) + g * H + u, step.dhw[g], n)
                    accumulate(sums + (4 + g) * H + u, step.dhw[g], n)
            if cell == GRU:
                store(row(dh, b) + j, step.dh, n)
            if has_c(cell):
                store(row(dc, b) + u, step.dc, n)
                if s.m.at:
                    store(row(s.m, r + b) + u, step.h, n)
            for g in range(3 if cell == PEEPHOLE else 0):
                accumulate(sums + (8 + g) * H + u, step.dpeephole[g], n)


cdef void backward_cells(Scan* s, Share mine, index r, Matrix dh, Matrix dy, real* sums) noexcept nogil:
    if s.cell == TANH:
        backward_rows(TANH, s, mine, r, dh, dy, sums)
    elif s.cell == RELU:
        backward_rows(RELU, s, mine, r, dh, dy, sums)
    elif s.cell == GRU:
        backward_rows(GRU, s, mine, r, dh, dy, sums)
    elif s.cell == LSTM:
        backward_rows(LSTM, s, mine, r, dh, dy, sums)
    else:
        backward_rows(PEEPHOLE, s, mine, r, dh, dy, sums)


# ---- Entry points

cdef Scan describe(cell, sizes, weights, y, kept, index B, index unit_parts) except *:
    """What the two directions share. Every shape is checked here, so that a worker cannot stray."""
    cdef Scan s
    s.cell, s.sizes, s.B, s.unit_parts, s.N = CELLS[cell], integers(sizes), B, unit_parts, 0
    cdef index t, G = gate_count(s.cell)
    for t in range(s.sizes.count):
        if not 0 < s.sizes.at[t] <= (s.sizes.at[t - 1] if t else B):
            raise ValueError(f"Expected batch sizes that fall from at most {B} to at least 1, got {sizes}.")
        s.N += s.sizes.at[t]
    w_ih, w_hh, b_ih, b_hh, w_ch, w_hr = weights
    s.H = len(w_hh) // G
    s.P = s.H if w_hr is None else len(w_hr)
    s.w_ih, s.w_hh = matrix(w_ih, STRIDED, G * s.H), matrix(w_hh, STRIDED, G * s.H, s.P)
    s.b_ih, s.b_hh = matrix(b_ih, READ, 1, G * s.H), matrix(b_hh, READ, 1, G * s.H)
    s.w_ch, s.w_hr = matrix(w_ch, READ, 1, 3 * s.H), matrix(w_hr, STRIDED, s.P, s.H)
    s.y, s.kept = matrix(y, WRITE, s.N, s.P), matrix(kept, WRITE, s.N, kept_count(s.cell) * s.H)
    return s


def scan_forward(cell, sizes, weights, y, kept, x, h, c, m, int threads, int unit_parts):
    """Fills y and kept, and moves h and c on to the end of the block."""
    cdef Scan s = describe(cell, sizes, weights, y, kept, len(h), unit_parts)
    s.x = matrix(x, STRIDED, s.N, s.w_ih.cols)
    s.h, s.c, s.m = matrix(h, WRITE, s.B, s.P), matrix(c, WRITE, s.B, s.H), matrix(m, WRITE, s.B, s.H)
    launch(forward_worker, &s, threads)


def scan_backward(cell, sizes, weights, y, kept, h_prev, dy, dh, dc, dxw, dhw, dh_total, m, sums,
                  bint needs_dh, int threads, int unit_parts):
    """Fills dxw and dhw, adds to sums, and moves dh and dc back to the start of the block."""
    cdef Scan s = describe(cell, sizes, weights, y, kept, len(dh), unit_parts)
    s.h_prev, s.dy = matrix(h_prev, READ, s.N, s.P), matrix(dy, READ, s.N, s.P)
    s.dh, s.dc = matrix(dh, WRITE, s.B, s.P), matrix(dc, WRITE, s.B, s.H)
    s.dxw, s.dhw = matrix(dxw, WRITE, s.N, s.w_hh.rows), matrix(dhw, WRITE, s.N, s.w_hh.rows)
    s.dh_total, s.m = matrix(dh_total, WRITE, s.N, s.P), matrix(m, WRITE, s.N, s.H)
    s.sums, s.needs_dh = matrix(sums, WRITE, threads, 11 * s.H), needs_dh
    launch(backward_worker, &s, threads)
