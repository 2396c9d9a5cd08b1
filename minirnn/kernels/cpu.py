"""The kernels on the CPU: allocates the results, picks the threads, and calls the extension built from pyx/."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from minirnn.kernels import plain
from minirnn.kernels.interface import Array, Block, CellKind, Gradients, Scanned, Shape, State, StepGradients, Weights
from minirnn.kernels.native import extension, get_num_threads, instruction_set
from minirnn.kernels.quiet import QUIET
from minirnn.kernels.splitting import ALONE, MOVE, UNIT, WAKE, Split, cheapest

FLOAT32 = np.dtype("float32")  # for the kernels that are the same in either type
RUN = 256  # the most float32 terms that are added one after another, as in pyx/sums.pxi
BLOCK = 128  # rows in a block of pyx/blocks.pxi
MaybeArray = TypeVar("MaybeArray", Array, Array | None)


def threads_for(work: int) -> int:
    """work / n + WAKE * n is least at about this n, so a larger machine is never made to run a small job slower."""
    return 1 if work < 2 * WAKE else min(get_num_threads(), 1 + math.isqrt(work // (2 * WAKE)))


def connect() -> None:
    """Finds the extensions' shortcuts, and lets them ask this module how many threads to use."""
    for dtype in FLOAT32, np.dtype("float64"):
        extension(dtype).connect(sys.modules[__name__])
        shortcuts[dtype.num] = extension(dtype).SHORTCUTS


shortcuts: dict[int, dict[str, Callable[..., Any]]] = {}  # by NumPy's number for the float type, and then by name
empty: Callable[[Shape, Array], Array] = plain.empty
if instruction_set:
    connect()
    empty = extension(FLOAT32).empty


def zeros(shape: Shape, like: Array) -> Array:
    out = empty(shape, like)
    extension(out.dtype).clear(out)
    return out


def _unit_stride(x: MaybeArray) -> MaybeArray:
    """x with contiguous rows, which most kernels ask for. A weight matrix or a product's operand needs none."""
    return x if x is None or x.strides[-1] == x.itemsize else contiguous(x)


def contiguous(x: Array) -> Array:
    return x if x.flags.c_contiguous else copy(x)


def copy(x: Array) -> Array:
    if x.size < 4096:
        return x.copy()
    by_rows: Array | None = shortcuts[x.dtype.num]["copy"](x)
    if by_rows is not None:
        return by_rows
    out = empty(x.shape, x)
    for axis in range(1, x.ndim):
        rotated, rows = x.transpose(*range(axis, x.ndim), *range(axis)), math.prod(x.shape[:axis])
        if rotated.flags.c_contiguous:  # (B, C, T) to (T, B, C), and back, is the transposition of a matrix
            extension(x.dtype).transpose(out.reshape(rows, -1), rotated.reshape(-1, rows), threads_for(MOVE * x.size))
            return out
    out[...] = x
    return out


def concatenate(arrays: Sequence[Array], axis: int, shape: Shape) -> Array:
    out = empty(shape, arrays[0])
    if extension(out.dtype).concatenate(out, arrays, axis):
        return out
    return np.concatenate(arrays, axis, out=out)


def sum_of_squares(x: Array) -> Array:
    return QUIET.copy().run(np.array, _sum_of_squares(x), x.dtype)


def _sum_of_squares(x: Array) -> float:
    return float(extension(x.dtype).sum_of_squares(x.ravel(order="K"), threads_for(MOVE * x.size)))


def matmul(a: Array, b: Array, start: Array | None = None, out: Array | None = None) -> Array:
    out = empty((len(a), b.shape[1]), a) if out is None else out
    extension(a.dtype).matmul(out, _unit_stride(start), a, b)
    return out


def batch_matmul(a: Array, b: Array) -> Array:
    if a.shape[:-2] != b.shape[:-2]:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])
    out = empty((*a.shape[:-1], b.shape[-1]), a)
    threads = threads_for((a.shape[-2] + 8) * math.prod(b.shape[-3:]))
    if a.shape[-3] < threads or out.size == 0:  # too few for each thread to have products of its own
        for i in np.ndindex(a.shape[:-2]):
            matmul(a[i], b[i], out=out[i])
    else:
        for i in np.ndindex(a.shape[:-3]):
            extension(a.dtype).batch_matmul(out[i], a[i], b[i], threads)
    return out


def sum_rows(x: Array) -> Array:
    out = empty(x.shape[1:], x)
    extension(x.dtype).sum_rows(out, _unit_stride(x))
    return out


def total(x: Array, axes: Shape, keepdims: bool) -> Array:
    """As accurate as plain.total, which goes through float64, and quicker."""
    add_up: Callable[..., Array] = np.add.reduce
    terms = 1
    for axis in axes:
        terms *= x.shape[axis]
    in_order = x.flags.c_contiguous and len(axes) > 0
    is_leading = in_order and max(axes) == len(axes) - 1 < x.ndim - 1
    if is_leading and x.size > 0:
        rest = x.shape[len(axes) :]
        return sum_rows(x.reshape(terms, -1)).reshape((1,) * len(axes) + rest if keepdims else rest)
    is_trailing = in_order and min(axes) == x.ndim - len(axes)  # along memory, NumPy adds in a tree
    if is_trailing and terms >= 16 and x.size >= 4096:
        kept = x.shape[: x.ndim - len(axes)]
        out = empty(kept + (1,) * len(axes) if keepdims else kept, x)
        extension(x.dtype).row_totals(out.reshape(-1), x.reshape(-1, terms))
        return out
    if terms <= RUN or is_trailing:
        return QUIET.copy().run(add_up, x, axes, None, None, keepdims)
    return plain.total(x, axes, keepdims)


def take_rows(x: Array, ids: Array) -> Array:
    out = empty((len(ids), x.shape[1]), x)
    extension(x.dtype).take_rows(out, x, plain.contiguous(ids), threads_for(MOVE * out.size))
    return out


def put_rows(out: Array, ids: Array, x: Array) -> None:
    extension(x.dtype).put_rows(out, x, plain.contiguous(ids), threads_for(MOVE * x.size))


def add_rows(x: Array, ids: Array, rows: int) -> Array:
    out = zeros((rows, x.shape[1]), x)
    extension(x.dtype).add_rows(out, _unit_stride(x), plain.contiguous(ids), threads_for(MOVE * x.size))
    return out


def rectify(x: Array, test: Array) -> Array:
    """In order first, since NumPy's `where` is slower than two copies."""
    kernel = shortcuts[x.dtype.num]["relu_backward"]
    ordered = contiguous(x)
    out: Array | None = kernel(ordered, ordered if test is x else contiguous(test))
    return plain.rectify(x, test) if out is None else out


def negative_at(log_p: Array, targets: Array) -> Array:
    losses: Array = extension(log_p.dtype).negative_at(log_p, plain.contiguous(targets))
    return losses


def place_negative(values: Array, targets: Array, classes: int) -> Array:
    out = zeros((len(targets), classes), values)
    extension(out.dtype).place_negative(out, values, plain.contiguous(targets))
    return out


def layer_norm(
    x: Array, weight: Array | None, bias: Array | None, eps: float, needs_grad: bool
) -> tuple[Array, Array, Array]:
    """Of a matrix's rows. Returns y, and for the backward pass, the normalised x and each row's scale."""
    y = empty(x.shape, x)
    normalised = empty(x.shape, x) if needs_grad else y
    scale = empty(x.shape[:1], x)
    vectors = [None if vector is None else vector.ravel() for vector in (weight, bias)]
    extension(x.dtype).layer_norm(y, normalised, scale, _unit_stride(x), *vectors, eps, threads_for(2 * MOVE * x.size))
    return y, normalised, scale


def layer_norm_backward(dy: Array, normalised: Array, scale: Array, weight: Array | None) -> tuple[Array, Array, Array]:
    """The gradients of x, of the weight and of the bias."""
    shares = threads_for(2 * MOVE * dy.size)
    dx = empty(dy.shape, dy)
    dweight, dbias = zeros((2, shares, dy.shape[1] + 32), dy)[..., :-32]  # no two shares write to one cache line
    vector = None if weight is None else weight.ravel()
    extension(dy.dtype).layer_norm_backward(dx, dweight, dbias, _unit_stride(dy), normalised, scale, vector)
    return dx, sum_rows(dweight), sum_rows(dbias)


def dropout_mask(like: Array, seed: int, threshold: int, scale: float) -> Array:
    out = empty(like.shape, like)
    extension(out.dtype).dropout_mask(out.ravel(), seed, threshold, scale, threads_for(4 * MOVE * out.size))
    return out


def checked_ids(ids: Array, low: int, high: int, ignored: int | None = None) -> Array:
    flat = ids.astype(np.int64, order="C").reshape(-1)
    is_in_range = extension(FLOAT32).mark_ignored(flat, low, high, ignored)
    return flat if is_in_range else plain.checked_ids(ids, low, high, ignored)  # which raises, and names the id


def clip(grads: list[Array], max_norm: float) -> Array:
    norm = math.sqrt(sum(map(_sum_of_squares, grads)))
    if not norm + 1e-6 <= max_norm:  # a NaN spreads, as it should
        for grad in grads:
            grad *= max_norm / (norm + 1e-6)
    return np.array(norm, grads[0].dtype)


def adam(
    p: Array, grad: Array, m: Array, v: Array, step: int, lr: float, betas: tuple[float, float], eps: float,
    shrink: float,
) -> None:  # fmt: skip
    if p.flags.c_contiguous and m.flags.c_contiguous and v.flags.c_contiguous:
        flat = p.ravel(), grad.ravel(), m.ravel(), v.ravel()
        extension(p.dtype).adam(*flat, step, lr, *betas, eps, shrink, threads_for(4 * MOVE * p.size))
    else:
        plain.adam(p, grad, m, v, step, lr, betas, eps, shrink)


def cross_entropy(logits: Array, targets: Array, needs_grad: bool) -> tuple[Array, Array | None]:
    """Each row's loss and its gradient. A target of -1 is ignored."""
    losses, dlogits = empty(targets.shape, logits), empty(logits.shape, logits) if needs_grad else None
    threads = threads_for(4 * MOVE * logits.size)
    extension(logits.dtype).cross_entropy(losses, dlogits, _unit_stride(logits), plain.contiguous(targets), threads)
    return losses, dlogits


def split_layer(cell: CellKind, sizes: Array, w_ih: Array, w_hh: Array, N: int, directions: int = 1) -> Split:
    """How the threads share one layer's scans."""
    if directions * N * (w_ih.size + w_hh.size + UNIT * (len(w_hh) + 16)) < WAKE:
        return ALONE
    B = sizes.item(0)
    T = 1 << ((N // B).bit_length() - 1)  # rounded down, so that few choices need to be made
    H = len(w_hh) // len(cell.gates)
    return cheapest((T, B, H, w_ih.size, w_hh.size, w_hh.itemsize), directions, get_num_threads())


def scan_forward(
    cell: CellKind, sizes: Array, weights: Sequence[Any], x: Array, state: State, leading: Shape, saves: bool
) -> Scanned:
    """Runs the cell through time, on x of shape (..., I). A state's shape is (*leading, its width)."""
    w_ih, w_hh, b_ih, b_hh, w_ch, w_hr = weights
    if w_ch is not None:
        weights = w_ih, w_hh, b_ih, b_hh, contiguous(w_ch), w_hr
    if not x.flags.c_contiguous:
        x = contiguous(x) if x.ndim > 2 else _unit_stride(x)
    groups, unit_parts, _ = split_layer(cell, sizes, w_ih, w_hh, x.size // w_ih.shape[1])
    scanned: Scanned = extension(x.dtype).scan_forward(
        cell, sizes, weights, x, state, leading, saves, groups, unit_parts
    )
    return scanned


def block_rows(weights: Weights) -> int:
    """How many rows the backward scan takes at a time: few enough for their gradients to stay in cache."""
    return max(2048, (1 << 19) // len(weights.w_hh))


def scan_backward(
    block: Block, h_prev: Array, dy: Array | None, dstate: State, leading: Shape, needs_dh0: bool, totals: bool
) -> StepGradients:
    """Goes back through the block, from the gradient of the state after it."""
    cell, sizes, weights, _, y, _ = block
    if weights.w_ch is not None:
        block = block._replace(weights=weights._replace(w_ch=contiguous(weights.w_ch)))
    dy = _unit_stride(dy)
    groups, unit_parts, _ = split_layer(cell, sizes, weights.w_ih, weights.w_hh, len(y))
    scan = extension(y.dtype).scan_backward
    return StepGradients(*scan(block, h_prev, dy, dstate, leading, needs_dh0, totals, groups, unit_parts))


def backward_in_blocks(
    block: Block, hs: Array, dy: Array | None, dstate: State, leading: Shape, needs: Sequence[object], totals: bool
) -> tuple[Gradients, tuple[Array, Array, Array | None]] | None:
    """What blocks.py does, with each thread on blocks of its own sequences. None if the scan does not suit that.

    With `totals`, it also gives every row's dxw, dh and dc.
    """
    cell, sizes, weights, x, y, _ = block
    if weights.w_ch is not None:
        weights = weights._replace(w_ch=contiguous(weights.w_ch))
    block = Block(cell, sizes, weights, _unit_stride(x), y, block.saved)
    groups, unit_parts, _ = split_layer(cell, sizes, weights.w_ih, weights.w_hh, len(y))
    kernel = extension(y.dtype).backward_in_blocks
    found = kernel(block, hs, _unit_stride(dy), dstate, leading, needs, totals, groups, unit_parts)
    return None if found is None else (Gradients(*found[0]), found[1])


def conv(y: Array, x: Array, w: Array, bias: Array | None, taps: Array, groups: int, backward: bool = False) -> None:
    """Fills y with the bias plus x[source : source + count] @ w[:, :, k].T, for each tap k = (to, source, count).

    Backward, x is dy and y is dx, and the weights are not transposed.
    """
    start = np.zeros(y.shape[1], y.dtype) if bias is None else _unit_stride(bias)
    extension(x.dtype).conv(y, x, w, start, taps, groups, backward, threads_for(len(y) * w.size))


def conv_weights(x: Array, dy: Array, taps: Array, groups: int) -> Array:
    """The gradient of conv's w."""
    shape = x.shape[1] // groups, len(taps), dy.shape[1]
    threads = min(threads_for(len(dy) * math.prod(shape)), 1 + len(dy) // 128)  # each has a whole gradient to add
    dw = zeros((threads, *shape), x)
    extension(x.dtype).conv_weights(dw, x, dy, taps, groups)
    for other in dw[1:]:
        dw[0] += other
    return contiguous(dw[0].transpose(2, 0, 1))
