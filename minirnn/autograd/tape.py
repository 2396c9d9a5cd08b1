"""The engine. `apply` runs an operation and records an `Entry`, and `replay` goes back through the entries.

A tensor points to the entry that made it, and an entry points to the entries of its inputs. Nothing points forward,
so a graph lives exactly as long as something that was computed from it. This file knows no particular operation.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from minirnn import autograd, kernels
from minirnn.autograd.buffer import Buffer, clock, edited_error, freed_error, make_view
from minirnn.autograd.mode import current_watcher, recording
from minirnn.kernels.devices import array_types
from minirnn.kernels.interface import Array, DType, Shape

if TYPE_CHECKING:
    from minirnn.autograd.tensor import Tensor

Value: TypeAlias = Any  # an array; or a tensor, while the backward pass is itself being recorded (create_graph)
Sources: TypeAlias = "Sequence[Entry | None]"  # for each input, its entry, or None if it needs no gradient
POSITIONS = {"out": 0, "input": 1, "first": 1, "second": 2, "third": 3}  # in (out, *inputs)


class Entry:
    """One value on the tape: the operation that made it, what its derivative needs, and a shape `like` its array's."""

    __slots__ = ("__weakref__", "buffers", "dtype", "hooks", "number", "op", "receiver", "saved", "shape", "sources")

    def __init__(self, op: Op, sources: Sources, saved: Sequence[Any], buffers: dict[int, Buffer], like: Array) -> None:
        self.number = next(clock)
        self.op = op
        self.sources = sources  # its inputs' entries. A leaf has none
        self.saved: Sequence[Any] | None = saved  # (out, *inputs), with None for each array that no rule reads
        self.buffers = buffers  # to notice an edit of a saved array, by its position in `saved`
        self.shape: Shape = like.shape
        self.dtype: DType = like.dtype
        self.receiver: weakref.ref[Tensor] | None = None  # the tensor whose .grad is to be filled
        self.hooks: dict[object, Callable[[Tensor], Tensor | None]] | None = None

    def __repr__(self) -> str:
        return f"<{self.op.name}>"


class Op:
    """An operation: `forward` on arrays, and for each input a `rule(grad, out, *inputs)` that gives its gradient.

    `keeps` has a string for each rule, of the arrays that it reads: "out", and "input" or "first", "second", "third".
    A rule uses only arithmetic and other Ops, so it works on arrays and on tensors alike.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Array],
        *rules: Callable[..., Value],
        keeps: Sequence[str] = (),
        view: bool = False,  # the result may be the first input's memory, seen another way
        fresh: bool = False,  # the rules return new memory, which the tape may add to in place
        edits_grad: bool = False,  # a rule works in place, so it must get a gradient that nothing else uses
    ) -> None:
        self.name = name
        self.forward = forward
        self.rules = rules
        self.differentiable = len(rules) > 0
        if isinstance(keeps, str):
            raise TypeError(f"Expected keeps to have a string for each rule, such as [{keeps!r}].")
        self.keeps = tuple((i, POSITIONS[word]) for i, words in enumerate(keeps) for word in words.split())
        self.view = view
        self.fresh = fresh
        self.edits_grad = edits_grad

    def __call__(self, *inputs: Any) -> Value:
        """For use in a rule: on tensors it is recorded, and on arrays it just runs."""
        for x in inputs:
            if isinstance(x, autograd.Tensor):
                return apply(self, *inputs)
        return self.forward(*inputs)


class OpCall(Op):
    """An Op that is made for one call, and has a `backward` method in place of rules."""

    differentiable = True
    rules = keeps = ()
    view = fresh = edits_grad = False

    def backward(self, entry: Entry, grad: Value, saved: Sequence[Any], needed: Sources) -> Sequence[Value]:
        """The gradient of each input that is needed."""
        raise NotImplementedError


LEAF = Op("leaf", np.asarray)


# ---- Forward


def wrap(array: Array, entry: Entry | None = None, buffer: Buffer | None = None) -> Tensor:
    """A tensor around this very array, with no copy."""
    tensor = object.__new__(autograd.Tensor)
    tensor.array = array
    tensor.entry = entry
    tensor.buffer = buffer or Buffer()
    tensor.view_of = tensor._grad = None
    return tensor


def apply(op: Op, *inputs: Any) -> Tensor:
    """Runs an operation, and records it if any input is on the tape."""
    watcher = current_watcher.get()  # None, except while minirnn.fuse is turning a cell into a program
    if watcher and not watcher.is_busy:
        return watcher.apply(op, inputs)[0]

    Tensor = autograd.Tensor
    arrays = []
    sources: list[Entry | None] = []
    saved: list[Any] = [None]  # will be (out, *inputs). An array goes in only if a rule reads it
    for x in inputs:
        if isinstance(x, Tensor):
            arrays.append(x.array)
            sources.append(x.entry)
            saved.append(None)
        else:  # a number, or a setting such as a dimension
            arrays.append(x)
            sources.append(None)
            saved.append(x)

    try:
        array = op.forward(*arrays)
    except ValueError as error:  # NumPy's word for shapes that do not fit. PyTorch's is RuntimeError
        raise error if isinstance(error, IndexError) else RuntimeError(f"{op.name}: {error}") from None
    out = wrap(array if type(array) in array_types else np.asarray(array))
    if op.view:
        make_view(out, op, inputs)

    if any(sources) and op.differentiable and recording.get():
        buffers = {}
        for i, position in op.keeps:  # rule i reads saved[position]
            x = inputs[position - 1] if position else out  # position 0 is the result
            if sources[i] and isinstance(x, Tensor):
                saved[position] = x.array
                buffers[position] = x.buffer
        out.entry = Entry(op, sources, tuple(saved), buffers, out.array)
    return out


# ---- Backward


def replay(
    roots: Sequence[tuple[Entry, Value]],
    retain_graph: bool,
    targets: Collection[Entry] = (),  # the entries whose gradients to return instead
    wanted: Collection[Entry | None] | None = None,  # the entries on the way to those
) -> dict[Entry, Tensor]:
    """Sends gradients back along the tape. A root is an entry to start from, such as the loss's, with its gradient.

    Returns the gradient of each entry that has a `.grad` to fill. Only `autograd.grad` gives `targets` and `wanted`.
    """
    found = {}
    sums = Sums()
    for root, grad in roots:
        sums.accumulate(root, grad, fresh=False)

    while sums.pending:
        entry = heappop(sums.pending)[1]  # the newest, so all that used it have been replayed
        op = entry.op
        if entry.hooks:
            run_hooks(entry, sums)
        if entry in targets or (entry.receiver and not targets):
            found[entry] = sums.take(entry)
        if op.edits_grad:
            sums.own(entry)
        grad = sums.grads.pop(entry)

        needed = entry.sources
        if wanted is not None:
            needed = [source if source in wanted else None for source in needed]
        if not any(needed):
            continue

        saved = entry.saved
        if saved is None:
            raise freed_error(op.name)
        for position, buffer in entry.buffers.items():
            if buffer.edited_at > entry.number:
                raise edited_error(op.name, saved[position].shape)

        fresh = op.fresh or (op.view and entry in sums.owned)  # a view's rule hands on the same memory
        if op.rules:  # each gives one part of its source's gradient
            arguments = grad, *(as_tensors(entry, saved) if sums.on_tensors else saved)
            for i, source in enumerate(needed):
                if source and (part := op.rules[i](*arguments)) is not None:
                    sums.accumulate(source, part, fresh)
        elif isinstance(op, OpCall):  # one method gives all the parts
            for i, part in enumerate(op.backward(entry, grad, saved, needed)):
                if part is not None and (source := needed[i]):
                    sums.accumulate(source, part, fresh)

        if entry.buffers and not retain_graph:  # let go of that memory
            entry.saved = None
            entry.buffers.clear()
    return found


def as_tensors(entry: Entry, saved: Sequence[Any]) -> list[Any]:
    """Each saved array as a tensor in its old place on the tape, so that a rule's result can be differentiated."""
    places = entry, *entry.sources
    values = list(saved)
    for position, buffer in entry.buffers.items():
        values[position] = wrap(saved[position], places[position], buffer)
    return values


def run_hooks(entry: Entry, sums: Sums) -> None:
    """Each hook sees the finished gradient, and may edit it or return another."""
    for hook in list((entry.hooks or {}).values()):
        grad = sums.own(entry) if sums.on_tensors else wrap(sums.own(entry))
        replacement = hook(grad)
        if replacement is not None:
            if not isinstance(replacement, autograd.Tensor) or replacement.shape != entry.shape:
                raise RuntimeError(f"Expected a hook to return None or a tensor of shape {entry.shape}.")
            grad = replacement.to(entry.dtype)
        sums.grads[entry] = grad if sums.on_tensors else grad.array
        sums.owned.discard(entry)  # the hook may have kept it


# ---- Adding up a value's gradient


class Sparse:
    """A gradient that is zero outside an index. With it, x[t] in a loop costs one step's memory and not T steps'."""

    def dense(self, shape: Shape) -> Value:
        raise NotImplementedError

    def add_to(self, grad: Array) -> None:
        raise NotImplementedError


class Sums:
    """The gradient so far of each entry that has been reached and not yet replayed.

    The first part to arrive is borrowed: others may hold it too. Only an `owned` sum, in its own memory, is edited.
    """

    def __init__(self) -> None:
        self.grads: dict[Entry, Value] = {}
        self.owned: set[Entry] = set()
        self.pending: list[tuple[int, Entry]] = []  # a heap, with the newest entry on top
        self.on_tensors = recording.get()  # then the tape may have saved any sum, so none is ever owned

    def accumulate(self, entry: Entry, part: Value, fresh: bool) -> None:
        grads = self.grads
        is_first = entry not in grads
        if is_first:
            heappush(self.pending, (-entry.number, entry))

        if type(part) not in array_types:
            if type(part) is dict:  # {index: gradient}, from one of an operation's several outputs
                grads.setdefault(entry, {}).update(part)
                return
            if isinstance(part, Sparse):
                if not (is_first or self.on_tensors):
                    part.add_to(self.own(entry))
                    return
                part, fresh = part.dense(entry.shape), True
        if part.shape != entry.shape or part.dtype != entry.dtype:
            part = unbroadcast(part, entry.shape, entry.dtype)

        if entry in self.owned:
            kernels.add_to(grads[entry], part)
        else:
            grads[entry] = part if is_first else kernels.add(grads[entry], part)
            if (fresh or not is_first) and not self.on_tensors:
                self.owned.add(entry)
        if not entry.shape and isinstance(grads[entry], np.generic):  # NumPy makes a number of a 0-d result
            grads[entry] = np.asarray(grads[entry])

    def own(self, entry: Entry) -> Value:
        """The entry's sum, moved to memory that nothing else uses."""
        if entry not in self.owned:
            self.grads[entry] = self.copy(self.grads[entry])
        if not self.on_tensors:
            self.owned.add(entry)
        return self.grads[entry]

    def take(self, entry: Entry) -> Tensor:
        """The entry's sum, for the caller to keep. A leaf's goes no further, so that one may need no copy."""
        grad = self.grads[entry]
        if entry.sources or entry not in self.owned or not grad.flags.c_contiguous:
            grad = self.copy(grad)
        return grad if isinstance(grad, autograd.Tensor) else wrap(grad)

    def copy(self, grad: Value) -> Value:
        return grad.clone() if self.on_tensors else kernels.basics(grad).copy(grad)


def unbroadcast(grad: Value, shape: Shape, dtype: DType) -> Value:
    """The gradient in its value's shape and type. A value that was broadcast was used many times, so it gets a sum."""
    is_tensor = isinstance(grad, autograd.Tensor)
    if grad.shape != shape:
        aligned = ((1,) * grad.ndim + shape)[len(shape) :]  # the shape as it was lined up with the gradient's
        axes = tuple([axis for axis, size in enumerate(aligned) if size != grad.shape[axis]])
        if axes:
            grad = grad.sum(axes) if is_tensor else kernels.basics(grad).total(grad, axes, False)
        if grad.shape != shape:
            grad = grad.reshape(shape)
    return grad.to(dtype) if is_tensor else grad.astype(dtype, copy=False)


# ---- Operations with several outputs

OUTPUT = Op("output", np.asarray, lambda grad, index: {index: grad})


class MultiOp(OpCall):
    """One call of an operation with several outputs. It is one entry, and each output has a small one of its own.

    Its `backward` gets {index: gradient}, for those outputs that the loss used.
    """

    outputs: dict[int, weakref.ref[Entry]]

    def run(self, inputs: Sequence[Any], needed: Sources) -> Sequence[Tensor]:
        raise NotImplementedError

    def save(self, inputs: Sequence[Any], outputs: Sequence[Tensor]) -> tuple[Sequence[Any], dict[int, Buffer]]:
        """The entry's `saved` and `buffers`."""
        return (), {}


def apply_multi(op: MultiOp, inputs: Sequence[Any]) -> Sequence[Tensor]:
    watcher = current_watcher.get()
    if watcher and not watcher.is_busy:
        return watcher.apply(op, inputs)

    sources: list[Entry | None] = [None] * len(inputs)
    if recording.get():
        for i, x in enumerate(inputs):
            if isinstance(x, autograd.Tensor):
                sources[i] = x.entry
    outputs = op.run(inputs, sources)

    if any(sources):
        saved, buffers = op.save(inputs, outputs)
        shared = (Entry(op, sources, saved, buffers, outputs[0].array),)
        op.outputs = {}
        for index, out in enumerate(outputs):
            if out.array.dtype.kind == "f":
                out.entry = Entry(OUTPUT, shared, (index,), {}, out.array)
                op.outputs[index] = weakref.ref(out.entry)
    return outputs
