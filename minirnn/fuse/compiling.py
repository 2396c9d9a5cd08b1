"""From the loop's step to its forward and backward programs, in the form that the CPU's interpreter takes."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minirnn.fuse.graph import Graph, StepGraph
from minirnn.fuse.lowering import Instruction, Name, Place, lower, whole
from minirnn.fuse.transforms import differentiate
from minirnn.kernels import cpu
from minirnn.kernels.cpu import threads_for
from minirnn.kernels.interface import Array, DType, Shape
from minirnn.kernels.native import extension
from minirnn.kernels.splitting import BARRIER

Arrays = dict[Name, Array]
FIELDS = 14  # of an instruction: its opcode, its weight, and (array, column, width) for its result and three operands
POINTWISE_WORK = 16  # for each element, in multiply-adds


class Program:
    """A step program in the interpreter's form."""

    def __init__(self, code: list[Instruction], dtype: DType) -> None:
        interpreter = extension(dtype)
        self.dtype = dtype
        self.like = np.empty(0, dtype)
        self.weights = list(dict.fromkeys(instruction.weight for instruction in code if instruction.weight))
        variables = list(dict.fromkeys(place.variable for instruction in code for place in instruction.places))
        self.layouts = [(interpreter.STORAGES.index(variable.storage), variable.width) for variable in variables]

        self.literals: list[Array | None] = [None] * len(variables)
        self.others = []  # the variables that need an array on each run. The interpreter has room for the local ones
        for i, variable in enumerate(variables):
            kind, value = variable.name
            if kind == "literal":
                self.literals[i] = np.array([value], dtype)
            elif variable.storage != "local":
                self.others.append((i, variable))

        products = [i.out.width * i.inputs[0].width for i in code if i.weight]
        self.largest_product = max(products, default=0)
        self.work = sum(products) + POINTWISE_WORK * sum(i.out.width for i in code if not i.weight)

        numbers = {variable: i for i, variable in enumerate(variables)}
        self.code = np.full((len(code), FIELDS), -1)
        for row, instruction in zip(self.code, code, strict=True):
            weight = self.weights.index(instruction.weight) if instruction.weight else -1
            fields = [interpreter.OPCODES.index(instruction.op), weight]
            for place in instruction.places:
                fields += numbers[place.variable], place.column, place.width
            row[: len(fields)] = fields

    def run(self, arrays: Arrays, constants: Sequence[Array], sizes: Array, N: int, backward: bool) -> None:
        """Adds to `arrays` those that the program fills."""
        most = threads_for(N * self.work)
        threads = min(most, sizes.item(0))  # each takes some of the sequences
        helpers = 0
        if threads == 1:  # others can share its products, if each barrier pays
            helpers = min(most - 1, self.largest_product // BARRIER)

        given = self.literals.copy()
        for i, (storage, name, width) in self.others:
            if storage == "constant":
                arrays[name] = constants[name[1]].astype(self.dtype, copy=False).ravel()
            elif storage == "sum":
                arrays[name] = np.zeros((threads, width), self.dtype)
            elif name not in arrays:
                arrays[name] = cpu.empty((N, width), self.like)
            given[i] = arrays[name]
        weights = [weight.of(constants).T for weight in self.weights]
        extension(self.dtype).run_program(self.code, self.layouts, given, weights, sizes, backward, threads, helpers)


class Needs(NamedTuple):
    """Which of the loop's arguments need a gradient."""

    states: Sequence[bool]
    constants: Sequence[bool]
    inputs: Sequence[bool]


class Compiled(NamedTuple):
    forward: Program
    backward: Program | None
    values: dict[int, Place]  # where nodes of the forward step are left
    gradients: dict[int, Place]  # and their gradients
    sums: dict[int, Place]  # a constant's gradient, in a part for each thread


@functools.lru_cache(64)
def compile_step(loop: StepGraph, shapes: tuple[Shape, ...], dtype: DType, needs: Needs, is_watched: bool) -> Compiled:
    """The shapes are the constants'. With `is_watched`, the programs also leave what a trace shows."""
    graph = Graph(loop.nodes)
    states = [whole("sequence", ("state", i), graph[n].width) for i, n in enumerate(loop.states)]
    carried: dict[Place, int | None] = dict(zip(states, loop.states, strict=True))
    old_states = {n: states[graph[n].detail] for n in graph.of_kind("state")}
    rows = {n: whole("row", ("input", graph[n].detail), graph[n].width) for n in graph.of_kind("input")}
    saved = [*loop.states, *(value for _, _, value in loop.gates)] if is_watched else [loop.states[0]]
    if not any([*needs.states, *needs.constants, *needs.inputs]):
        forward = lower(graph, old_states | rows, saved, carried, {})
        return Compiled(Program(forward.code, dtype), None, forward.places, {}, {})

    # The backward step. d[n] is the node that holds the gradient of node n.
    constants = [n for n in graph.of_kind("constant") if needs.constants[graph[n].detail[0]]]
    products = [n for n in graph.of_kind("linear") if needs.constants[graph[n].detail.constant]]
    inputs = [n for n in rows if needs.inputs[graph[n].detail]]
    wanted = products + inputs  # a gradient for each row
    if is_watched:
        wanted += [*loop.states, *(pre_activation for _, pre_activation, _ in loop.gates)]
    leaves = {*old_states, *constants, *products, *inputs}
    both, d = differentiate(loop, shapes, dtype, leaves, [*old_states, *constants, *wanted])

    # The forward program saves what that step reads, and each product's input for its weight's gradient.
    redone = {n for n in graph.of_kind("sub") if graph[graph[n].inputs[0]].kind == "literal"}
    worth_saving = set(range(len(graph))) - redone  # 1 - z costs less to work out again
    saved += [n for n in both.needed_for(d.values(), given=worth_saving) if n in worth_saving]
    saved += [graph[n].inputs[0] for n in products if n in d]
    forward = lower(graph, old_states | rows, saved, carried, {})

    dstates = [whole("sequence", ("dstate", i), place.width) for i, place in enumerate(states)]
    carried_back = {dstates[graph[n].detail]: d.get(n) for n in old_states}
    upstream = {n: dstates[both[n].detail] for n in both.of_kind("upstream")}
    sums = {n: whole("sum", ("dconstant", n), graph[n].width) for n in constants if n in d}
    summed = {place: d[n] for n, place in sums.items()}
    reached = [n for n in wanted if n in d]
    backward = lower(both, forward.places | upstream, [d[n] for n in reached], carried_back, summed)
    dy = whole("row", ("dy", 0), dstates[0].width)
    from_above = Instruction("add", dstates[0], (dstates[0], dy))
    return Compiled(
        forward=Program(forward.code, dtype),
        backward=Program([from_above, *backward.code], dtype),
        values=forward.places,
        gradients={n: backward.places[d[n]] for n in reached},
        sums=sums,
    )
