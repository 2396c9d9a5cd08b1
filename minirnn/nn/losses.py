"""Losses, as functions and as modules."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minirnn.autograd.fused import Fused
from minirnn.autograd.pointwise import where
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import Array
from minirnn.nn.layers import checked_ids
from minirnn.nn.module import Module


class _CrossEntropy(Fused):
    """The loss of each row of (N, C) logits. A target of -1 has a loss of 0."""

    name = "cross_entropy"

    def __init__(self, targets: Array) -> None:
        self.targets = targets

    def definition(self, *inputs: Tensor) -> Sequence[Tensor]:
        counted = Tensor(self.targets >= 0)
        log_p = where(counted[:, None], inputs[0], 0).log_softmax(1)
        return [where(counted, -log_p[np.arange(len(log_p)), Tensor(self.targets)], 0)]

    def kernel_forward(self, needs_grad: bool, *inputs: Array) -> tuple[Sequence[Array], Sequence[Array | None]]:
        losses, softmax_minus_onehot = self.kernels.cross_entropy(inputs[0], self.targets, needs_grad)
        return [losses], [softmax_minus_onehot]

    def kernel_backward(self, inputs: list[Any], kept: list[Any], grads: list[Any], needed: list[bool]) -> list[Array]:
        return [np.multiply(kept[0], grads[0][:, None], out=self.kernels.empty(kept[0].shape, kept[0]))]


def _reduce(losses: Tensor, reduction: str, count: Any) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"Expected reduction to be 'mean', 'sum' or 'none', got {reduction!r}.")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.sum() / count


def cross_entropy(input: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean") -> Tensor:
    """-log softmax(input)[target], in nats. The classes are dimension 1: input is (N, C, ...) and target (N, ...).

    >>> import minirnn as mr
    >>> cross_entropy(mr.tensor([[1000.0, 0.0]]), mr.tensor([1]))
    tensor(1000.)
    """
    if not input.is_floating_point() or input.ndim == 0:
        raise RuntimeError(f"Expected floating-point logits of shape (N, C), got {input.dtype} of {input.shape}.")
    classes_last = input.permute(0, *range(2, input.ndim), 1) if input.ndim > 2 else input
    if target.shape != classes_last.shape[:-1]:
        raise ValueError(
            f"Expected a target of shape {classes_last.shape[:-1]} for logits of {input.shape}, got {target.shape}. "
            "The classes are dimension 1, so flatten (T, B, C) to (T * B, C)."
        )
    C = classes_last.shape[-1]
    targets = checked_ids(target, input, C, ignore_index)
    (losses,) = _CrossEntropy(targets)(classes_last if input.ndim == 2 else classes_last.reshape(len(targets), C))
    return _reduce(losses.reshape(target.shape), reduction, Tensor((targets >= 0).sum(dtype=input.dtype)))


def mse_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """(input - target) ** 2. The shapes must be equal: (N, 1) against (N,) would compare every pair."""
    if input.shape != target.shape:
        raise RuntimeError(f"Expected a target of shape {input.shape}, got {target.shape}.")
    return _reduce((input - target) ** 2, reduction, input.numel())


class CrossEntropyLoss(Module):
    """`cross_entropy` as a module."""

    def __init__(self, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        self.ignore_index, self.reduction = ignore_index, reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(input, target, ignore_index=self.ignore_index, reduction=self.reduction)


class MSELoss(Module):
    """`mse_loss` as a module."""

    def __init__(self, *, reduction: str = "mean") -> None:
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return mse_loss(input, target, reduction=self.reduction)
