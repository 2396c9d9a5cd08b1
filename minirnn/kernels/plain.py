"""The basic kernels in plain array code: their definition, and what runs on the reference path.

NumPy's functions pass a call on to the array's own module, so nothing here is tied to NumPy's arrays.
"""

import numpy as np

from minirnn.kernels.interface import Array, Shape


def empty(shape: Shape, like: Array) -> Array:
    """An uninitialised array with the type and the device of `like`."""
    return np.empty_like(like, shape=shape, order="C")


def matmul(a: Array, b: Array, start: Array | None = None, out: Array | None = None) -> Array:
    """start + a @ b, for matrices. The start is a bias, or `out` itself."""
    product: Array = a @ b if start is None else start + a @ b
    if out is None:
        return product
    out[...] = product
    return out


def contiguous(x: Array) -> Array:
    """x in row-major order: x itself if it already is."""
    return x if x.flags.c_contiguous else x.copy()


def take_rows(x: Array, ids: Array) -> Array:
    """x[ids], with zeros where the id is -1."""
    out = np.zeros_like(x, shape=(len(ids), x.shape[1]), order="C")
    out[ids >= 0] = x[ids[ids >= 0]]
    return out


def add_rows(x: Array, ids: Array, rows: int) -> Array:
    """The gradient of take_rows: row i of the result is the sum of the rows of x whose id is i."""
    out = np.zeros_like(x, shape=(rows, x.shape[1]), order="C")
    np.add.at(out, ids[ids >= 0], x[ids >= 0])
    return out


def rectify(x: Array, test: Array) -> Array:
    """x, but 0 where test <= 0. A NaN in the test lets x through."""
    return np.where(test <= 0, 0, x)


def sum_of_squares(x: Array) -> float:
    """In double precision."""
    return float(np.square(x, dtype=np.float64).sum())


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
