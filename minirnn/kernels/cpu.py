"""The kernels on the CPU: allocates the results, picks the threads, and calls the extension built from pyx/."""

import math
import sys

import numpy as np

from minirnn.kernels import plain
from minirnn.kernels.interface import SUMS, Array, Block, BlockGradients, Shape, State, Weights
from minirnn.kernels.native import extension, get_num_threads
from minirnn.kernels.splitting import MOVE, UNIT, WAKE, Scan, cheapest, threads_for


def empty(shape: Shape, like: Array) -> Array:
    """From the kernels' pool, where the size makes that worthwhile. NumPy gives the largest arrays huge pages."""
    size = math.prod(shape) * like.itemsize
    if not 1 << 14 <= size <= 1 << 26:
        return np.empty(shape, like.dtype)
    return np.ndarray(shape, like.dtype, extension(like.dtype).Memory(size))


def zeros(shape: Shape, like: Array) -> Array:
    out = empty(shape, like)
    out.fill(0)
    return out


def _unit_stride(x: Array | None) -> Array | None:
    """x with contiguous rows, which most kernels ask for. A weight matrix or a product's operand needs none."""
    return x if x is None or x.strides[-1] == x.itemsize else contiguous(x)


def contiguous(x: Array) -> Array:
    return x if x.flags.c_contiguous else copy(x)


def copy(x: Array, out: Array | None = None) -> Array:
    if out is None and x.size < 4096:
        return x.copy()
    out = empty(x.shape, x) if out is None else out
    for axis in () if x.flags.c_contiguous else range(1, x.ndim):
        rotated, rows = x.transpose(*range(axis, x.ndim), *range(axis)), math.prod(x.shape[:axis])
        if rotated.flags.c_contiguous:  # (B, C, T) to (T, B, C), and back, is the transposition of a matrix
            extension(x.dtype).transpose(out.reshape(rows, -1), rotated.reshape(-1, rows), threads_for(MOVE * x.size))
            return out
    out[...] = x
    return out


def matmul(a: Array, b: Array, start: Array | None = None, out: Array | None = None) -> Array:
    (M, K), N = a.shape, b.shape[1]
    out = empty((M, N), a) if out is None else out
    if N <= 4 and K >= 64 and M >= 64 and a.strides[0] == a.itemsize:  # the transposed product fills its vectors
        out[...] = matmul(b.T, a.T).T if start is None else start + matmul(b.T, a.T).T
        return out
    extension(a.dtype).matmul(out, _unit_stride(start), a, b, threads_for((M + 8) * K * N))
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
    """As a product, which has all the threads."""
    total: Array = matmul(np.ones((1, len(x)), x.dtype), x)[0]
    return total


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


def elementwise(name: str, a: Array, b: Array) -> Array | None:
    """An operation of pyx/elementwise.pxi, with broadcasting. None unless the operands can be seen as matrices."""
    out = empty(np.broadcast(a, b).shape, a)
    views = np.nditer([out, a, b], op_flags=[["writeonly"], ["readonly"], ["readonly"]], order="C").itviews
    if not all(x.ndim <= 2 and x.strides[-1] in (0, x.itemsize) and x.flags.aligned for x in views):
        return None
    extension(a.dtype).elementwise(name, *np.atleast_2d(*views), threads_for(MOVE * out.size))
    return out


def rectify(x: Array, test: Array) -> Array:
    out = empty(x.shape, x)
    rows = out.reshape(1, -1), contiguous(x).reshape(1, -1), contiguous(test).reshape(1, -1)
    extension(x.dtype).elementwise("rectify", *rows, threads_for(MOVE * x.size))
    return out


def softmax(x: Array, dim: int, logarithm: bool) -> Array:
    if x.size == 0 or x.ndim == 0 or dim not in (-1, x.ndim - 1):
        return plain.softmax(x, dim, logarithm)
    out, rows = empty(x.shape, x), contiguous(x).reshape(-1, x.shape[-1])
    extension(x.dtype).softmax(out.reshape(rows.shape), rows, logarithm, threads_for(4 * MOVE * x.size))
    return out


def dropout_mask(like: Array, seed: int, threshold: int, scale: float) -> Array:
    out = empty(like.shape, like)
    extension(out.dtype).dropout_mask(out.ravel(), seed, threshold, scale, threads_for(4 * MOVE * out.size))
    return out


checked_ids = plain.checked_ids


def clip(grads: list[Array], max_norm: float) -> Array:
    norm = math.sqrt(sum(extension(grad.dtype).sum_of_squares(grad.ravel(order="K")) for grad in grads))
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


def block_rows(weights: Weights, backward: bool) -> int:
    """How many rows a scan takes at a time. Backward, few enough for their gradients to stay in cache."""
    return max(2048, (1 << 19) // len(weights.w_hh)) if backward else sys.maxsize


def split_scan(block: Block) -> tuple[int, int]:
    """Into how many groups the sequences go, and how many threads share a group by each taking some units."""
    N, w_ih, w_hh = len(block.y), block.weights.w_ih, block.weights.w_hh
    if N * (w_ih.size + w_hh.size + UNIT * len(w_hh)) < WAKE:
        return 1, 1
    B = block.sizes.item(0)
    T = 1 << ((N // B).bit_length() - 1)  # rounded down, so that few choices need to be made
    return cheapest(Scan(T, B, block.hidden_size, w_ih.size, w_hh.size, w_hh.itemsize), get_num_threads())


def scan_forward(block: Block, x: Array, before: State, after: State) -> None:
    """Fills block.y, block.kept and the state after the block."""
    m = None if block.weights.w_hr is None else empty((after[0].shape[-2], block.hidden_size), x)
    extension(x.dtype).scan_forward(block, _unit_stride(x), before, after, m, *split_scan(block))


def scan_backward(
    block: Block, h_prev: Array, dy: Array | None, after: State, before: State, needs_dh: bool, totals: bool
) -> BlockGradients:
    """From the gradient of the state after the block, fills that of the state before it."""
    groups, unit_parts = split_scan(block)
    d = BlockGradients.allocate(block, empty, totals, np.zeros((groups, SUMS * block.hidden_size), h_prev.dtype))
    scan = extension(h_prev.dtype).scan_backward
    scan(block, h_prev, _unit_stride(dy), after, before, d, needs_dh, groups, unit_parts)
    return BlockGradients(*d[:-1], d.sums[0] if groups == 1 else np.add.reduce(d.sums))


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
