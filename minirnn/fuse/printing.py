"""Writes a step and its backward step as equations: as NumPy-like text, and as LaTeX."""

import collections
import re
import sys
from typing import NamedTuple

from minirnn.autograd.tensor import Tensor
from minirnn.fuse.graph import Graph, Node, Traced
from minirnn.fuse.transforms import differentiate

ATOM, POWER, PRODUCT, SUM, LOGIC = range(5)  # how loosely an expression binds
INFIX = {  # kind: text, LaTeX, binding
    "add": ("+", "+", SUM), "sub": ("-", "-", SUM), "mul": ("*", r"\odot", PRODUCT), "div": ("/", "/", PRODUCT),
    "lt": ("<", "<", LOGIC), "le": ("<=", r"\le", LOGIC), "gt": (">", ">", LOGIC), "ge": (">=", r"\ge", LOGIC),
    "eq": ("==", "=", LOGIC), "ne": ("!=", r"\ne", LOGIC), "and": ("&", r"\land", LOGIC), "or": ("|", r"\lor", LOGIC),
}  # fmt: skip


class Derivation(NamedTuple):
    """`text` is Python, given NumPy's functions by name. Sums, maxima and `cat` run along each row."""

    text: str
    latex: str
    constants: dict[str, Tensor]  # the parameters, and anything computed from them alone, by their names in the text

    def show(self) -> None:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        if hasattr(shell, "kernel"):
            sys.modules["IPython"].display.display({"text/latex": self.latex, "text/plain": self.text}, raw=True)
        else:
            print(self.text)

    def _ipython_display_(self) -> None:
        """It has shown itself already."""

    def __repr__(self) -> str:
        return f"<Derivation of {self.text.count(' = ')} equations>"


class Writer:
    def __init__(self, graph: Graph, names: dict[int, str], constants: list[str], latex: bool) -> None:
        self.graph, self.names, self.constants, self.latex = graph, names, constants, latex

    def symbol(self, name: str) -> str:
        if not self.latex:
            return name
        head, _, tail = re.sub(r"^(d?t)(\d+)$", r"\1_\2", name).partition("_")
        head = head if len(head.removeprefix("d")) <= 1 else rf"\mathrm{{{head}}}"
        tail = {"prev": "t-1"}.get(tail, rf"\mathrm{{{tail.replace('_', ',')}}}")
        return f"{head}_{{{tail}}}" if "_" in name or name[-1].isdigit() else head

    def product(self, a: str, b: str, transposed: tuple[bool, bool]) -> str:
        marks = [("{}" if not t else r"{{{}}}^\top" if self.latex else "{}.T") for t in transposed]
        return marks[0].format(a) + (r"\," if self.latex else " @ ") + marks[1].format(b)

    def call(self, function: str, *arguments: str) -> str:
        name = function if not self.latex else {"sigmoid": r"\sigma"}.get(function, rf"\operatorname{{{function}}}")
        return f"{name}({', '.join(arguments)})"

    def use(self, n: int, loosest: int = LOGIC) -> str:
        """A node by its name if it has one, and otherwise written out, in brackets if it binds too loosely."""
        text, binding = (self.symbol(self.names[n]), ATOM) if n in self.names else self.formula(self.graph[n])
        return f"({text})" if binding > loosest else text

    def formula(self, node: Node) -> tuple[str, int]:
        kind, inputs = node.kind, node.inputs
        if kind in INFIX:
            sign, binding = INFIX[kind][self.latex], INFIX[kind][2]
            loosest = ATOM if binding == LOGIC else binding
            right = loosest if kind in ("add", "mul") or binding == LOGIC else loosest - 1
            return f"{self.use(inputs[0], loosest)} {sign} {self.use(inputs[1], right)}".replace("+ -", "- "), binding
        match kind:
            case "literal":
                return repr(node.detail).removesuffix(".0"), SUM if node.detail < 0 else ATOM
            case "constant":
                return self.symbol(self.constants[node.detail[0]]), ATOM
            case "linear":
                weight = self.symbol(self.constants[node.detail.constant])
                text = self.product(self.use(inputs[0], ATOM), weight, (False, not node.detail.transposed))
                return f"{text} + {self.use(inputs[1])}" if inputs[1:] else text, SUM
            case "columns":
                return f"{self.use(inputs[0], ATOM)}[:, {node.detail}:{node.detail + node.width}]", ATOM
            case "join":
                parts, end = [], 0
                for n, start in [*zip(inputs, node.detail, strict=True), (None, node.width)]:
                    parts += [self.call("zeros", str(start - end))] * (start > end) + (
                        [] if n is None else [self.use(n)]
                    )
                    end = start + (0 if n is None else self.graph[n].width)
                return self.call("cat", *parts), ATOM
            case "pow":
                base, exponent = self.use(inputs[0], ATOM), self.use(inputs[1], ATOM)
                return f"{{{base}}}^{{{exponent}}}" if self.latex else f"{base} ** {exponent}", POWER
            case "neg":
                return f"-{self.use(inputs[0], PRODUCT)}", SUM
            case "where":
                return self.call("where", *(self.use(inputs[i]) for i in (2, 0, 1))), ATOM
            case "rectify":
                return self.call("where", f"{self.use(inputs[1], ATOM)} > 0", self.use(inputs[0]), "0"), ATOM
            case "expand":
                return self.call("repeat", self.use(inputs[0]), str(node.width)), ATOM
            case "cast":
                return self.call("float" if node.detail.kind != "b" else "bool", self.use(inputs[0])), ATOM
            case "detach":
                return self.use(inputs[0], ATOM), ATOM
        return self.call({"not": "logical_not"}.get(kind, kind), *map(self.use, inputs)), ATOM


def derivation(traced: Traced, states: list[str], parameters: dict[int, str]) -> Derivation:
    """Names follow the cell's: h and h_prev for a state, f and its pre-activation a_f for a gate, d for gradients."""
    step, nodes = traced.step, traced.step.nodes
    constants = [parameters.get(id(x), f"k{i + 1}") for i, x in enumerate(traced.constants)]
    names = {
        n: "x" if node.kind == "x" else f"{states[node.detail]}_prev"
        for n, node in enumerate(nodes)
        if node.kind in ("x", "state")
    }
    leaves = list(names)
    names |= {n: f"mask{node.detail[0]}" for n, node in enumerate(nodes) if node.kind == "mask"}
    labelled = [*zip(step.states, states, strict=True)]
    labelled += [pair for name, pre, value in step.gates for pair in [(value, name), (pre, f"a_{name}")]]
    for n, name in labelled:
        name = re.sub(r"\W", "_", name)
        names.setdefault(n, name + "_gate" * (name in names.values()))
    learned = {i for i, x in enumerate(traced.constants) if x.requires_grad}
    spread = [n for n, node in enumerate(nodes) if node.kind == "constant" and node.detail[0] in learned]
    products = [n for n, node in enumerate(nodes) if node.kind == "linear" and node.detail.constant in learned]
    pre_activations = [pre for _, pre, _ in step.gates]
    shapes, dtype = [x.shape for x in traced.constants], traced.dtype
    asked = [*step.states, *pre_activations, *leaves, *spread, *products]
    graph, d = differentiate(step, shapes, dtype, {*leaves, *spread, *products}, asked)

    # A state's gradient is dh where it all comes from later steps, and dc_next is the part of dc that does.
    for n in (n for n, node in enumerate(graph) if node.kind == "upstream"):
        names[n] = f"d{states[graph[n].detail]}" + "_next" * (d.get(step.states[graph[n].detail]) != n)
    for n in [*step.states, *pre_activations]:
        if n in d:
            names.setdefault(d[n], f"d{names[n]}")
    operands = [i for n in products if n in d for i in (d[n], nodes[n].inputs[0])] + [d[n] for n in spread if n in d]
    results = [*step.states, *(value for _, _, value in step.gates), *(d[n] for n in leaves if n in d), *operands]
    order = graph.needed_for([*results, *(d[n] for n in pre_activations if n in d)])
    uses = collections.Counter([*(i for n in order for i in graph[n].inputs), *results])
    shared = [n for n in order if uses[n] > 1 and graph[n].inputs and n not in names]
    names |= {n: f"t{i}" for i, n in enumerate(shared, 1)}

    def equations(w: Writer) -> list[list[tuple[str, str]]]:
        lines = [(n, (w.symbol(names[n]), w.formula(graph[n])[0])) for n in order if n in names and graph[n].inputs]
        forward, backward = (
            [line for n, line in lines if n < len(nodes)],
            [line for n, line in lines if n >= len(nodes)],
        )
        forward += [(w.symbol(s), w.use(n)) for s, n in zip(states, step.states, strict=True) if names[n] != s]
        backward += [
            (w.symbol(f"d{names[n]}"), w.use(d[n])) for n in leaves if n in d and names.get(d[n]) != f"d{names[n]}"
        ]
        terms = collections.defaultdict(list)
        for n in sorted(n for n in spread + products if n in d):
            if n in spread:
                terms[nodes[n].detail[0]].append(
                    w.call("sum_over_batch" if not w.latex else r"sum\,over\,batch", w.use(d[n]))
                )
            else:
                a, b = (nodes[n].inputs[0], d[n]) if nodes[n].detail.transposed else (d[n], nodes[n].inputs[0])
                terms[nodes[n].detail.constant].append(w.product(w.use(a, ATOM), w.use(b, ATOM), (True, False)))
        return [forward, backward + [(w.symbol(f"d{constants[i]}"), " + ".join(terms[i])) for i in sorted(terms)]]

    text, latex = (equations(Writer(graph, names, constants, latex)) for latex in (False, True))
    titles = "forward", "backward"
    plain = [line for title, part in zip(titles, text, strict=True) for line in [f"# {title}", *map(" = ".join, part)]]
    if computed := [name for name in constants if name not in parameters.values()]:
        plain.insert(0, f"# {', '.join(computed)}: the same at every step, computed from parameters alone")
    rows = [
        row
        for title, part in zip(titles, latex, strict=True)
        for row in [rf"&\textbf{{{title}}}", *map(" &= ".join, part)]
    ]
    body = " \\\\\n".join(rows)
    return Derivation(
        "\n".join(plain),
        f"$$\\begin{{aligned}}\n{body}\n\\end{{aligned}}$$",
        dict(zip(constants, traced.constants, strict=True)),
    )
