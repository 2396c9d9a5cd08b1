"""Edits in place. If a gradient is involved, the edit is recorded or refused, and never ignored.

A recorded edit gives the tensor a new entry, as if it had been computed afresh. A view shares its memory with other
tensors, so those get new entries too.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from minirnn import autograd, kernels
from minirnn.autograd.mode import current_watcher, recording
from minirnn.autograd.tape import Entry, Op, apply
from minirnn.kernels.quiet import QUIET, quietly
from minirnn.ops import arithmetic, choosing
from minirnn.ops.indexing import AtIndex, Index, checked_along, on_every_axis, read
from minirnn.ops.operands import RANK_OF_KIND, Operand, as_operand, promote_pair
from minirnn.ops.pointwise import CLONE

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor

WHOLE = Index(...)


def setitem(x: Tensor, index: Any, values: Any) -> None:
    """x[index] = values."""
    if not isinstance(index, Index):
        index = Index(index)
    if not isinstance(values, int | float):
        values = as_operand(np.asarray(values, x.dtype) if _is_plain_list(values) else values).to(x.device)
    line = _lineage(x)
    for tensor in line:
        if 0 in tensor.array.strides and _overlaps_itself(tensor):
            raise RuntimeError("Cannot edit an expanded tensor, whose elements share memory. Edit a clone().")
    is_recorded = _is_recorded(*line, values)
    if is_recorded:
        _check_recordable(line, index, values)

    x.edit()
    edited = apply(ASSIGN, values, x, index)
    if is_recorded and x.is_floating_point():
        _move_to(x, edited.entry)
        _tell_parents(line)
        _tell_views(line[-1])


ASSIGN = Op(
    "assign",
    quietly(lambda values, x, index: index.write(x, values)),
    lambda grad, out, values, x, index: CLONE(read(grad, index)),
    lambda grad, out, values, x, index: ERASE(grad, index),  # what was overwritten had no effect
    fresh=True,
    edits_grad=True,
)
ERASE: Op = Op(
    "erase",
    lambda x, index: index.write(x, 0),
    lambda grad, out, x, index: ERASE(grad, index),
    fresh=True,
    edits_grad=True,
)


def _is_plain_list(values: object) -> bool:
    return isinstance(values, tuple | list) and not any(isinstance(x, autograd.Tensor) for x in values)


def _overlaps_itself(x: Tensor) -> bool:
    return x.numel() > 0 and any(
        stride == 0 and size > 1 for stride, size in zip(x.array.strides, x.shape, strict=True)
    )


def _is_recorded(*inputs: Any) -> bool:
    return recording.get() and any(isinstance(x, autograd.Tensor) and x.entry for x in inputs)


def _lineage(x: Tensor) -> list[Tensor]:
    """x, the tensor that it is a view of, the one that that is a view of, and so on."""
    line = [x]
    while (parent := line[-1].view_of) is not None:
        if parent.buffer is not x.buffer:  # it has been given other data since
            break
        line.append(parent)
    return line


def _live_views(x: Tensor) -> list[Tensor]:
    return [view for ref in list(x.buffer.views or ()) if (view := ref()) is not None]


def _check_recordable(line: list[Tensor], index: Index, values: Any) -> None:
    if line[-1].requires_grad and line[-1].is_leaf:
        raise RuntimeError(
            "A leaf tensor that requires grad cannot be edited in place. Update it inside `with no_grad():`."
        )
    if len(line) > 1 and not set(_live_views(line[0])).issuperset(line[:-1]):
        raise RuntimeError("Cannot record an edit of a view that was made under no_grad(). Make the view again.")
    if getattr(values, "requires_grad", False) and index.repeats(line[0].array):
        raise RuntimeError("Cannot record an assignment that writes to the same element twice.")


def _move_to(x: Tensor, entry: Entry | None) -> None:
    if x.entry and entry:
        entry.receiver, x.entry.receiver = x.entry.receiver, None  # retain_grad() is about the tensor as it now is
    x.entry = entry


def _tell_parents(line: list[Tensor]) -> None:
    """To edit a view is to assign it to its place in its parent. The view's rule knows that place."""
    for view, parent in itertools.pairwise(line):
        op, (_, *settings) = view.view_call
        placed = op.rules[0](view, None, None, *settings)
        if isinstance(placed, AtIndex):
            edited = apply(ASSIGN, placed.values, parent, placed.index)
        else:
            edited = apply(ASSIGN, placed, parent, WHOLE)
        _move_to(parent, edited.entry)


def _tell_views(root: Tensor) -> None:
    """Each view is taken again from its parent, which is older and so has had its turn."""
    for view in _live_views(root):
        if view.view_of is not None and _lineage(view)[-1] is root:
            op, inputs = view.view_call
            _move_to(view, apply(op, *inputs).entry)


def update(x: Tensor, operation: Callable[..., Tensor], *others: Any) -> Tensor:
    """Makes `x += y` out of `x + y`."""
    rule_reads_x = operation not in (arithmetic.add, arithmetic.sub)
    if not rule_reads_x and _added_directly(x, others[0], 1 if operation is arithmetic.add else -1):
        return x
    old = x.clone() if rule_reads_x and _is_recorded(x, *others) else x
    result = operation(old, *[old if other is x else other for other in others])
    if result.array.shape != x.array.shape or not _fits(result, x):
        raise RuntimeError(f"Cannot write {result.dtype} of shape {result.shape} into {x.dtype} of {x.shape}.")
    if _stands_alone(x) and result.array.dtype == x.array.dtype and type(result.array) is type(x.array):
        x.edit()[...] = result.array
        if result.entry:
            _move_to(x, result.entry)
    else:
        setitem(x, WHOLE, result)
    return x


def _stands_alone(x: Tensor) -> bool:
    """Whether x can simply take another result's place: it is no view, has none, and is no leaf on the tape."""
    is_leaf = x.entry and not x.entry.sources and recording.get()
    is_plain = 0 not in x.array.strides and getattr(x.array.flags, "writeable", True)
    return is_plain and x.view_of is None and not (x.buffer.views or is_leaf or current_watcher.get())


def _fits(result: Tensor, x: Tensor) -> bool:
    """A float does not go into an integer, nor an integer into a boolean."""
    return RANK_OF_KIND[result.array.dtype.kind] <= RANK_OF_KIND[x.array.dtype.kind]


def _is_free_to_edit(x: Tensor) -> bool:
    """Whether x holds floats, and the tape need not follow an edit that brings in no gradient."""
    return x.array.dtype.kind == "f" and not _is_recorded(x) and _stands_alone(x)


def _added_directly(x: Tensor, other: Operand, alpha: float) -> bool:
    """x += alpha * other in one pass, as in a training step written by hand. False, with nothing done, if it cannot."""
    if not isinstance(other, autograd.Tensor) or _is_recorded(other) or type(alpha) not in (int, float):
        return False
    if other.layout != x.layout or not _is_free_to_edit(x) or np.may_share_memory(x.array, other.array):
        return False
    QUIET.copy().run(kernels.add_to, x.edit(), other.array, alpha)
    return True


def _scaled(other: Operand, alpha: float, x: Tensor) -> Operand:
    """In the type of the sum, since a narrower one could overflow."""
    widened: Operand = promote_pair(x, other)[1]
    return alpha * widened


def add_(x: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    """Adds `alpha` times `other` to `x` in place, as `x += alpha * other` does, and returns x."""
    if _added_directly(x, other, alpha):
        return x
    return update(x, arithmetic.add, other if alpha == 1 else _scaled(other, alpha, x))


def sub_(x: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    """Takes `alpha` times `other` from `x` in place, as `x -= alpha * other` does, and returns x."""
    if _added_directly(x, other, -alpha):
        return x
    return update(x, arithmetic.sub, other if alpha == 1 else _scaled(other, alpha, x))


def mul_(x: Tensor, other: Operand) -> Tensor:
    """Multiplies `x` by `other` in place, as `x *= other` does, and returns x."""
    return update(x, arithmetic.mul, other)


def div_(x: Tensor, other: Operand) -> Tensor:
    """Divides `x` by `other` in place, as `x /= other` does, and returns x."""
    return update(x, arithmetic.div, other)


def clamp_(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Brings each element of `x` to at least `min` and at most `max` in place, and returns x."""
    return update(x, choosing.clamp, min, max)


def masked_fill_(x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """Writes the number `value` into `x` wherever the boolean tensor `mask` is true, and returns x."""
    return update(x, choosing.masked_fill, mask, value)


def scatter_(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """The reverse of `gather`, in place: writes `value` into `x` at the positions `index` along `dim`, and returns x.

    With dim=1, x[i, index[i, j]] becomes value[i, j], or the value itself if that is a number.
    """
    if isinstance(value, autograd.Tensor) and value.ndim == index.ndim:
        value = value[tuple(map(slice, index.shape))]  # it may be larger than the index
    setitem(x, on_every_axis(*checked_along(x, dim, index)), value)
    return x


def copy_(x: Tensor, values: Operand) -> Tensor:
    """Overwrites `x` with the `values`, which are broadcast to its shape and cast to its type, and returns x."""
    setitem(x, WHOLE, values)
    return x


def fill_(x: Tensor, value: Operand) -> Tensor:
    """Sets every element of `x` to the number `value`, and returns x."""
    if type(value) in (int, float) and _is_free_to_edit(x):
        QUIET.copy().run(kernels.fill, x.edit(), value)
        return x
    return copy_(x, value)


def zero_(x: Tensor) -> Tensor:
    """Sets every element of `x` to 0, and returns x."""
    return fill_(x, 0)
