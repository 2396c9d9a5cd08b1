# The commonest operations and their rules, each as one call. On small tensors, Python between the tape and a kernel
# would cost more than the arithmetic.
#
# A shortcut takes the arguments of the Python function that it stands in for, the first of them an array or a number.
# It returns None for whatever it cannot do, such as a rare layout or a wrong shape, and then that function runs.

from cpython.contextvars cimport get_value


cdef class Shortcut:
    """Calls `definition`, unless the shortcut of this name gives a result. `tables` has those of each float type."""
    cdef readonly object name, definition
    cdef dict tables
    cdef object on_reference

    def __init__(self, name, definition, tables, on_reference):
        self.name, self.definition, self.tables, self.on_reference = name, definition, tables, on_reference

    def __call__(self, *arguments):
        x = arguments[0]
        if len(arguments) > 1 and (type(x) is float or type(x) is int):  # as in 1 - z
            x = arguments[1]
        if type(x) is ndarray and not get_value(self.on_reference):
            table = self.tables.get(cnp.PyArray_TYPE(x))
            if table is not None:
                result = (<dict>table)[self.name](*arguments)
                if result is not None:
                    return result
        return self.definition(*arguments)


# ---- Each element

cdef of_one(index opcode):
    return lambda x: combine(opcode, x, x)


cdef of_two(index opcode):
    """For an operation on two tensors, or for an activation's rule on (grad, out, x)."""
    return lambda a, b, _x=None: combine(opcode, a, b)


def where(a, b, condition):
    if type(condition) is not ndarray:
        return None
    ones_and_zeros = cnp.PyArray_Cast(condition, cnp.PyArray_TYPE(a if type(a) is ndarray else b))
    return combine(WHERE, a, b, ones_and_zeros)


def add_to(ndarray x, other, real scale=1):
    """x += scale * other, in place."""
    cdef Operand operands[2]
    cdef Elementwise e
    cdef cnp.npy_intp shape[FEW_AXES]
    if not (type(other) is ndarray and cnp.PyArray_SAMESHAPE(x, other) and cnp.PyArray_ISWRITEABLE(x)):
        return None
    if not (read_operand(&operands[0], other) and read_operand(&operands[1], x)):
        return None
    if line_up(&e, operands, 2, shape) < 0 or e.count > 1 or (e.b.across == 0 and e.b.cols > 1):
        return None
    e.opcode, e.out, e.c = MUL_ADD, e.b, e.b
    e.b = Matrix(&scale, e.a.rows, e.a.cols, 0, 0)
    launch_elementwise(&e)
    return x


cdef with_number(index opcode, ndarray x, real number):
    """x = opcode(number, x), in place."""
    cdef Elementwise e
    if not (holds_reals(x) and cnp.PyArray_ISCARRAY(x)):
        return None
    e.out = e.b = e.c = dense(<real*>x.data, 1, cnp.PyArray_SIZE(x))
    e.opcode, e.a, e.count = opcode, Matrix(&number, 1, e.out.cols, 0, 0), 1
    e.apart[:] = [0, 0, 0]
    launch_elementwise(&e)
    return x


# ---- Products

cdef inline bint can_multiply(Matrix a, Matrix b) noexcept:
    return a.at and b.at and a.cols == b.rows


cdef ndarray filled_with_product(ndarray out, Matrix start, Matrix a, Matrix b):
    launch_product(as_rows(out), start, a, b, threads_for(product_work(a, b)))
    return out


cdef new_product(Matrix a, Matrix b, ndarray like):
    return filled_with_product(new_rows(a.rows, b.cols, like), absent(), a, b) if can_multiply(a, b) else None


def matmul_forward(ndarray a, ndarray b):
    return new_product(readable(a), readable(b), a) if a.ndim == b.ndim == 2 else None


def matmul_da(ndarray grad, _out, _a, b):
    return new_product(readable(grad), transposed(readable(b)), grad) if grad.ndim == 2 else None


def matmul_db(ndarray grad, _out, a, _b):
    return new_product(transposed(readable(a)), readable(grad), grad) if grad.ndim == 2 else None


def linear_forward(ndarray x, weight, bias):
    cdef Matrix rows = readable(x), w = readable(weight), start = readable(bias)
    if bias is not None and not (start.at and start.across == 1 and start.down == 0 and start.cols == w.rows):
        return None
    if not can_multiply(rows, transposed(w)):
        return None
    return filled_with_product(new_with_width(x, w.rows), start, rows, transposed(w))


def linear_dx(ndarray grad, _out, _x, weight, _bias):
    cdef Matrix dy = readable(grad), w = readable(weight)
    return filled_with_product(new_with_width(grad, w.cols), absent(), dy, w) if can_multiply(dy, w) else None


def linear_dweight(ndarray grad, _out, x, _weight, _bias):
    return new_product(transposed(readable(grad)), readable(x), grad)


def linear_dbias(ndarray grad, _out, _x, _weight, _bias):
    cdef Matrix dy = readable(grad)
    if not (dy.at and dy.across == 1):
        return None
    out = new_array(1, grad.shape + grad.ndim - 1, grad)
    launch_sum(as_rows(out), dy)
    return out


# ---- Softmax along the last axis, and the mean of a loss

cdef softmax_of(ndarray x, int axis, bint logarithm):
    if axis != x.ndim - 1:
        return None
    x = cnp.PyArray_GETCONTIGUOUS(x)
    cdef Matrix logits = readable(x)
    if not logits.at:
        return None
    out = new_like(x)
    cdef Softmax s = Softmax(as_rows(out), logits, logarithm)
    launch(softmax_worker, &s, threads_for(4 * MOVE * logits.rows * logits.cols))
    return out


cdef softmax_backward(ndarray grad, ndarray out, int axis, bint logarithm):
    if axis != out.ndim - 1 or not cnp.PyArray_SAMESHAPE(grad, out):
        return None
    grad, out = cnp.PyArray_GETCONTIGUOUS(grad), cnp.PyArray_GETCONTIGUOUS(out)
    cdef Matrix dy = readable(grad), p = readable(out)
    if not (dy.at and p.at):
        return None
    dx = new_like(out)
    cdef SoftmaxBackward s = SoftmaxBackward(as_rows(dx), dy, p, logarithm)
    launch(softmax_backward_worker, &s, threads_for(4 * MOVE * p.rows * p.cols))
    return dx


def mean_forward(ndarray losses, index count, _shape):
    cdef Matrix x = readable(losses)
    if not (x.at and cnp.PyArray_IS_C_CONTIGUOUS(losses)):
        return None
    out = new_array(0, NULL, losses)
    (<real*>out.data)[0] = row_total(x.at, NULL, x.rows * x.cols) / <real>count
    return out


def mean_backward(ndarray grad, _out, _losses, index count, shape):
    if not holds_reals(grad):
        return None
    out = empty(shape, grad)
    cdef real each = (<real*>grad.data)[0] / <real>count
    cdef index i
    for i in range(cnp.PyArray_SIZE(out)):
        (<real*>out.data)[i] = each
    return out


SHORTCUTS = {
    "add": of_two(ADD),
    "sub": of_two(SUB),
    "mul": of_two(MUL),
    "mul_da": lambda grad, _out, _a, b: combine(MUL, grad, b),
    "mul_db": lambda grad, _out, a, _b: combine(MUL, grad, a),
    "div": of_two(DIV),
    "div_da": lambda grad, _out, _a, b: combine(DIV, grad, b),
    "copy": of_one(COPY),
    "sqrt": of_one(SQRT),
    "exp": of_one(EXP),
    "exp_backward": of_two(MUL),
    "tanh": of_one(TANH_OF),
    "tanh_backward": of_two(TANH_BACKWARD),
    "sigmoid": of_one(SIGMOID),
    "sigmoid_backward": of_two(SIGMOID_BACKWARD),
    "relu": of_one(RECTIFY),
    "relu_backward": of_two(RECTIFY),
    "leak": lambda x, test, slope: combine(LEAK, x, test, slope),
    "where": where,
    "softplus": of_one(SOFTPLUS),
    "binary_cross_entropy": of_two(BINARY_CROSS_ENTROPY),
    "add_to": add_to,
    "fill": lambda x, number: with_number(COPY, x, number),
    "scale": lambda x, number: with_number(MUL, x, number),
    "matmul": matmul_forward,
    "matmul_da": matmul_da,
    "matmul_db": matmul_db,
    "linear": linear_forward,
    "linear_dx": linear_dx,
    "linear_dweight": linear_dweight,
    "linear_dbias": linear_dbias,
    "gather": gather_forward,
    "scatter_add": scatter_add,
    "topk": top_k,
    "softmax": lambda x, axis: softmax_of(x, axis, False),
    "log_softmax": lambda x, axis: softmax_of(x, axis, True),
    "softmax_backward": lambda grad, out, _x, axis: softmax_backward(grad, out, axis, False),
    "log_softmax_backward": lambda grad, out, _x, axis: softmax_backward(grad, out, axis, True),
    "mean": mean_forward,
    "mean_backward": mean_backward,
}
