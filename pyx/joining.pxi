# `cat`: arrays end to end along one axis. Each is seen as a matrix, with a row for each index of the axes before it.

cdef struct Join:
    Matrix out
    Matrix* pieces
    index count


cdef void join_worker(void* job, Thread* me) noexcept nogil:
    """A thread takes some of the result's rows or, if those are few, some of its columns."""
    cdef Join* s = <Join*>job
    cdef Span rows = Span(0, s.out.rows), cols = Span(0, s.out.cols)
    if s.out.rows >= 4 * me.count:
        rows = share(s.out.rows, me.number, me.count, 1)
    else:
        cols = share(s.out.cols, me.number, me.count, 16)
    cdef index i, first, stop, start = 0
    for i in range(s.count):
        first, stop = max(start, cols.first), min(start + s.pieces[i].cols, cols.first + cols.count)
        if first < stop:
            copy(part_of(s.out, rows, Span(first, stop - first)),
                 part_of(s.pieces[i], rows, Span(first - start, stop - first)))
        start += s.pieces[i].cols


cdef Matrix as_piece(given, ndarray out, int axis, index rows) noexcept:
    """Absent unless it has out's shape but for the axis, and is contiguous from the axis on."""
    cdef Matrix m = readable(given)
    if not m.at or (<ndarray>given).ndim != out.ndim:
        return absent()
    cdef int other
    for other in range(out.ndim):
        if other != axis and (<ndarray>given).shape[other] != out.shape[other]:
            return absent()
    if cnp.PyArray_IS_C_CONTIGUOUS(given):
        return dense(m.at, rows, m.rows * m.cols // rows)
    return m if axis == out.ndim - 1 else absent()


def concatenate(ndarray out, arrays, int axis):
    """Fills a new array. Returns False, having done nothing, if a piece does not fit or has a rare layout."""
    cdef index i, width = 0, size = cnp.PyArray_SIZE(out), rows = cnp.PyArray_MultiplyList(out.shape, axis)
    if size == 0 or not holds_reals(out):
        return False
    cdef Memory memory = Memory.__new__(Memory, len(arrays) * sizeof(Matrix))
    cdef Join s = Join(dense(<real*>out.data, rows, size // rows), <Matrix*>aligned(memory.block), len(arrays))
    for i in range(s.count):
        s.pieces[i] = as_piece(arrays[i], out, axis, rows)
        if not s.pieces[i].at:
            return False
        width += s.pieces[i].cols
    if width != s.out.cols:
        return False
    launch(join_worker, &s, threads_for(MOVE * size))
    return True
