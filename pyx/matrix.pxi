# A strided view of numbers, and the one door through which arrays enter the kernels.

cdef struct Matrix:
    real* at        # NULL for an array that is absent; its strides are 0, so that any part of it is absent too
    index rows, cols
    index down      # elements from one row to the next
    index across    # and from one column to the next

cdef struct Span:
    index first, count

cdef struct Integers:
    const index* at
    index count


cdef inline Matrix dense(real* at, index rows, index cols) noexcept nogil:
    return Matrix(at, rows, cols, cols, 1)


cdef inline Matrix absent() noexcept nogil:
    return Matrix(NULL, 0, 0, 0, 0)


cdef inline real* row(Matrix m, index i) noexcept nogil:
    return m.at + i * m.down


cdef inline Matrix rows_of(Matrix m, index first, index count) noexcept nogil:
    """m[first : first + count]"""
    m.at, m.rows = m.at + first * m.down, count
    return m


cdef inline Matrix cols_of(Matrix m, index first, index count) noexcept nogil:
    """m[:, first : first + count]"""
    m.at, m.cols = m.at + first * m.across, count
    return m


cdef inline Matrix part_of(Matrix m, Span rows, Span cols) noexcept nogil:
    return cols_of(rows_of(m, rows.first, rows.count), cols.first, cols.count)


cdef inline Matrix moved(Matrix m, index elements) noexcept nogil:
    m.at += elements
    return m


cdef inline Matrix transposed(Matrix m) noexcept nogil:
    return Matrix(m.at, m.cols, m.rows, m.across, m.down)


cdef inline void copy_row(real* out, Matrix source, index i) noexcept nogil:
    cdef index j
    if source.across == 1:
        for j from 0 <= j < source.cols by LANES:
            store(out + j, load(row(source, i) + j, source.cols - j), source.cols - j)
    else:
        for j in range(source.cols):
            out[j] = row(source, i)[j * source.across]


cdef void copy(Matrix out, Matrix source) noexcept nogil:
    """out[...] = source, where out has contiguous rows. Nothing happens if either is absent."""
    if not (source.at and out.at):
        return
    cdef index i, n
    if source.across != 1 and source.down == 1 and source.rows >= 4 and source.cols >= 4:  # a transposition
        for i from 0 <= i < source.cols by LANES:
            n = min(<index>LANES, source.cols - i)
            copy_strip(cols_of(out, i, n), cols_of(source, i, n), n)
    else:
        for i in range(source.rows):
            copy_row(row(out, i), source, i)


cdef inline void copy_square(Matrix out, Matrix source, index width) noexcept nogil:
    """Up to LANES rows and columns of a source whose columns are contiguous. Each row is padded with 0 to `width`."""
    cdef vec v[LANES]
    cdef int i
    for i in range(LANES):
        v[i] = load(source.at + i * source.across, source.rows) if i < source.cols else splat(0)
    transpose_square(v)
    for i in range(LANES):
        if i < source.rows:
            store(row(out, i), v[i], width)


cdef void copy_strip(Matrix out, Matrix source, index width) noexcept nogil:
    """`copy_square`, for any number of rows."""
    cdef index i = 0
    if source.cols == width == LANES:  # the compiler makes a loop for whole squares, with no tests in it
        while i + LANES <= source.rows:
            copy_square(rows_of(out, i, 0), part_of(source, Span(i, LANES), Span(0, LANES)), LANES)
            i += LANES
    while i < source.rows:
        copy_square(rows_of(out, i, 0), rows_of(source, i, min(<index>LANES, source.rows - i)), width)
        i += LANES


cdef void add(Matrix out, Matrix a, Matrix b) noexcept nogil:
    """out[...] = a + b, with contiguous rows. An absent b is zeros."""
    cdef index i, j
    for i in range(out.rows):
        for j in range(out.cols):
            row(out, i)[j] = row(a, i)[j] + row(b, i)[j] if b.at else row(a, i)[j]


cdef enum Access:
    STRIDED  # read, with any strides
    READ     # read, with contiguous rows
    WRITE    # written, with contiguous rows


cdef inline bint holds_reals(ndarray array) noexcept:
    """Whether it has this module's type, aligned and in the machine's byte order."""
    cdef int wanted = cnp.NPY_FLOAT if sizeof(real) == 4 else cnp.NPY_DOUBLE
    return cnp.PyArray_TYPE(array) == wanted and cnp.PyArray_ISBEHAVED_RO(array)


cdef Matrix as_rows(ndarray array) noexcept:
    """An array as rows along its last axis. Absent if they are not evenly spaced, or not of this module's type."""
    cdef index axis, size = sizeof(real), last = array.ndim - 1
    if last < 0 or not holds_reals(array):
        return absent()
    cdef Matrix m = Matrix(<real*>array.data, 1, array.shape[last], 0, array.strides[last] // size)
    for axis in range(last - 1, -1, -1):
        if m.rows == 1:
            m.down = array.strides[axis] // size
        elif array.shape[axis] > 1 and array.strides[axis] != m.rows * m.down * size and cnp.PyArray_SIZE(array):
            return absent()
        m.rows *= array.shape[axis]
    if m.cols <= 1 or m.rows == 0:
        m.across = 1
    return m


cdef Matrix matrix(ndarray array, Access access, index rows=-1, index cols=-1) except *:
    """Checks an array's type, layout and shape. The caller's reference must keep its memory alive.

    None is absent, a vector is a row repeated without end, and (T, B, I) counts as (T * B, I).
    """
    if array is None:
        return absent()
    cdef Matrix m = as_rows(array)
    if array.ndim == 1 and rows != -1:
        m.rows = rows
    cdef object given = array  # whose shape is a tuple
    if not m.at:
        raise TypeError(f"Expected aligned rows of float{8 * sizeof(real)}, got {given.dtype} of shape {given.shape}.")
    if access != STRIDED and m.across != 1:
        raise ValueError(f"Expected contiguous rows, got strides {given.strides}.")
    if access == WRITE and not cnp.PyArray_ISWRITEABLE(array):
        raise ValueError("Expected an array to write to, got one that is read-only.")
    if rows not in (-1, m.rows) or cols not in (-1, m.cols):
        raise ValueError(f"Expected a matrix of shape ({rows}, {cols}), got {given.shape}.")
    return m


cdef Matrix readable(array) noexcept:
    """`as_rows`, for what may be anything. An empty array is absent too."""
    cdef Matrix m = as_rows(<ndarray>array) if type(array) is ndarray else absent()
    return m if m.rows * m.cols > 0 else absent()


cdef Integers integers(given, index count=-1) except *:
    cdef ndarray array = <ndarray?>given
    cdef bint is_int64 = cnp.PyArray_ISSIGNED(array) and cnp.PyArray_ITEMSIZE(array) == 8
    if not (is_int64 and cnp.PyArray_ISCARRAY_RO(array)) or count not in (-1, cnp.PyArray_SIZE(array)):
        raise TypeError(f"Expected {count} contiguous values of int64, got {given.dtype} of shape {given.shape}.")
    return Integers(<const index*>array.data, cnp.PyArray_SIZE(array))
