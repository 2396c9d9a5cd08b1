# Softmax along each row, and the losses for classes.

from libc.math cimport INFINITY, log


cdef inline real largest(const real* z, index C) noexcept nogil:
    cdef vec v = splat(-INFINITY)
    cdef index j
    for j from 0 <= j < C by LANES:
        v = at_least(v, keep_first(load(z + j, C - j), C - j, v))
    cdef real top = lane(v, 0)
    for j in range(1, LANES):
        top = max(top, lane(v, j))
    return top


cdef inline real softmax_row(real* p, const real* z, index C, real top) noexcept nogil:
    """Returns the sum of exp(z - top). Unless p is NULL, fills it with each term's share of that."""
    cdef vec e, v = splat(0)
    cdef double total = 0
    cdef index j
    for j from 0 <= j < C by LANES:
        e = keep_first(exp(load(z + j, C - j) - splat(top)), C - j, splat(0))  # at most 1, so nothing overflows
        v += e
        if p:
            store(p + j, e, C - j)
        if j % (16 * LANES) == 15 * LANES:  # a long sum in float32 would lose its small terms
            total, v = total + lane_sum(v), splat(0)
    total += lane_sum(v)
    for j from 0 <= j < (C if p else 0) by LANES:
        store(p + j, load(p + j, C - j) / splat(total), C - j)
    return total


cdef struct Softmax:
    Matrix out, logits
    bint logarithm


cdef void softmax_worker(void* job, Thread* me) noexcept nogil:
    cdef Softmax s = (<Softmax*>job)[0]
    cdef Span mine = share(s.out.rows, me.number, me.count, 1)
    cdef index i, j, C = s.out.cols
    cdef real top, log_total
    for i in range(mine.first, mine.first + mine.count):
        top = largest(row(s.logits, i), C)
        log_total = log(softmax_row(NULL if s.logarithm else row(s.out, i), row(s.logits, i), C, top))
        for j in range(C if s.logarithm else 0):
            row(s.out, i)[j] = (row(s.logits, i)[j] - top) - log_total


cdef struct SoftmaxBackward:
    Matrix dlogits, grad, out
    bint logarithm


cdef void softmax_backward_worker(void* job, Thread* me) noexcept nogil:
    cdef SoftmaxBackward s = (<SoftmaxBackward*>job)[0]
    cdef Span mine = share(s.out.rows, me.number, me.count, 1)
    cdef index i, j, C = s.out.cols
    cdef vec grad, out, total
    for i in range(mine.first, mine.first + mine.count):
        total = splat(row_total(row(s.grad, i), NULL if s.logarithm else row(s.out, i), C))
        for j from 0 <= j < C by LANES:
            grad, out = load(row(s.grad, i) + j, C - j), load(row(s.out, i) + j, C - j)
            store(row(s.dlogits, i) + j, grad - exp(out) * total if s.logarithm else out * (grad - total), C - j)


def negative_at(log_p, targets):
    """As plain.negative_at."""
    cdef Matrix x = matrix(log_p, STRIDED)
    cdef Integers t = integers(targets, x.rows)
    check_ids(t, -1, x.cols)
    result = empty((x.rows,), log_p)
    cdef Matrix out = matrix(result, WRITE, 1)
    cdef index i
    for i in range(x.rows):
        out.at[i] = 0 if t.at[i] < 0 else -row(x, i)[t.at[i] * x.across]
    return result


def place_negative(zeros, values, targets):
    """Writes into a matrix of zeros as plain.place_negative does."""
    cdef Matrix out = matrix(zeros, WRITE), v = matrix(values, STRIDED, 1, out.rows)
    cdef Integers t = integers(targets, out.rows)
    check_ids(t, -1, out.cols)
    cdef index i
    for i in range(out.rows):
        if t.at[i] >= 0:
            row(out, i)[t.at[i]] = -v.at[i * v.across]


cdef struct Loss:
    Matrix losses, dlogits, logits
    Integers targets


cdef void cross_entropy_worker(void* job, Thread* me) noexcept nogil:
    cdef Loss* s = <Loss*>job
    cdef Span mine = share(s.logits.rows, me.number, me.count, 16)
    cdef index i, target, C = s.logits.cols
    cdef real top
    cdef real* z
    cdef real* dz
    for i in range(mine.first, mine.first + mine.count):
        z, dz, target = row(s.logits, i), row(s.dlogits, i), s.targets.at[i]
        if target < 0:
            s.losses.at[i] = 0
            if dz:
                memset(dz, 0, C * sizeof(real))
            continue
        top = largest(z, C)
        s.losses.at[i] = log(softmax_row(dz, z, C, top)) + (top - z[target])
        if dz:  # softmax(z) - onehot(target)
            dz[target] -= 1


def cross_entropy(losses, dlogits, logits, targets, int threads):
    """Fills each row's loss, and its gradient unless dlogits is None. A target of -1 gives zeros."""
    cdef Matrix z = matrix(logits, READ)
    cdef Loss s = Loss(matrix(losses, WRITE, 1, z.rows), matrix(dlogits, WRITE, z.rows, z.cols), z,
                       integers(targets, z.rows))
    check_ids(s.targets, -1, z.cols)
    launch(cross_entropy_worker, &s, threads)
