"""The tape: numbered entries, and the loop that replays them backward. It knows no operation.

A tensor that requires a gradient has a Node. A node points to the Entry that made it, and an entry to the nodes of
its inputs. Nothing points forward except weakly, so a graph lives exactly as long as something computed from it.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from minirnn.autograd.gradient import Gradient, Sum
from minirnn.autograd.saved import Saved
from minirnn.kernels.interface import DType, Shape

if TYPE_CHECKING:
    from minirnn.autograd.operation import Operation
    from minirnn.autograd.tensor import Tensor

    Hook = Callable[[Tensor], Tensor | None]

_numbers = itertools.count(1)


class Node:
    """A value on the tape, for which a gradient is summed."""

    __slots__ = ("__weakref__", "dtype", "entry", "hooks", "owner", "shape")

    def __init__(self, entry: Entry | None, shape: Shape, dtype: DType) -> None:
        self.entry, self.shape, self.dtype = entry, shape, dtype  # a leaf has no entry
        self.owner: weakref.ref[Tensor] | None = None  # the tensor whose .grad is to be filled
        self.hooks: dict[object, Hook] = {}


class Entry:
    """One application of an operation."""

    __slots__ = ("number", "op", "outputs", "saved", "sources")

    def __init__(self, op: Operation, sources: Sequence[Node | None]) -> None:
        self.number, self.op, self.sources = next(_numbers), op, sources
        self.outputs: list[weakref.ref[Node]] = []
        self.saved: list[Any] = []  # what the derivative needs, with each tensor as a Saved

    def backward(self, grads: list[Tensor | None], needed: list[bool]) -> Sequence[Gradient | None]:
        values = [value.restore(self) if isinstance(value, Saved) else value for value in self.saved]
        return self.op.backward(values, grads, needed)

    def __repr__(self) -> str:
        return f"<{self.op.name}>"


def reachable(roots: Iterable[Node], oldest: int = 0) -> list[Entry]:
    """The entries that the roots were computed from, newest first: each comes before all that it used."""
    found: set[Entry] = set()
    pending: list[Node | None] = list(roots)
    while pending:
        node = pending.pop()
        if node and node.entry and node.entry not in found and node.entry.number >= oldest:
            found.add(node.entry)
            pending += node.entry.sources
    return sorted(found, key=lambda entry: entry.number, reverse=True)


def leading_to(targets: Iterable[Node], entries: list[Entry]) -> set[Node | None]:
    """The targets and all that was computed from them: the only nodes whose gradients are needed."""
    nodes: set[Node | None] = set(targets)
    for entry in reversed(entries):
        if not nodes.isdisjoint(entry.sources):
            nodes.update(filter(None, (output() for output in entry.outputs)))
    return nodes


def replay(roots: list[tuple[Node, Tensor]], targets: set[Node] | None, retain_graph: bool) -> dict[Node, Tensor]:
    """Sends each root's gradient back along the tape.

    Returns the gradients of the targets or, with no targets, of every node that has an owner.
    """
    oldest = min(node.entry.number if node.entry else 0 for node in targets) if targets else 0
    entries = reachable((node for node, _ in roots), oldest)
    wanted = leading_to(targets, entries) if targets else None
    sums: dict[Node, Sum] = {}
    results: dict[Node, Tensor] = {}

    def add(node: Node, grad: Gradient, owned: bool) -> None:
        if node not in sums:
            sums[node] = Sum(node.shape, node.dtype)
        sums[node].add(grad, owned)

    def finish(node: Node | None) -> Sum | None:
        """Called once everything that used the node has been replayed, so that its sum is complete."""
        if node is None or node not in sums:
            return None
        total = sums.pop(node)
        for hook in list(node.hooks.values()):
            total.pass_through(hook)
        if node in targets if targets else node.owner:
            results[node] = total.value.clone() if node.entry else total.own().contiguous()
        return total

    for node, grad in roots:
        add(node, grad, owned=False)
    for entry in entries:
        totals = [finish(output()) for output in entry.outputs]
        needed = [source in wanted if wanted else source is not None for source in entry.sources]
        if not any(totals) or not any(needed):
            continue
        grads = [None if not total else total.own() if entry.op.edits_grad else total.value for total in totals]
        found = [
            (source, gradient)
            for source, gradient, need in zip(entry.sources, entry.backward(grads, needed), needed, strict=True)
            if source and need and gradient is not None
        ]
        owned = entry.op.keeps_no_grads and Sum.unshared([gradient for _, gradient in found], totals)
        for source, gradient in found:
            add(source, gradient, owned)
        if not retain_graph:
            entry.saved = [Saved.RELEASED if isinstance(value, Saved) else value for value in entry.saved]
    for leaf in list(sums):
        finish(leaf)
    return results
