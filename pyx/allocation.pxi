# New NumPy arrays, for the kernels' results.

cdef enum:
    MOST_AXES = 64  # as in NumPy


cdef ndarray new_array(int ndim, const cnp.npy_intp* shape, ndarray like):
    """Uninitialised, with the type of `like`. It is from the pool, where its size makes that worthwhile."""
    cdef double size = cnp.PyArray_ITEMSIZE(like)
    cdef int axis, kind = cnp.PyArray_TYPE(like)
    for axis in range(ndim):
        size *= shape[axis]
    if not 1 << 14 <= size <= 1 << 26:  # NumPy gives larger ones huge pages
        return cnp.PyArray_SimpleNew(ndim, <cnp.npy_intp*>shape, kind)
    cdef Memory memory = Memory.__new__(Memory, <index>size)
    cdef ndarray array = cnp.PyArray_SimpleNewFromData(ndim, <cnp.npy_intp*>shape, kind, aligned(memory.block))
    cnp.set_array_base(array, memory)
    return array


cpdef ndarray empty(shape, like):
    """`new_array`, for a shape that is a tuple."""
    cdef cnp.npy_intp sizes[MOST_AXES]
    cdef int axis, ndim = len(shape)
    if ndim > MOST_AXES:
        raise ValueError(f"Expected at most {MOST_AXES} dimensions, got {ndim}.")
    for axis in range(ndim):
        sizes[axis] = shape[axis]
    return new_array(ndim, sizes, <ndarray?>like)


cdef ndarray new_rows(index rows, index cols, ndarray like):
    cdef cnp.npy_intp[2] shape = [rows, cols]
    return new_array(2, shape, like)


cdef ndarray new_like(ndarray like):
    return new_array(like.ndim, like.shape, like)


cdef ndarray new_with_width(ndarray like, index width):
    """In the shape of `like`, which has at least one axis, but for the last."""
    cdef cnp.npy_intp shape[MOST_AXES]
    memcpy(shape, like.shape, like.ndim * sizeof(cnp.npy_intp))
    shape[like.ndim - 1] = width
    return new_array(like.ndim, shape, like)


cdef ndarray last_rows(ndarray whole, ndarray like):
    """A view of the end of a contiguous matrix, in the shape of `like` but for the last axis."""
    cdef cnp.npy_intp shape[MOST_AXES]
    memcpy(shape, like.shape, like.ndim * sizeof(cnp.npy_intp))
    shape[like.ndim - 1] = whole.shape[1]
    cdef index size = cnp.PyArray_MultiplyList(shape, like.ndim)
    cdef real* start = <real*>whole.data + cnp.PyArray_SIZE(whole) - size
    cdef ndarray view = cnp.PyArray_SimpleNewFromData(like.ndim, shape, cnp.PyArray_TYPE(whole), start)
    cnp.set_array_base(view, whole)
    return view
