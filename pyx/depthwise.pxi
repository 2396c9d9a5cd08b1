# Convolution with a group for each channel. A tap then multiplies element by element, so the vectors run along the
# channels, where conv.pxi's products would use one lane of each.

cdef inline Window all_channels(Conv* c, index k, Span rows) noexcept nogil:
    cdef Window seen = window(c, k, 0, rows)
    return Window(cols_of(seen.x, 0, c.groups), seen.first)


cdef inline Matrix repeated_row(Matrix m, index i, index rows) noexcept nogil:
    return Matrix(row(m, i), rows, m.cols, 0, 1)


cdef void depthwise_worker(void* job, Thread* me) noexcept nogil:
    cdef Conv* c = <Conv*>job
    cdef index k, r, K = c.taps.count // 3
    cdef Matrix part, filters = new_matrix(me, K, c.groups)
    copy(filters, Matrix(c.w.at, K, c.groups, c.next_tap, c.w.down))
    cdef Span rows, mine = share(c.y.rows, me.number, me.count, 1)
    cdef Window seen
    for r from mine.first <= r < mine.first + mine.count by BLOCK_ROWS:
        if me.team.out_of_memory or interrupted(me):
            return
        rows = Span(r, min(BLOCK_ROWS, mine.first + mine.count - r))
        copy(rows_of(c.y, r, rows.count), rows_of(c.bias, 0, rows.count))
        for k in range(K):
            seen = all_channels(c, k, rows)
            part = rows_of(c.y, r + seen.first, seen.x.rows)
            each_element(MUL_ADD, part, seen.x, repeated_row(filters, k, part.rows), part)


cdef void depthwise_weights_worker(void* job, Thread* me) noexcept nogil:
    """Each block of rows is summed apart, since one long sum would lose its small terms."""
    cdef Conv* c = <Conv*>job
    cdef index k, r, K = c.taps.count // 3
    cdef Matrix part, block_sum = new_matrix(me, 1, c.groups)
    cdef Matrix dw = dense(c.w.at + me.number * K * c.groups, K, c.groups)
    cdef Span mine = share(c.y.rows, me.number, me.count, 1)
    cdef Window seen
    for r from mine.first <= r < mine.first + mine.count by BLOCK_ROWS:
        if me.team.out_of_memory or interrupted(me):
            return
        for k in range(K):
            seen = all_channels(c, k, Span(r, min(BLOCK_ROWS, mine.first + mine.count - r)))
            memset(block_sum.at, 0, c.groups * sizeof(real))
            part = repeated_row(block_sum, 0, seen.x.rows)
            each_element(MUL_ADD, part, seen.x, rows_of(c.y, r + seen.first, part.rows), part)
            add(rows_of(dw, k, 1), rows_of(dw, k, 1), block_sum)
