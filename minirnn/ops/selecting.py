"""Parts of a tensor, and its elements in other arrangements. All are indexing, which gives them their derivatives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from minirnn.autograd.tape import wrap
from minirnn.kernels.devices import move
from minirnn.kernels.interface import Array
from minirnn.ops.choosing import masked_fill
from minirnn.ops.indexing import SCATTER_ADD, checked_along, index_select
from minirnn.ops.operands import checked, same_dtype
from minirnn.ops.shapes import along, as_shape, axis_of

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor


def _beside(x: Tensor, array: Array) -> Tensor:
    """An array of the host, as a tensor on x's device."""
    return wrap(move(array, x.device))


def _host(x: Tensor | int) -> Array:
    """The values, for a result whose shape depends on them."""
    return np.asarray(x)


def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    """The elements of `x` where the boolean `mask` is True, as a vector. The two shapes are broadcast together."""
    if checked(mask).dtype.kind != "b":
        raise RuntimeError(f"Expected a boolean mask, got {mask.dtype}. Convert it with .bool().")
    shape = np.broadcast_shapes(checked(x).shape, mask.shape)
    return x.expand(shape)[mask.expand(shape)]


def nonzero(x: Tensor, *, as_tuple: bool = False) -> Any:
    """Where the elements are that are not 0, or not False.

    Parameters
    ----------
    x : Tensor
        Of any shape.
    as_tuple : bool
        Whether to give a vector of positions for each dimension, ready to index with.

    Returns
    -------
    Tensor of shape (found, x.ndim), or a tuple of x.ndim vectors
    """
    found = _beside(checked(x), np.ascontiguousarray(np.argwhere(_host(x))))
    return found.unbind(1) if as_tuple else found


def unique(x: Tensor, *, return_inverse: bool = False, return_counts: bool = False) -> Any:
    """The distinct values, in rising order. The result has no gradient.

    Parameters
    ----------
    x : Tensor
        Of any shape.
    return_inverse : bool
        Whether to give, too, each element's position among the distinct values.
    return_counts : bool
        Whether to give, too, how often each value occurs.

    Returns
    -------
    Tensor, or a tuple that starts with it
    """
    values, inverse, counts = np.unique(_host(checked(x)), return_inverse=True, return_counts=True, equal_nan=False)
    asked = [values, *[inverse] * return_inverse, *[counts] * return_counts]
    results = tuple(_beside(x, array) for array in asked)
    return results if len(results) > 1 else results[0]


def _up_to_diagonal(x: Tensor, diagonal: int) -> Tensor:
    if checked(x).ndim < 2:
        raise RuntimeError(f"Expected a matrix, or a batch of them, got shape {x.shape}.")
    return _beside(x, np.tri(x.shape[-2], x.shape[-1], diagonal, dtype=bool))


def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    """The lower triangle of a matrix, with zeros above it. As a mask, it lets each step see only the steps so far.

    Parameters
    ----------
    x : Tensor, (..., rows, columns)
        A matrix, or a batch of them.
    diagonal : int
        The last diagonal that is kept: 0 is the main one, and 1 is the one above it.
    """
    return masked_fill(x, ~_up_to_diagonal(x, diagonal), 0)


def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    """The upper triangle of a matrix, with zeros below it.

    Parameters
    ----------
    x : Tensor, (..., rows, columns)
        A matrix, or a batch of them.
    diagonal : int
        The first diagonal that is kept: 0 is the main one, and 1 is the one above it.
    """
    return masked_fill(x, _up_to_diagonal(x, diagonal - 1), 0)


def diag(x: Tensor) -> Tensor:
    """The diagonal of a matrix `x` as a vector; or, for a vector, the matrix that has it as its diagonal."""
    if checked(x).ndim not in (1, 2):
        raise RuntimeError(f"Expected a vector or a matrix, got shape {x.shape}.")
    i = np.arange(min(x.shape))
    if x.ndim == 2:
        return x[i, i]
    matrix = x.new_zeros(len(x), len(x))
    matrix[i, i] = x
    return matrix


def unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Cuts a series into windows, such as the inputs of a forecaster. The result is a copy.

    Parameters
    ----------
    x : Tensor
        Of any shape.
    dimension : int
        Which dimension is time. In the result, it counts the windows.
    size : int
        The steps in each window. They lie along a new last dimension.
    step : int
        How far each window starts after the one before.

    Examples
    --------
    >>> import minirnn as mr
    >>> mr.arange(5).unfold(0, 3, 1).tolist()
    [[0, 1, 2], [1, 2, 3], [2, 3, 4]]
    """
    axis = axis_of(x, dimension)
    if not 0 <= size <= x.shape[axis] or step < 1:
        raise RuntimeError(f"Expected a size of at most {x.shape[axis]} and a step above 0, got {size} and {step}.")
    starts = np.arange(0, x.shape[axis] - size + 1, step)
    windows: Tensor = along(x, axis, starts[:, None] + np.arange(size))
    return windows.permute(*range(axis + 1), *range(axis + 2, x.ndim + 1), axis + 1)


def roll(x: Tensor, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None) -> Tensor:
    """Shifts the elements along, and brings those that fall off one end back in at the other.

    Parameters
    ----------
    x : Tensor
        Of any shape.
    shifts : int or sequence of int
        How far toward the end to shift.
    dims : int or sequence of int, optional
        The dimension for each shift. By default, x is shifted as one long vector.
    """
    if dims is None:
        return roll(checked(x).flatten(), shifts, 0).reshape(x.shape)
    for shift, dim in zip(as_shape([shifts]), as_shape([dims]), strict=True):
        x = index_select(x, dim, _beside(x, np.roll(np.arange(x.shape[dim]), shift)))
    return x


def repeat_interleave(x: Tensor, repeats: int | Tensor, dim: int | None = None) -> Tensor:
    """Repeats each element where it stands: [1, 2] becomes [1, 1, 2, 2].

    Parameters
    ----------
    x : Tensor
        Of any shape.
    repeats : int, or a vector of them
        How many times: one number for all, or one for each position along `dim`.
    dim : int, optional
        The dimension that grows. By default, x is taken as one long vector.
    """
    if dim is None:
        x, dim = checked(x).flatten(), 0
    return index_select(x, dim, _beside(x, np.arange(x.shape[dim]).repeat(_host(repeats))))


def scatter_add(x: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Adds values at chosen positions, as when attention over words is added to their probabilities.

    Parameters
    ----------
    x : Tensor
        What to add to. It is not changed.
    dim : int
        The dimension along which `index` gives positions.
    index : Tensor of integers, with as many dimensions as x
        Where each value goes. A position that comes twice gets both values.
    src : Tensor, at least as large as index
        The values.
    """
    same_dtype(x, src)
    values = src[tuple(map(slice, index.shape))]
    spread: Tensor = SCATTER_ADD(values, *checked_along(x, dim, index), x.array.shape)
    return x + spread
