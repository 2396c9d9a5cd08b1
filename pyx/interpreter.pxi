# Runs a step program from minirnn/fuse over a sequence. Optional reading: no other kernel needs it.
#
# Each thread takes some sequences through all the steps, a few rows at a time. Each instruction is one loop over
# those rows, so its dispatch is paid once for hundreds of numbers, and what it writes is still in cache for the next.
# A single sequence has one thread for that, and helpers which each take some columns of every product.

from libc cimport math

cdef enum:
    ROWS_AT_ONCE = 24

cdef enum Storage:  # an array has a row for each: packed row, sequence, nothing, row in hand, or thread
    PER_ROW, PER_SEQUENCE, CONSTANT, LOCAL, PER_THREAD

STORAGES = ["row", "sequence", "constant", "local", "sum"]

cdef struct Place:
    index array, column, width  # a width of 1 is broadcast. An array of -1 is no operand

cdef struct Instruction:
    index opcode, weight
    Place out, a, b, c

cdef struct Variable:
    Storage storage
    Matrix m

cdef struct Product:
    Matrix out, start, a
    index weight     # or -1 for no more

cdef struct Program:
    Scan scan
    const Instruction* code
    Variable* arrays
    Matrix* weights  # each (inputs, outputs)
    index instructions, array_count, weight_count
    bint backward
    Product shared   # the one that the helpers are to start on


cdef void reduce_rows(index opcode, Matrix out, Matrix a) noexcept nogil:
    cdef index i, j
    cdef vec total
    cdef real best, x
    for i in range(out.rows):
        total, best = splat(0), row(a, i)[0]
        if opcode == ROW_SUM:
            for j from 0 <= j < a.cols by LANES:
                total += load(row(a, i) + j, a.cols - j)
            best = lane_sum(total)
        else:
            for j in range(a.cols):
                x = row(a, i)[j]
                if x != x or (x > best if opcode == ROW_MAX else x < best):
                    best = x
        row(out, i)[0] = best


cdef void one_by_one(index opcode, Matrix out, Matrix a, Matrix b) noexcept nogil:
    """Functions that are rare in cells come from the C library."""
    cdef index i, j
    cdef double x
    for i in range(out.rows):
        for j in range(out.cols):
            x = row(a, i)[j * a.across]
            row(out, i)[j] = (math.log(x) if opcode == LOG else math.sin(x) if opcode == SIN else
                              math.cos(x) if opcode == COS else math.pow(x, row(b, i)[j * b.across]))


cdef inline Matrix operand(Matrix* arrays, Place p, index rows) noexcept nogil:
    cdef bint wide = p.width > 1
    return Matrix(arrays[p.array].at + p.column, rows, p.width, arrays[p.array].down, wide)


cdef inline Span my_columns(Thread* me, index width) noexcept nogil:
    return share(width, me.number, me.count, COLS * LANES) if me.team.meets else Span(0, width)


cdef bint join_product(Product* shared, Thread* me, Strips* weights) noexcept nogil:
    barrier(me)
    cdef Product p = shared[0]
    if p.weight < 0:
        return False
    cdef Span mine = my_columns(me, p.out.cols)
    multiply(cols_of(p.out, mine.first, mine.count), cols_of(p.start, mine.first, 0), p.a, weights[p.weight])
    barrier(me)
    return True


cdef void execute(const Instruction* i, Matrix* arrays, Strips* weights, index rows, Product* shared,
                  Thread* me) noexcept nogil:
    cdef Matrix out = operand(arrays, i.out, rows), a = operand(arrays, i.a, rows)
    cdef Matrix b = operand(arrays, i.b, rows) if i.b.array >= 0 else a
    cdef Matrix c = operand(arrays, i.c, rows) if i.c.array >= 0 else a
    if i.opcode == PRODUCT:
        shared.out, shared.start, shared.a, shared.weight = out, b if i.b.array >= 0 else absent(), a, i.weight
        join_product(shared, me, weights)
    elif i.opcode <= ROW_MIN:
        reduce_rows(i.opcode, out, a)
    elif i.opcode <= COS:
        one_by_one(i.opcode, out, a, b)
    else:
        each_element(i.opcode, out, a, b, c)


cdef inline index own_rows(Storage storage, index sequences) noexcept nogil:
    """How many rows of an array a thread keeps in memory of its own."""
    return sequences if storage == PER_SEQUENCE else ROWS_AT_ONCE if storage == LOCAL else storage == PER_THREAD


cdef Strips* packed_weights(Program* p, Thread* me) noexcept nogil:
    cdef index i, size = 0
    for i in range(p.weight_count):
        size += strips_size(p.weights[i].rows, my_columns(me, p.weights[i].cols).count)
    cdef real* free_space = scratch(me, size)
    cdef Strips* weights = <Strips*>scratch(me, p.weight_count * sizeof(Strips) // sizeof(real))
    cdef Span mine
    for i in range(0 if me.team.out_of_memory else p.weight_count):
        weights[i], mine = Strips(free_space, LANES, strip_size(p.weights[i].rows)), my_columns(me, p.weights[i].cols)
        pack(weights[i], cols_of(p.weights[i], mine.first, mine.count))
        free_space += strips_size(p.weights[i].rows, mine.count)
    return weights


cdef void program_worker(void* job, Thread* me) noexcept nogil:
    cdef Program* p = <Program*>job
    cdef Span mine = my_share(&p.scan, me).sequences
    cdef Strips* weights = packed_weights(p, me)
    cdef Product own
    cdef Product* shared = &p.shared if me.team.meets else &own
    cdef index i, size = 0
    for i in range(p.array_count):
        size += own_rows(p.arrays[i].storage, mine.count) * round_up(p.arrays[i].m.cols, LANES)
    cdef real* free_space = scratch(me, size)
    cdef Matrix* whole = <Matrix*>scratch(me, 2 * p.array_count * sizeof(Matrix) // sizeof(real))
    if not all_ready(me):
        return
    if me.team.meets and me.thread > 0:
        while join_product(shared, me, weights):
            pass
        return

    cdef Matrix* in_hand = whole + p.array_count
    cdef Variable v
    for i in range(p.array_count):
        v, whole[i] = p.arrays[i], p.arrays[i].m
        if v.storage not in (PER_ROW, CONSTANT):
            whole[i] = Matrix(free_space, own_rows(v.storage, mine.count), v.m.cols, round_up(v.m.cols, LANES), 1)
            free_space += whole[i].rows * whole[i].down
        if v.storage == PER_SEQUENCE:
            copy(whole[i], rows_of(v.m, mine.first, mine.count))
        elif v.storage == PER_THREAD:
            memset(whole[i].at, 0, v.m.cols * sizeof(real))
            whole[i].down = 0  # so that every row adds to the same one
        in_hand[i] = whole[i]

    cdef index step, t, b, n, T = p.scan.sizes.count, r = mine.first + (p.scan.N if p.backward else 0)
    for step in range(T):
        if step % 8 == 7 and interrupted(me):
            break
        t = T - 1 - step if p.backward else step
        n, r = running(&p.scan, mine, t), r - p.backward * p.scan.sizes.at[t]
        for b from 0 <= b < n by ROWS_AT_ONCE:
            for i in range(p.array_count):
                if p.arrays[i].storage in (PER_ROW, PER_SEQUENCE):
                    in_hand[i].at = row(whole[i], r + b if p.arrays[i].storage == PER_ROW else b)
            for i in range(p.instructions):
                execute(p.code + i, in_hand, weights, min(ROWS_AT_ONCE, n - b), shared, me)
        r += (not p.backward) * p.scan.sizes.at[t]
    shared.weight = -1
    barrier(me)

    for i in range(p.array_count):
        if p.arrays[i].storage in (PER_SEQUENCE, PER_THREAD):
            b = mine.first if p.arrays[i].storage == PER_SEQUENCE else me.number
            copy(rows_of(p.arrays[i].m, b, whole[i].rows), whole[i])


def run_program(code, layouts, arrays, weights, sizes, bint backward, int threads, int helpers):
    """code has a row for each Instruction. Each array has a (storage, width), and a local one is None."""
    cdef Program p
    cdef Memory variables = Memory(len(arrays) * sizeof(Variable)), matrices = Memory(len(weights) * sizeof(Matrix))
    p.scan.sizes, p.scan.N, p.scan.H, p.scan.P = integers(sizes), 0, 0, 0
    cdef index i, width
    for i in range(p.scan.sizes.count):
        p.scan.N += p.scan.sizes.at[i]
    p.code, p.instructions = <const Instruction*>integers(code, len(code) * sizeof(Instruction) // 8).at, len(code)
    p.arrays, p.array_count, p.backward = <Variable*>aligned(variables.block), len(arrays), backward
    p.weights, p.weight_count = <Matrix*>aligned(matrices.block), len(weights)
    cdef Storage storage
    for i, ((storage, width), array) in enumerate(zip(layouts, arrays, strict=True)):
        p.arrays[i].storage = storage
        p.arrays[i].m = matrix(array, READ, p.scan.N if storage == PER_ROW else -1, width)
        p.arrays[i].m.cols = width
    for i, weight in enumerate(weights):
        p.weights[i] = matrix(weight, STRIDED)
    launch_scan(program_worker, &p.scan, threads, 1 + helpers)  # the scan comes first in the program
