# Moving rows: an embedding and its gradient, packing sequences, and transposing.

cdef struct Rows:
    Matrix out, source
    Integers ids


cdef check_ids(Integers ids, index low, index high):
    cdef index i
    for i in range(ids.count):
        if not low <= ids.at[i] < high:
            raise IndexError(f"Expected row numbers below {high}, got {ids.at[i]}.")


cdef void take_worker(void* job, Thread* me) noexcept nogil:
    cdef Rows* r = <Rows*>job
    cdef Span mine = share(r.out.rows, me.number, me.count, 1)
    cdef index i
    for i in range(mine.first, mine.first + mine.count):
        if r.ids.at[i] < 0:
            memset(row(r.out, i), 0, r.out.cols * sizeof(real))
        else:
            copy_row(row(r.out, i), r.source, r.ids.at[i])


def take_rows(out, source, ids, int threads):
    """out[i] = source[ids[i]], or zeros where the id is -1."""
    cdef Matrix m = matrix(out, WRITE)
    cdef Rows r = Rows(m, matrix(source, STRIDED, -1, m.cols), integers(ids, m.rows))
    check_ids(r.ids, -1, r.source.rows)
    launch(take_worker, &r, threads)


cdef void put_worker(void* job, Thread* me) noexcept nogil:
    cdef Rows* r = <Rows*>job
    cdef Span mine = share(r.source.rows, me.number, me.count, 1)
    cdef index i
    for i in range(mine.first, mine.first + mine.count):
        copy_row(row(r.out, r.ids.at[i]), r.source, i)


def put_rows(out, source, ids, int threads):
    """out[ids[i]] = source[i], for ids that all differ."""
    cdef Matrix m = matrix(source, STRIDED)
    cdef Rows r = Rows(matrix(out, WRITE, -1, m.cols), m, integers(ids, m.rows))
    check_ids(r.ids, 0, r.out.rows)
    launch(put_worker, &r, threads)


cdef void add_rows_worker(void* job, Thread* me) noexcept nogil:
    cdef Rows* r = <Rows*>job
    cdef Matrix to
    cdef index i
    for i in range(r.source.rows):
        if r.ids.at[i] >= 0 and r.ids.at[i] % me.count == me.number:  # each row has one owner, and so a fixed order
            to = rows_of(r.out, r.ids.at[i], 1)
            add(to, to, rows_of(r.source, i, 1))


def add_rows(out, source, ids, int threads):
    """out[ids[i]] += source[i], except where the id is -1: the gradient of take_rows."""
    cdef Matrix m = matrix(source, READ)
    cdef Rows r = Rows(matrix(out, WRITE, -1, m.cols), m, integers(ids, m.rows))
    check_ids(r.ids, -1, r.out.rows)
    launch(add_rows_worker, &r, threads)


cdef void clear_worker(void* job, Thread* me) noexcept nogil:
    cdef Matrix* flat = <Matrix*>job
    cdef Span mine = share(flat.cols, me.number, me.count, 16)
    memset(flat.at + mine.first, 0, mine.count * sizeof(real))


def clear(ndarray out):
    """Fills a new array with zeros. Unlike a loop of stores, memset need not read the memory first."""
    if not (holds_reals(out) and cnp.PyArray_ISCARRAY(out)):
        raise TypeError(f"Expected a contiguous array of float{8 * sizeof(real)}.")
    cdef Matrix flat = dense(<real*>out.data, 1, cnp.PyArray_SIZE(out))
    launch(clear_worker, &flat, threads_for(MOVE * flat.cols))


cdef void transpose_worker(void* job, Thread* me) noexcept nogil:
    cdef Rows* r = <Rows*>job
    cdef Span mine = share(r.out.cols, me.number, me.count, 16)
    cdef index j, n
    for j in range(mine.first, mine.first + mine.count, 16):  # 16 streams in, and whole cache lines out
        n = min(16, r.out.cols - j)
        copy(cols_of(r.out, j, n), cols_of(r.source, j, n))


def transpose(out, source, int threads):
    """out[...] = source.T"""
    cdef Matrix m = matrix(out, WRITE)
    cdef Rows r = Rows(m, transposed(matrix(source, STRIDED, m.cols, m.rows)), Integers(NULL, 0))
    launch(transpose_worker, &r, threads)


def mark_ignored(ids, index low, index high, ignored):
    """Writes -1 over each id that equals `ignored`. If another is out of range, returns False instead."""
    cdef Integers flat = integers(ids)
    cdef bint ignores = ignored is not None
    cdef index i, skipped = ignored if ignores else 0
    for i in range(flat.count):
        if not (low <= flat.at[i] < high or (ignores and flat.at[i] == skipped)):
            return False
    for i in range(flat.count if ignores else 0):
        if flat.at[i] == skipped:
            (<index*>flat.at)[i] = -1
    return True
