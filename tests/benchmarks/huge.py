"""Runs a recurrent layer and a convolution on more than 2^31 numbers, and checks the far end. It needs 18 GB."""

import resource
import time

import numpy as np

import minirnn as mr
from minirnn import nn

T, B, I, H, TAIL = 33_000, 64, 1024, 8, 200


def check(name, layer, forward, x, tail):
    """Inference, and then training with a loss at the far end. Each is compared with the tail run by itself."""
    start, tail = time.perf_counter(), mr.tensor(tail, requires_grad=True)
    with mr.reference():
        expected = forward(tail)[-50:]
        expected_dx, *expected_dw = mr.autograd.grad((expected**2).sum(), [tail, *layer.parameters()])
    with mr.no_grad():
        np.testing.assert_allclose(forward(x)[-50:], expected, atol=1e-4)
    y = forward(x)[-50:]
    dx, *dw = mr.autograd.grad((y**2).sum(), [x, *layer.parameters()])
    for got, wanted in zip([y, dx[-TAIL:], *dw], [expected, expected_dx, *expected_dw], strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-4 * np.abs(wanted.array).max())
    assert not dx.array[:TAIL].any()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{name} agrees on {x.numel():,} numbers: {time.perf_counter() - start:.0f} s, peak {peak:.1f} GB")


if __name__ == "__main__":
    mr.manual_seed(0)
    x = mr.rand(T, B, I, requires_grad=True)
    x.array[...] -= 0.5
    assert x[:-TAIL].numel() > 2**31
    lstm, conv = nn.LSTM(I, H, forget_bias=-1), nn.Conv1d(I, H, 3, dilation=2)  # this LSTM has forgotten by 150 steps
    check("LSTM", lstm, lambda x: lstm(x)[0], x, x.array[-TAIL:])
    check("Conv1d", conv, lambda x: conv(x.permute(1, 2, 0)).permute(2, 0, 1), x, x.array[-TAIL:])
