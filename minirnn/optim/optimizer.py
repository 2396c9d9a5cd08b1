"""What every optimiser shares: groups of parameters with their settings, and some state for each parameter."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from minirnn.arguments import check_flags
from minirnn.autograd.mode import enable_grad
from minirnn.autograd.tape import wrap
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.devices import device_of, move
from minirnn.kernels.interface import Array
from minirnn.ops.creation import as_tensor

Group = dict[str, Any]  # "params", and the settings that they share
State = dict[str, Any]  # what an optimiser remembers about one parameter
Parameters = Iterable[Tensor] | Iterable[Group]

# The settings of the optimisers here and in PyTorch. Any other key of a group is the user's own, such as a name.
AT_LEAST_ZERO = {"lr", "momentum", "dampening", "weight_decay", "eps", "lr_decay", "initial_accumulator_value"}
FRACTIONS = {"betas", "alpha", "rho"}
FLAGS = {"nesterov", "amsgrad", "centered", "decoupled_weight_decay", "maximize", "differentiable"}


class Optimizer:
    """The base of the optimisers, which change parameters so as to lower a loss. A subclass defines `update`.

    A setting may be changed between steps: `optimizer.param_groups[0]["lr"] = 1e-4`.

    Parameters
    ----------
    params : iterable of tensors, or of dicts
        What to train: usually `model.parameters()`. A dict is a group with settings of its own, such as
        `{"params": layer.parameters(), "lr": 0.01}`.
    defaults : dict
        The settings for any group that does not give its own.
    """

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("Expected an iterable of tensors, such as model.parameters(), got one tensor.")
        given: list[Any] = list(params)
        if not given:
            raise ValueError("Expected some parameters to optimise, got none.")
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[Tensor, State] = defaultdict(dict)
        groups = given if isinstance(given[0], dict) else [{"params": given}]
        for group in groups:
            self.add_param_group(group)

    def add_param_group(self, group: Group) -> None:
        """Adds more parameters to train.

        Parameters
        ----------
        group : dict
            The tensors under "params", and any settings of their own, such as "lr".
        """
        params = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        if not all(isinstance(p, Tensor) and p.is_leaf for p in params):
            raise ValueError("Expected leaf tensors, such as a module's parameters: no other has a .grad to follow.")
        params = list(dict.fromkeys(params))  # a tied parameter takes one step
        if not set(params).isdisjoint(self._parameters()):
            raise ValueError("Expected each parameter to be in one group only.")
        self.param_groups.append(self._checked(self.defaults | group | {"params": params}))

    def _checked(self, group: Group) -> Group:
        """Refuses a setting that is out of range, or that this optimiser would ignore."""
        for name in group.keys() & (AT_LEAST_ZERO | FRACTIONS | FLAGS):
            values = np.asarray(group[name])
            if name in FLAGS:
                check_flags(**{name: group[name]})
            if name not in self.defaults and values.any():
                raise NotImplementedError(f"{type(self).__name__} has no {name}. It has {', '.join(self.defaults)}.")
            if not (values >= 0).all():
                raise ValueError(f"Expected {name} to be at least 0, got {group[name]}.")
            if name in FRACTIONS and not (values < 1).all():
                raise ValueError(f"Expected {name} to be at least 0 and below 1, got {group[name]}.")
        return group

    def _parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the gradients, which `backward()` would otherwise add to.

        Parameters
        ----------
        set_to_none : bool
            Whether each `.grad` becomes None. If not, it is filled with zeros.
        """
        check_flags(set_to_none=set_to_none)
        for p in self._parameters():
            p.grad = None if set_to_none or p.grad is None else p.grad.detach().zero_()

    @np.errstate(all="ignore")
    def step(self, closure: Callable[[], Tensor] | None = None) -> Tensor | None:
        """Updates every parameter that has a gradient.

        Parameters
        ----------
        closure : function, optional
            Called first, to compute the loss and its gradients.

        Returns
        -------
        Tensor or None
            What the closure returned.
        """
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        for group in self.param_groups:
            self._update_group(group)
        return loss

    def _update_group(self, group: Group) -> None:
        for p, grad, state in self._to_update(group):
            self.update(p, grad, state, group)

    def _to_update(self, group: Group) -> Iterator[tuple[Array, Array, State]]:
        maximize = group.get("maximize")
        for p in group["params"]:
            grad = p.grad
            if grad is not None:
                yield p.edit(), -grad.array if maximize else grad.array, self.state[p]

    def update(self, p: Array, grad: Array, state: State, group: Group) -> None:
        """One step for one parameter.

        Parameters
        ----------
        p : array
            The parameter's values, to be changed in place.
        grad : array, shaped as p
            Its gradient, to be left as it is.
        state : dict
            What to remember about this parameter until the next step. It starts empty.
        group : dict
            The settings, such as "lr".
        """
        raise NotImplementedError(f"{type(self).__name__} must define update or step.")

    def state_dict(self) -> dict[str, Any]:
        """The settings and the state, to save with `minirnn.save` so that training can resume.

        Returns
        -------
        dict
            "state" and "param_groups", with each parameter named by its position.
        """
        number = {p: i for i, p in enumerate(self._parameters())}
        return {
            "state": {number[p]: {name: _saved(x) for name, x in state.items()} for p, state in self.state.items()},
            "param_groups": [group | {"params": [number[p] for p in group["params"]]} for group in self.param_groups],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copies in saved settings and state. If they do not fit, nothing changes.

        Parameters
        ----------
        state_dict : dict
            What `state_dict()` returned, here or in PyTorch.
        """
        saved, own = state_dict["param_groups"], self.param_groups
        saved_sizes = [len(group["params"]) for group in saved]
        own_sizes = [len(group["params"]) for group in own]
        if saved_sizes != own_sizes:
            raise ValueError(f"Expected {type(self).__name__}'s groups of {own_sizes} parameters, got {saved_sizes}.")
        missing = sorted({name for group in saved for name in self.defaults.keys() - group.keys() - FLAGS})
        if missing:
            raise ValueError(f"Expected {type(self).__name__}'s state, got one with no {', '.join(missing)}.")
        numbers = [i for group in saved for i in group["params"]]
        parameters = dict(zip(numbers, self._parameters(), strict=True))
        state: dict[Tensor, State] = defaultdict(dict)
        for i, values in state_dict["state"].items():
            p = parameters[i]
            state[p] = {name: self._loaded(name, x, p) for name, x in values.items() if x is not None}
        groups = [self.defaults | new | {"params": old["params"]} for old, new in zip(own, saved, strict=True)]
        self.param_groups, self.state = [self._checked(group) for group in groups], state

    def _loaded(self, name: str, value: Any, p: Tensor) -> Any:
        """A copy of one entry of a parameter's state, in the form that this optimiser works on."""
        if name == "step":
            return int(value)
        if not hasattr(value, "dtype"):
            return value
        if np.shape(value) != p.shape:
            raise ValueError(f"Expected {name} of shape {p.shape}, as its parameter is, got {np.shape(value)}.")
        array = np.asarray(value).astype(p.dtype)
        works_on_tensors = type(self).update is Optimizer.update  # it defines `step`, as one for PyTorch does
        return as_tensor(array, device=p.device) if works_on_tensors else array

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={self.param_groups[0][name]!r}" for name in self.defaults)
        return f"{type(self).__name__}({settings})"


def _saved(value: Any) -> Any:
    """An array as a tensor, on its own device."""
    is_array = hasattr(value, "dtype") and not isinstance(value, Tensor | np.generic)
    return wrap(value) if is_array else value


def running(state: State, name: str, p: Array, start: float = 0) -> Array:
    """An array of the state, shaped as p. It follows the parameter if `.to()` has converted or moved it."""
    array: Array | None = state.get(name)
    if array is None:
        array = state[name] = np.full_like(p, start)
    elif array.dtype != p.dtype or type(array) is not type(p):
        array = state[name] = move(array, device_of(p)).astype(p.dtype)
    return array
