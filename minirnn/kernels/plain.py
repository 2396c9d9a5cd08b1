"""The basic kernels in plain array code: their definition, and what runs on the reference path.

NumPy's functions pass a call on to the array's own module, so nothing here is tied to NumPy's arrays.
"""

from collections.abc import Sequence

import numpy as np

from minirnn.kernels.devices import array_module, device_of, move
from minirnn.kernels.interface import Array, Shape


def empty(shape: Shape, like: Array) -> Array:
    """An uninitialised array with the type and the device of `like`."""
    return np.empty_like(like, shape=shape, order="C")


def zeros(shape: Shape, like: Array) -> Array:
    return np.zeros_like(like, shape=shape, order="C")


def copy(x: Array, out: Array | None = None) -> Array:
    """In row-major order, and in new memory unless some is given."""
    out = empty(x.shape, x) if out is None else out
    out[...] = x
    return out


@np.errstate(all="ignore")
def total(x: Array, axes: Shape, keepdims: bool) -> Array:
    """The sum over some axes. NumPy may add one term after another, and in float32 a long sum would lose them."""
    is_wide = x.dtype != np.float32 or not isinstance(x, np.ndarray)  # a GPU adds in a tree
    summed: Array = x.sum(axes, None if is_wide else np.float64, keepdims=keepdims)
    return summed if is_wide else summed.astype(x.dtype)


@np.errstate(all="ignore")
def sum_of_squares(x: Array) -> Array:
    return total(x * x, tuple(range(x.ndim)), False)


def concatenate(arrays: Sequence[Array], axis: int, shape: Shape) -> Array:
    """Into new memory in row-major order, of the shape that they make together."""
    return np.concatenate(arrays, axis, out=empty(shape, arrays[0]))


@np.errstate(all="ignore")
def sum_rows(x: Array) -> Array:
    """A matrix's rows, added up: a bias's gradient."""
    total: Array = x.sum(0)
    return total


@np.errstate(all="ignore")
def matmul(a: Array, b: Array, start: Array | None = None, out: Array | None = None) -> Array:
    """start + a @ b, for matrices. The start is a bias, or `out` itself."""
    product: Array = a @ b if start is None else start + a @ b
    if out is None:
        return product
    out[...] = product
    return out


@np.errstate(all="ignore")
def batch_matmul(a: Array, b: Array) -> Array:
    """a @ b, where one has three dimensions or more."""
    product: Array = a @ b
    return product


def contiguous(x: Array) -> Array:
    """x in row-major order: x itself if it already is."""
    return x if x.flags.c_contiguous else x.copy()


def take_rows(x: Array, ids: Array) -> Array:
    """x[ids], with zeros where the id is -1."""
    out = zeros((len(ids), x.shape[1]), x)
    out[ids >= 0] = x[ids[ids >= 0]]
    return out


def put_rows(out: Array, ids: Array, x: Array) -> None:
    out[ids] = x


def add_rows(x: Array, ids: Array, rows: int) -> Array:
    """The gradient of take_rows: row i of the result is the sum of the rows of x whose id is i."""
    out = zeros((rows, x.shape[1]), x)
    array_module(device_of(x)).add.at(out, ids[ids >= 0], x[ids >= 0])
    return out


def rectify(x: Array, test: Array) -> Array:
    """x, but 0 where test <= 0. A NaN in the test lets x through."""
    return np.where(test <= 0, 0, x)


def negative_at(log_p: Array, targets: Array) -> Array:
    """Each row's -log_p[target], or 0 where the target is -1."""
    return np.where(targets >= 0, -log_p[np.arange(len(targets)), targets], 0)


def place_negative(values: Array, targets: Array, classes: int) -> Array:
    """The gradient of negative_at: zeros, with each row's -value at its target. With -1, even inf leaves zeros."""
    out = zeros((len(targets), classes), values)
    out[np.arange(len(targets)), targets] = np.where(targets >= 0, -values, 0)
    return out


def dropout_mask(like: Array, seed: int, threshold: int, scale: float) -> Array:
    """`scale` where 32 random bits reach the threshold, and 0 elsewhere.

    Element i's bits are a hash of seed and i (SplitMix64's), so any thread on any device can compute any of them.
    """
    z = seed + np.arange(like.size, dtype=np.uint64) * 0x9E3779B97F4A7C15
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return move(np.where(z >> 32 >= threshold, scale, 0).astype(like.dtype).reshape(like.shape), device_of(like))


def checked_ids(ids: Array, low: int, high: int, ignored: int | None = None) -> Array:
    """A flat int64 copy of ids that are all in range(low, high), with -1 for the ignored one."""
    flat = ids.astype(np.int64, order="C").reshape(-1)
    if flat.size and low <= flat.min() and flat.max() < high and (ignored is None or not low <= ignored < high):
        return flat
    counted = flat if ignored is None else flat[flat != ignored]
    if counted.size and (counted.min() < low or counted.max() >= high):
        raise IndexError(bad_id(int(counted.min() if counted.min() < low else counted.max()), low, high))
    return flat if ignored is None else np.where(flat == ignored, -1, flat)


def bad_id(bad: int, low: int, high: int) -> str:
    return f"Expected each token, class or index to be from {low} to {high - 1}, got {bad}."


@np.errstate(all="ignore")
def clip(grads: list[Array], max_norm: float, p: float = 2) -> Array:
    """Scales the gradients in place to a joint p-norm of at most max_norm. Returns the norm that they had."""
    sizes = np.abs(np.concatenate([grad.ravel() for grad in grads]).astype(np.float64))  # squares overflow float32
    if sizes.size == 0:
        return zeros((), grads[0])
    norm: Array = sizes.max() if p == np.inf else (sizes**p).sum() ** (1 / p)
    scale = np.where(norm + 1e-6 <= max_norm, 1, max_norm / (norm + 1e-6))  # a NaN spreads, as it should
    for grad in grads:
        grad *= scale.astype(grad.dtype)
    return norm.astype(grads[0].dtype)[...]


def adam(
    p: Array, grad: Array, m: Array, v: Array, step: int, lr: float, betas: tuple[float, float], eps: float,
    shrink: float,
) -> None:  # fmt: skip
    """One step of Adam, in place. `shrink` is AdamW's weight decay."""
    beta1, beta2 = betas
    m[...] = beta1 * m + (1 - beta1) * grad
    v[...] = beta2 * v + (1 - beta2) * grad * grad
    m_hat, v_hat = m / (1 - beta1**step), v / (1 - beta2**step)
    p[...] = shrink * p - lr * m_hat / (np.sqrt(v_hat) + eps)
