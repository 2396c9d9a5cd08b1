"""Adds up the gradients that reach one value, with as few copies as is safe."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from minirnn import autograd
from minirnn.autograd.mode import is_grad_enabled
from minirnn.kernels.interface import Array, DType, Shape

if TYPE_CHECKING:
    from minirnn.autograd.indexing import Index
    from minirnn.autograd.tape import Hook
    from minirnn.autograd.tensor import Tensor


class Sparse(NamedTuple):
    """A gradient that is zero outside an index. With it, x[t] in a loop costs one step's memory and not T steps'."""

    values: Tensor
    where: Index


Gradient: TypeAlias = "Tensor | Sparse"


class Sum:
    """The first gradient is borrowed, since others may hold it too. Only a sum that is owned is updated in place."""

    __slots__ = ("dtype", "empty", "owned", "shape", "value")
    value: Tensor

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.shape, self.dtype, self.empty, self.owned = shape, dtype, True, False

    def add(self, grad: Gradient, owned: bool) -> None:
        if isinstance(grad, Sparse):
            if self.empty or is_grad_enabled():
                self.add(grad.where.scatter(grad.values, self.shape), owned=True)
            else:
                grad.where.add(self.own().array, grad.values.array)
            return
        if grad.shape != self.shape or grad.dtype != self.dtype:
            grad = unbroadcast(grad, self.shape).to(self.dtype)
        if self.empty:
            self.value, self.owned, self.empty = grad, owned and _is_writable(grad.array), False
        elif self.owned and not is_grad_enabled():
            np.add(self.value.array, grad.array, out=self.value.array)
        else:
            self.value, self.owned = self.value + grad, True

    def own(self) -> Tensor:
        """The sum, in memory that nothing else uses. Under create_graph the tape may have saved any tensor."""
        if not self.owned or is_grad_enabled():
            self.value, self.owned = self.value.clone(), True
        return self.value

    def pass_through(self, hook: Hook) -> None:
        replacement = hook(self.own())
        if replacement is not None:
            if not isinstance(replacement, autograd.Tensor) or replacement.shape != self.shape:
                raise RuntimeError(f"Expected a hook to return None or a tensor of shape {self.shape}.")
            self.value = replacement.to(self.dtype)
        self.owned = False  # the hook may have kept it

    @staticmethod
    def unshared(grads: list[Gradient], given: list[Sum | None]) -> bool:
        """Whether a derivative's results share no memory with each other, or with a borrowed sum it was given."""
        buffers = [grad.buffer for grad in grads if not isinstance(grad, Sparse)]
        buffers += [total.value.buffer for total in given if total and not total.owned]
        return len(set(buffers)) == len(buffers)


def _is_writable(x: Array) -> bool:
    """A broadcast is not: it has a stride of 0, or at least NumPy's read-only mark."""
    return 0 not in x.strides and getattr(x.flags, "writeable", True)


def unbroadcast(grad: Tensor, shape: Shape) -> Tensor:
    """A value that was broadcast was used many times, so its gradient is the sum over the copies."""
    if grad.numel() != math.prod(shape):
        padded = (1,) * (grad.ndim - len(shape)) + shape[max(0, len(shape) - grad.ndim) :]
        grad = grad.sum(tuple(axis for axis, size in enumerate(padded) if size == 1))
    return grad.reshape(shape)
