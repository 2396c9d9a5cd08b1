"""`Module` and `Parameter`. A module's parameters and children are just its attributes."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from minirnn.autograd.dtypes import float32, float64, parse_targets
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import DType


class Parameter(Tensor):
    """A tensor that a module learns."""

    __slots__ = ()

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(data.array if isinstance(data, Tensor) else data, requires_grad)
        if isinstance(data, Tensor):
            self.buffer = data.buffer


class Mismatch(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


class Module:
    """A layer or a model. Give it parameters and other modules as attributes, and define `forward`."""

    training = True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(f"Expected a Parameter for {name!r}, got {type(value).__name__}: it would not be trained.")
        if name in vars(self).get("_computed", ()):
            raise TypeError(f"{name!r} is computed from other parameters, so assign to those.")
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        """Reached only for a missing attribute. One such as a normalised weight is computed on every read."""
        if name not in vars(self).get("_computed", ()):
            return super().__getattribute__(name)
        return self._computed[name](self)

    # ---- Walking the tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return ((name, value) for name, value in vars(self).items() if isinstance(value, Module))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def _walk(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """Every module under every name that it has, each name with a trailing dot."""
        yield prefix, self
        for name, child in self.named_children():
            yield from child._walk(f"{prefix}{name}.")

    def _named_tensors(self) -> Iterator[tuple[str, Parameter]]:
        for prefix, module in self._walk():
            yield from ((prefix + name, value) for name, value in vars(module).items() if isinstance(value, Parameter))

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        return _once((prefix.removesuffix("."), module) for prefix, module in self._walk())

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """A tied parameter comes once, under its first name."""
        return _once(self._named_tensors())

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def apply(self, function: Callable[[Module], object]) -> Self:
        """Calls the function on every module, children first."""
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    # ---- Changing all of it

    def train(self, mode: bool = True) -> Self:
        """Turns dropout on or off, here and in every child."""
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            parameter.grad = None if set_to_none or parameter.grad is None else parameter.grad.detach().zero_()

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def to(self, *targets: Any, dtype: DType | None = None, device: str | None = None) -> Self:
        """Converts or moves the parameters in place, so that an optimiser which holds them keeps working."""
        dtype, device = parse_targets(*targets, dtype, device)
        if dtype is not None and dtype.kind != "f":
            raise TypeError(f"Expected float32 or float64 for a module, got {dtype}.")
        for parameter in self.parameters():
            parameter.data = parameter.data.to(device, dtype if parameter.is_floating_point() else None)
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self) -> Self:
        return self.to("cuda")

    def float(self) -> Self:
        return self.to(float32)

    def double(self) -> Self:
        return self.to(float64)

    # ---- Saving and loading

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters by name, in their own memory: `copy.deepcopy` it to keep a snapshot."""
        return {name: parameter.detach() for name, parameter in self._named_tensors()}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Mismatch:
        """Copies in tensors or NumPy arrays. If anything does not match, it lists all of it and changes nothing."""
        own = self.state_dict()
        mismatch = Mismatch([n for n in own if n not in state_dict], [n for n in state_dict if n not in own])
        arrays = {name: np.asarray(state_dict[name]).astype(own[name].dtype) for name in own if name in state_dict}
        problems = [
            f"{name} should have shape {own[name].shape}, not {array.shape}"
            for name, array in arrays.items()
            if array.shape != own[name].shape
        ]
        if strict:
            problems += [f"{name} is missing" for name in mismatch.missing_keys]
            problems += [f"{name!r} is unexpected" for name in mismatch.unexpected_keys]
        if problems:
            raise RuntimeError(f"Cannot load this state_dict into {type(self).__name__}: {'; '.join(problems)}.")
        for name, array in arrays.items():
            own[name].copy_(Tensor(array))
        return mismatch

    # ---- Printing

    def extra_repr(self) -> str:
        """The settings to show between the brackets."""
        return ""

    def __repr__(self) -> str:
        children = [f"({name}): {child!r}" for name, child in self.named_children()]
        if not children:
            return f"{type(self).__name__}({self.extra_repr()})"
        lines = "\n".join(filter(None, [self.extra_repr(), *children]))
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')}\n)"

    def _describe(self, *always: str, **defaults: Any) -> str:
        """For extra_repr: some attributes' values, and then those that are not at their defaults."""
        values = {name: getattr(self, name) for name in defaults}
        if "bias" in values:
            values["bias"] = values["bias"] is not None and values["bias"] is not False
        changed = [f"{name}={value!r}" for name, value in values.items() if value != defaults[name]]
        return ", ".join([*(repr(getattr(self, name)) for name in always), *changed])


def _once(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, value in named:
        if id(value) not in seen:
            seen.add(id(value))
            yield name, value


def check_sizes(least: int = 1, **sizes: Any) -> None:
    """For constructors: each size is an integer, and not too small."""
    for name, size in sizes.items():
        if isinstance(size, bool) or not isinstance(size, int | np.integer):
            raise TypeError(f"Expected {name} to be an integer, got {size!r}.")
        if size < least:
            raise ValueError(f"Expected {name} to be at least {least}, got {size}.")
