"""Reading parts of a tensor: x[index], `gather`, and whole rows of a table."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from minirnn import autograd, kernels
from minirnn.autograd.tape import Op, Sparse, Value, apply, wrap
from minirnn.kernels import on_cpu
from minirnn.kernels.devices import CPU, array_module, device_of
from minirnn.kernels.interface import Array, Shape
from minirnn.kernels.quiet import quietly
from minirnn.ops.operands import checked, same_device
from minirnn.ops.shapes import along, axis_of

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor

PLAIN = frozenset([int, type(None), type(...)])  # parts of an index, or of a slice, that nobody can edit later


def getitem(x: Tensor, index: Any) -> Tensor:
    """x[index]. Integers and slices give a view. Lists, tensors and masks give a copy."""
    index = Index(index)
    return apply(SLICE if index.arrays is None else PICK, x, index)


class AtIndex(Sparse):
    """The gradient of x, from that of x[index]."""

    def __init__(self, values: Value, index: Index) -> None:
        self.values = values
        self.index = index

    def dense(self, shape: Shape) -> Value:
        return SCATTER(self.values, self.index, shape)

    def add_to(self, grad: Array) -> None:
        self.index.add(grad, self.values)


SLICE = Op("index", lambda x, index: x[index.basic], lambda grad, out, x, index: AtIndex(grad, index), view=True)
PICK = Op("index", lambda x, index: index.read(x), lambda grad, out, x, index: AtIndex(grad, index))
SCATTER = Op(
    "scatter",
    lambda values, index, shape: index.add(kernels.basics(values).zeros(shape, values), values),
    lambda grad, out, values, index, shape: read(grad, index),
)


def read(x: Value, index: Index) -> Value:
    return SLICE(x, index) if index.arrays is None else PICK(x, index)


class Index:
    """What stood between the brackets, as it was then: x[index] is x[basic][arrays].

    Integers select first, as in PyTorch. NumPy would count them among the arrays, and reorder the dimensions.
    """

    __slots__ = ("arrays", "basic")

    def __init__(self, index: Any) -> None:
        self.arrays: tuple[Array, ...] | None = None
        if type(index) is int:  # as in x[t]
            self.basic: tuple[slice, ...] = index, ...  # type: ignore[assignment]
            return

        parts = []
        has_arrays = False
        for part in index if isinstance(index, tuple) else (index,):
            if type(part) is slice:
                if not PLAIN.issuperset([type(part.start), type(part.stop), type(part.step)]):
                    part = slice(*(n if n is None else operator.index(n) for n in (part.start, part.stop, part.step)))
            elif type(part) not in PLAIN:
                part = _copied(part)
                has_arrays = has_arrays or type(part) is not int
            parts.append(part)

        if has_arrays:
            self.arrays = tuple(part for part in parts if type(part) is not int)
            parts = [whole for part in parts for whole in _selecting_nothing(part)]
        if ... not in parts:
            parts.append(...)  # so that even one element comes as a view
        self.basic = tuple(parts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.arrays is other.arrays and self.basic == other.basic

    def read(self, x: Array) -> Array:
        return x[self.basic] if self.arrays is None else self.checked(x)[self.arrays_for(x)]

    def write(self, x: Array, values: Any) -> Array:
        if self.arrays is None:
            x[self.basic] = values
        else:
            self.checked(x)[self.arrays_for(x)] = values
        return x

    def add(self, x: Array, values: Array) -> Array:
        if self.arrays is None:
            part = x[self.basic]
            part += values
        else:
            add_at = quietly(array_module(device_of(x)).add.at)  # an element that is picked twice gets both
            add_at(x[self.basic], self.arrays_for(x), values)
        return x

    def arrays_for(self, x: Array) -> tuple[Array, ...]:
        """Without a `...` that stands for no dimension. NumPy would still take it to part the arrays either side."""
        arrays: tuple[Any, ...] = self.arrays or ()
        named_axes = len(self.basic) - self.basic.count(...)
        if named_axes < x.ndim:
            return arrays
        return tuple([part for part in arrays if part is not ...])

    def checked(self, x: Array) -> Array:
        """x[basic], after checking the arrays' bounds. NumPy does that itself, but CuPy would wrap around."""
        view = x[self.basic]
        parts: list[Any] = [part for part in self.arrays or () if part is not None]
        if device_of(x) == CPU:
            if any(hasattr(part, "dtype") and device_of(part) != CPU for part in parts):
                raise RuntimeError("Expected an index on the cpu for a tensor on the cpu, got one on cuda.")
            return view
        axis = 0
        named_axes = sum(len(_selecting_nothing(part)) for part in parts if part is not ...)
        for part in parts:
            if hasattr(part, "dtype") and part.dtype.kind != "b":
                checker = kernels.plain if device_of(part) == CPU else kernels.basics(x)
                checker.checked_ids(part, -view.shape[axis], view.shape[axis])
            axis += view.ndim - named_axes if part is ... else len(_selecting_nothing(part))
        return view

    def repeats(self, x: Array) -> bool:
        """Whether some element of x is picked more than once."""
        if self.arrays is None:
            return False
        picked = np.zeros_like(x[self.basic], dtype=bool)
        picked[self.arrays] = True
        return bool(picked.sum() < picked[self.arrays].size)


def _copied(part: Any) -> Any:
    """A list, array or tensor as an array of its own, so that a later edit cannot reach the backward pass."""
    array = part.array.copy() if isinstance(part, autograd.Tensor) else np.array(part)
    if array.size and array.dtype.kind not in "biu":
        raise IndexError(f"Expected an index of integers or booleans, got {array.dtype}.")
    if array.dtype.kind == "b":
        return array
    if array.dtype == np.uint8 and isinstance(part, autograd.Tensor) and array.ndim and (array > 1).sum() == 0:
        return array.astype(bool)  # PyTorch's older kind of mask
    if array.dtype == np.uint8 and not isinstance(part, np.generic):  # PyTorch takes it for a mask, and NumPy does not
        raise IndexError("An index of uint8 is ambiguous. Use .bool() for a mask, or .long() for positions.")
    return int(array) if array.ndim == 0 else array.astype(np.int64, copy=False)


def _selecting_nothing(part: Any) -> list[Any]:
    """What stands for this part in the basic index: an integer itself, and otherwise whole dimensions."""
    if type(part) is int or part is ...:
        return [part]
    if part is None:
        return []
    is_mask = hasattr(part, "dtype") and part.dtype.kind == "b"
    return [slice(None)] * (part.ndim if is_mask else 1)


def positions(index: Tensor) -> Tensor:
    """An index that is never to be taken for a mask."""
    if checked(index).dtype.kind not in "iu":
        raise RuntimeError(f"Expected an index of integers, got {index.dtype}.")
    return index if index.array.dtype == np.int64 else index.long()


def checked_along(x: Tensor, dim: int, index: Tensor) -> tuple[Array, int]:
    """A copy of an index for one dimension of x, and that dimension, counted from 0."""
    same_device(x, index)
    if index.ndim != x.ndim:
        raise RuntimeError(f"Expected an index of {x.ndim} dimensions, got shape {index.shape}.")
    axis = axis_of(x, dim)
    size = x.array.shape[axis] if x.ndim else 1
    ids = kernels.basics(x.array).checked_ids(positions(index).array, 0, size)
    return ids.reshape(index.array.shape), axis


def on_every_axis(ids: Array, axis: int) -> Index:
    """An index for one axis as one for all of them: with axis=1, [i, j] picks x[i, ids[i, j]]."""
    grid: list[Any] = list(np.indices(ids.shape, sparse=True))
    if grid:
        grid[axis] = wrap(ids)
    return Index(tuple(grid))


def gather(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """Picks elements of `x` along the dimension `dim`, in the shape of `index`.

    With dim=1, out[i, j] = x[i, index[i, j]].
    """
    ids, axis = checked_along(x, dim, index)
    return apply(GATHER, x, ids, axis, x.array.shape) if x.ndim else x.clone()


def _scatter_add(values: Array, ids: Array, axis: int, shape: Shape) -> Array:
    return SCATTER.forward(values, on_every_axis(ids, axis), shape)


GATHER: Op = Op(
    "gather",
    on_cpu("gather", lambda x, ids, axis, shape: on_every_axis(ids, axis).read(x)),
    lambda grad, out, x, ids, axis, shape: SCATTER_ADD(grad, ids, axis, shape),
    fresh=True,
)
SCATTER_ADD: Op = Op(
    "scatter_add",
    on_cpu("scatter_add", _scatter_add),
    lambda grad, out, values, ids, axis, shape: GATHER(grad, ids, axis, shape),
)


def index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    """A copy of the slices of `x` along the dimension `dim` that the vector of integers `index` names."""
    selected: Tensor = along(x, axis_of(x, dim), positions(index).reshape(-1))
    return selected.contiguous()  # so that it can be viewed in another shape


def take_rows(table: Tensor, ids: Array, learning_ids: Array | None = None) -> Tensor:
    """table[ids], for a matrix and an int64 array of any shape, in which -1 stands for a row of zeros.

    The gradient goes to the rows `learning_ids`, where -1 stands for none. By default those are the ids.
    """
    return apply(TAKE_ROWS, table, ids, ids if learning_ids is None else learning_ids, len(table.array))


def _take_rows(table: Array, ids: Array, learning_ids: Array, rows: int) -> Array:
    return kernels.basics(table).take_rows(table, ids.ravel()).reshape(*ids.shape, table.shape[1])


def _add_rows(x: Array, ids: Array, rows: int) -> Array:
    return kernels.basics(x).add_rows(x.reshape(ids.size, x.shape[-1]), ids.ravel(), rows)


TAKE_ROWS: Op = Op(
    "take_rows",
    _take_rows,
    lambda grad, out, table, ids, learning_ids, rows: ADD_ROWS(grad, learning_ids, rows),
    fresh=True,
)
ADD_ROWS: Op = Op("add_rows", _add_rows, lambda grad, out, x, ids, rows: TAKE_ROWS(grad, ids, ids, rows))
