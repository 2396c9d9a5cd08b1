# The rest of a training step: dropout and Adam.

cdef struct Dropout:
    Matrix mask
    uint64_t seed, threshold
    real scale


cdef void dropout_worker(void* job, Thread* me) noexcept nogil:
    cdef Dropout d = (<Dropout*>job)[0]
    cdef Span mine = share(d.mask.cols, me.number, me.count, 16)
    cdef index i
    cdef uint64_t z
    for i in range(mine.first, mine.first + mine.count):
        z = d.seed + <uint64_t>i * 0x9E3779B97F4A7C15ULL
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ULL
        z = (z ^ z >> 27) * 0x94D049BB133111EBULL
        d.mask.at[i] = d.scale * <int>(z >> 32 >= d.threshold)


def dropout_mask(mask, uint64_t seed, uint64_t threshold, double scale, int threads):
    """Fills a flat array as plain.dropout_mask does."""
    cdef Dropout d = Dropout(matrix(mask, WRITE, 1), seed, threshold, scale)
    launch(dropout_worker, &d, threads)


cdef struct Adam:
    Matrix p, grad, m, v
    double lr, beta1, beta2, eps, shrink, correction1, correction2


cdef void adam_worker(void* job, Thread* me) noexcept nogil:
    cdef Adam a = (<Adam*>job)[0]
    cdef Span mine = share(a.p.cols, me.number, me.count, 16)
    cdef index i, n
    cdef vec grad, m, v, update
    for i from mine.first <= i < mine.first + mine.count by LANES:
        n = a.p.cols - i
        grad = load(a.grad.at + i, n)
        m = splat(a.beta1) * load(a.m.at + i, n) + splat(1 - a.beta1) * grad
        v = splat(a.beta2) * load(a.v.at + i, n) + splat(1 - a.beta2) * grad * grad
        update = splat(a.lr / a.correction1) * m / (vsqrt(v * splat(1 / a.correction2)) + splat(a.eps))
        store(a.p.at + i, splat(a.shrink) * load(a.p.at + i, n) - update, n)
        store(a.m.at + i, m, n)
        store(a.v.at + i, v, n)


def adam(p, grad, m, v, index step, double lr, double beta1, double beta2, double eps, double shrink, int threads):
    """One step of Adam on flat arrays, in place. The weights are first multiplied by `shrink`."""
    cdef index n = len(p)
    cdef Adam a = Adam(matrix(p, WRITE, 1, n), matrix(grad, READ, 1, n), matrix(m, WRITE, 1, n), matrix(v, WRITE, 1, n),
                       lr, beta1, beta2, eps, shrink, 1 - beta1 ** <double>step, 1 - beta2 ** <double>step)
    launch(adam_worker, &a, threads)
