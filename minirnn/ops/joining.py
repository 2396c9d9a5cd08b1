"""Joining tensors, and cutting one into pieces. Each is the other's derivative."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from numpy.lib.array_utils import normalize_axis_index

from minirnn import autograd, kernels
from minirnn.autograd.buffer import make_view
from minirnn.autograd.tape import Entry, MultiOp, OpCall, Sources, Value, apply, apply_multi, wrap
from minirnn.kernels.interface import Array
from minirnn.ops.indexing import SLICE, Index
from minirnn.ops.operands import checked, promote
from minirnn.ops.shapes import narrow

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins the `tensors` end to end along the dimension `dim`. Their other sizes must be equal.

    Examples
    --------
    >>> import minirnn as mr
    >>> mr.cat([mr.ones(2, 3), mr.ones(2, 5)], dim=1).shape
    (2, 8)
    """
    tensors = _of_one_type(tensors)
    # PyTorch passes over tensor([]), with which programs start a result that they then add to.
    tensors = [x for x in tensors if x.array.shape != (0,)] or tensors
    axis = normalize_axis_index(dim, tensors[0].array.ndim)
    return apply(Cat(axis, stacks=False), *tensors)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins `tensors` of one shape along a new dimension, which becomes dimension `dim`.

    Examples
    --------
    >>> import minirnn as mr
    >>> mr.stack([mr.ones(2, 5) for step in range(7)]).shape
    (7, 2, 5)
    """
    tensors = _of_one_type(tensors)
    axis = normalize_axis_index(dim, tensors[0].array.ndim + 1)
    return apply(Cat(axis, stacks=True), *tensors)


def _of_one_type(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    if len(tensors) == 0:
        raise ValueError("Expected at least one tensor to join.")
    first = checked(tensors[0]).array
    for x in tensors:
        if not isinstance(x, autograd.Tensor) or x.array.dtype != first.dtype or type(x.array) is not type(first):
            return promote(*map(checked, tensors))
    return tensors


@dataclass
class Cat(OpCall):
    """One call of `cat` or `stack`, with any number of inputs. Each one's gradient is its own piece of `grad`."""

    axis: int
    stacks: bool
    name = "cat"

    def forward(self, *arrays: Array) -> Array:
        first = arrays[0]
        shape = list(first.shape)
        try:
            if self.stacks:
                self.sizes = (1,) * len(arrays)
                shape.insert(self.axis, len(arrays))
                new_axis = (slice(None),) * self.axis + (None,)
                arrays = tuple([array[new_axis] for array in arrays])
            else:
                self.sizes = tuple([array.shape[self.axis] for array in arrays])
                shape[self.axis] = sum(self.sizes)
            return kernels.basics(first).concatenate(arrays, self.axis, tuple(shape))
        except (ValueError, IndexError):
            shapes = ", ".join(map(str, dict.fromkeys(array.shape for array in arrays)))
            raise RuntimeError(f"Expected shapes that differ only in dimension {self.axis}, got {shapes}.") from None

    def backward(self, entry: Entry, grad: Value, saved: Sequence[Any], needed: Sources) -> Sequence[Value]:
        if isinstance(grad, autograd.Tensor):
            return apply_multi(Split(self.axis, self.sizes, self.stacks), [grad])
        return [grad[piece.basic] for piece in pieces_of(self.axis, self.sizes, self.stacks)]


def split(x: Tensor, size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cuts a tensor into views, along one dimension.

    Parameters
    ----------
    x : Tensor
        Of at least one dimension.
    size : int or list of int
        The size of every piece, though the last may be smaller. Or the size of each, adding up to the whole.
    dim : int
        The dimension to cut along.
    """
    axis = normalize_axis_index(dim, checked(x).array.ndim)
    whole = x.array.shape[axis]
    if isinstance(size, tuple | list):
        sizes = tuple(map(operator.index, size))
        if sum(sizes) != whole or min(sizes, default=0) < 0:
            raise RuntimeError(f"Expected sizes that add up to {whole}, got {list(sizes)}.")
    else:
        sizes = _sizes_of(operator.index(size), whole)  # type: ignore[arg-type]
    return tuple(apply_multi(Split(axis, sizes, False), [x]))


def _sizes_of(size: int, whole: int) -> tuple[int, ...]:
    if whole == 0 and size >= 0:
        return (0,)
    if size < 1:
        raise RuntimeError(f"Expected a size of at least 1, got {size}.")
    count, rest = divmod(whole, size)
    return (size,) * count + ((rest,) if rest else ())


def chunk(x: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cuts `x` into this many equal `chunks` along `dim`. If they cannot be equal, the last is smaller or left out.

    Examples
    --------
    >>> import minirnn as mr
    >>> i, f, g, o = mr.zeros(2, 20).chunk(4, dim=-1)
    >>> f.shape
    (2, 5)
    """
    if chunks < 1:
        raise RuntimeError(f"Expected at least 1 chunk, got {chunks}.")
    axis = normalize_axis_index(dim, checked(x).array.ndim)
    whole = x.array.shape[axis]
    sizes = _sizes_of((whole + chunks - 1) // chunks, whole) if whole else (0,) * chunks
    return tuple(apply_multi(Split(axis, sizes, False), [x]))


def unbind(x: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along the dimension `dim`, each without that dimension: the inverse of `stack`."""
    axis = normalize_axis_index(dim, checked(x).array.ndim)
    return tuple(apply_multi(Split(axis, (1,) * x.array.shape[axis], True), [x]))


def _pieces(axis: int, sizes: tuple[int, ...], unbinds: bool) -> list[Index]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    before = (slice(None),) * axis
    return [Index((*before, start if unbinds else slice(start, stop))) for start, stop in edges]


_few_pieces = functools.lru_cache(64)(_pieces)  # a cell cuts its gates in the same way at every step


def pieces_of(axis: int, sizes: tuple[int, ...], unbinds: bool) -> list[Index]:
    return _few_pieces(axis, sizes, unbinds) if len(sizes) <= 256 else _pieces(axis, sizes, unbinds)


@dataclass
class Split(MultiOp):
    """One call of `split`, `chunk` or `unbind`. Its input's gradient is the pieces' gradients, joined."""

    axis: int
    sizes: tuple[int, ...]
    unbinds: bool
    name = "split"
    fresh = True

    @property
    def pieces(self) -> list[Index]:
        return pieces_of(self.axis, self.sizes, self.unbinds)

    def run(self, inputs: Sequence[Any], needed: Sources) -> Sequence[Tensor]:
        (x,) = inputs
        outputs = []
        for piece in self.pieces:
            outputs.append(out := wrap(x.array[piece.basic], None, x.buffer))
            make_view(out, SLICE, (x, piece))
        self.shape = x.array.shape
        return outputs

    def backward(self, entry: Entry, grad: Value, saved: Sequence[Any], needed: Sources) -> Sequence[Value]:
        pieces = self.pieces
        used = next(iter(grad.values()))
        if not isinstance(used, autograd.Tensor):
            if len(grad) == len(pieces):
                return [Cat(self.axis, self.unbinds).forward(*[grad[i] for i in range(len(pieces))])]
            joined = kernels.basics(used).zeros(self.shape, used)
            for position, part in grad.items():
                joined[pieces[position].basic] = part
            return [joined]
        zeros = used.new_zeros(()).expand(self.shape).array
        parts = [grad[i] if i in grad else wrap(zeros[piece.basic]) for i, piece in enumerate(pieces)]
        return [apply(Cat(self.axis, self.unbinds), *parts)]


def pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Adds elements at the ends of some dimensions.

    Parameters
    ----------
    x : Tensor
        Of any shape.
    pad : sequence of int
        How many to add (before, after) in the last dimension, then in the one before it, and so on.
        A number below 0 cuts that many off.
    mode : str
        Only "constant".
    value : float, optional
        What the new elements hold. The default is 0.
    """
    if mode != "constant":
        raise NotImplementedError(f"Expected the mode 'constant', got {mode!r}.")
    if len(pad) % 2 or len(pad) > 2 * checked(x).ndim:
        raise RuntimeError(f"Expected a pair of numbers for each of at most {x.ndim} dimensions, got {pad}.")
    for axis, before, after in zip(reversed(range(x.ndim)), pad[::2], pad[1::2], strict=False):
        left, right = (
            x.new_full((*x.shape[:axis], max(n, 0), *x.shape[axis + 1 :]), value or 0) for n in (before, after)
        )
        middle = narrow(x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        x = cat([left, middle, right], axis)
    return x
