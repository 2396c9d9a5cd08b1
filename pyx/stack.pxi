# All the layers and directions of a short call, with no return to Python between them.
#
# minirnn/nn/scan/stack.py is the definition, and this has its steps in its order. The scans are those of forward.pxi
# and backward.pxi. A stack of L layers in D directions has L * D of them, numbered k = layer * D + direction.

cdef struct Sides:
    Worker worker
    Scan scans[2]  # one layer's directions


cdef void sides_worker(void* job, Thread* me) noexcept nogil:
    """The even shares go forward in time, and the odd ones in reverse."""
    cdef Sides* sides = <Sides*>job
    cdef index direction = me.number % 2
    me.number, me.count = me.number // 2, me.count // 2
    sides.worker(&sides.scans[direction], me)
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
        sides.scans[0].unit_parts = sides.scans[1].unit_parts = 1
        return launch(sides_worker, sides, 2 * split.groups)
    for d in range(D):
        launch_scan(sides.worker, &sides.scans[d], split.groups, split.unit_parts)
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
            results[d] = x_k, prepare_forward(&sides.scans[d], kind, rows.sizes, weights[k + d], x_k, state, leading, saves)
        launch_layer(&sides, D, split_layer(kind, rows, weights[k], D))

        s = &sides.scans[0]
        if k == 0:
            h = new_states(count, rows, s.P, x)
            c = new_states(count, rows, s.H, x) if has_c(s.cell) else None
        for d in range(D):
            x_k, (y, _, _, hs, saved, _) = results[d]
            keep_state(h, k + d, rows, sides.scans[d].h)
            keep_state(c, k + d, rows, sides.scans[d].c)
            if saves:
                kept += x_k, hs, saved
        if D == 2:
            y = new_with_width(below, 2 * s.P)
            copy(cols_of(as_rows(y), 0, s.P), s.y)
            take_into(cols_of(as_rows(y), s.P, s.P), sides.scans[1].y, rows.mirror)
        below = y
    return unpacked(below, rows, x), h, c, kept


def stack_backward(kind, Packing rows not None, list slots, index D, ndarray x, tuple arrays, kept, dy, dh, dc,
                   needed):
    """Returns the gradients of x, h0, c0 and each of the arrays. One that is not `needed` may be None."""
    cdef list weights = weights_by_scan(slots, arrays), results = [None] * D
    cdef index d, k, count = len(weights), last = 3 + len(arrays)
    cdef list gradients = [None] * last
    cdef tuple leading = (rows.B,)
    cdef Sides sides
    cdef Scan* s
    cdef Split split
    sides.worker = backward_worker
    if dy is not None:
        dy = packed(dy, rows)
    for k from count - D >= k >= 0 by D:
        split = split_layer(kind, rows, weights[k], D)
        for d in range(D):
            x_k, hs, saved = kept[3 * (k + d)], kept[3 * (k + d) + 1], kept[3 * (k + d) + 2]
            h_prev = taken(hs, as_rows(hs), rows.before) if rows.before.at else hs[:rows.N]
            dy_k = direction_of(dy, d, D, rows)
            block = kind, rows.sizes, weights[k + d], x_k, hs[rows.B:], saved
            dstate = state_of(dh, k + d, count, rows), state_of(dc, k + d, count, rows)
            steps = prepare_backward(&sides.scans[d], block, h_prev, dy_k, dstate, leading, needed[1], False, split.groups)
            results[d] = x_k, h_prev, dy_k, steps
        launch_layer(&sides, D, split)

        dy = None  # of the layer below
        for d in range(D - 1, -1, -1):
            s = &sides.scans[d]
            x_k, _, _, steps = results[d]
            if k or needed[0]:
                dy = add_dx(dy, s, x_k, d, rows)
            for place, _, _ in reversed(slots[k + d]):
                last -= 1
                if needed[last]:
                    gradients[last] = weight_gradient(place, s, x_k, steps)
            if k + d == count - 1:
                gradients[1] = new_states(count, rows, s.P, x) if needed[1] else None
                gradients[2] = new_states(count, rows, s.H, x) if needed[2] else None
            keep_state(gradients[1], k + d, rows, s.dh)
            keep_state(gradients[2], k + d, rows, s.dc)
    if needed[0]:
        gradients[0] = unpacked(dy, rows, x)
    return gradients


cdef direction_of(ndarray dy, index d, index D, Packing rows):
    """One direction's half of a layer's dy, in the order in which that direction ran."""
    if dy is None or D == 1:
        return dy
    cdef Matrix both = as_rows(dy)
    cdef Matrix half = cols_of(both, d * both.cols // 2, both.cols // 2)
    return taken(dy, half, rows.mirror if d else Integers(NULL, 0))


cdef ndarray add_dx(ndarray dx, Scan* s, ndarray x, index d, Packing rows):
    """dx + dxw @ W_ih, in the first direction's order. The reverse direction comes first, when there is no dx yet."""
    if dx is not None:
        return filled_with_product(dx, as_rows(dx), s.dxw, s.w_ih)
    dx = filled_with_product(new_like(x), absent(), s.dxw, s.w_ih)
    return mirrored(dx, rows) if d else dx


cdef weight_gradient(int place, Scan* s, ndarray x, tuple steps):
    """Of the weight at this place in `Weights`, as in KernelScan.through_time."""
    if place == 0:
        return new_product(transposed(s.dxw), as_rows(x), x)
    if place == 1:
        return new_product(transposed(s.dhw), s.h_prev, x)
    if place == 5:
        return new_product(transposed(s.dh_total), s.m, x)
    return summed(steps[7 + place - 2])  # db_ih, db_hh or dw_ch
