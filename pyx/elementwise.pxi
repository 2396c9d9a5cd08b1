# Arithmetic on each element of matrices: for tensors, and for the instructions of interpreter.pxi.

cdef extern from "simd.h" nogil:
    vec is_less(vec a, vec b)
    vec is_equal(vec a, vec b)
    vec if_nonzero(vec test, vec a, vec b)

cdef enum Opcode:
    PRODUCT, ROW_SUM, ROW_MAX, ROW_MIN, POW, LOG, SIN, COS  # these are the interpreter's own
    COPY, ADD, SUB, MUL, DIV, SIGMOID, TANH_OF, SOFTPLUS, EXP, ABS, SIGN, SQRT, RELU_OF, RECTIFY, MAXIMUM, WHERE
    LT, LE, EQ, NE, ADD_ADD, SUB_ADD, MUL_ADD, ADD_MUL, SUB_MUL, MUL_MUL, TANH_BACKWARD, SIGMOID_BACKWARD
    BINARY_CROSS_ENTROPY, LEAK

OPCODES = ("linear sum max min pow log sin cos "
           "copy add sub mul div sigmoid tanh softplus exp abs sign sqrt relu rectify maximum where lt le eq ne "
           "add_add sub_add mul_add add_mul sub_mul mul_mul tanh_backward sigmoid_backward "
           "binary_cross_entropy leak").split()


cdef inline vec compute(index opcode, vec a, vec b, vec c) noexcept nogil:
    if opcode == COPY: return a
    elif opcode == ADD: return a + b
    elif opcode == SUB: return a - b
    elif opcode == MUL: return a * b
    elif opcode == DIV: return a / b
    elif opcode == ADD_ADD: return (a + b) + c
    elif opcode == SUB_ADD: return (a - b) + c
    elif opcode == MUL_ADD: return (a * b) + c
    elif opcode == ADD_MUL: return (a + b) * c
    elif opcode == SUB_MUL: return (a - b) * c
    elif opcode == MUL_MUL: return (a * b) * c
    elif opcode == SIGMOID: return sigmoid(a)
    elif opcode == TANH_OF: return tanh(a)
    elif opcode == TANH_BACKWARD: return a * (1 - b * b)
    elif opcode == SIGMOID_BACKWARD: return a * b * (1 - b)
    elif opcode == SOFTPLUS: return softplus(a)
    elif opcode == BINARY_CROSS_ENTROPY: return softplus(at_most(a, -a)) + b * relu(-a) + (1 - b) * relu(a)
    elif opcode == EXP: return wide_exp(a)
    elif opcode == ABS: return at_least(a, -a) + 0  # which turns -0 into 0
    elif opcode == SIGN: return if_nonzero(is_equal(a, a), is_less(splat(0), a) - is_less(a, splat(0)), a)
    elif opcode == SQRT: return vsqrt(a)
    elif opcode == RELU_OF: return relu(a)
    elif opcode == RECTIFY: return unless_nonpositive(b, a)
    elif opcode == LEAK: return if_nonzero(is_less(splat(0), b), a, c * a)
    elif opcode == MAXIMUM: return if_nonzero(is_equal(b, b), at_least(a, b), b)
    elif opcode == WHERE: return if_nonzero(c, a, b)
    elif opcode == LT: return is_less(a, b)
    elif opcode == LE: return is_less(a, b) + is_equal(a, b)
    elif opcode == EQ: return is_equal(a, b)
    else: return 1 - is_equal(a, b)


cdef inline void loop(index opcode, Matrix out, Matrix a, Matrix b, Matrix c) noexcept nogil:
    # An operand with one number for a row is spread over a vector, which is read again and again with a step of 0.
    cdef real spread[3][LANES]
    cdef index i, j, n = out.cols % LANES, whole = out.cols - n
    cdef real* to
    cdef real* x
    cdef real* y
    cdef real* z
    for i in range(out.rows):
        to, x, y, z = row(out, i), start_of(a, i, spread[0]), start_of(b, i, spread[1]), start_of(c, i, spread[2])
        for j from 0 <= j < whole by LANES:
            store(to + j, compute(opcode, load(x, LANES), load(y, LANES), load(z, LANES)), LANES)
            x, y, z = x + a.across * LANES, y + b.across * LANES, z + c.across * LANES
        if n:
            store(to + whole, compute(opcode, load(x, n), load(y, n), load(z, n)), n)


cdef inline real* start_of(Matrix m, index i, real* spread) noexcept nogil:
    if m.across:
        return row(m, i)
    store(spread, splat(row(m, i)[0]), LANES)
    return spread


cdef inline bint runs_on(Matrix m, Matrix out) noexcept nogil:
    """Whether each row starts where the last one ended, so that all can be taken as one."""
    return m.down == m.across * out.cols


cdef void each_element(index opcode, Matrix out, Matrix a, Matrix b, Matrix c) noexcept nogil:
    if out.down == out.cols and runs_on(a, out) and runs_on(b, out) and runs_on(c, out):
        out = dense(out.at, 1, out.rows * out.cols)
    # The compiler makes a loop of its own for each of the commonest.
    if opcode == COPY: loop(COPY, out, a, a, a)
    elif opcode == ADD: loop(ADD, out, a, b, a)
    elif opcode == SUB: loop(SUB, out, a, b, a)
    elif opcode == MUL: loop(MUL, out, a, b, a)
    elif opcode == DIV: loop(DIV, out, a, b, a)
    elif opcode == ADD_ADD: loop(ADD_ADD, out, a, b, c)
    elif opcode == SUB_ADD: loop(SUB_ADD, out, a, b, c)
    elif opcode == MUL_ADD: loop(MUL_ADD, out, a, b, c)
    elif opcode == ADD_MUL: loop(ADD_MUL, out, a, b, c)
    elif opcode == SUB_MUL: loop(SUB_MUL, out, a, b, c)
    elif opcode == MUL_MUL: loop(MUL_MUL, out, a, b, c)
    elif opcode == WHERE: loop(WHERE, out, a, b, c)
    elif opcode == SIGMOID: loop(SIGMOID, out, a, a, a)
    elif opcode == TANH_OF: loop(TANH_OF, out, a, a, a)
    elif opcode == TANH_BACKWARD: loop(TANH_BACKWARD, out, a, b, a)
    elif opcode == SIGMOID_BACKWARD: loop(SIGMOID_BACKWARD, out, a, b, a)
    elif opcode == BINARY_CROSS_ENTROPY: loop(BINARY_CROSS_ENTROPY, out, a, b, a)
    elif opcode == EXP: loop(EXP, out, a, a, a)
    elif opcode == RELU_OF: loop(RELU_OF, out, a, a, a)
    elif opcode == RECTIFY: loop(RECTIFY, out, a, b, a)
    elif opcode == LEAK: loop(LEAK, out, a, b, c)
    else: loop(opcode, out, a, b, a)


cdef struct Elementwise:
    index opcode
    Matrix out, a, b, c
    index count     # for a batch: how many matrices,
    index apart[3]  # and how far apart each operand's are


cdef inline Matrix my_part(Matrix m, Thread* me) noexcept nogil:
    if m.rows > m.cols:
        return part_of(m, share(m.rows, me.number, me.count, 1), Span(0, m.cols))
    return part_of(m, Span(0, m.rows), share(m.cols, me.number, me.count, 16))


cdef void elementwise_worker(void* job, Thread* me) noexcept nogil:
    cdef Elementwise* e = <Elementwise*>job
    set_float_mode(float_mode() & ~FLUSH_TO_ZERO)  # as in NumPy, which has the rarer layouts
    if e.count == 1:
        each_element(e.opcode, my_part(e.out, me), my_part(e.a, me), my_part(e.b, me), my_part(e.c, me))
    else:
        each_matrix(e, share(e.count, me.number, me.count, 1))


cdef void each_matrix(Elementwise* e, Span batch) noexcept nogil:
    cdef index i
    cdef Matrix a, b, c
    for i in range(batch.first, batch.first + batch.count):
        a, b, c = moved(e.a, i * e.apart[0]), moved(e.b, i * e.apart[1]), moved(e.c, i * e.apart[2])
        each_element(e.opcode, rows_of(e.out, i * e.out.rows, e.out.rows), a, b, c)


cdef int launch_elementwise(Elementwise* e) except -1:
    cdef index size = e.count * e.out.rows * e.out.cols
    if size >= 1 << 14:
        return launch(elementwise_worker, e, threads_for(MOVE * size))
    each_matrix(e, Span(0, e.count))  # quicker than letting go of the GIL
    return 0
