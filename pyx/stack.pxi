# All the layers and directions of a short call, with no return to Python between them.
#
# minirnn/nn/scan/stack.py is the definition, and this has its steps in its order. The scans are those of forward.pxi
# and backward.pxi. A stack of L layers in D directions has L * D of them, numbered k = layer * D + direction.

cdef struct Sides:
    Worker worker
    Blocks jobs[2]  # one layer's directions. Only blocks_worker needs more than the scans


cdef void sides_worker(void* job, Thread* me) noexcept nogil:
    """The even shares go forward in time, and the odd ones in reverse."""
    cdef Sides* sides = <Sides*>job
    cdef index direction = me.number % 2
    me.number, me.count = me.number // 2, me.count // 2
    sides.worker(&sides.jobs[direction].scan, me)
    me.count *= 2


cdef struct Split:
    int groups, unit_parts
    bint side_by_side  # whether each direction has threads of its own


cdef Split split_layer(kind, Packing rows, list weights, index D) except *:
    groups, unit_parts, side_by_side = cpu.split_layer(kind, rows.sizes, weights[0], weights[1], rows.N, D)
    return Split(groups, unit_parts, side_by_side)


cdef int launch_layer(Sides* sides, index D, Split split) except -1:
    cdef index d
    if split.side_by_side:
        sides.jobs[0].scan.unit_parts = sides.jobs[1].scan.unit_parts = 1
        return launch(sides_worker, sides, 2 * split.groups)
    for d in range(D):
        launch_scan(sides.worker, &sides.jobs[d].scan, split.groups, split.unit_parts)
    return 0


cdef list weights_by_scan(list slots, tuple arrays):
    """The six `Weights` of each scan. A slot gives the place, the name and the shape of the next array."""
    cdef list found = [], weights
    cdef index i = 0
    for slot in slots:
        weights = [None] * 6
        for place, name, shape in <list>slot:
            if i == len(arrays) or not has_shape(<ndarray?>arrays[i], shape):
                raise ValueError(f"Expected {name} of shape {shape}.")
            weights[place] = arrays[i]
            i += 1
        if weights[4] is not None:  # the peepholes
            weights[4] = cnp.PyArray_GETCONTIGUOUS(weights[4])
        found.append(weights)
    return found


cdef bint has_shape(ndarray array, tuple shape) except -1:
    cdef int axis
    if array.ndim != len(shape):
        return False
    for axis in range(array.ndim):
        if array.shape[axis] != <index>shape[axis]:
            return False
    return True


cdef ndarray new_states(index count, Packing rows, index width, ndarray x):
    """They have a batch if x has one."""
    return empty((count, rows.B, width), x) if x.ndim == 3 else new_rows(count, width, x)


cdef state_of(ndarray states, index k, index count, Packing rows):
    """Scan k's part of all `count` states or their gradients, longest sequence first. None stands for zeros."""
    if states is None:
        return None
    states = cnp.PyArray_GETCONTIGUOUS(states)
    return taken(states, rows_of(matrix(states, READ, count * rows.B), k * rows.B, rows.B), rows.by_length)


cdef int keep_state(ndarray states, index k, Packing rows, Matrix state) except -1:
    """The reverse of `state_of`."""
    if states is None:
        return 0
    return take_into(rows_of(as_rows(states), k * rows.B, rows.B), state, rows.as_given)


cdef ndarray packed(ndarray x, Packing rows):
    """As a matrix of N rows. If they lie in order, it is a view."""
    cdef Matrix given = as_rows(x)
    if not given.at or given.across != 1:
        x = cpu.contiguous(x)
    given = matrix(x, READ, rows.unpack.count)
    if rows.pack.at:
        return taken(x, given, rows.pack)
    return x if given.rows == rows.N else x.reshape(given.rows, given.cols)[:rows.N]


cdef ndarray unpacked(ndarray y, Packing rows, ndarray x):
    """The reverse of `packed`: laid out as x is, with zeros in the padding."""
    if not rows.unpack.at:
        return y
    cdef Matrix given = as_rows(y)
    out = new_with_width(x, given.cols)
    take_into(as_rows(out), given, rows.unpack)
    return out


cdef ndarray mirrored(ndarray x, Packing rows):
    if not rows.mirror.at:
        return x
    out = new_like(x)
    take_into(as_rows(out), as_rows(x), rows.mirror)
    return out


def stack_forward(kind, Packing rows not None, list slots, index D, ndarray x, h0, c0, tuple arrays, bint saves):
    """Returns y, h and c. Then, if it `saves`, a list with three arrays for each scan: its x, hs and saved."""
    cdef list weights = weights_by_scan(slots, arrays), kept = [], results = [None] * D
    cdef index d, k, count = len(weights)
    cdef tuple leading = (rows.B,)
    cdef Sides sides
    cdef Scan* s
    sides.worker = forward_worker
    h = c = None
    below = packed(x, rows)
    for k from 0 <= k < count by D:
        for d in range(D):
            x_k = mirrored(below, rows) if d else below
            state = state_of(h0, k + d, count, rows), state_of(c0, k + d, count, rows)
            s = &sides.jobs[d].scan
            results[d] = x_k, prepare_forward(s, kind, rows.sizes, weights[k + d], x_k, state, leading, saves)
        launch_layer(&sides, D, split_layer(kind, rows, weights[k], D))

        s = &sides.jobs[0].scan
        if k == 0:
            h = new_states(count, rows, s.P, x)
            c = new_states(count, rows, s.H, x) if has_c(s.cell) else None
        for d in range(D):
            x_k, (y, _, _, hs, saved, _) = results[d]
            keep_state(h, k + d, rows, sides.jobs[d].scan.h)
            keep_state(c, k + d, rows, sides.jobs[d].scan.c)
            if saves:
                kept += x_k, hs, saved
        if D == 2:
            y = new_with_width(below, 2 * s.P)
            copy(cols_of(as_rows(y), 0, s.P), s.y)
            take_into(cols_of(as_rows(y), s.P, s.P), sides.jobs[1].scan.y, rows.mirror)
        below = y
    return unpacked(below, rows, x), h, c, kept


def stack_backward(kind, Packing rows not None, list slots, index D, ndarray x, tuple arrays, kept, dy, dh, dc, needed):
    """Returns the gradients of x, h0, c0 and each of the arrays. One that is not `needed` may be None."""
    cdef list weights = weights_by_scan(slots, arrays), prepared = [None] * D
    cdef list needs = needs_by_scan(slots, needed, D), dxs = [None] * D, dweights = [None] * len(weights)
    cdef index d, k, count = len(weights)
    cdef tuple leading = (rows.B,)
    cdef Sides sides
    cdef Blocks* job = &sides.jobs[0]
    cdef Split split
    cdef bint in_blocks = False
    dh0 = dc0 = None
    if dy is not None:
        dy = packed(dy, rows)
    for k from count - D >= k >= 0 by D:
        split = split_layer(kind, rows, weights[k], D)
        for d in range(D):
            job = &sides.jobs[d]
            job.scan = describe(kind, rows.sizes, weights[k + d], rows.B)
            in_blocks = suits_blocks(&job.scan, split.groups, split.unit_parts)
            x_k, hs, saved = kept[3 * (k + d)], kept[3 * (k + d) + 1], kept[3 * (k + d) + 2]
            dy_k = direction_of(dy, d, D, rows)
            dstate = state_of(dh, k + d, count, rows), state_of(dc, k + d, count, rows)
            if in_blocks:
                made = prepare_blocks(job, x_k, hs, saved, dy_k, dstate, leading, needs[k + d], split.groups)
            else:
                made = prepare_whole(&job.scan, rows, x_k, hs, saved, dy_k, dstate, needed[1], split.groups)
            prepared[d] = made, dy_k
        sides.worker = blocks_worker if in_blocks else backward_worker
        launch_layer(&sides, D, split)

        if k + D == count:
            dh0 = new_states(count, rows, job.scan.P, x) if needed[1] else None
            dc0 = new_states(count, rows, job.scan.H, x) if needed[2] else None
        for d in range(D):
            job, made = &sides.jobs[d], prepared[d][0]
            all_nine = finish_blocks(job, made) if in_blocks else finish_whole(&job.scan, made, needs[k + d])
            dxs[d], dweights[k + d] = all_nine[0], all_nine[3:]
            keep_state(dh0, k + d, rows, job.scan.dh)
            keep_state(dc0, k + d, rows, job.scan.dc)
        dy = dxs[0]  # this layer's dx is the dy of the one below
        if D == 2 and dy is not None:
            add_to(dy, mirrored(dxs[1], rows))

    gradients = [None if dy is None else unpacked(dy, rows, x), dh0, dc0]
    for k in range(count):
        gradients += [dweights[k][place] for place, _, _ in slots[k]]
    return gradients


cdef list needs_by_scan(list slots, needed, index D):
    """Which of each scan's inputs need a gradient, in the order of Gradients."""
    cdef list found = [], needs
    cdef index k, i = 3
    for k in range(len(slots)):
        needs = [k >= D or needed[0], needed[1], needed[2], None, None, None, None, None, None]
        for place, _, _ in <list>slots[k]:
            needs[3 + <index>place] = needed[i]
            i += 1
        found.append(needs)
    return found


cdef direction_of(ndarray dy, index d, index D, Packing rows):
    """One direction's half of a layer's dy, in the order in which that direction ran."""
    if dy is None or D == 1:
        return dy
    cdef Matrix both = as_rows(dy)
    cdef Matrix half = cols_of(both, d * both.cols // 2, both.cols // 2)
    return taken(dy, half, rows.mirror if d else Integers(NULL, 0))


cdef tuple prepare_whole(Scan* s, Packing rows, x, hs, saved, dy, dstate, bint needs_dh0, int groups):
    """As `prepare_blocks`, for a scan that goes back through all its steps before any product is taken."""
    h_prev = taken(hs, as_rows(hs), rows.before) if rows.before.at else hs[:rows.N]
    steps, vectors = prepare_backward(s, hs[rows.B:], saved, h_prev, dy, dstate, (rows.B,), needs_dh0, False, groups)
    return x, h_prev, steps, vectors


cdef tuple finish_whole(Scan* s, tuple arrays, list needs):
    """Returns the fields of Gradients, as KernelScan.through_time does."""
    x, _, _, vectors = arrays
    dx = filled_with_product(new_like(x), absent(), s.dxw, s.w_ih) if needs[0] else None
    dw_ih = new_product(transposed(s.dxw), as_rows(x), x) if needs[3] else None
    dw_hh = new_product(transposed(s.dhw), s.h_prev, x) if needs[4] else None
    dw_hr = new_product(transposed(s.dh_total), s.m, x) if needs[8] else None
    db_ih, db_hh, dw_ch = summed(vectors)
    return dx, None, None, dw_ih, dw_hh, db_ih, db_hh, dw_ch, dw_hr
