"""The grid, a whole training step and convolution on a GPU, against PyTorch with cuDNN at its defaults."""

import copy
import sys

import numpy as np
import torch
from conv import SHAPES as CONV_SHAPES
from step import training_step
from timing import SHAPES, forward_and_backward, geometric_mean, milliseconds, normal

import minirnn as mr


def speed_up(make):
    """make(framework) gives a job. Each timing ends when the device has finished."""
    jobs = {f: (lambda job=make(f), f=f: (job(), f.cuda.synchronize())) for f in (mr, torch)}  # noqa: B008
    ours, theirs = milliseconds(jobs).values()
    return theirs / ours


def layer_row(kind, T, B, I, H):
    layers, x, dy = {f: getattr(f.nn, kind)(I, H) for f in (mr, torch)}, normal(T, B, I), normal(T, B, H)

    def train(f, layer=None, dtype=np.float32):
        layer = layer or layers[f]
        return forward_and_backward(f, lambda x: layer(x)[0], layer.parameters(), x.astype(dtype), dy.astype(dtype))

    def infer(f):
        on_device = f.tensor(x)
        return f.no_grad()(lambda: layers[f](on_device))

    found, again = ([np.asarray(grad) for grad in train(mr)()] for _ in "12")
    exact = map(np.asarray, train(mr, copy.deepcopy(layers[mr]).double(), np.float64)())
    error = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, exact, strict=True))
    return speed_up(train), speed_up(infer), error, all(map(np.array_equal, found, again))


if __name__ == "__main__":
    if not (mr.cuda.is_available() and torch.cuda.is_available()):
        sys.exit("This needs a GPU, CuPy and a CUDA build of PyTorch.")
    mr.info()
    mr.set_default_device("cuda")
    torch.set_default_device("cuda")
    ratios = []
    for kind in ("LSTM", "GRU", "RNN"):
        for name, shape in (SHAPES | {"wide": (100, 64, 512, 512)}).items():
            torch.backends.cudnn.allow_tf32 = name != "big"  # which is bound by arithmetic, and so compared in float32
            train, infer, error, repeats = layer_row(kind, *shape)
            ratios += [(train, infer)] * (name != "big")
            print(f"{kind:5}{name:7} train {train:.2f}x, infer {infer:.2f}x, error {error:.0e}, same bits: {repeats}")
    train, infer = map(geometric_mean, zip(*ratios, strict=True))
    print(f"geometric mean without big: train {train:.2f}x, infer {infer:.2f}x")

    sizes = {"T": 50, "B": 50, "hidden": 128, "layers": 2}
    print(f"whole step of a 2 x 128 LSTM: {speed_up(lambda f: training_step(f, 'LSTM', **sizes)):.2f}x")

    for B, T, I, O, K, dilation in CONV_SHAPES:
        layers = {f: f.nn.Conv1d(I, O, K, dilation=dilation) for f in (mr, torch)}
        x, dy = normal(B, I, T), normal(B, O, T - (K - 1) * dilation)
        jobs = {f: forward_and_backward(f, layer, layer.parameters(), x, dy) for f, layer in layers.items()}
        print(f"convolution {(B, T, I, O, K, dilation)}: {speed_up(jobs.get):.2f}x")
