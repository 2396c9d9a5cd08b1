"""The ways into the tape: `backward`, `grad`, and `tape` to look at it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from minirnn import autograd
from minirnn.autograd.mode import set_grad_enabled
from minirnn.autograd.operation import tracer
from minirnn.autograd.tape import Entry, Node, reachable, replay

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor

    Tensors = Tensor | Sequence[Tensor]
    Gradients = Tensor | Sequence[Tensor | None] | None


@np.errstate(all="ignore")
def backward(
    tensors: Tensors, grad_tensors: Gradients = None, retain_graph: bool | None = None, create_graph: bool = False
) -> None:
    """Adds to the `.grad` of every leaf that the tensors depend on. If it raises, no `.grad` has changed."""
    with set_grad_enabled(create_graph):
        retain = create_graph if retain_graph is None else retain_graph
        for node, found in replay(_roots(tensors, grad_tensors), None, retain).items():
            owner = node.owner() if node.owner else None
            if owner is None:
                continue
            if owner.grad is None:
                owner.grad = found
            elif create_graph or owner.grad.requires_grad:
                owner.grad = owner.grad + found
            else:
                owner.grad.edit()[...] += found.array


@np.errstate(all="ignore")
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
) -> tuple[Tensor | None, ...]:
    """Returns the gradients of the inputs, and leaves every `.grad` alone.

    >>> import minirnn as mr
    >>> x = mr.tensor(2.0, requires_grad=True)
    >>> (slope,) = mr.autograd.grad(x**3, x, create_graph=True)
    >>> slope.item(), mr.autograd.grad(slope, x)
    (12.0, (tensor(12.),))
    """
    targets = [node_of(x) for x in ([inputs] if isinstance(inputs, autograd.Tensor) else inputs)]
    if not targets:
        raise ValueError("Expected at least one input to differentiate by.")
    with set_grad_enabled(create_graph):
        retain = create_graph if retain_graph is None else retain_graph
        found = replay(_roots(outputs, grad_outputs), set(targets), retain)
    for i, target in enumerate(targets):
        if target not in found and not allow_unused:
            raise RuntimeError(f"Input {i} was not used to compute the outputs. Pass allow_unused=True to get None.")
    return tuple(found.get(target) for target in targets)


def node_of(x: Tensor) -> Node:
    if x.node is None:
        raise RuntimeError("This tensor does not require grad: it comes from no tensor that does, or from no_grad().")
    return x.node


def _roots(outputs: Tensors, grads: Gradients) -> list[tuple[Node, Tensor]]:
    if (watching := tracer.get()) is not None:
        watching.differentiates()
    outputs = [outputs] if isinstance(outputs, autograd.Tensor) else list(outputs)
    grads = [None] * len(outputs) if grads is None else [grads] if isinstance(grads, autograd.Tensor) else grads
    if len(grads) != len(outputs):
        raise RuntimeError(f"Expected a gradient for each of {len(outputs)} outputs, got {len(grads)}.")
    roots = []
    for out, given in zip(outputs, grads, strict=True):
        if given is None and out.numel() != 1:
            raise RuntimeError(f"Expected a scalar, got shape {out.shape}. Reduce it, or pass its gradient.")
        if given is not None and not isinstance(given, autograd.Tensor):
            raise TypeError(f"Expected the gradient to be a tensor, got {type(given).__name__}.")
        if given is not None and (given.shape, given.device) != (out.shape, out.device):
            raise RuntimeError(
                f"Expected a gradient on {out.device} of shape {out.shape}, got {given.shape} on {given.device}."
            )
        roots.append((node_of(out), autograd.Tensor(np.ones_like(out.array)) if given is None else given))
    return roots


class Tape(list[Entry]):
    """Entries in the order they were recorded. Printed, `#` numbers an entry's result and `leaf` a leaf."""

    def __init__(self, root: Node | None) -> None:
        super().__init__(reversed(reachable([root] if root else [])))
        self.root = root  # an entry holds its outputs only weakly

    def __repr__(self) -> str:
        numbers = {entry: i for i, entry in enumerate(self, 1)}
        leaves: dict[Node, int] = {}

        def name(node: Node) -> str:
            if node.entry:
                return f"#{numbers[node.entry]}"
            return f"leaf{leaves.setdefault(node, len(leaves) + 1)}{list(node.shape)}"

        lines = []
        for entry, i in numbers.items():
            sources = ", ".join(name(node) for node in entry.sources if node)
            shapes = ", ".join(str(list(node.shape)) for output in entry.outputs if (node := output()))
            lines.append(f"#{i} = {entry.op.name}({sources}) -> {shapes}")
        return "\n".join(lines)


def tape(tensor: Tensor) -> Tape:
    """The entries that `tensor.backward()` will replay, from the last to the first.

    >>> import minirnn as mr
    >>> w = mr.ones(3, requires_grad=True)
    >>> print(mr.tape((w * w).tanh().sum()))
    #1 = mul(leaf1[3], leaf1[3]) -> [3]
    #2 = tanh(#1) -> [3]
    #3 = sum(#2) -> []
    """
    return Tape(tensor.node)
