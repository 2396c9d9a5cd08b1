"""Watches `apply` while one step runs, and builds its graph.

A tensor is *traced* if it comes from x or the state. Anything else is a constant of the step: an operation on
constants alone just runs, on the real tape, and so parameters that are computed from others get their gradients.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, Self, cast

import numpy as np

from minirnn.autograd.dtypes import boolean
from minirnn.autograd.mode import current_watcher, is_grad_enabled, set_grad_enabled
from minirnn.autograd.tape import Entry, MultiOp, Op, apply, apply_multi, wrap
from minirnn.autograd.tensor import Tensor
from minirnn.fuse.graph import Graph, StepGraph, Traced, Unfusable, Weight
from minirnn.kernels.interface import DType
from minirnn.ops.choosing import clamp_by_parts, maximum, where
from minirnn.ops.editing import WHOLE
from minirnn.ops.indexing import Index
from minirnn.ops.joining import Cat, Split, cat
from minirnn.ops.random import stream

ARITHMETIC = {"add", "sub", "mul", "div", "pow", "maximum", "where", "rectify", "neg", "abs", "sign", "sqrt"}
ARITHMETIC |= {"exp", "log", "sin", "cos", "tanh", "sigmoid", "softplus", "relu"}
LOGIC = {"lt", "le", "gt", "ge", "eq", "ne", "and", "or", "not", "isnan"}
MIXES_ROWS = "mixes the rows of a batch, or gives them more than one dimension"
READS_A_VALUE = "reads a tensor's value, or computes with NaN"  # x and the state are NaN here

Gates = dict[str, tuple[Tensor, Tensor]]  # by name: the pre-activation and the value
NamingStep = Callable[[Tensor, Sequence[Tensor]], tuple[Sequence[Tensor], Gates]]  # gives the new state and its gates

# Operations that are traced as others. For a power, the key is the exponent.
REWRITES: dict[float | str, Callable[..., Tensor]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    0.5: lambda x: x.sqrt(),
    -0.5: lambda x: 1 / x.sqrt(),
    -1: lambda x: 1 / x,
    "minimum": lambda a, b: -maximum(-a, -b),
    "clamp": clamp_by_parts,
    "leak": lambda x, test, slope: where(test > 0, x, slope * x),
    "isfinite": lambda x: x - x == 0,
    "softmax": lambda x, dim: x.log_softmax(dim).exp(),
    "log_softmax": lambda x, dim: _log_softmax(x - x.detach().amax(dim, keepdim=True), dim),
}


def _log_softmax(shifted: Tensor, dim: int) -> Tensor:
    """The largest value has been taken off first. In x - logsumexp(x), a large one would swallow the logarithm."""
    return shifted - shifted.exp().sum(dim, keepdim=True).log()


TRACED = Op("traced", np.copy)


def _as_if_recorded(x: Tensor) -> None:
    """So that `requires_grad`, `detach` and edits in place behave as they would on the tape."""
    if x.array.dtype.kind == "f" and is_grad_enabled():
        x.entry = Entry(TRACED, (), (), {}, x.array)


class Watcher:
    """What `apply` hands each operation to, while a step runs."""

    is_busy = False
    refusal: Unfusable | None = None

    def apply(self, op: Op, inputs: Sequence[Any]) -> Sequence[Tensor]:
        raise NotImplementedError

    def read(self, tensor: Tensor) -> None:
        """Python is about to look at this tensor's values."""
        raise NotImplementedError

    def differentiates(self) -> None:
        """A backward pass is about to start."""
        raise NotImplementedError

    def refuse(self, cause: str) -> Unfusable:
        self.refusal = Unfusable(cause)
        return self.refusal

    @contextmanager
    def watching(self) -> Iterator[None]:
        token = current_watcher.set(self)
        try:
            yield
        finally:
            current_watcher.reset(token)
        if self.refusal:  # which the cell caught
            raise self.refusal

    def watch(self, step: NamingStep, given: list[Tensor]) -> tuple[Sequence[Tensor], Gates]:
        """Runs the step, and uses up no random number."""
        token = stream.set(cast(np.random.Generator, NoRandomNumbers(self)))
        try:
            with self.watching():
                return step(given[0], given[1:])
        finally:
            stream.reset(token)

    def run(self, op: Op, inputs: Sequence[Any]) -> Sequence[Tensor]:
        self.is_busy = True
        try:
            return apply_multi(op, inputs) if isinstance(op, MultiOp) else [apply(op, *inputs)]
        finally:
            self.is_busy = False

    @staticmethod
    def is_hooked(tensors: list[Tensor]) -> bool:
        return any(x.entry.hooks or x.entry.receiver for x in tensors if x.entry and not x.is_leaf)


class NoRandomNumbers:
    """Stands in for the random generator while a step is watched, so that a draw is stopped before it is made."""

    def __init__(self, watcher: Watcher) -> None:
        self.watcher = watcher

    def __getattr__(self, name: str) -> NoReturn:
        raise self.watcher.refuse("draws random numbers other than by dropout on x or the state")


class Tracer(Watcher):
    def __init__(self, graph: Graph, constants: list[Tensor], dtype: DType, is_forward: bool = True) -> None:
        self.graph = graph
        self.constants = constants
        self.dtype = dtype
        self.is_forward = is_forward  # or else it is watching the tape's backward pass
        self.traced: dict[int, tuple[int, Tensor]] = {}  # by the id of the array, which `detach` and the tape share
        self.transposes: dict[int, tuple[Tensor, Tensor]] = {}  # (w.T, w) for a constant, by the id of w.T
        self.masks = 0  # how many so far
        self.given: list[Tensor] = []  # x and the state

    @classmethod
    def starting(cls, B: int, widths: Sequence[int], dtype: DType) -> Self:
        """x and the state are NaN, so that a value which slips out unseen cannot pass for a constant."""
        self = cls(Graph(merges=False), [], dtype)
        for i, width in enumerate(widths):
            tensor = wrap(np.full((B, width), np.nan, dtype))
            _as_if_recorded(tensor)
            self.given.append(tensor)
            n = self.graph.add("x", (), width) if i == 0 else self.graph.add("state", (), width, i - 1)
            self.bind(tensor, n)
        return self

    def finish(self, new: Sequence[Tensor], gates: Gates) -> Traced:
        if self.is_hooked([x for _, x in self.traced.values()] + self.constants):
            raise Unfusable("uses a hook or retain_grad")
        if not all(self.is_traced(s) and s.dtype == self.dtype for s in new):
            raise Unfusable("returns a state that does not follow from x and the old state")
        traced = {name: pair for name, pair in gates.items() if all(map(self.is_traced, pair))}
        named = tuple((name, self.operand(before), self.operand(after)) for name, (before, after) in traced.items())
        states = tuple(map(self.operand, new))
        return Traced(StepGraph(tuple(self.graph), states, named).simplified(), self.constants, self.dtype)

    def differentiates(self) -> None:
        if self.is_forward:
            raise self.refuse("takes a gradient inside its step")

    def bind(self, tensor: Tensor, n: int) -> None:
        self.traced[id(tensor.array)] = n, tensor

    def is_traced(self, value: object) -> bool:
        return isinstance(value, Tensor) and id(value.array) in self.traced

    def read(self, tensor: Tensor) -> None:
        if self.is_traced(tensor):
            raise self.refuse("reads a tensor's value")

    def apply(self, op: Op, inputs: Sequence[Any]) -> Sequence[Tensor]:
        name = op.name
        traced = [x for x in inputs if self.is_traced(x)]
        if name == "assign":
            return self.assign(op, *inputs)
        if not traced:
            outputs = self.run(op, inputs)
            if name == "permute" and tuple(inputs[1]) == (1, 0) and is_grad_enabled():
                self.transposes[id(outputs[0])] = outputs[0], inputs[0]
            return outputs
        if isinstance(op, Split):
            return [inputs[0][piece.basic] for piece in op.pieces]
        if isinstance(op, Cat) and op.stacks:
            return [cat([x.unsqueeze(op.axis) for x in inputs], op.axis)]
        if isinstance(op, MultiOp):
            raise self.refuse(f"uses {name}, a function whose insides cannot be traced")
        if name == "pow" and type(inputs[1]) in (int, float) and inputs[1] in REWRITES:
            return [REWRITES[inputs[1]](inputs[0])[...]]
        if name in REWRITES:
            return [REWRITES[name](*inputs)]
        # The step itself needs no tape, only each result's shape. A mask is drawn later, for each step in turn.
        with set_grad_enabled(False):
            out = wrap(np.ones_like(inputs[0].array)) if name == "dropout_mask" else self.run(op, inputs)[0]
        out.view_of = None  # `assign` decides which edits can be traced
        if op.differentiable and any(isinstance(x, Tensor) and x.entry for x in inputs):
            _as_if_recorded(out)
        self.bind(out, self.node_for(op, inputs, traced, out))
        return [out]

    def assign(self, op: Op, values: Tensor, target: Tensor, index: Index) -> Sequence[Tensor]:
        """`y += z` is a new value under an old name, as long as nothing else can see y's memory."""
        is_result = self.is_traced(target) and self.traced[id(target.array)][1] is target
        sharers = [x for _, x in self.traced.values() if x.buffer is target.buffer]
        is_own = is_result and len(sharers) == 1 and all(target is not x for x in self.given)
        is_whole = index == WHOLE and self.is_traced(values)
        if not (is_own and is_whole and values.layout == target.layout):
            raise self.refuse("edits a tensor in place")
        if target.requires_grad and not is_grad_enabled():
            raise self.refuse("edits a tensor in place")
        n = self.operand(values)
        outputs = self.run(op, (values, target, index))
        self.bind(target, n)
        return outputs

    def operand(self, value: Tensor | float, rows: int = 1) -> int:
        """The node for a traced tensor, a constant or a number."""
        if isinstance(value, Tensor) and id(value.array) in self.traced:
            n, first_seen = self.traced[id(value.array)]
            passes_gradient = value.entry and is_grad_enabled()
            if self.is_forward and first_seen.entry and not passes_gradient:
                return self.graph.add("detach", (n,), self.graph[n].width)
            return n
        if isinstance(value, Tensor) and (value.ndim or value.requires_grad):
            if value.ndim == 2 and len(value) == rows > 1:
                if value.requires_grad or (value.array != value.array[0]).any():
                    raise self.refuse(
                        "uses a tensor with a row for each sequence that comes from neither x nor the state"
                    )
                value = wrap(value.array[:1])
            return self.graph.add("constant", (), value.numel(), (self.constant(value), value.dtype))
        number = value.array.item() if isinstance(value, Tensor) else value
        if number != number:
            raise self.refuse(READS_A_VALUE)
        return self.graph.add("literal", (), 1, number)

    def constant(self, tensor: Tensor) -> int:
        if tensor.requires_grad and not is_grad_enabled() and self.is_forward:
            tensor = tensor.detach()
        if not tensor.requires_grad and tensor.ndim < 3 and tensor.numel() < 1 << 14 and np.isnan(tensor.array).all():
            raise self.refuse(READS_A_VALUE)
        for i, known in enumerate(self.constants):
            if known.array is tensor.array and known.entry is tensor.entry:
                return i
        self.constants.append(tensor)
        return len(self.constants) - 1

    def weight(self, tensor: Tensor, transposed: bool) -> Weight:
        inputs = tensor.shape[0] if transposed else tensor.shape[1]
        while id(tensor) in self.transposes:
            _, tensor = self.transposes[id(tensor)]
            transposed = not transposed
        return Weight(self.constant(tensor), transposed, 0, inputs)

    def runs_across(self, x: object, ndim: int) -> bool:
        """Broadcast to ndim dimensions, a traced (B,) would run along the columns, and a constant one down the rows."""
        if not isinstance(x, Tensor) or x.ndim != 1:
            return False
        return ndim == 2 if self.is_traced(x) else ndim == 1 and x.numel() > 1

    def copy_of(self, n: int) -> int:
        """The same numbers in another tensor. That has a gradient of its own, which a trace may show."""
        return self.graph.add("copy", (n,), self.graph[n].width) if self.is_forward else n

    def node_for(self, op: Op, inputs: Sequence[Any], traced: list[Tensor], out: Tensor) -> int:
        """Adds the operation to the graph. `traced` has those of its inputs that are."""
        add = self.graph.add
        kind = op.name
        shape = out.array.shape
        dtype = out.array.dtype
        first = traced[0]
        if len(shape) not in (1, 2) or shape[0] != len(first.array) or 0 in shape:
            raise self.refuse(MIXES_ROWS)
        width = shape[1] if len(shape) == 2 else 1

        if kind in ARITHMETIC or kind in LOGIC:
            if dtype != (boolean if kind in LOGIC else self.dtype):
                raise self.refuse(f"computes in {dtype}")
            if any(self.runs_across(x, len(shape)) for x in inputs):
                raise self.refuse(MIXES_ROWS)
            return add(kind, tuple(self.operand(x, shape[0]) for x in inputs), width, op)
        if isinstance(op, Cat):
            if op.axis != 1:
                raise self.refuse(MIXES_ROWS)
            starts = np.cumsum([0, *(x.shape[1] for x in inputs[:-1])]).tolist()
            return add("join", tuple(self.operand(x, shape[0]) for x in inputs), width, tuple(starts))
        if first is not inputs[0] or len(traced) > 1:
            raise self.refuse(MIXES_ROWS)

        n = self.operand(first)
        match kind:
            case "linear" | "matmul" if first.ndim == 2:
                bias = [self.operand(x) for x in inputs[2:] if x is not None]
                return add("linear", (n, *bias), width, self.weight(inputs[1], kind == "matmul"))
            case "sum" | "max" | "min" if inputs[1] == (1,):
                return add(kind, (n,), 1)
            case "index" if (start := _first_column(inputs[1], first)) is not None:
                return self.copy_of(n) if width == self.graph[n].width else add("columns", (n,), width, start)
            case "scatter" if (start := _first_column(inputs[1], out)) is not None:  # the gradient of an index
                return self.copy_of(n) if width == self.graph[n].width else add("join", (n,), width, (start,))
            case "expand" if first.ndim == len(shape):
                return self.copy_of(n) if width == self.graph[n].width else add("expand", (n,), width)
            case "clone" | "contiguous" | "reshape":
                return self.copy_of(n)
            case "cast" if dtype in (bool, self.dtype) or first.dtype == bool:
                return add("cast", (n,), width, dtype)
            case "cast":
                raise self.refuse(f"computes in {dtype}")
            case "dropout_mask":
                self.masks += 1
                return add("mask", (), width, (self.masks, inputs[1]))
            case "linear" | "matmul" | "sum" | "max" | "min" | "index" | "expand" | "permute":
                raise self.refuse(MIXES_ROWS)
        raise self.refuse(f"uses {kind}, for which there is no instruction")


def _first_column(index: Index, x: Tensor) -> int | None:
    """For an index that takes every row and a run of columns. None for any other."""
    parts: list[Any] = [part for part in index.basic if part is not None]
    at = parts.index(...)
    parts[at : at + 1] = [slice(None)] * (x.ndim - len(parts) + 1)
    if index.arrays is not None or index.basic[0] is None or parts[0] != slice(None):
        return None
    columns = range(x.shape[1])[parts[1]] if x.ndim == 2 else 0
    if isinstance(columns, int):
        return columns
    return columns.start if columns.step == 1 else None
