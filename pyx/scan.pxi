# What the time loops of forward.pxi and backward.pxi share. A call is one layer, one direction, one block of steps.
#
# Rows are packed: step 0's sizes[0] sequences, then step 1's sizes[1], and so on, N rows in all. Sequences are
# sorted longest first, so the batch only shrinks, and sequence b is row b of every step that it reaches.
#
# A thread owns some sequences and some units, for all the steps. Threads that share sequences need each other's
# units of h, and meet at a barrier once a step. Threads that share no sequences never wait.
# What a thread carries from step to step is in memory of its own, so that no cache line has two writers.

cdef struct Scan:
    Cell cell
    Integers sizes
    index N, B, H
    index P                     # the width of h: H, unless it is projected
    index unit_parts            # how many threads should share a sequence
    Matrix w_ih, w_hh, b_ih, b_hh
    Matrix w_ch, w_hr           # peepholes (3H,) and projection (P, H); usually absent
    Matrix x, y, saved          # (N, I), (N, P), (N, saved_count * H); nothing is saved in inference
    Matrix h, c                 # (B, P), (B, H): the state, which is moved from one end of the block to the other
    Matrix m                    # h before it is projected: (B, H) forward, (N, H) backward

    Matrix h_prev, dy           # (N, P)
    Matrix dh, dc               # the state's gradient, likewise
    Matrix dxw, dhw             # (N, G * H): one array, except in the GRU
    Matrix dh_total, dc_total   # (N, P), (N, H): each step's whole gradients, for a trace or for the projection
    Matrix db_ih, db_hh, dw_ch  # a row for each group: its part of these gradients
    bint needs_dh

cdef struct Share:
    index group
    Span sequences
    index rows, steps           # how many those sequences have
    Span units, outputs         # of H, and of P
    index width                 # how far apart a Linear puts their gates


cdef Share my_share(Scan* s, Thread* me) noexcept nogil:
    cdef index parts = min(s.unit_parts, me.count)
    while me.count % parts:
        parts += 1
    cdef index group = me.number // parts, groups = me.count // parts, part = me.number % parts
    cdef index first = sequences_holding(s, s.N * group // groups)
    cdef Span sequences = Span(first, sequences_holding(s, s.N * (group + 1) // groups) - first)
    cdef Span units = share(s.H, part, parts, LANES)
    cdef index width = s.H if units.count == s.H else round_up(units.count, LANES)
    cdef index rows = 0, steps = 0
    while running(s, sequences, steps):
        rows += running(s, sequences, steps)
        steps += 1
    return Share(group, sequences, rows, steps, units, share(s.P, part, parts, LANES), width)


cdef int launch_scan(Worker worker, Scan* s, index groups, index unit_parts) except -1:
    """Each group has sequences of its own. How many threads share them changes no sum, so it can give way."""
    s.unit_parts = max(1, min(unit_parts, room_for_threads() // groups)) if unit_parts > 1 else 1
    return launch(worker, s, groups * s.unit_parts, meets=s.unit_parts > 1)


cdef index sequences_holding(Scan* s, index rows) noexcept nogil:
    """How many sequences, longest first, make up this many rows. Threads get equal rows, not equal sequences."""
    cdef index b = 0, length = s.sizes.count
    while rows > 0:
        while s.sizes.at[length - 1] <= b:
            length -= 1
        rows -= length
        b += 1
    return b


cdef inline index running(Scan* s, Span sequences, index t) noexcept nogil:
    """How many of these sequences reach step t."""
    return max(0, min(s.sizes.at[t] - sequences.first, sequences.count)) if t < s.sizes.count else 0


cdef Scan describe(kind, sizes, weights, index B) except *:
    """What the two directions share. Every shape is checked, here or by `matrix`, so that a worker cannot stray."""
    cdef Scan s
    s.cell, s.sizes, s.B, s.N = CELLS[kind[0]], integers(sizes), B, 0
    cdef index t, G = gate_count(s.cell)
    for t in range(s.sizes.count):
        if not 0 < s.sizes.at[t] <= (s.sizes.at[t - 1] if t else s.B):
            raise ValueError(f"Expected batch sizes that fall from at most {s.B} to at least 1, got {sizes}.")
        s.N += s.sizes.at[t]
    w_ih, w_hh, b_ih, b_hh, w_ch, w_hr = weights
    s.H = len(w_hh) // G
    s.P = s.H if w_hr is None else len(w_hr)
    s.w_ih, s.w_hh = matrix(w_ih, STRIDED, G * s.H), matrix(w_hh, STRIDED, G * s.H, s.P)
    s.b_ih, s.b_hh = matrix(b_ih, STRIDED, 1, G * s.H), matrix(b_hh, STRIDED, 1, G * s.H)
    s.w_ch, s.w_hr = matrix(w_ch, READ, 1, 3 * s.H), matrix(w_hr, STRIDED, s.P, s.H)
    return s


cdef tuple new_state(Scan* s, tuple leading, given, like):
    """h and c, or their gradients, as new arrays that start from the given ones. The scan moves them through time."""
    h = empty(leading + (s.P,), like)
    c = empty(leading + (s.H,), like) if has_c(s.cell) else None
    s.h = s.dh = matrix(h, WRITE, s.B, s.P)
    s.c = s.dc = matrix(c, WRITE, s.B, s.H)
    start_from(s.h, matrix(given[0], STRIDED, s.B, s.P))
    start_from(s.c, matrix(given[1], STRIDED, s.B, s.H))
    return h, c


cdef void start_from(Matrix state, Matrix given) noexcept nogil:
    """A state that is absent is zeros."""
    cdef index b
    copy(state, given)
    for b in range(state.rows if state.at and not given.at else 0):
        memset(row(state, b), 0, state.cols * sizeof(real))
