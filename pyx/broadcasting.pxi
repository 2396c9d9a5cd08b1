# Lines up two operands of any shapes, as NumPy does, so that elementwise.pxi can take them as batches of matrices.

cdef enum:
    FEW_AXES = 8

cdef struct Operand:
    real* at
    int ndim
    index sizes[FEW_AXES]    # from the last axis to the first, and then 1
    index strides[FEW_AXES]  # in elements. An axis of size 1 has a stride of 0, so that it is broadcast
    real number               # where a Python number is kept


cdef bint read_operand(Operand* x, given) except -1:
    """False unless it is a Python number, or an aligned array of this module's type."""
    cdef int axis
    for axis in range(FEW_AXES):
        x.sizes[axis], x.strides[axis] = 1, 0
    if type(given) is float or type(given) is int:
        x.at, x.ndim, x.number = &x.number, 0, <real><double>given
        return True
    if type(given) is not ndarray:
        return False
    cdef ndarray array = given
    if not holds_reals(array) or array.ndim > FEW_AXES:
        return False
    x.at, x.ndim = <real*>array.data, array.ndim
    for axis in range(x.ndim):
        x.sizes[axis] = array.shape[x.ndim - 1 - axis]
        if x.sizes[axis] > 1:
            x.strides[axis] = array.strides[x.ndim - 1 - axis] // <index>sizeof(real)
    return True


cdef bint line_up(Elementwise* e, Operand* a, Operand* b, cnp.npy_intp* shape) noexcept:
    """Fills in e's operands and the result's shape. False if they do not broadcast, or make no batch of matrices.

    An axis is merged into the one after it wherever both operands simply run on.
    """
    cdef index sizes[3]  # of the merged axes: the columns, the rows and the batch
    cdef index a_strides[3]
    cdef index b_strides[3]
    cdef index size
    cdef int axis, n = -1, ndim = max(a.ndim, b.ndim)
    for axis in range(3):
        sizes[axis], a_strides[axis], b_strides[axis] = 1, 0, 0
    for axis in range(ndim):
        size = shape[ndim - 1 - axis] = max(a.sizes[axis], b.sizes[axis])
        if size == 0 or a.sizes[axis] not in (1, size) or b.sizes[axis] not in (1, size):
            return False
        if size == 1:
            continue
        if n >= 0 and a.strides[axis] == sizes[n] * a_strides[n] and b.strides[axis] == sizes[n] * b_strides[n]:
            sizes[n] *= size
            continue
        n += 1
        if n == 3:
            return False
        sizes[n], a_strides[n], b_strides[n] = size, a.strides[axis], b.strides[axis]
    e.a = e.c = Matrix(a.at, sizes[1], sizes[0], a_strides[1], a_strides[0])
    e.b = Matrix(b.at, sizes[1], sizes[0], b_strides[1], b_strides[0])
    e.count, e.next_a, e.next_b = sizes[2], a_strides[2], b_strides[2]
    return e.a.across in (0, 1) and e.b.across in (0, 1)


cdef combine(index opcode, a, b):
    """opcode(a, b) as a new array, where one or both are arrays. None if they cannot be lined up."""
    cdef Operand x, y
    cdef Elementwise e
    cdef cnp.npy_intp shape[FEW_AXES]
    if not (read_operand(&x, a) and read_operand(&y, b) and line_up(&e, &x, &y, shape)):
        return None
    out = new_array(max(x.ndim, y.ndim), shape, a if type(a) is ndarray else b)
    e.opcode, e.out = opcode, dense(<real*>out.data, e.a.rows, e.a.cols)
    launch_elementwise(&e)
    return out
