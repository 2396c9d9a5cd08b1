"""What every optimiser shares: groups of parameters with their settings, and some state for each parameter."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from minirnn.autograd.mode import enable_grad
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.devices import device_of, move
from minirnn.kernels.interface import Array

Parameters = Iterable[Tensor] | Iterable[dict[str, Any]]


class Optimizer:
    """A subclass defines `update`. A setting may be changed between steps: `param_groups[0]["lr"] = 1e-4`."""

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("Expected an iterable of tensors, such as model.parameters(), got one tensor.")
        given: list[Any] = list(params)
        if not given:
            raise ValueError("Expected some parameters to optimise, got none.")
        self.defaults = defaults
        self.param_groups: list[dict[str, Any]] = []
        self.state: dict[Tensor, dict[str, Any]] = {}
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def add_param_group(self, group: dict[str, Any]) -> None:
        """Adds parameters with settings of their own: {"params": ..., "lr": ...}."""
        params = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        if not all(isinstance(p, Tensor) and p.is_leaf for p in params):
            raise ValueError("Expected leaf tensors, such as a module's parameters: no other has a .grad to follow.")
        params = list(dict.fromkeys(params))  # a tied parameter takes one step
        if any(not set(params).isdisjoint(other["params"]) for other in self.param_groups):
            raise ValueError("Expected each parameter to be in one group only.")
        group = self.defaults | group | {"params": params}
        for name in self.defaults:
            values, fraction = np.asarray(group[name]), name in ("betas", "alpha")
            if not (values >= 0).all() or (fraction and not (values < 1).all()):
                raise ValueError(f"Expected {name} to be at least 0{' and below 1' * fraction}, got {group[name]}.")
        self.param_groups.append(group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the gradients, which `backward()` would otherwise add to."""
        for group in self.param_groups:
            for p in group["params"]:
                p.grad = None if set_to_none or p.grad is None else p.grad.detach().zero_()

    @np.errstate(all="ignore")
    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Updates every parameter that has a gradient."""
        with enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    self.update(p.edit(), p.grad.array, self.state.setdefault(p, {}), group)
        return loss

    def update(self, p: Array, grad: Array, state: dict[str, Any], group: dict[str, Any]) -> None:
        """Changes p in place. The state starts empty."""
        raise NotImplementedError


def running(state: dict[str, Any], name: str, p: Array) -> Array:
    """An array of the state that starts at zero, and follows the parameter if `.to()` has converted or moved it."""
    array: Array = move(state[name], device_of(p)).astype(p.dtype, copy=False) if name in state else np.zeros_like(p)
    state[name] = array
    return array
