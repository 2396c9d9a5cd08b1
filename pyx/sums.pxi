# Long sums. Each adds a short run of terms in the array's own type, and then the runs in double precision.

cdef enum:
    RUN = 256           # the most terms in a run: the error grows with their number
    SUM_COLUMNS = 1024  # this many running sums stay in the L1 cache

cdef struct Sum:
    Matrix out, x


cdef void sum_rows_worker(void* job, Thread* me) noexcept nogil:
    """Each share of the rows has a row of out."""
    cdef Sum* s = <Sum*>job
    cdef Span mine = share(s.x.rows, me.number, me.count, 16)
    cdef index j
    for j from 0 <= j < s.x.cols by SUM_COLUMNS:
        sum_columns(row(s.out, me.number) + j, part_of(s.x, mine, Span(j, min(<index>SUM_COLUMNS, s.x.cols - j))))


cdef void sum_columns(real* out, Matrix x) noexcept nogil:
    cdef real run[SUM_COLUMNS + LANES]
    cdef double totals[SUM_COLUMNS]
    cdef index first, i, j, stop
    memset(totals, 0, x.cols * sizeof(double))
    for first from 0 <= first < x.rows by RUN:
        stop = min(first + RUN, x.rows)
        memset(run, 0, round_up(x.cols, LANES) * sizeof(real))
        for i from first <= i < stop by 16:
            add_some_rows(run, rows_of(x, i, min(16, stop - i)))
        for j in range(x.cols):
            totals[j] += run[j]
    for j in range(x.cols):
        out[j] = <real>totals[j]


cdef inline void add_some_rows(real* out, Matrix x) noexcept nogil:
    cdef index i, j
    cdef vec total
    for j from 0 <= j < x.cols by LANES:
        total = splat(0)
        for i in range(x.rows):
            total += load(row(x, i) + j, x.cols - j)
        accumulate(out + j, total)


cdef int launch_sum(Matrix out, Matrix x) except -1:
    """Fills out with the sum of x's rows."""
    cdef Sum s = Sum(out, x)
    cdef int shares = min(threads_for(MOVE * x.rows * x.cols), 1 + x.rows // 64)
    if shares == 1:
        return launch(sum_rows_worker, &s, 1)
    cdef Memory memory = Memory.__new__(Memory, shares * x.cols * sizeof(real))
    s.out = dense(<real*>aligned(memory.block), shares, x.cols)
    launch(sum_rows_worker, &s, shares)
    return launch_sum(out, s.out)


def sum_rows(out, x):
    cdef Matrix m = matrix(x, READ)
    launch_sum(matrix(out, WRITE, 1, m.cols), m)


cdef inline real row_total(const real* a, const real* b, index C) noexcept nogil:
    """The sum of a * b, or of a if b is NULL."""
    cdef vec v = splat(0)
    cdef double total = 0
    cdef index j
    for j from 0 <= j < C by LANES:
        v += load(a + j, C - j) * load(b + j, C - j) if b else load(a + j, C - j)
        if j % (16 * LANES) == 15 * LANES:
            total, v = total + lane_sum(v), splat(0)
    return total + lane_sum(v)


cdef void row_totals_worker(void* job, Thread* me) noexcept nogil:
    cdef Sum* s = <Sum*>job
    cdef Span mine = share(s.x.rows, me.number, me.count, 1)
    cdef index i
    for i in range(mine.first, mine.first + mine.count):
        s.out.at[i] = row_total(row(s.x, i), NULL, s.x.cols)


def row_totals(out, x):
    """Fills out with the sum of each row of x."""
    cdef Matrix m = matrix(x, READ)
    cdef Sum s = Sum(matrix(out, WRITE, 1, m.rows), m)
    launch(row_totals_worker, &s, min(threads_for(MOVE * m.rows * m.cols), max(m.rows, 1)))


cdef struct Squares:
    Matrix x
    double* totals  # one for each share


cdef void squares_worker(void* job, Thread* me) noexcept nogil:
    cdef Squares* s = <Squares*>job
    cdef Span mine = share(s.x.cols, me.number, me.count, 32)
    cdef const real* x = s.x.at + mine.first
    cdef double totals[32]
    cdef index i, j, whole = mine.count // 32 * 32
    set_float_mode(float_mode() & ~FLUSH_TO_ZERO)
    memset(totals, 0, sizeof(totals))
    for i in range(0, whole, 32):
        for j in range(32):
            totals[j] += <double>x[i + j] * x[i + j]
    for i in range(whole, mine.count):
        totals[0] += <double>x[i] * x[i]
    for j in range(1, 32):
        totals[0] += totals[j]
    s.totals[me.number] = totals[0]


def sum_of_squares(array, int threads):
    """Of a flat array. All in double precision, so that an exploding float32 gradient still has a finite norm."""
    cdef double totals[MOST_THREADS]
    cdef Squares s
    s.x, s.totals = matrix(array, READ, 1), &totals[0]
    cdef int i, shares = min(threads, MOST_THREADS)
    launch(squares_worker, &s, shares)
    for i in range(1, shares):
        totals[0] += totals[i]
    return totals[0]
