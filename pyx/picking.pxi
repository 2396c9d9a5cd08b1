# Picking elements along one axis: `gather`, its gradient, and `topk`.

cdef enum:
    FEW_PICKS = 64  # for more, `topk` sorts


cdef bint pick_along(ndarray whole, ndarray picked, ndarray ids, int axis, bint adds) except -1:
    """picked[i, j] = whole[i, ids[i, j]] for axis 1, and so on. If it `adds`, whole[i, ids[i, j]] += picked[i, j].

    `picked` is contiguous. It returns False, having done nothing, if the shapes do not fit.
    """
    cdef int d, ndim = whole.ndim
    if not (0 <= axis < ndim == ids.ndim and holds_reals(whole) and holds_reals(picked)):
        return False
    cdef index position[MOST_AXES]
    cdef index strides[MOST_AXES]
    for d in range(ndim):
        if d != axis and ids.shape[d] > whole.shape[d]:
            return False
        position[d], strides[d] = 0, 0 if d == axis else whole.strides[d]
    cdef Integers flat = integers(ids, cnp.PyArray_SIZE(picked))
    check_ids(flat, 0, whole.shape[axis])

    cdef char* line = whole.data  # where the position is, with 0 along the axis
    cdef real* element
    cdef real* values = <real*>picked.data
    cdef index i
    for i in range(flat.count):
        element = <real*>(line + flat.at[i] * whole.strides[axis])
        if adds:
            element[0] += values[i]
        else:
            values[i] = element[0]
        for d in range(ndim - 1, -1, -1):  # on to the next position, as an odometer turns
            position[d] += 1
            line += strides[d]
            if position[d] < ids.shape[d]:
                break
            line -= position[d] * strides[d]
            position[d] = 0
    return True


def gather_forward(ndarray x, ids, int axis, _shape):
    out = empty(ids.shape, x)
    return out if pick_along(x, out, ids, axis, False) else None


def scatter_add(ndarray values, ids, int axis, shape):
    out = cpu.zeros(shape, values)
    return out if pick_along(out, cnp.PyArray_GETCONTIGUOUS(values), ids, axis, True) else None


cdef struct TopK:
    Matrix x
    index* ids  # (rows, k)
    index k
    bint largest


cdef inline bint comes_before(real a, real b, bint largest) noexcept nogil:
    """NaN counts as the largest number."""
    if largest:
        return not a <= b and b == b
    return not a >= b and a == a


cdef void top_k_worker(void* job, Thread* me) noexcept nogil:
    """Keeps the best k of a row so far, in order. Few elements come before the last of those."""
    cdef TopK s = (<TopK*>job)[0]
    cdef Span mine = share(s.x.rows, me.number, me.count, 1)
    cdef index i, j, place
    cdef index* best
    cdef real* x
    cdef real last = 0
    set_float_mode(float_mode() & ~FLUSH_TO_ZERO)
    for i in range(mine.first, mine.first + mine.count):
        x, best = row(s.x, i), s.ids + i * s.k
        for j in range(s.x.cols):
            if j >= s.k and not comes_before(x[j], last, s.largest):
                continue
            place = min(j, s.k - 1)
            while place > 0 and comes_before(x[j], x[best[place - 1]], s.largest):
                best[place] = best[place - 1]
                place -= 1
            best[place] = j
            last = x[best[min(j, s.k - 1)]]


def top_k(ndarray x, int axis, index k, bint largest):
    cdef Matrix rows = readable(x)
    if not (rows.at and rows.across == 1 and axis == x.ndim - 1 and 0 < k <= min(rows.cols, <index>FEW_PICKS)):
        return None
    cdef cnp.npy_intp shape[MOST_AXES]
    memcpy(shape, x.shape, x.ndim * sizeof(cnp.npy_intp))
    shape[axis] = k
    cdef ndarray ids = cnp.PyArray_SimpleNew(x.ndim, shape, cnp.NPY_INT64)
    cdef TopK s = TopK(rows, <index*>ids.data, k, largest)
    launch(top_k_worker, &s, threads_for(8 * MOVE * rows.rows * rows.cols))
    return ids
