"""A trace's own copy of a module, so that a later optimiser step cannot change what the analyses find."""

from collections.abc import Callable
from typing import Any

from minirnn.autograd.tensor import Tensor
from minirnn.nn.module import Module, Parameter

KINDS = (Tensor, Module)


def snapshot(module: Module, convert: Callable[[Tensor], Tensor] = Tensor.clone) -> Module:
    """A copy with each tensor converted, off the tape. It is several times quicker than deepcopy, and has no grads."""
    copies: dict[int, Any] = {}  # what was tied stays tied

    def copied(value: Any) -> Any:
        if id(value) not in copies and isinstance(value, Tensor):
            tensor = convert(value.detach())
            copies[id(value)] = Parameter(tensor, requires_grad=False) if isinstance(value, Parameter) else tensor
        elif id(value) not in copies:
            copies[id(value)] = object.__new__(type(value))
            vars(copies[id(value)]).update(
                {n: copied(x) if isinstance(x, KINDS) else x for n, x in vars(value).items()}
            )
        return copies[id(value)]

    result: Module = copied(module)
    return result


def exact_copy(module: Module) -> Module:
    """In float64 on the CPU, for an analysis to run."""
    return snapshot(module, lambda x: x.cpu().double() if x.is_floating_point() else x.cpu())


def fingerprint(module: Module) -> list[Any]:
    """Equal for as long as a snapshot stays true, so that a loop over a cell copies its weights once."""
    marks: list[Any] = []
    for value in vars(module).values():
        if isinstance(value, Tensor):
            marks.append((value.buffer, value.buffer.version))
        elif isinstance(value, Module):
            marks.append(fingerprint(value))
        elif isinstance(value, (int, float, str)):
            marks.append(value)
    return marks
