"""How a layer shows its insides to `minirnn.record`. While nothing records, it costs one look-up for each call."""

import functools
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from minirnn.autograd.mode import filling_grads, is_grad_enabled
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import Array, CellKind
from minirnn.nn.module import Module
from minirnn.nn.scan.packing import Batch
from minirnn.ops.pointwise import relu, sigmoid, tanh
from minirnn.ops.random import generator

ACTIVATIONS: dict[Any, str] = {sigmoid: "sigmoid", tanh: "tanh", relu: "relu"}
Key = tuple[str, str]  # ("state", "h") or ("gate", "f")
Gradients = dict[Key, list[tuple[int, Array]]]  # pieces to be added up, each with the number of its first row


def on_tape(x: Tensor) -> Tensor:
    """x, or a copy that requires a gradient. Without one, `backward()` would never visit a frozen layer."""
    if x.requires_grad or not is_grad_enabled():
        return x
    return x.detach().requires_grad_().clone()


class Tap(functools.partial[None]):
    """A hook that only looks at a gradient."""


class TapsLast(dict[object, Any]):
    """An entry's hooks. The user may add one later that clips the gradient, and a trace must show what went on."""

    def values(self) -> Any:
        return sorted(super().values(), key=lambda hook: isinstance(hook, Tap))


def tap(x: Tensor, receive: Callable[[Tensor], None]) -> None:
    """Calls `receive` with x's gradient, as it is after every other hook."""
    assert x.entry is not None
    if x.entry.hooks is None:
        x.entry.hooks = TapsLast({receive: Tap(receive)})
    else:  # the handles of the hooks that are there already hold on to this dict
        x.register_hook(Tap(receive))


class Probe:
    """What one layer did in one direction, as pieces of packed rows, each filed under the number of its first row."""

    def __init__(self, x: Tensor, state: Sequence[Tensor], sizes: Array, names: Sequence[str]) -> None:
        self.x, self.initial = x.detach().clone().array, [s.array.copy() for s in state]
        self.sizes, self.names = sizes, names
        self.values: dict[Key, dict[int, Any]] = {}
        self.gradients: Gradients = {}  # from `backward()`
        self.queried: Gradients = {}  # from `autograd.grad`
        self.off_tape: set[Key] = set()  # the watched states that can have no gradient
        self.grad_enabled = is_grad_enabled()
        self.differentiated_twice = False
        self.activations: dict[str, str | None] = {}
        self.random_states: dict[int, Any] = {}  # for the steps that drew random numbers

    def value(self, key: Key, first: int, rows: Array | Callable[[], Array]) -> None:
        """The rows, or a function that works them out if anyone looks."""
        self.values.setdefault(key, {})[first] = rows

    def gradient(self, key: Key, first: int, rows: Array, from_backward: bool | None = None) -> None:
        if from_backward is None:
            from_backward = filling_grads.get()
            self.differentiated_twice |= is_grad_enabled()  # as it is only under create_graph
        gradients = self.gradients if from_backward else self.queried
        gradients.setdefault(key, []).append((first, rows))

    def watch(self, key: Key, first: int, value: Tensor, gradient_of: Tensor) -> None:
        self.value(key, first, value.array.copy())
        if gradient_of.requires_grad:
            tap(gradient_of, lambda grad: self.gradient(key, first, grad.array.copy()))

    def step(self, step: Callable[..., Sequence[Tensor]], first: int, x: Tensor, state: Sequence[Tensor]) -> Any:
        """Runs one step on the tape, and watches its gates and its new state."""
        before = generator.bit_generator.state
        new, gates = with_gates(step, x, [on_tape(s) for s in state])
        if generator.bit_generator.state != before:
            self.random_states[first] = before
        for name, gate in gates.items():
            self.activations[name] = ACTIVATIONS.get(gate.activation)
            self.watch(("gate", name), first, gate.value, gate.pre_activation)
        for name, s in zip(self.names, new, strict=True):
            self.watch(("state", name), first, s, s)
        return new


def show_gates(probe: Probe, cell: CellKind, y: Array, saved: Array | None) -> None:
    """After a kernel's scan. The gates are what it saved anyway, and a plain RNN's one gate is its output."""
    values = {"a": y} if saved is None else _named_columns(saved, cell.saves)
    probe.value(("state", "h"), 0, y)
    for name, activation in cell.gates.items():
        probe.value(("gate", name), 0, values[name])
        probe.activations[name] = activation
    if "c" in cell.states:
        probe.value(("state", "c"), 0, lambda: values["f"] * values["c_prev"] + values["i"] * values["g"])


def show_gradients(probe: Probe, cell: CellKind, first: int, dxw: Array, dh: Array | None, dc: Array | None) -> None:
    for name, columns in _named_columns(dxw, list(cell.gates)).items():
        probe.gradient(("gate", name), first, columns)
    for name, total in ("h", dh), ("c", dc):
        if total is not None:
            probe.gradient(("state", name), first, total)


def _named_columns(matrix: Array, names: Sequence[str]) -> dict[str, Array]:
    H = matrix.shape[1] // len(names)
    return {name: matrix[:, i * H : (i + 1) * H] for i, name in enumerate(names)}


class Gate(NamedTuple):
    name: str
    activation: Callable[[Tensor], Tensor]
    pre_activation: Tensor
    value: Tensor


def with_gates(step: Callable[..., Any], x: Tensor, state: Sequence[Tensor]) -> tuple[Any, dict[str, Gate]]:
    """Runs one step. Returns the new state, and the gates that it named which have a row for each sequence."""
    seen, gates = list[Gate](), {}
    token = open_step.set(seen)
    try:
        new = step(x, state)
    finally:
        open_step.reset(token)
    # A state that is passed on as it is would be one tensor for several steps, with one gradient for them all.
    old = set(map(id, state))
    new = [s.clone() if id(s) in old else s for s in new]
    for i, gate in enumerate(seen):
        if gate.value.shape[:-1] == gate.pre_activation.shape[:-1] == (len(x),):
            repeats = sum(other.name == gate.name for other in seen[:i])  # a cell may be made of cells
            gates[f"{gate.name}{repeats + 1}" if repeats else gate.name] = gate
    return new, gates


class Call(NamedTuple):
    """One call of a module: a probe for each layer and direction, and where their rows lie in the batch."""

    module: Module
    batch: Batch
    directions: Sequence[bool]
    probes: list[Probe]

    def report(self, given: Any, returned: Any) -> None:
        for observer in observers.get():
            if observer.watches(self.module):
                observer.add(self, given, returned)


class Observer(Protocol):
    def watches(self, module: Module) -> bool: ...
    def add(self, call: Call, given_state: Any, returned_state: Any) -> None: ...


observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())
open_step: ContextVar[list[Gate] | None] = ContextVar("open_step", default=None)


def is_watched(module: Module) -> bool:
    """A module inside a cell is part of that cell's step, and has no run of its own."""
    return bool(observers.get()) and open_step.get() is None and any(o.watches(module) for o in observers.get())
