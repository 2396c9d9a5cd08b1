"""What the benchmarks share: the shapes, and a fair way to time contenders."""

import statistics
import time

import numpy as np

SHAPES = {  # T, B, I, H
    "toy": (50, 16, 8, 32),
    "adding": (200, 32, 2, 64),
    "single": (200, 1, 32, 128),
    "char": (100, 32, 64, 128),
    "mid": (100, 64, 256, 256),
    "ptb": (35, 20, 650, 650),
    "big": (50, 64, 1024, 1024),
}


def milliseconds(jobs, rounds=5, seconds=0.08):
    """The median time of each named job. They take turns, so that a slow spell of the machine falls on all."""
    times = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            time.sleep(0.06)  # the last contender's threads stop spinning
            job()
            stop = time.perf_counter() + seconds
            while (start := time.perf_counter()) < stop:
                job()
                times[name].append(time.perf_counter() - start)
    return {name: 1e3 * statistics.median(seen) for name, seen in times.items()}


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def forward_and_backward(framework, forward, parameters, x, dy):
    """A job for minirnn or PyTorch, which have the same interface. It finds the input's gradient too."""
    x, dy = framework.tensor(x, requires_grad=True), framework.tensor(dy)
    inputs = [x, *parameters]
    return lambda: framework.autograd.grad(forward(x), inputs, dy)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)
