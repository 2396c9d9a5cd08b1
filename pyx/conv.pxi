# Temporal convolution, as products over shifted windows of the input as it lies.
#
# With time-major rows, the frames that one tap of the filter sees are one run of rows:
#
#     y[to : to + count] += x[source : source + count] @ w[k]       for each tap k = (to, source, count)
#
# Padding is rows that a tap leaves out. The input's gradient is the same sum, with `to` and `source` swapped and
# each w[k] transposed. With groups, each group of columns is a convolution of its own.

cdef struct Conv:
    Matrix x, y, bias
    Matrix w            # (outputs, inputs in a group): the first tap's weights
    index next_tap      # and how many elements further on the next tap's are
    bint backward       # x is dy, and y is dx
    Integers taps       # (taps, 3)
    index groups


cdef struct Window:
    Matrix x
    index first


cdef inline Window window(Conv* c, index k, index g, Span rows) noexcept nogil:
    """The part of x that tap k reads for these rows of y in group g, and the first of the rows that it reaches."""
    cdef index to = c.taps.at[3 * k], source = c.taps.at[3 * k + 1], count = c.taps.at[3 * k + 2]
    cdef index first = max(rows.first, to), n = max(0, min(rows.first + rows.count, to + count) - first)
    return Window(part_of(c.x, Span(source + first - to, n), share(c.x.cols, g, c.groups, 1)), first - rows.first)


cdef inline Matrix filter_of(Conv* c, index k, index g) noexcept nogil:
    """The matrix that takes group g of x to group g of y at tap k."""
    cdef Matrix w = moved(rows_of(c.w, g * c.w.rows // c.groups, c.w.rows // c.groups), k * c.next_tap)
    return w if c.backward else transposed(w)


cdef void conv_worker(void* job, Thread* me) noexcept nogil:
    cdef Conv* c = <Conv*>job
    cdef index K = c.taps.count // 3, I = c.x.cols // c.groups, O = round_up(c.y.cols // c.groups, LANES)
    cdef Strips filters = new_strips(me, K * I, c.groups * O)
    cdef Matrix total = new_matrix(me, BLOCK_ROWS, O)  # it stays in cache for all the taps, and has whole vectors
    if me.team.out_of_memory:
        return
    cdef index k, g, r
    for k in range(K):
        for g in range(c.groups):
            pack(strips_from(filters, k * I, g * O), filter_of(c, k, g))

    cdef Span rows, outputs, mine = share(c.y.rows, me.number, me.count, ROWS)
    cdef Matrix part
    cdef Window seen
    for r from mine.first <= r < mine.first + mine.count by BLOCK_ROWS:
        if interrupted(me):
            return
        rows = Span(r, min(BLOCK_ROWS, mine.first + mine.count - r))
        for g in range(c.groups):
            outputs = share(c.y.cols, g, c.groups, 1)
            copy(total, part_of(c.bias, rows, outputs))
            for k in range(K):
                seen = window(c, k, g, rows)
                part = rows_of(total, seen.first, seen.x.rows)
                multiply(part, part, seen.x, strips_from(filters, k * I, g * O))
            copy(part_of(c.y, rows, outputs), cols_of(rows_of(total, 0, rows.count), 0, outputs.count))


cdef void conv_weights_worker(void* job, Thread* me) noexcept nogil:
    """dw[k] += x[window].T @ dy[window] over this thread's rows. Here y is dy, and w is thread 0's dw."""
    cdef Conv c = (<Conv*>job)[0]
    cdef index K = c.taps.count // 3, I = c.x.cols // c.groups, O = c.y.cols // c.groups
    c.w.at += me.number * I * K * c.y.cols
    cdef Strips dy = new_strips(me, DEPTH, O)
    if me.team.out_of_memory:
        return
    cdef Matrix dw
    cdef Span rows, mine = share(c.y.rows, me.number, me.count, 1)
    cdef Window seen
    cdef index k, g, r, i
    for r from mine.first <= r < mine.first + mine.count by DEPTH:
        if interrupted(me):
            return
        rows = Span(r, min(DEPTH, mine.first + mine.count - r))
        for g in range(c.groups):
            pack(dy, cols_of(rows_of(c.y, r, rows.count), g * O, O))  # once, for all the taps
            for k in range(K):
                seen = window(&c, k, g, rows)
                for i from 0 <= i < (I if seen.x.rows else 0) by BLOCK_ROWS:
                    dw = rows_of(filter_of(&c, k, g), i, min(BLOCK_ROWS, I - i))
                    multiply(dw, dw, transposed(cols_of(seen.x, i, dw.rows)), strips_from(dy, seen.first, 0))


cdef Conv describe_conv(Matrix x, Matrix y, w, taps, index groups, bint backward) except *:
    cdef index outputs = x.cols if backward else y.cols, inputs = y.cols if backward else x.cols
    cdef Matrix first = matrix(w[:, :, 0], STRIDED, outputs, inputs // groups)
    cdef index next_tap = w.strides[2] // w.itemsize
    for to, source, count in taps.tolist():
        if count and not (0 <= to <= y.rows - count and 0 <= source <= x.rows - count):
            raise ValueError(f"Expected taps within {y.rows} output and {x.rows} input rows, got {taps}.")
    return Conv(x, y, absent(), first, next_tap, backward, integers(taps, 3 * w.shape[2]), groups)


def conv(y, x, w, bias, taps, index groups, bint backward, int threads):
    """Fills y. w is (outputs, inputs in a group, taps)."""
    cdef Conv c = describe_conv(matrix(x, READ), matrix(y, WRITE), w, taps, groups, backward)
    c.bias = matrix(bias, READ, 1, c.y.cols)
    launch(depthwise_worker if groups == c.x.cols == c.y.cols else conv_worker, &c, threads)


def conv_weights(dw, x, dy, taps, index groups):
    """Adds to dw, which is contiguous and of shape (threads, inputs in a group, taps, outputs)."""
    cdef Conv c = describe_conv(matrix(x, READ), matrix(dy, READ), dw[0].transpose(2, 0, 1), taps, groups, False)
    launch(depthwise_weights_worker if groups == c.x.cols == c.y.cols else conv_weights_worker, &c, len(dw))
