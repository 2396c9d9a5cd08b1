"""Random tensor programs give PyTorch's values, types and gradients, or an error, or a difference that is documented.

A program is written a line at a time, as text, and each line runs under both libraries. A failure prints the program.
"""

import contextlib
import math
import random
import re
import warnings

import numpy as np
import torch

import minirnn as mr
import minirnn.nn.functional

DTYPES = ["float32"] * 3 + ["float64"] * 4 + ["int64", "int32", "uint8", "bool"]
FLOATS = [0.0, 1.0, -1.0, 2.0, 0.5, -2.5]
NOT_FINITE = [math.nan, math.inf, -math.inf]


def each(template, words):
    return [template.replace("#", word) for word in words.split()]


# {a} is a tensor, {b} another that is likely to fit it, and {o} such a tensor or a number. See `Blanks` for the rest.
REDUCTIONS = "sum mean var std amax amin any all argmax argmin"
EXPRESSIONS = [
    *each("{a}.#()", "abs neg exp log sqrt sin cos tanh sigmoid relu sign round isnan isfinite isinf floor ceil"),
    *each("{a}.#()", "square rsqrt log2 log10 log1p erf nan_to_num reciprocal nonzero tril triu diag logical_not"),
    *each("{a}.#()", "float double int long bool clone contiguous detach t squeeze flatten"),
    *each("{a}.#()", f"{REDUCTIONS} max min norm prod"),
    *each("{a}.#({dim}, keepdim={flag})", f"{REDUCTIONS} logsumexp prod"),
    *each("{a}.#({dims}, keepdim={flag})", "sum mean var std amax logsumexp"),
    *each("{a}.#({dim})", "cumsum softmax log_softmax squeeze unsqueeze flatten"),
    *each("{a} # {o}", "+ - * / ** // % < <= > >= == != & |"),
    *each("{number} # {a}", "+ - * / ** // %"),
    *each("f.#({a}, {b})", "maximum minimum max min dot outer logical_and logical_or"),
    "{a}.roll({small}, {dim})", "{a}.repeat_interleave({count}, {dim})", "{a}.masked_select({mask})",
    "{a}.detach().contiguous().median({dim})[0]", "f.unique({a}.detach())", "{a}.scatter_add({dim}, {positions}, {a})",
    "{a}.unfold({dim}, {count}, 1).clone()", "f.einsum('...i,...i->...', {a}, {a})", "F.normalize({a}, dim={dim})",
    "~{a}", "{a}.to(f.{dtype})", "{a}.type_as({b})", "{a} @ {b}", "{a} @ {a}.mT", "F.linear({a}, {matrix})",
    "{a}.max({dim}, {flag})[{bit}]", "{a}.min({dim}, {flag})[{bit}]", "{a}.var({dim}, unbiased=False)",
    "{a}.norm({p}, {dim})", "{a}.sort(dim={dim}, descending={flag}, **stable)[{bit}]",
    "{a}.detach().topk({count}, {dim}, {flag})[0]",  # which of several equal values comes first is left open
    "{a}.clamp({number}, {number})", "{a}.clamp(min={o})", "{a}.clamp(max={o})",
    "{a}.clamp({b}.detach(), {b}.detach())",
    "f.where({mask}, {a}, {o})", "f.where({mask}, {number}, {o})", "{a}.masked_fill({mask}, {number})",
    "F.softplus({a})", "F.leaky_relu({a})", "F.pad({a}, ({small}, {small}), value={number})",
    "F.mse_loss({a}, {b}.expand_as({a}))", "F.l1_loss({a}, {b}.expand_as({a}))",
    "F.binary_cross_entropy_with_logits({a}.clamp(-200, 200), f.full_like({a}, 0.25))",
    "f.cat([{a}, {b}], {dim})", "f.stack([{a}, {b}], {dim})", "{a}.gather({dim}, {positions})",
    "{a}.index_select({dim}, {ids})", "{a}.flip({dims})", "{a}.repeat({counts})", "{a}.reshape({shape})",
    "f.zeros_like({a})", "{a}.new_full((2,), {number})", "f.tensor(f.equal({a}, {b}))",
]  # fmt: skip
VIEWS = [
    "{a}[{index}]", "{a}[{index}]", "{a}[{index}]", "{a}.view({shape})", "{a}.transpose({dim}, {dim})",
    "{a}.permute({order})", "{a}.expand({expanded})", "{a}.narrow({dim}, {small}, {count})", "{a}.unsqueeze({dim})",
    "{a}.chunk(2, {dim})[-{bit}]", "{a}.split({count}, {dim})[-{bit}]", "{a}.unbind({dim})[-{bit}]", "{a} * 1",
]  # fmt: skip
EDITS = [
    *each("{a} #= old({o})", "+ - * / ** // % & |"),
    "{a}[{index}] = old({o})", "{a}[{index}] = {number}", "{a}[{index}] += old({o})",
    "{a}[{index}] *= {number}",
    "{a}[{mask}] = {number}", "{a}.copy_(old({b}))", "{a}.fill_({number})", "{a}.zero_()",
    "{a}.add_(old({o}), alpha={number})",
    "{a}.clamp_({number}, {number})", "{a}.masked_fill_({mask}, {number})",
    "{a}.scatter_({dim}, {positions}, {number})", "with f.no_grad(): {a} *= {number}",
]  # fmt: skip
ARITHMETIC = [*each("{a} # {o}", "+ - *"), "{a}.tanh()", "{a}.sum({dim})", "{a}.detach()"]
ANYTHING = [EXPRESSIONS, EXPRESSIONS, EXPRESSIONS, VIEWS, EDITS]


class Blanks:
    """Fills in one line. Most choices suit the tensor {a}, and some do not."""

    def __init__(self, program):
        self.program, self.rng = program, program.rng
        self.a = self.pick(*program.names, *program.names[-1:] * 3)
        self.sizes = tuple(program.theirs[self.a].shape)

    def __getitem__(self, name):
        return self.a if name == "a" else getattr(self, name)()

    def pick(self, *choices):
        return self.rng.choice(choices)

    def flag(self):
        return self.pick(True, False)

    def bit(self):
        return self.pick(0, 1)

    def small(self):
        return self.pick(-1, 0, 0, 1, 2)

    def count(self):
        return self.pick(0, 1, 1, 2)

    def p(self):
        return self.pick(1, 2, 3, "inf")

    def dtype(self):
        return self.pick(*DTYPES)

    def number(self):
        return f"({self.pick(0, 1, 2, 3, -1, 300, True, False, *FLOATS, *self.program.not_finite)})"

    def dim(self):
        ndim = len(self.sizes) or 1
        return self.rng.randrange(-ndim, ndim) if self.rng.random() < 0.95 else ndim

    def dims(self):
        return tuple(self.dim() for _ in range(self.pick(0, 1, 2, 2)))

    def order(self):
        return tuple(self.rng.sample(range(len(self.sizes)), len(self.sizes)))

    def counts(self):
        return tuple(self.count() for _ in range(len(self.sizes) + self.bit()))

    def shape(self):
        return self.pick((-1,), (1, -1), self.sizes[::-1], (math.prod(self.sizes), 1), (*self.sizes[:1], -1))

    def expanded(self):
        return (2,) * self.bit() + tuple(self.pick(-1, 0, 2) if size == 1 else size for size in self.sizes)

    def broadcastable(self):
        return tuple(self.pick(size, size, size, 1) for size in self.sizes[self.pick(0, 0, 0, 1, 3) :])

    def b(self):
        return self.pick(*self.program.names) if self.flag() else self.program.new_tensor(self.broadcastable())

    def o(self):
        return self.number() if self.rng.random() < 0.4 else self.b()

    def matrix(self):
        return self.program.new_tensor((self.count(), *self.sizes[-1:]), str(self.program.ours[self.a].dtype))

    def mask(self):
        return self.program.new_tensor(self.broadcastable(), "bool")

    def integers(self, shape, low, high):
        values = [self.rng.randrange(low, max(high, low + 1)) for _ in range(math.prod(shape))]
        return f"f.tensor({values}, dtype=f.int64).reshape({shape})"

    def positions(self):
        return self.integers(self.broadcastable(), 0, min(self.sizes, default=1))

    def ids(self):
        return self.integers((self.count(),), self.pick(0, 0, 0, -1), min(self.sizes, default=1))

    def index(self):
        parts = [self.index_part(size) for size in self.sizes[: self.pick(1, 2, 3)]]
        if not parts or self.rng.random() < 0.3:
            parts.insert(self.rng.randint(0, len(parts)), self.pick("None", "...", "..."))
        return ", ".join(parts)

    def index_part(self, size):
        position = self.rng.randint(-size, max(0, size - 1))
        basic = [":", f"{position}", f"{self.small()}:", f":{self.small()}", "::2"]
        mask = [self.flag() for _ in range(size)]
        advanced = [f"[{position}, 0]", f"f.tensor({position})", f"f.tensor({mask}, dtype=f.bool)", "[]"]
        return self.pick(*basic * 3, *advanced, self.integers((2, 1), -size, size))


class Stop(Exception):
    """One of the two raised, so the program can go no further."""


class Program:
    def __init__(self, seed):
        self.rng, self.lines, self.names, self.leaves = random.Random(seed), [], [], []
        self.not_finite = NOT_FINITE if seed % 3 == 0 else []
        common = {"nan": math.nan, "inf": math.inf, "unused": {"allow_unused": True}}
        self.ours = {"f": mr, "F": minirnn.nn.functional, "stable": {}, "old": lambda x: x} | common
        self.theirs = {"f": torch, "F": torch.nn.functional, "stable": {"stable": True}, "old": copied} | common
        self.errors = []
        self.is_about_edits = seed % 3 == 1  # these are longer, and in one type, so that few lines raise
        self.dtypes = ["float64"] if self.is_about_edits else DTYPES

    def values(self, shape, dtype):
        rng = self.rng
        if dtype.startswith("float"):
            choices = rng.choice([FLOATS, FLOATS + self.not_finite, [round(rng.gauss(0, 1), 3) for _ in range(9)]])
        else:
            choices = {"bool": [True, False], "uint8": [0, 1, 2, 5, 255]}.get(dtype, [0, 1, -1, 2, 7, -3, 2**24 + 1])
        return f"f.tensor({rng.choices(choices, k=math.prod(shape))}, dtype=f.{dtype}).reshape({shape}).clone()"

    def new_tensor(self, shape, dtype=None):
        dtype, name = dtype or self.rng.choice(self.dtypes), f"x{len(self.lines)}"
        is_leaf = dtype.startswith("float") and self.rng.random() < 0.7
        self.run(f"{name} = {self.values(shape, dtype)}" + ".requires_grad_()" * is_leaf)
        self.leaves += [name] * is_leaf
        if is_leaf and self.is_about_edits:  # a leaf cannot be edited
            self.run(f"{name}_copy = {name} * 1")
            name += "_copy"
        self.names.append(name)
        return name

    def run(self, line):
        """Whether both libraries ran the line."""
        self.lines.append(line)
        ours, theirs = attempt(line, self.ours), attempt(line, self.theirs)
        if ours or theirs:
            self.errors.append((line, ours, theirs))
            self.lines[-1] += "  # raised"
        # Now and then, allow_mutation_on_saved_tensors gives PyTorch's backward pass the wrong empty tensor.
        is_their_fault = "autograd.grad" in line and "tensor a (0) must match" in str(theirs)
        if theirs and not ours and not is_their_fault:
            assert any(re.search(pattern, str(theirs)) for pattern in ONLY_PYTORCH_RAISES), f"PyTorch raised {theirs!r}"
        return not (ours or theirs)

    def add_a_line(self):
        templates = self.rng.choice([ARITHMETIC, VIEWS, VIEWS, EDITS] if self.is_about_edits else ANYTHING)
        line = self.rng.choice(templates).format_map(Blanks(self))
        name = f"x{len(self.lines)}"
        if templates is EDITS:
            if not self.run(line) and not (all(self.errors[-1]) and self.is_about_edits):
                raise Stop  # it may have been done on one side, or in part
        elif self.run(f"{name} = {line}"):
            self.names.append(name)
            if re.search(ANOTHER_TYPE, line) and not self.theirs[name].is_floating_point():
                self.theirs[name] = self.theirs[name].to(getattr(torch, str(self.ours[name].dtype)))
            if ".sign()" in line:
                self.ours[name] = self.ours[name].nan_to_num()
        for name in self.names:  # all of them, since an edit must reach every view and nothing else
            ours, theirs = self.ours[name], self.theirs[name]
            agree(name, ours, theirs)
            if ours.array.flags.writeable:  # so that rounding cannot decide a later comparison or tie
                ours.array[...] = theirs.numpy(force=True)

    def compare_gradients(self):
        results = [name for name in self.names if self.ours[name].requires_grad and self.theirs[name].requires_grad]
        has_nan = any(self.theirs[name].isnan().any() for name in self.names) or "(nan)" in str(self.lines)
        if not results or (has_nan and re.search(NAN_REACHES_THE_GRADIENT, str(self.lines))):
            return
        for name in results[-1], self.rng.choice(results):
            twice = self.rng.random() < 0.3 and not self.not_finite
            self.run(f"upstream = {self.values(tuple(self.theirs[name].shape), 'float64')}.nan_to_num(1, 2, 3)")
            if self.differentiate(f"({name} * upstream).sum()", twice) and twice:
                self.differentiate("sum((dx * dx).sum() for dx in d if dx is not None)", False)

    def differentiate(self, loss, create_graph):
        """Whether there are gradients, and all are finite."""
        leaves = ", ".join(self.leaves)
        if not self.run(f"d = f.autograd.grad({loss}, [{leaves}], None, True, {create_graph}, **unused)"):
            return False
        for leaf, ours, theirs in zip(self.leaves, self.ours["d"], self.theirs["d"], strict=True):
            ours = mr.zeros_like(self.ours[leaf]) if ours is None else ours
            theirs = torch.zeros_like(self.theirs[leaf]) if theirs is None else theirs
            agree(f"the gradient of {leaf}", ours, theirs, where=theirs.isfinite().numpy(), tolerance=1e-4)
        return all(dx is None or dx.isfinite().all() for dx in self.theirs["d"])


# The differences that docs/pytorch.md lists.
ANOTHER_TYPE = r"\.(any|all|square)\(|softmax|\*\* \((True|False)"
NAN_REACHES_THE_GRADIENT = "abs|clamp|norm|l1_loss|sign|prod|alpha"
ONLY_PYTORCH_RAISES = [
    # minirnn has the operation for integers and booleans too, and casts what is assigned
    "not implemented for '|[Bb]ool|Autograd not support dtype|floating.point|dtypes match|negative integer powers",
    "ZeroDivisionError|derivative for aten::(floor_divide|remainder)|element 0 of tensors does not require grad",
    # edits
    "is a view and|A view was created in no_grad|view size is not compatible|modified by an inplace|a leaf Variable",
    # indices and dimensions
    "index out of range in self|out of DATA bounds|appears multiple times|doesn't match the broadcast shape",
    "shape of the mask .*0|shape mismatch.*0|non-zero size",
    # faults of PyTorch's own
    "INTERNAL ASSERT FAILED|ScatterAddBackward0 returned an invalid gradient|tensor b \\(0\\)",
]


def copied(x):
    """An edit whose operand overlaps its target reads the old values. In PyTorch, that takes a copy."""
    return x.clone() if torch.is_tensor(x) else x


def attempt(line, variables):
    """The error that a line raises, if it is of a kind that says what is wrong."""
    try:
        with warnings.catch_warnings(action="ignore" if variables["f"] is torch else "error"):
            exec(line, variables)
    except (RuntimeError, IndexError, TypeError, ValueError, OverflowError) as error:
        return error
    return None


def agree(name, ours, theirs, where=..., tolerance=1e-5):
    found, expected = np.asarray(ours), theirs.numpy(force=True)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), f"{name} has another shape or type"
    found, expected = found[where], expected[where]
    if found.dtype.kind == "f":
        size = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(found, expected, tolerance, tolerance * size, err_msg=name)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=name)


def check(seed):
    program = Program(seed)
    rng = program.rng
    # With this, PyTorch gives the true gradient where it would have refused because of an edit.
    with_copies = torch.autograd.graph.allow_mutation_on_saved_tensors if seed % 6 == 1 else contextlib.nullcontext
    try:
        with with_copies():
            program.new_tensor(tuple(rng.choices([0, 1, 2, 2, 3, 3, 3], k=rng.choice([0, 1, 2, 2, 3]))))
            for _ in range(rng.randint(1, 12 if program.is_about_edits else 8)):
                program.add_a_line()
            program.compare_gradients()
    except Stop:
        pass
    except Exception as error:
        error.add_note("\n".join([f"Seed {seed}:", *program.lines]))
        raise
    return program


def test_random_programs(seeds):
    for seed in seeds(1500):
        check(seed)
