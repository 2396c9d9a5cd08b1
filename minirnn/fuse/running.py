"""Runs a traced cell over a sequence as one tape entry, on the CPU's interpreter."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from minirnn.autograd.creation import dropout_mask, generator
from minirnn.autograd.fused import Fused
from minirnn.autograd.products import as_matrix
from minirnn.autograd.shapes import cat
from minirnn.autograd.tensor import Tensor
from minirnn.fuse.graph import Graph, Step, Traced, evaluate
from minirnn.fuse.lowering import Instruction, Place, lower, whole
from minirnn.fuse.transforms import differentiate, hoist
from minirnn.kernels import cpu
from minirnn.kernels.interface import Array, DType, Shape
from minirnn.kernels.native import extension, threads_for

Arrays = dict[tuple[str, Any], Array]


class Program:
    """A step program in the interpreter's form."""

    def __init__(self, code: list[Instruction], dtype: DType) -> None:
        self.dtype, interpreter = dtype, extension(dtype)
        self.variables = list(dict.fromkeys(p.variable for i in code for p in (i.out, *i.inputs)))
        self.weights = list(dict.fromkeys(i.weight for i in code if i.weight))
        self.layouts = [(interpreter.STORAGES.index(v.storage), v.width) for v in self.variables]
        self.literals = {v.name: np.array([v.name[1]], dtype) for v in self.variables if v.name[0] == "literal"}
        self.work = sum(i.out.width * (i.inputs[0].width if i.weight else 16) for i in code)
        numbers = {variable: i for i, variable in enumerate(self.variables)}
        self.code = np.full((len(code), 14), -1)
        for row, (op, out, inputs, weight) in zip(self.code, code, strict=True):
            row[:2] = interpreter.OPCODES.index(op), self.weights.index(weight) if weight else -1
            row[2 : 5 + 3 * len(inputs)] = [x for p in (out, *inputs) for x in (numbers[p.variable], p.column, p.width)]

    def run(self, arrays: Arrays, constants: Sequence[Array], sizes: Array, N: int, backward: bool) -> None:
        """Adds to `arrays` those that the program fills."""
        threads, like = min(threads_for(N * self.work), int(sizes[0])), np.empty(0, self.dtype)
        arrays |= self.literals
        for storage, name, width in self.variables:
            if name[0] == "constant":
                arrays[name] = np.ascontiguousarray(constants[name[1]], self.dtype).reshape(-1)
            elif name not in arrays and storage != "local":
                arrays[name] = (
                    np.zeros((threads, width), self.dtype) if storage == "sum" else cpu.empty((N, width), like)
                )
        given = [None if v.storage == "local" else arrays[v.name] for v in self.variables]
        weights = [weight.of(constants).T for weight in self.weights]
        extension(self.dtype).run_program(self.code, self.layouts, given, weights, sizes, backward, threads)


class Compiled(NamedTuple):
    forward: Program
    backward: Program | None
    values: dict[int, Place]  # where nodes of the forward step are left
    gradients: dict[int, Place]  # and their gradients


@functools.lru_cache(64)
def compile_step(
    step: Step, shapes: tuple[Shape, ...], dtype: DType, needed: tuple[bool, ...], shown: bool
) -> Compiled:
    """`needed` is for the states, the constants and the inputs. `shown` keeps what a trace wants as well."""
    graph, S = Graph(step.nodes), len(step.states)
    states = [whole("sequence", ("state", i), graph[n].width) for i, n in enumerate(step.states)]
    given = {n: states[node.detail] for n, node in enumerate(graph) if node.kind == "state"}
    rows = {n: whole("row", ("input", node.detail), node.width) for n, node in enumerate(graph) if node.kind == "input"}
    kept = [*step.states, *(value for _, _, value in step.gates)] if shown else [step.states[0]]
    carried: dict[Place, int | None] = dict(zip(states, step.states, strict=True))
    if not any(needed):
        forward = lower(graph, given | rows, kept, carried, {})
        return Compiled(Program(forward.code, dtype), None, forward.places, {})

    constants = [n for n, node in enumerate(graph) if node.kind == "constant" and needed[S + node.detail[0]]]
    products = [n for n, node in enumerate(graph) if node.kind == "linear" and needed[S + node.detail.constant]]
    inputs = [n for n in rows if needed[S + len(shapes) + graph[n].detail]]
    wanted = products + inputs + ([*step.states, *(pre for _, pre, _ in step.gates)] if shown else [])
    both, d = differentiate(
        step, shapes, dtype, {*given, *constants, *products, *inputs}, [*given, *constants, *wanted]
    )

    used = both.needed_for(d.values(), given=range(len(graph)))
    kept += [n for n in used if n < len(graph)] + [graph[n].inputs[0] for n in products if n in d]
    forward = lower(graph, given | rows, kept, carried, {})

    dstates = [whole("sequence", ("dstate", i), place.width) for i, place in enumerate(states)]
    upstream = {n: dstates[node.detail] for n, node in enumerate(both) if node.kind == "upstream"}
    sums = {whole("sum", ("dconstant", n), graph[n].width): d[n] for n in constants if n in d}
    before: dict[Place, int | None] = {dstates[graph[n].detail]: d.get(n) for n in given}
    backward = lower(both, forward.places | upstream, [d[n] for n in wanted if n in d], before, sums)
    from_above = Instruction("add", dstates[0], (dstates[0], whole("row", ("dy", 0), dstates[0].width)))
    gradients = {n: backward.places[d[n]] for n in wanted if n in d}
    return Compiled(
        Program(forward.code, dtype), Program([from_above, *backward.code], dtype), forward.places, gradients
    )


def _at(arrays: Arrays, place: Place, N: int) -> Array:
    part = arrays[place.variable.name][..., place.column : place.column + place.width]
    return part if part.ndim == 2 else np.broadcast_to(part, (N, place.width))


class ProgramScan(Fused):
    """The inputs are the states, the constants, and the loop's inputs with a row for each step of each sequence."""

    name = "fused_cell"
    keeps_no_grads = False  # two inputs may share one array for their gradients

    def __init__(self, step: Step, constants: int, leading: Shape, sizes: Array, unroll: Any, probe: Any) -> None:
        self.step, self.leading, self.sizes, self.unroll, self.probe = step, leading, sizes, unroll, probe
        self.ends, self.N = (len(step.states), len(step.states) + constants), int(sizes.sum())

    def parts(self, inputs: Sequence[Any]) -> tuple[Any, Any, Any]:
        return inputs[: self.ends[0]], inputs[self.ends[0] : self.ends[1]], inputs[self.ends[1] :]

    def definition(self, *inputs: Any) -> Sequence[Tensor]:
        """The same graph on the tape, so with the same dropout masks, whatever has since become of the cell."""
        (states, constants, rows), graph = self.parts(inputs), Graph(self.step.nodes)
        order = graph.needed_for(self.step.states)

        def step(x: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
            given = {"state": state, "input": x.split([row.shape[-1] for row in rows], 1)}
            values = {n: given[graph[n].kind][graph[n].detail] for n in order if graph[n].kind in given}
            evaluate(graph, order, values, constants)
            return [values[n] for n in self.step.states]

        x = cat([row.reshape(*self.leading, -1) for row in rows], -1)
        return self.unroll(step, x, states, self.sizes, None)  # type: ignore[no-any-return]

    def forward(self, inputs: Sequence[Any], needed: Sequence[Any]) -> Sequence[Tensor]:
        shapes, flags = tuple(x.shape for x in self.parts(inputs)[1]), tuple(map(bool, needed))
        self.compiled = compile_step(self.step, shapes, inputs[0].dtype, flags, self.probe is not None)
        return super().forward(inputs, needed)

    def kernel_forward(self, needs_grad: bool, *inputs: Any) -> tuple[Sequence[Array], Sequence[Array | None]]:
        initial, constants, rows = self.parts(inputs)
        states = [s.copy() for s in initial]
        arrays: Arrays = {("input", i): cpu.contiguous(as_matrix(row)) for i, row in enumerate(rows)}
        arrays |= {("state", i): as_matrix(s) for i, s in enumerate(states)}
        self.compiled.forward.run(arrays, constants, self.sizes, self.N, backward=False)
        if self.probe:
            for key, n, _ in self.shown():
                self.probe.value(key, 0, _at(arrays, self.compiled.values[n], self.N).copy())
        output = self.compiled.values[self.step.states[0]]
        y = _at(arrays, output, self.N)
        y = y if output.variable.name[0] != "input" and y.flags.carray else y.copy()
        self.names = [name for name in arrays if name[0] in ("input", "node", "copy", "constant", "literal")]
        return [y.reshape(*self.leading, -1), *states], [arrays[name] for name in self.names]

    def kernel_backward(
        self, inputs: list[Any], kept: list[Any], grads: list[Any], needed: list[bool]
    ) -> Sequence[Array | None]:
        (initial, constants, rows), graph, N = self.parts(inputs), self.step.nodes, self.N
        dstates = [
            np.zeros(s.shape, s.dtype) if d is None else d.copy() for s, d in zip(initial, grads[1:], strict=True)
        ]
        arrays: Arrays = dict(zip(self.names, kept, strict=True))
        arrays |= {("dstate", i): as_matrix(d) for i, d in enumerate(dstates)}
        arrays["dy", 0] = (
            np.zeros((N, dstates[0].shape[-1]), dstates[0].dtype)
            if grads[0] is None
            else cpu.contiguous(as_matrix(grads[0]))
        )
        assert self.compiled.backward is not None
        self.compiled.backward.run(arrays, constants, self.sizes, N, backward=True)

        found = {n: _at(arrays, place, N) for n, place in self.compiled.gradients.items()}
        dconstants: list[Any] = [None] * len(constants)
        drows: list[Any] = [None] * len(rows)

        def add(i: int, part: Array) -> None:
            dconstants[i] = part if dconstants[i] is None else dconstants[i] + part

        for n, node in enumerate(graph):
            if ("dconstant", n) in arrays:
                add(node.detail[0], arrays["dconstant", n].sum(0).reshape(constants[node.detail[0]].shape))
            elif n in found and node.kind == "linear" and self.parts(needed)[1][node.detail.constant]:
                pair = found[n], _at(arrays, self.compiled.values[node.inputs[0]], N)
                left, right = pair[::-1] if node.detail.transposed else pair
                add(node.detail.constant, cpu.matmul(left.T, right))
            elif n in found and node.kind == "input":
                drows[node.detail] = found[n].reshape(rows[node.detail].shape)
        for key, _, n in self.shown() if self.probe else ():
            if n in found:
                self.probe.gradient(key, 0, found[n].copy())
        return [*dstates, *dconstants, *drows]

    def shown(self) -> list[tuple[tuple[str, str], int, int]]:
        """For a trace: each key, the node whose value it shows, and the node whose gradient."""
        states = [(("state", name), n, n) for name, n in zip(self.probe.names, self.step.states, strict=True)]
        return states + [(("gate", name), value, pre) for name, pre, value in self.step.gates]


_hoist = functools.lru_cache(64)(hoist)


def scan(traced: Traced, x: Tensor, state: Sequence[Tensor], sizes: Array, unroll: Any, probe: Any) -> Sequence[Tensor]:
    """As `unroll` gives for the cell that was traced."""
    before, inputs, slices, loop = _hoist(traced.step, len(traced.constants))
    values: dict[int, Any] = {before.index(traced.step.nodes[0]): as_matrix(x)}
    masks = {
        n: (node.detail[1], np.empty((len(as_matrix(x.array)), node.width), x.dtype))
        for n, node in enumerate(before)
        if node.kind == "mask"
    }
    for first, stop in itertools.pairwise([0, *sizes.cumsum().tolist()]) if masks else ():
        if probe:
            probe.random_states[first] = generator.bit_generator.state
        for p, mask in masks.values():  # in the order that the unrolled cell would draw them
            mask[first:stop] = dropout_mask.function(mask[first:stop], p)
    values |= {n: Tensor(mask) for n, (_, mask) in masks.items()}
    evaluate(before, before.needed_for(inputs), values, traced.constants)
    constants = traced.constants + [weight.of(traced.constants) for weight in slices]
    entry = ProgramScan(loop, len(constants), x.shape[:-1], sizes, unroll, probe)
    return entry(*state, *constants, *(values[n] for n in inputs))
