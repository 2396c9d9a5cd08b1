"""Random awkward inputs for each kernel. A case draws its inputs, and returns what the chosen kernels make of them."""

import functools
import operator

import numpy as np
from helpers import MODES, flat, odd_layouts

import minirnn as mr
import minirnn.nn.functional as F
from minirnn import kernels, nn
from minirnn.kernels.devices import move

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]


class Draw:
    """The random choices of one case. Two with the same seed make the same ones."""

    def __init__(self, seed, device):
        self.rng, self.device = np.random.default_rng(seed), device
        self.dtype = self.pick(np.float32, np.float64)
        self.floor = 0  # a result's size counts as at least this
        self.infinity_is_nan = False

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, least=0):
        """Around the widths of a vector and of a tile."""
        return max(least, self.pick(0, 1, 1, 2, 3, 4, 7, 8, 9, 16, 17, 33, 65))

    def values(self, *shape, scales=(1, 1, 100, 1e-6), special=SPECIAL):
        x = self.rng.standard_normal(shape) * self.pick(*scales)
        kind = self.pick("plain", "ties", "constant", "a few", "many")
        if kind == "ties":
            x = self.rng.integers(-1, 2, shape)
        elif kind == "constant":
            x = np.full(shape, self.pick(1, *special))
        elif kind != "plain" and special:
            chance = 0.3 if kind == "many" else 1.5 / max(1, np.size(x))
            x = np.where(self.rng.random(shape) < chance, self.rng.choice(special, shape), x)
        return np.array(x, self.dtype)

    def array(self, *shape, **options):
        """With any strides."""
        x = move(self.values(*shape, **options), self.device)
        if not shape:
            return x
        repeated = np.broadcast_to(x[:1], shape)
        return self.pick(x, repeated, *odd_layouts(x))

    def writable(self, *shape, **options):
        x = move(self.values(*shape, **options), self.device)
        return self.pick(x, x, *odd_layouts(x)[:3])

    def leaf(self, *shape, **options):
        x = mr.zeros(0, dtype=self.dtype, device=self.device)
        x.array = self.array(*shape, **options)
        return x.requires_grad_()

    def ids(self, count, low, high):
        ids = self.pick(self.rng.integers(low, high, count), np.full(count, low), np.full(count, high - 1))
        return self.pick(ids, ids[::-1])

    def gradients(self, outputs, inputs, **options):
        self.floor = 0.1  # a gradient may cancel to nothing, and keeps the rounding of the upstream ones
        outputs = flat(outputs)
        upstream = [self.leaf(*out.shape, scales=[1], **options).detach() for out in outputs]
        roots = [(out, grad) for out, grad in zip(outputs, upstream, strict=True) if out.requires_grad]
        found = mr.autograd.grad([out for out, _ in roots], inputs, [grad for _, grad in roots], allow_unused=True)
        return [*outputs, *(mr.zeros_like(x) if dx is None else dx for x, dx in zip(inputs, found, strict=True))]

    @property
    def kernels(self):
        return kernels.basics(move(np.zeros(1, self.dtype), self.device))


def matmul(d):
    M, K, N = d.size(), d.size(), d.size()
    a, b, start = d.array(M, K), d.array(K, N), move(d.values(M, N), d.device)
    products = [d.kernels.matmul(a, b), d.kernels.matmul(a, b, d.array(N)), d.kernels.matmul(a, b, start, out=start)]
    return [*products, d.kernels.sum_rows(a)]


def batch_matmul(d):
    batch, M, K, N = d.pick((0,), (1,), (4,), (2, 3), (2, 0)), d.size(), d.size(), d.size()
    return d.kernels.batch_matmul(d.array(*batch, M, K), d.array(*d.pick(batch, (1,), ()), K, N))


def copies(d):
    shape = [d.size() for _ in range(d.pick(1, 2, 3))]
    x = d.array(*shape).transpose(d.rng.permutation(len(shape)).tolist())
    copied = d.kernels.copy(x), d.kernels.contiguous(x)
    assert all(array.flags.c_contiguous for array in copied)
    return copied


def rows(d):
    N, width, count = d.size(), d.size(), d.size()
    ids, table = d.ids(count, -1, N), d.array(N, width)
    out = d.kernels.zeros((N + 2, width), table)
    d.kernels.put_rows(out, d.rng.permutation(N + 2)[:N], table)
    return [out, d.kernels.take_rows(table, ids), d.kernels.add_rows(d.array(count, width), ids, N)]


def rectify(d):
    shape = d.size(), d.size()
    return d.kernels.rectify(d.array(*shape), d.array(*shape))


def dropout(d):
    return F.dropout(d.leaf(d.size(), d.size()), d.pick(0, 1e-12, 0.5, 1 - 1e-12, 1))


def softmax(d):
    x = d.leaf(*[d.size() for _ in range(d.pick(1, 2, 2))], scales=(1, 100, 1e30))
    return d.gradients(d.pick(F.softmax, F.log_softmax)(x, d.pick(0, -1)), [x], special=[])


def cross_entropy(d):
    N, classes = d.size(), d.size(1)
    logits, targets = d.leaf(N, classes, scales=(1, 100, 1e30)), mr.tensor(d.ids(N, 0, classes), device=d.device)
    loss = F.cross_entropy(logits, targets, ignore_index=d.pick(-100, 0), reduction=d.pick("none", "sum", "mean"))
    return d.gradients(loss, [logits], special=[])


def negative_log_likelihood(d):
    N, classes = d.size(), d.size(1)
    log_p, targets = d.leaf(N, classes), mr.tensor(d.ids(N, 0, classes), device=d.device)
    return d.gradients(F.nll_loss(log_p, targets, ignore_index=d.pick(-100, 0), reduction="none"), [log_p])


def activations(d):
    x = d.leaf(*[d.size() for _ in range(d.pick(0, 1, 2, 3))], scales=(1, 1, 100, 1e-6))
    return d.gradients(d.pick(mr.tanh, mr.sigmoid, mr.relu, F.softplus)(x), [x], special=[])


def sums(d):
    shape = [d.pick(0, 1, 3, 17, 300) for _ in range(d.pick(1, 2))] + [d.size()]
    x, d.floor = d.array(*shape, scales=[1]), 30  # a sum of thousands of terms may cancel to nothing
    axes = tuple(axis for axis in range(len(shape)) if d.pick(True, False))
    return d.kernels.total(x, axes, d.pick(False, True))


def layer_norm(d):
    shape = [d.size(1) for _ in range(d.pick(1, 1, 2))]
    norm = nn.LayerNorm(shape, 0.01, d.pick(True, True, False), d.pick(True, False), d.device, d.dtype)
    for parameter in norm.parameters():
        parameter.data = d.leaf(*shape, scales=[1], special=[]).detach()
    x = d.leaf(*[d.size() for _ in range(d.pick(0, 1, 2))], *shape, scales=[1], special=[np.nan])
    found = d.gradients(norm(x), [x, *norm.parameters()], special=[])
    d.floor = 10  # the scale of a constant row
    return found


def losses_for_values(d):
    shape = d.pick((d.size(), d.size()), (181, 183))
    x, target = d.leaf(*shape, scales=(1, 100, 1e-6), special=[np.nan]), d.leaf(*shape, scales=[1], special=[])
    loss = d.pick(F.mse_loss, F.binary_cross_entropy_with_logits)
    return d.gradients(loss(x, target, reduction=d.pick("mean", "none")), [x, target], special=[])


def in_place_sums(d):
    shape = d.pick((d.size(), d.size()), (40, 33), (2, 19, 31))
    x = d.writable(*shape)
    kernels.add_to(x, d.array(*shape), d.pick(1, 0, -0.3))
    return x


def joins(d):
    shape, axis = d.pick((3, 2, 5), (2, 190, 180), (70_000, 1, 1)), d.pick(0, 1, 2)
    return mr.cat([d.leaf(*shape) for _ in range(d.pick(1, 2))], axis)


def clip(d):
    grads = [d.writable(d.size(), d.size(), scales=(1, 1e-30, 1e30)) for _ in range(d.pick(1, 3))]
    return [d.kernels.clip(grads, d.pick(0, 1e-9, 1, np.inf)), *grads]


def adam(d):
    shape = d.size(), d.size()
    p, grad, m, v = d.writable(*shape), d.array(*shape), d.writable(*shape), abs(d.writable(*shape))
    betas, step = (d.pick(0, 0.9), d.pick(0, 0.999, 1 - 1e-9)), d.pick(1, 2, 10**9)
    d.kernels.adam(p, grad, m, v, step, d.pick(0, 1e-3, 10), betas, d.pick(0, 1e-8, 1), d.pick(1, 0.9, 0))
    return [p, m, v]


def broadcasting(d):
    shape = [d.pick(0, 1, 2, 2, 3, 3, 5, 17) for _ in range(d.pick(0, 1, 2, 3, 4, 5))]

    def operand():
        own = [d.pick(size, size, 1) for size in shape[d.pick(0, 0, 1, 2) :]]
        return d.leaf(*own, scales=[1], special=[0.0, np.nan])

    a, b = operand(), d.pick(operand(), operand(), 2, -0.3)
    function = d.pick(operator.add, operator.sub, operator.mul)
    inputs = [x for x in (a, b) if isinstance(x, mr.Tensor)]
    return [*d.gradients([function(a, b), function(b, a)], inputs, special=[0.0]), a / b, b / a]


def choices(d):
    shape = [d.pick(1, 2, 3, 17) for _ in range(d.pick(0, 1, 2, 3, 4))]
    a, b, test = (d.leaf(*[d.pick(size, size, 1) for size in shape[d.pick(0, 0, 1) :]]) for _ in range(3))
    chosen = mr.where(test > 0, *d.pick((a, b), (a, -1e9), (np.inf, b)))
    return d.gradients([chosen, F.leaky_relu(a, d.pick(0.2, 0, -1))], [a, b], special=[0.0])


def picks(d):
    shape = [d.size(1), *(d.pick(1, 2, 5) for _ in range(d.pick(0, 1, 2)))][:: d.pick(1, -1)]
    x, axis = d.leaf(*shape), int(d.rng.integers(len(shape)))
    fewer = [d.pick(size, size, 1, 0) for size in shape]
    fewer[axis] = d.pick(1, 3, 40)
    ids = mr.tensor(d.rng.integers(shape[axis], size=fewer), device=d.device)
    values, indices = x.topk(min(shape[axis], d.pick(0, 1, 1, 2, 9, 65)), axis, d.pick(True, False))
    return [*d.gradients([x.gather(axis, ids), values], [x], special=[0.0]), indices]


def linear(d):
    leading, I, O = [d.size() for _ in range(d.pick(0, 1, 1, 2))], d.size(), d.size()
    x, weight, bias = (d.leaf(*shape, scales=[1], special=[0.0, np.nan]) for shape in [(*leading, I), (O, I), (O,)])
    y = d.pick(F.linear(x, weight, bias), F.linear(x, weight), x @ weight.T, x @ weight.T.contiguous())
    return d.gradients(y, [x, weight, bias], special=[0.0])


def large_arithmetic(d):
    shape = d.pick((1, 33_000), (33_000, 1), (181, 183), (3, 11_001))
    a = d.leaf(*shape, scales=(1, 100, 1e-30, 1e30))
    b = d.leaf(*d.pick(shape, (1, shape[1]), (shape[0], 1), (1,)))
    function = d.pick(mr.Tensor.add, mr.Tensor.sub, mr.Tensor.mul, mr.Tensor.div, mr.maximum)
    return [function(a, b), function(b, a), d.pick(mr.tanh, mr.sigmoid, mr.exp, mr.relu, F.softplus, mr.abs)(a)]


def convolution(d):
    groups, K, dilation, stride = d.pick(1, 1, 3), d.pick(1, 2, 5), d.pick(1, 1, 7), d.pick(1, 1, 2, 50)
    I, O, T, B = d.pick(1, 2, 17), d.pick(1, 2, 17), d.size(1), d.pick(0, 1, 3)
    padding = max(d.pick(0, 1, 40), -((T - (K - 1) * dilation - 1) // 2))
    x = d.leaf(B, groups * I, T, scales=[1])
    weight, bias = d.leaf(groups * O, I, K, scales=[1], special=[0.0]), d.leaf(groups * O)
    return d.gradients(F.conv1d(x, weight, bias, stride, padding, dilation, groups), [x, weight, bias], special=[0.0])


LAYERS = [
    *MODES.values(),
    lambda *sizes, **options: nn.LSTM(*sizes, peepholes=True, **options),
    lambda I, H, **options: nn.LSTM(I, H + 1, proj_size=H, **options),
]


def recurrent(d, layers=LAYERS):
    d.infinity_is_nan = True  # inf * (h - n) is the one, and inf * h - inf * n the other
    T, B, I, H = d.pick(1, 2, 5), d.pick(0, 1, 2, 9), d.pick(1, 3), d.pick(1, 2, 17)
    layer = d.pick(*layers)(I, H, **d.pick({}, {"reverse": True}, {"bidirectional": True})).to(d.device, d.dtype)
    if d.pick(False, True):
        weight = d.pick(*layer.parameters())
        weight.data.copy_(d.leaf(*weight.shape, scales=[1]).detach() / H)
    x = d.leaf(T, B, I, scales=(1, 1e-6))
    state = [d.leaf(len(layer.directions), B, n, scales=[1]) for n in layer.state_sizes.values()]
    lengths = d.pick(None, d.ids(B, 0, T + 1))
    outputs = layer(x, state[0] if len(state) == 1 else tuple(state), lengths)
    return d.gradients(outputs, [x, *state, *layer.parameters()])


def fused_cell(d):
    cells = [nn.RNNCell, nn.LSTMCell, nn.GRUCell, nn.cells.ResetBeforeGRUCell, nn.cells.IndRNNCell, nn.cells.MinGRUCell]
    return recurrent(d, [functools.partial(nn.Recurrent, cell) for cell in cells])


INSTRUCTIONS = [
    *(lambda a, _b, name=name: getattr(a, name)() for name in
      ["neg", "abs", "sign", "sqrt", "exp", "log", "sin", "cos", "tanh", "sigmoid", "relu", "isnan", "isfinite"]),
    *(getattr(operator, name) for name in ["add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge", "eq", "ne"]),
    *(lambda a, _b, n=n: a**n for n in [0, 1, 2, 3, -1, 1.5]),
    *(lambda a, _b, n=n: (a * a) ** n for n in [0.5, -0.5]),  # C's pow and sqrt differ at -0 and at -inf
    *(lambda a, b, name=name: getattr(a, name)(1, keepdim=True).expand_as(b) for name in
      ["sum", "mean", "amax", "amin", "logsumexp"]),
    mr.maximum, mr.minimum,
    lambda a, _b: F.softplus(a), lambda a, _b: a.softmax(1), lambda a, _b: a.log_softmax(1),
    lambda a, b: a.masked_fill(b > 0, -1e9).softmax(1),
    lambda a, _b: a.clamp(-1, 1), lambda a, _b: a.clamp(min=0), lambda a, _b: a.clamp(1, -1), lambda a, _b: a.bool(),
    lambda a, b: mr.where(a > 0, a, b), lambda a, b: a.masked_fill(b == 0, -np.inf),
]  # fmt: skip


def instruction(d):
    function = d.pick(*INSTRUCTIONS)

    class OneInstruction(nn.Cell):
        def forward(self, x, h):
            return function(x, h).to(x.dtype)

    B, H = d.size(1), d.size(1)
    layer, inputs = nn.Recurrent(OneInstruction, H, H), [d.leaf(1, B, H, scales=(1, 10, 1e-6)) for _ in range(2)]
    y = layer(*inputs)[0]
    assert layer.fused or d.kernels is kernels.plain
    return d.gradients([y, *inputs], inputs, special=[0.0])  # with the inputs, since y may need no gradient


CASES = [
    matmul, batch_matmul, copies, rows, rectify, dropout, softmax, cross_entropy, clip, adam, large_arithmetic,
    convolution, recurrent, fused_cell, instruction, negative_log_likelihood, activations, sums, layer_norm,
    losses_for_values, in_place_sums, joins, broadcasting, linear, choices, picks,
]  # fmt: skip


def check(case, seed, device):
    """The kernels on this device against the reference path on the CPU: NaN and infinity in the same places."""

    def run(d):
        mr.manual_seed(seed)
        with np.errstate(all="ignore"):
            results = flat(case(d))
        arrays = [x.array if isinstance(x, mr.Tensor) else x for x in results]
        arrays = [np.asarray(x.get() if hasattr(x, "get") else x) for x in arrays]
        return [np.where(np.isinf(x), np.nan, x) for x in arrays] if d.infinity_is_nan else arrays

    found = run(d := Draw(seed, device))
    with mr.reference():
        expected = run(Draw(seed, "cpu"))
    for i, (a, b) in enumerate(zip(found, expected, strict=True)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        size = np.abs(b[np.isfinite(b)]).max(initial=d.floor)
        tolerance = 1e-4 if a.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(a, b, tolerance, tolerance * size + 1e-30, err_msg=f"result {i} of seed {seed}")
