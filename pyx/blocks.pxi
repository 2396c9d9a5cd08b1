# All the gradients of a long scan, in one parallel region.
#
# KernelScan.through_time writes dxw for every row, and then reads it again for each of three products. Here a thread
# goes back through a block of steps, and takes that block's products while its rows are still in the core's own cache.
# It never touches another thread's rows. The threads' shares of the weights' gradients are added up at the end.

cdef enum:
    BLOCK = 128             # rows
    MOST_WEIGHTS = 1 << 19  # with more, the products outweigh all the rest, and a share for each thread is dear

cdef struct Blocks:
    Scan scan               # it comes first, so that a pointer to it is also a pointer to the whole job
    Matrix hs               # (B + N, P): h0, and then y
    Matrix dx               # (N, I), or absent
    Matrix dxw              # (N, G * H), if a trace wants it
    Matrix shares           # (groups * (I + P), G * H): each group's dw_ih.T, with its dw_hh.T under it. Or absent


cdef bint suits_blocks(Scan* s, int groups, int unit_parts) noexcept:
    cdef index GH = s.w_hh.rows, I = s.w_ih.cols
    if unit_parts > 1 or s.w_hr.at != NULL or GH * (I + s.P) > MOST_WEIGHTS:
        return False
    cdef bint is_wide = I > 4 * max(GH, <index>LANES)  # the vectors run along the gates, and would be mostly idle
    return s.N >= groups * BLOCK and not is_wide


cdef Matrix new_block(Thread* me, index rows, index cols) noexcept nogil:
    """An odd number of cache lines in each row spreads a column over all the cache's sets."""
    cdef index line = 64 // sizeof(real)
    return cols_of(new_matrix(me, rows, (round_up(cols, line) // line | 1) * line), 0, cols)


cdef void blocks_worker(void* given, Thread* me) noexcept nogil:
    cdef Blocks* job = <Blocks*>given
    cdef Scan s = job.scan  # a copy, whose dxw and dhw can point into this thread's block
    cdef Carried carried = new_carried(&s, me)
    cdef Span sequences = carried.mine.sequences
    cdef index I = s.w_ih.cols, GH = s.w_hh.rows, room = max(sequences.count, <index>BLOCK)
    cdef Matrix dxw = new_block(me, room, GH)
    cdef Matrix dhw = new_block(me, room, GH) if s.cell == GRU else dxw
    cdef Matrix inputs = new_block(me, room, I + s.P)  # x and h_prev, side by side. Then x's place takes dx
    cdef Matrix sums = new_matrix(me, SUMS, s.H)
    cdef Linear w_ih = input_weights(me, s.w_ih if job.dx.at else absent(), carried.mine.rows, room)
    if not all_ready(me):
        return
    cdef Matrix dw = rows_of(job.shares, carried.mine.group * (I + s.P), I + s.P)
    start_from(dw, absent())
    start_from(sums, absent())
    take_up(&s, &carried)

    cdef index t = s.sizes.count - 1, r = s.N + sequences.first  # r is this thread's first row of the step after t
    cdef index n, rows, last_t, last_r
    while t >= 0 and not interrupted(me):
        last_t, last_r, rows = t, r, 0
        while t >= 0 and rows + running(&s, sequences, t) <= room:
            n, r = running(&s, sequences, t), r - s.sizes.at[t]
            s.dxw, s.dhw = rows_of(dxw, rows - r, 0), rows_of(dhw, rows - r, 0)
            s.h_prev = rows_of(job.hs, s.B - s.sizes.at[t - 1] if t else 0, 0)
            step_back(&s, &carried, me, t, r)
            if dw.at:
                copy(part_of(inputs, Span(rows, n), Span(0, I)), rows_of(s.x, r, n))
                copy(part_of(inputs, Span(rows, n), Span(I, s.P)), rows_of(s.h_prev, r, n))
            rows, t = rows + n, t - 1

        if dw.at and s.cell == GRU:
            add_product(rows_of(dw, 0, I), part_of(inputs, Span(0, rows), Span(0, I)), dxw)
            add_product(rows_of(dw, I, s.P), part_of(inputs, Span(0, rows), Span(I, s.P)), dhw)
        elif dw.at:
            add_product(dw, rows_of(inputs, 0, rows), dxw)
        if job.dx.at:
            linear(part_of(inputs, Span(0, rows), Span(0, I)), absent(), rows_of(dxw, 0, rows), &w_ih)
            hand_out(job.dx, cols_of(inputs, 0, I), &s, sequences, last_t, t, last_r)
        hand_out(job.dxw, dxw, &s, sequences, last_t, t, last_r)
        add(sums, sums, carried.sums)  # a sum of every row in turn would lose its small terms
        start_from(carried.sums, absent())
    carried.sums = sums
    put_down(&s, &carried)


cdef Linear input_weights(Thread* me, Matrix w_ih, index rows, index room) noexcept nogil:
    """For dx = dxw @ W_ih. With few inputs, a transposed copy lets it take dot products, which waste no lanes."""
    cdef Matrix w = transposed(w_ih)
    if w.at and 2 * w.rows <= LANES:
        w = new_matrix(me, w.rows, w.cols)
        if me.team.out_of_memory:
            w = absent()
        copy(w, transposed(w_ih))
    return new_linear(me, w, absent(), 1, Span(0, w.rows), rows, round_up(rows, room) // room)


cdef inline void add_product(Matrix total, Matrix a, Matrix b) noexcept nogil:
    """total += a.T @ b. A block's rows have whole vectors, so b needs no packing."""
    multiply(total, total, transposed(a), Strips(b.at, b.down, LANES))


cdef void hand_out(Matrix out, Matrix block, Scan* s, Span sequences, index t, index stop, index r) noexcept nogil:
    """Copies a block, which has the steps from t down to the one after `stop`, to those steps' rows of out."""
    cdef index n
    while out.at and t > stop:
        n, r = running(s, sequences, t), r - s.sizes.at[t]
        copy(rows_of(out, r, n), rows_of(block, 0, n))
        block, t = rows_of(block, n, 0), t - 1


cdef struct Shares:
    Matrix shares, dw_ih, dw_hh


cdef void shares_worker(void* job, Thread* me) noexcept nogil:
    """Adds up the groups' shares of some rows of both weights, and transposes the sum."""
    cdef Shares* s = <Shares*>job
    cdef index first, I = s.dw_ih.cols, width = I + s.dw_hh.cols
    cdef Span mine = share(s.shares.cols, me.number, me.count, 16)
    cdef Matrix total = part_of(s.shares, Span(0, width), mine)
    for first from width <= first < s.shares.rows by width:
        add(total, total, part_of(s.shares, Span(first, width), mine))
    copy(rows_of(s.dw_ih, mine.first, mine.count), transposed(rows_of(total, 0, I)))
    copy(rows_of(s.dw_hh, mine.first, mine.count), transposed(rows_of(total, I, s.dw_hh.cols)))


cdef tuple prepare_blocks(Blocks* job, x, ndarray hs, saved, dy, dstate, tuple leading, needs, int groups):
    """Fills in a job whose scan has been described, and returns the new arrays that it will write to."""
    cdef Scan* s = &job.scan
    needs_dx, needs_dh0, needs_dw = needs[0], needs[1], needs[3] or needs[4]
    job.hs, s.saved = matrix(hs, READ, s.B + s.N, s.P), matrix(saved, READ, s.N, saved_count(s.cell) * s.H)
    s.x, s.y, s.dy = matrix(x, READ, s.N, s.w_ih.cols), rows_of(job.hs, s.B, s.N), matrix(dy, READ, s.N, s.P)
    s.m = s.dh_total = s.dc_total = job.dxw = absent()
    s.needs_dh = needs_dh0
    dh0, dc0 = new_state(s, leading, dstate, hs)
    dx = new_like(x) if needs_dx else None
    shares = new_rows(groups * (s.x.cols + s.P), s.w_hh.rows, hs) if needs_dw else None
    job.dx, job.shares = matrix(dx, WRITE), matrix(shares, WRITE)
    return dx, dh0, dc0, shares, new_vector_sums(s, groups, hs)


cdef tuple finish_blocks(Blocks* job, tuple arrays):
    """Returns the fields of Gradients."""
    dx, dh0, dc0, shares, vectors = arrays
    dw_ih = dw_hh = None
    cdef Shares sums
    if shares is not None:
        dw_ih, dw_hh = new_rows(job.shares.cols, job.scan.x.cols, dh0), new_rows(job.shares.cols, job.scan.P, dh0)
        sums = Shares(job.shares, as_rows(dw_ih), as_rows(dw_hh))
        launch(shares_worker, &sums, threads_for(MOVE * job.shares.rows * job.shares.cols))
    db_ih, db_hh, dw_ch = summed(vectors)
    return dx, dh0, dc0, dw_ih, dw_hh, db_ih, db_hh, dw_ch, None


def backward_in_blocks(block, hs, dy, dstate, tuple leading, needs, bint totals, int groups, int unit_parts):
    """Returns the fields of Gradients, in whose order `needs` is, and for `totals` every row's dxw, dh and dc.

    It returns None if the scan does not suit blocks.
    """
    kind, sizes, weights, x, _, saved = block
    cdef Blocks job
    job.scan = describe(kind, sizes, weights, leading[len(leading) - 1])
    if not suits_blocks(&job.scan, groups, unit_parts):
        return None
    arrays = prepare_blocks(&job, x, hs, saved, dy, dstate, leading, needs, groups)
    cdef Scan* s = &job.scan
    dxw = new_rows(s.N, s.w_hh.rows, hs) if totals else None
    dh = new_rows(s.N, s.H, hs) if totals else None
    dc = new_rows(s.N, s.H, hs) if totals and has_c(s.cell) else None
    job.dxw, s.dh_total, s.dc_total = matrix(dxw, WRITE), matrix(dh, WRITE), matrix(dc, WRITE)
    launch_scan(blocks_worker, s, groups, 1)
    return finish_blocks(&job, arrays), (dxw, dh, dc)
