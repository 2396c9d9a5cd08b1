# Lines up operands of any shapes, as NumPy does, so that elementwise.pxi can take them as batches of matrices.

cdef enum:
    FEW_AXES = 8

cdef object NUMPY_REAL = cnp.PyArray_TypeObjectFromType(cnp.NPY_FLOAT if sizeof(real) == 4 else cnp.NPY_DOUBLE)

cdef struct Operand:
    real* at
    int ndim
    index sizes[FEW_AXES]    # from the last axis to the first, and then 1
    index strides[FEW_AXES]  # in elements. An axis of size 1 has a stride of 0, so that it is broadcast
    index merged[3]          # the strides of the merged axes: the columns, the rows and the batch
    real number              # where a Python number is kept


cdef bint read_operand(Operand* x, given) except -1:
    """False unless it is a Python number, or a NumPy number or aligned array of this module's type."""
    cdef int axis
    for axis in range(FEW_AXES):
        x.sizes[axis], x.strides[axis] = 1, 0
    x.merged[:] = [0, 0, 0]
    if type(given) is float or type(given) is int or type(given) is NUMPY_REAL:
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


cdef int line_up(Elementwise* e, Operand* operands, int count, cnp.npy_intp* shape) noexcept:
    """Fills in the job's two or three operands and the result's shape, and returns how many axes that has.

    An axis is merged into the one after it wherever all the operands simply run on.
    It returns -1 if they do not broadcast, or make no batch of matrices.
    """
    cdef index[3] sizes = [1, 1, 1]  # of the merged axes
    cdef index size
    cdef int i, axis, n = -1, ndim = 0
    cdef bint runs_on
    for i in range(count):
        ndim = max(ndim, operands[i].ndim)
    for axis in range(ndim):
        size, runs_on = 1, n >= 0
        for i in range(count):
            size = max(size, operands[i].sizes[axis])
        for i in range(count):
            if operands[i].sizes[axis] not in (1, size):
                return -1
            runs_on = runs_on and operands[i].strides[axis] == sizes[n] * operands[i].merged[n]
        shape[ndim - 1 - axis] = size
        if size == 1:
            continue
        if not runs_on:
            n += 1
            if n == 3:
                return -1
            for i in range(count):
                operands[i].merged[n] = operands[i].strides[axis]
        sizes[n] *= size

    cdef Matrix found[3]
    cdef Operand* x
    for i in range(3):
        x = &operands[i if i < count else 0]
        if x.merged[0] not in (0, 1):
            return -1
        found[i], e.apart[i] = Matrix(x.at, sizes[1], sizes[0], x.merged[1], x.merged[0]), x.merged[2]
    e.a, e.b, e.c, e.count = found[0], found[1], found[2], sizes[2]
    return ndim


cdef combine(index opcode, a, b, c=None):
    """opcode(a, b, c) as a new array, where a or b is an array. None if they cannot be lined up."""
    cdef Operand operands[3]
    cdef Elementwise e
    cdef cnp.npy_intp shape[FEW_AXES]
    if not (read_operand(&operands[0], a) and read_operand(&operands[1], b)):
        return None
    if c is not None and not read_operand(&operands[2], c):
        return None
    cdef int ndim = line_up(&e, operands, 2 if c is None else 3, shape)
    if ndim < 0:
        return None
    out = new_array(ndim, shape, a if type(a) is ndarray else b)
    e.opcode, e.out = opcode, dense(<real*>out.data, e.a.rows, e.a.cols)
    launch_elementwise(&e)
    return out
