# The orders of rows that minirnn/nn/scan/packing.py describes, worked out in one pass for stack.pxi.

cdef class Packing:
    """Where each step of each sequence lies. An order says which row to take for each row, or -1 for zeros.

    An order that would leave the rows as they are is absent.
    """
    cdef readonly index N      # how many rows are not padding. It is 0 if a length is out of range
    cdef index B
    cdef ndarray sizes
    cdef Integers by_length, as_given  # of the sequences: longest first, and back again
    cdef Integers pack, unpack         # from the input's rows to packed rows, and back again
    cdef Integers mirror               # of packed rows: each sequence from its last step to its first
    cdef Integers before               # for each packed row, the row of hs that has its h_prev
    cdef list memory

    def __cinit__(self, index T, index B, lengths, bint batch_first, bint reverse, bint bidirectional):
        self.B, self.memory = B, []
        cdef Integers given = Integers(NULL, B) if lengths is None else integers(lengths, B)
        cdef index* starts = self.new_integers(T + 1)  # each step's first packed row
        if not self.sort(T, given, starts):
            return

        cdef const index* sizes = <const index*>self.sizes.data
        cdef index t, b, steps = len(self.sizes)
        for t in range(steps):
            starts[t] = self.N
            self.N += sizes[t]
        cdef bint is_full = self.N == T * B
        cdef bint is_in_order = (B == 1 or T == 1 or not batch_first) and (T == 1 or not reverse)
        cdef index* pack = NULL
        cdef index* unpack = NULL
        if not (is_full and is_in_order):
            pack, unpack = self.new_integers(self.N), self.new_integers(T * B)
            memset(unpack, -1, T * B * sizeof(index))
        cdef index* mirror = self.new_integers(self.N) if bidirectional and steps > 1 else NULL
        cdef index* before = self.new_integers(self.N) if self.N < steps * B else NULL

        cdef index r, sequence, opposite, source
        for t in range(steps if pack or mirror else 0):
            for b in range(sizes[t]):
                r = starts[t] + b
                sequence = self.by_length.at[b] if self.by_length.at else b
                opposite = (given.at[sequence] if given.at else T) - 1 - t
                source = opposite if reverse else t
                if pack:
                    pack[r] = sequence * T + source if batch_first else source * B + sequence
                    unpack[pack[r]] = r
                if mirror:
                    mirror[r] = starts[opposite] + b
                if before:
                    before[r] = B + starts[t - 1] + b if t else b
        self.pack, self.unpack = Integers(unless_in_order(pack, self.N), self.N), Integers(unpack, T * B)
        self.mirror, self.before = Integers(mirror, self.N), Integers(before, self.N)

    cdef index* new_integers(self, index count) except NULL:
        cdef Memory memory = Memory.__new__(Memory, count * sizeof(index))
        self.memory.append(memory)
        return <index*>aligned(memory.block)

    cdef bint sort(self, index T, Integers lengths, index* longer) except -1:
        """Finds the sizes and sorts the sequences, by counting. False if a length is out of range."""
        cdef index b, t, length
        memset(longer, 0, (T + 1) * sizeof(index))  # will be how many sequences are longer than t
        for b in range(self.B):
            length = lengths.at[b] if lengths.at else T
            if not 0 <= length <= T:
                return False
            if length:
                longer[length - 1] += 1
        cdef cnp.npy_intp steps = 0
        for t in range(T - 1, -1, -1):
            longer[t] += longer[t + 1]
            steps += longer[t] > 0
        self.sizes = cnp.PyArray_SimpleNew(1, &steps, cnp.NPY_INT64)
        memcpy(self.sizes.data, longer, steps * sizeof(index))
        if not lengths.at:
            return True

        cdef index* by_length = self.new_integers(2 * self.B)
        cdef index* as_given = by_length + self.B
        for b in range(self.B):  # a sequence goes after the longer ones, and after earlier ones of its own length
            as_given[b] = longer[lengths.at[b]]
            by_length[as_given[b]] = b
            longer[lengths.at[b]] += 1
        if unless_in_order(by_length, self.B):
            self.by_length, self.as_given = Integers(by_length, self.B), Integers(as_given, self.B)
        return True


cdef const index* unless_in_order(const index* order, index count) noexcept:
    cdef index i
    for i in range(count if order else 0):
        if order[i] != i:
            return order
    return NULL


cdef int take_into(Matrix out, Matrix source, Integers order) except -1:
    """out[i] = source[order[i]]"""
    cdef Rows rows = Rows(out, source, order)
    if not order.at:
        copy(out, rows_of(source, 0, out.rows))
        return 0
    return launch(take_worker, &rows, threads_for(MOVE * out.rows * out.cols) if out.rows * out.cols > 1 << 14 else 1)


cdef taken(ndarray source, Matrix part, Integers order):
    """Rows of a part of the source, in this order, as a new matrix."""
    out = new_rows(order.count if order.at else part.rows, part.cols, source)
    take_into(as_rows(out), part, order)
    return out
