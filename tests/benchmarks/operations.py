"""Each operation that the programs of coursework.py use, forward and backward, small and large, against PyTorch."""

import sys

import numpy as np
import torch
from timing import milliseconds, normal

import minirnn as mr

SIZES = {"small": (1, 4, 64), "large": (100, 32, 256)}


def classes(f, x):
    return f.arange(x.shape[0] * x.shape[1]) % x.shape[2]


def with_constant(make, function):
    def case(f, sample):
        constant = make(f, sample)
        return lambda x: function(f, x, constant)

    return case


def plain(function):
    return lambda f, _x: lambda x: function(f, x)


def like(f, x):
    return f.rand(x.shape)


def row(f, x):
    return f.rand(x.shape[2], requires_grad=True)


def embedding(f, x):
    ids = f.arange(2 * x.shape[0] * x.shape[1]) // 2
    return lambda x: f.nn.functional.embedding(ids, x.view(-1, x.shape[2]))


# From the framework and a sample input, each makes a function of an input of shape (T, B, H).
CASES = {
    "add": plain(lambda f, x: x + x),
    "add a bias": with_constant(row, lambda f, x, bias: x + bias),
    "mul": with_constant(like, lambda f, x, other: x * other),
    "scale": plain(lambda f, x: x * 0.8),
    "div": plain(lambda f, x: x / 0.8),
    "exp": plain(lambda f, x: x.exp()),
    "tanh": plain(lambda f, x: x.tanh()),
    "sigmoid": plain(lambda f, x: x.sigmoid()),
    "relu": plain(lambda f, x: x.relu()),
    "leaky_relu": plain(lambda f, x: f.nn.functional.leaky_relu(x)),
    "masked_fill": with_constant(lambda f, x: like(f, x) > 0.5, lambda f, x, mask: x.masked_fill(mask, -1e9)),
    "softmax": plain(lambda f, x: x.softmax(-1)),
    "log_softmax": plain(lambda f, x: x.log_softmax(-1)),
    "mean": plain(lambda f, x: x.mean(0)),
    "sum": plain(lambda f, x: x.sum(-1)),
    "max": plain(lambda f, x: x.max(-1).values),
    "topk": plain(lambda f, x: x.topk(1).values),
    "cat": plain(lambda f, x: f.cat([x, x, x], -1)),
    "stack": plain(lambda f, x: f.stack(x.unbind())),
    "chunk": plain(lambda f, x: x.chunk(4, -1)[1]),
    "index": plain(lambda f, x: x[:, -1]),
    "contiguous": plain(lambda f, x: x.transpose(0, 1).contiguous()),
    "bmm": plain(lambda f, x: f.bmm(x[:, :1], x.transpose(1, 2))),
    "embedding": embedding,
    "Linear": lambda f, x: f.nn.Linear(x.shape[2], x.shape[2]),
    "Dropout": lambda f, x: f.nn.Dropout(0.3),
    "LayerNorm": lambda f, x: f.nn.LayerNorm(x.shape[2]),
    "Conv1d": lambda f, x: f.nn.Conv1d(x.shape[1], x.shape[1], 3),
    "nll_loss": with_constant(classes, lambda f, x, ids: f.nn.functional.nll_loss(x.flatten(0, 1), ids)),
    "cross_entropy": with_constant(classes, lambda f, x, ids: f.nn.functional.cross_entropy(x.flatten(0, 1), ids)),
    "mse_loss": with_constant(like, lambda f, x, y: f.nn.functional.mse_loss(x, y)),
    "BCE with logits": with_constant(like, lambda f, x, y: f.nn.functional.binary_cross_entropy_with_logits(x, y)),
}
OPTIMISERS = {"SGD": {}, "SGD, momentum": {"momentum": 0.9}, "RMSprop": {}, "Adam": {}}


def forward_and_backward(f, make, shape):
    x = f.tensor(normal(*shape), requires_grad=True)
    function = make(f, x)
    leaves = [x, *(function.parameters() if isinstance(function, f.nn.Module) else [])]
    dy = f.tensor(np.asarray(normal(*function(x).shape)))

    def job():
        for leaf in leaves:
            leaf.grad = None
        function(x).backward(dy)

    return job


def update(f, name, shape):
    parameters = [f.nn.Parameter(f.tensor(normal(*shape))) for _ in range(3)]
    for p in parameters:
        p.grad = f.tensor(normal(*shape))
    return getattr(f.optim, name.split(",")[0])(parameters, lr=1e-6, **OPTIMISERS[name]).step


def job(f, name, shape):
    return update(f, name, shape) if name in OPTIMISERS else forward_and_backward(f, CASES[name], shape)


if __name__ == "__main__":
    torch.set_num_threads(mr.get_num_threads())
    print(f"{'':18}", *(f"{size:>20}" for size in SIZES))
    for name in sys.argv[1:] or [*CASES, *OPTIMISERS]:
        times = [milliseconds({f: job(f, name, shape) for f in (mr, torch)}, 2, 0.04) for shape in SIZES.values()]
        print(f"{name:18}", *(f"{1e3 * t[mr]:10.0f} µs {t[torch] / t[mr]:5.2f}x" for t in times), flush=True)
