"""`apply`, through which every operation passes, and `Op`: a forward function with a derivative for each input."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from minirnn import autograd
from minirnn.autograd.mode import is_grad_enabled
from minirnn.autograd.saved import Saved
from minirnn.autograd.tape import Entry, Node

if TYPE_CHECKING:
    from minirnn.autograd.gradient import Gradient
    from minirnn.autograd.tensor import Tensor


tracer: ContextVar[Any] = ContextVar("tracer", default=None)  # set by minirnn.fuse while it traces a cell


class Operation:
    """What the tape asks of an operation."""

    name: str
    differentiable = True
    keeps_no_grads = True  # it holds on to nothing that backward() returns, so the tape may reuse that memory
    edits_grad = False  # its backward() works in place, and must be given a gradient that nothing else uses

    def forward(self, inputs: Sequence[Any], needed: Sequence[Node | None]) -> Sequence[Tensor]:
        raise NotImplementedError

    def save(self, inputs: Sequence[Any], outputs: Sequence[Tensor], needed: Sequence[Node | None]) -> list[Any]:
        raise NotImplementedError

    def backward(self, saved: list[Any], grads: list[Tensor | None], needed: list[bool]) -> Sequence[Gradient | None]:
        raise NotImplementedError


@np.errstate(all="ignore")  # an overflow gives inf and log(-1) gives nan, with no warning
def apply(op: Operation, inputs: Sequence[Any]) -> Sequence[Tensor]:
    """Runs an operation, and appends it to the tape if any input requires a gradient."""
    if (watching := tracer.get()) is not None and not watching.is_busy:
        traced: Sequence[Tensor] = watching.apply(op, inputs)
        return traced
    recording = op.differentiable and is_grad_enabled()
    sources = [x.node if recording and isinstance(x, autograd.Tensor) else None for x in inputs]
    outputs = op.forward(inputs, sources)
    if any(sources):
        entry = Entry(op, sources)
        for out in outputs:
            node = Node(entry, out.array.shape, out.array.dtype)
            entry.outputs.append(weakref.ref(node))
            out.node = node if node.dtype.kind == "f" else None
        entry.saved = op.save(inputs, outputs, sources)
    return outputs


class Op(Operation):
    """`forward` works on arrays. Each rule gives one input's gradient as `rule(grad, out, *inputs)`, on tensors.

    The tape keeps only the tensors that a needed rule reads. A rule says that it does not read one by starting the
    parameter's name with an underscore, and may then use its `.shape` and nothing more.
    """

    def __init__(self, name: str, forward: Callable[..., Any], *rules: Callable[..., Gradient], view: bool = False):
        self.name, self.function, self.rules, self.view = name, forward, rules, view
        self.differentiable = bool(rules)
        self.reads = [_parameters_read(rule) for rule in rules]

    def __call__(self, *inputs: Any) -> Tensor:
        return apply(self, inputs)[0]

    def forward(self, inputs: Sequence[Any], needed: Sequence[Node | None]) -> Sequence[Tensor]:
        try:
            out = autograd.Tensor(self.function(*[x.array if isinstance(x, autograd.Tensor) else x for x in inputs]))
        except IndexError:
            raise
        except ValueError as error:  # shapes that do not fit: PyTorch's type for that
            raise RuntimeError(f"{self.name}: {error}") from None
        if self.view and np.may_share_memory(out.array, inputs[0].array):
            out.become_view_of(inputs[0])
        return (out,)

    def save(self, inputs: Sequence[Any], outputs: Sequence[Tensor], needed: Sequence[Node | None]) -> list[Any]:
        read = {i for reads, need in zip(self.reads, needed, strict=False) if need for i in reads}
        saved: list[Any] = [Saved(outputs[0], output=0) if 0 in read else None]
        for i, x in enumerate(inputs, 1):
            saved.append(x if not isinstance(x, autograd.Tensor) else Saved(x) if i in read else x.node)
        return saved

    def backward(self, saved: list[Any], grads: list[Tensor | None], needed: list[bool]) -> Sequence[Gradient | None]:
        return [self.rules[i](grads[0], *saved) if need else None for i, need in enumerate(needed)]


def _parameters_read(rule: Callable[..., Gradient]) -> list[int]:
    """Positions among (out, *inputs)."""
    names = rule.__code__.co_varnames[1 : rule.__code__.co_argcount]
    return [i for i, name in enumerate(names) if not name.startswith("_")]
