"""`record`, and the `Trace` that it fills."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from minirnn.autograd.tensor import Tensor
from minirnn.nn.module import Module
from minirnn.nn.observing import Call, observers
from minirnn.trace.run import Run
from minirnn.trace.snapshots import fingerprint, snapshot


class Trace:
    """What a model's recurrent layers, cells and TCNs did. `trace[layer]` or `trace["name"]` is a layer's last run."""

    def __init__(self, model: Module) -> None:
        self._names = {module: name for name, module in model.named_modules()}
        self._runs: dict[Module, list[Run]] = {}
        self._snapshots: dict[Module, tuple[list[Any], Module]] = {}
        self._open_ends: dict[tuple[Any, ...], tuple[list[weakref.ref[Tensor]], Run]] = {}

    def watches(self, module: Module) -> bool:
        return module in self._names

    def add(self, call: Call, given_state: Any, returned_state: Any) -> None:
        """A call goes on a run only if its state is the very tensors that the run's last call returned, unedited."""
        module, now = call.module, fingerprint(call.module)
        if module not in self._snapshots or self._snapshots[module][0] != now:
            self._snapshots[module] = now, snapshot(module)
        references, run = self._open_ends.pop(_identity(module, given_state), ([], None))
        if run is None or any(reference() is None for reference in references):  # an id can be used again
            run = Run(self._names[module] or type(module).__name__)
            self._runs.setdefault(module, []).append(run)
        run.extend(call._replace(module=self._snapshots[module][1]))
        if returned_state is not None:
            self._open_ends[_identity(module, returned_state)] = [weakref.ref(s) for s in _parts(returned_state)], run

    def runs(self, layer: Module | str) -> list[Run]:
        """All of a layer's runs, oldest first. A run is one call, or calls that passed a state along."""
        for module, runs in self._runs.items():
            if layer is module or layer == self._names[module]:
                return list(runs)
        wanted = repr(layer) if isinstance(layer, str) else f"this {type(layer).__name__}"
        raise KeyError(f"The trace has no run of {wanted}. It has: {self.keys()}.")

    def __getitem__(self, layer: Module | str) -> Run:
        return self.runs(layer)[-1]

    def keys(self) -> list[str]:
        """The names of the layers that ran. The model itself is ""."""
        return [self._names[module] for module in self._runs]

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __repr__(self) -> str:
        from minirnn.trace.summary import summary  # which analyses traces, and so comes after this module

        return "\n".join(summary(self[name], len(self.runs(name))) for name in self) or "No recurrent layer has run."


def _parts(state: Any) -> list[Any]:
    return list(state) if isinstance(state, tuple | list) else [state]


def _identity(module: Module, state: Any) -> tuple[Any, ...]:
    return module, *(None if s is None else (id(s), s.buffer.version) for s in _parts(state))


@contextmanager
def record(model: Module) -> Iterator[Trace]:
    """Records every state and gate in the model's recurrent layers, and their total gradients once `backward()` runs.

    >>> import minirnn as mr
    >>> lstm = mr.nn.LSTM(3, 5)
    >>> with mr.record(lstm) as trace:
    ...     lstm(mr.randn(20, 2, 3))[0][-1].sum().backward()
    >>> trace[lstm].gates["f"].shape, trace[lstm].dc.shape
    ((1, 20, 2, 5), (1, 20, 2, 5))
    """
    if not isinstance(model, Module):
        raise TypeError(f"Expected a Module, got {type(model).__name__}. nn.ModuleList can hold several.")
    trace = Trace(model)
    token = observers.set((*observers.get(), trace))
    try:
        yield trace
    finally:
        observers.reset(token)


def as_run(trace: Trace | Run) -> Run:
    """Analyses take a run, or a trace in which only one layer ran."""
    if isinstance(trace, Run):
        return trace
    if len(names := trace.keys()) != 1:
        raise ValueError(f"Expected a trace of one layer, got one of {names}. Choose with trace[name].")
    return trace[names[0]]
