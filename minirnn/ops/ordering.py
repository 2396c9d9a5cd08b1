"""The largest and the smallest elements, and sorting."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, NamedTuple, overload

import numpy as np

from minirnn import autograd
from minirnn.arguments import check_flags
from minirnn.autograd.tape import Op, Value, apply
from minirnn.kernels import on_cpu
from minirnn.kernels.interface import Array, Shape
from minirnn.ops.choosing import WHERE, maximum, minimum
from minirnn.ops.comparisons import ISNAN
from minirnn.ops.indexing import gather
from minirnn.ops.operands import checked
from minirnn.ops.pointwise import CAST
from minirnn.ops.reductions import SUM, Dims, axes_of, with_ones
from minirnn.ops.shapes import along, axis_of, flipped

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor


class Picked(NamedTuple):
    """Some elements of a tensor, and where each stood along a dimension."""

    values: Tensor
    indices: Tensor


def amax(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest value of `x` over the dimensions `dim`, which `keepdim` leaves in place. Ties share its gradient."""
    return apply(AMAX, x, axes_of(x, dim, keepdim), keepdim)


def _among_ties(grad: Value, out: Value, x: Value, axes: Shape, keepdim: bool) -> Value:
    is_chosen = (x == with_ones(out, axes, x.shape)) | ISNAN(x)
    count = SUM(CAST(is_chosen, grad.dtype), axes, True, x.shape)
    return WHERE(with_ones(grad, axes, x.shape) / count, 0, is_chosen)


AMAX = Op("max", lambda x, axes, keepdim: x.max(axes, keepdims=keepdim), _among_ties, keeps=["out input"])


def amin(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest value of `x` over the dimensions `dim`, which `keepdim` leaves in place. Ties share its gradient."""
    return apply(AMIN, x, axes_of(x, dim, keepdim), keepdim)


AMIN = Op("min", lambda x, axes, keepdim: x.min(axes, keepdims=keepdim), _among_ties, keeps=["out input"])


def argmax(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Where the first largest value of `x` is along `dim`, or in the flattened x. `keepdim` leaves dim in place."""
    return apply(ARGMAX, checked(x), dim, keepdim)


ARGMAX = Op("argmax", lambda x, dim, keepdim: x.argmax(dim, keepdims=keepdim))


def argmin(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Where the first smallest value of `x` is along `dim`, or in the flattened x. `keepdim` leaves dim in place."""
    return apply(ARGMIN, checked(x), dim, keepdim)


ARGMIN = Op("argmin", lambda x, dim, keepdim: x.argmin(dim, keepdims=keepdim))


@overload
def max(x: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def max(x: Tensor, dim: int, keepdim: bool = False) -> Picked: ...
def max(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Tensor | Picked:
    """The largest element, or the largest along a dimension.

    Parameters
    ----------
    x : Tensor
        Of any shape.
    dim : int or Tensor, optional
        The dimension to look along. With a tensor in its place, this is `maximum`.
    keepdim : bool
        Leave that dimension in the result, with a size of 1.

    Returns
    -------
    Tensor, or (values, indices)
        The pair, if a dimension was given.
    """
    if isinstance(dim, autograd.Tensor):
        return maximum(x, dim)
    return amax(x) if dim is None else _picked(x, argmax(x, dim, keepdim=True), dim, keepdim)


@overload
def min(x: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def min(x: Tensor, dim: int, keepdim: bool = False) -> Picked: ...
def min(x: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Tensor | Picked:
    """The smallest element of `x`, or (values, indices) of the smallest along `dim`. `keepdim` is as in `max`."""
    if isinstance(dim, autograd.Tensor):
        return minimum(x, dim)
    return amin(x) if dim is None else _picked(x, argmin(x, dim, keepdim=True), dim, keepdim)


def _picked(x: Tensor, indices: Tensor, dim: int, keepdim: bool) -> Picked:
    check_flags(keepdim=keepdim)
    values = gather(x, dim, indices)
    return Picked(values, indices) if keepdim else Picked(values.squeeze(dim), indices.squeeze(dim))


def argsort(x: Tensor, dim: int = -1, descending: bool = False) -> Tensor:
    """The indices that would sort `x` along `dim`, upward or `descending`. Ties stay in order, and NaN is largest."""
    check_flags(descending=descending)
    axis = axis_of(x, dim)
    if x.ndim == 0:
        return x.new_zeros((), dtype=np.dtype(np.int64))
    return apply(ARGSORT, x, axis, descending)


def _argsort(x: Array, axis: int, descending: bool) -> Array:
    if not descending:
        return np.argsort(x, axis, kind="stable")
    from_the_end = flipped(np.argsort(flipped(x, axis), axis, kind="stable"), axis)
    indices: Array = x.shape[axis] - 1 - from_the_end
    return indices


ARGSORT = Op("argsort", _argsort)


def sort(x: Tensor, dim: int = -1, descending: bool = False) -> Picked:
    """(values, indices): `x` sorted along `dim`, upward or `descending`, and where each element came from."""
    indices = argsort(x, dim, descending)
    return Picked(gather(x, dim, indices), indices)


def topk(x: Tensor, k: int, dim: int = -1, largest: bool = True) -> Picked:
    """(values, indices) of the `k` `largest` elements of `x` along `dim`, or else the smallest, in order."""
    check_flags(largest=largest)
    axis = axis_of(x, dim)
    if not 0 <= k <= x.shape[axis]:
        raise RuntimeError(f"Expected k from 0 to {x.shape[axis]}, the size of dimension {axis}, got {k}.")
    indices = apply(ARG_TOPK, x, axis, operator.index(k), largest)
    return Picked(gather(x, dim, indices), indices)


ARG_TOPK = Op("topk", on_cpu("topk", lambda x, axis, k, largest: along(_argsort(x, axis, largest), axis, slice(k))))
