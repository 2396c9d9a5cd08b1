"""One recurrent layer against the fastest of PyTorch, JAX and ONNX Runtime. Usage: grid.py [CELL or shape ...]"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import torch
from timing import SHAPES, forward_and_backward, geometric_mean, milliseconds, normal

import minirnn as mr

sys.path.append(str(Path(__file__).parents[1]))
from onnx_models import onnx_layer


def jax_layer(kind):
    """A compiled scan, with the input's product taken out of the loop."""

    def layer(x, w_ih, w_hh, b_ih, b_hh):
        def step(state, xw):
            h, c = state
            hw = h @ w_hh.T + b_hh
            if kind == "LSTM":
                i, f, g, o = jnp.split(xw + hw, 4, -1)
                c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
                h = jax.nn.sigmoid(o) * jnp.tanh(c)
            elif kind == "GRU":
                (xr, xz, xn), (hr, hz, hn) = jnp.split(xw, 3, -1), jnp.split(hw, 3, -1)
                n = jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
                h = n + jax.nn.sigmoid(xz + hz) * (h - n)
            else:
                h = jnp.tanh(xw + hw)
            return (h, c), h

        zeros = jnp.zeros((x.shape[1], w_hh.shape[1]))
        return jax.lax.scan(step, (zeros, zeros if kind == "LSTM" else None), x @ w_ih.T + b_ih)[1]

    return jax.jit(layer), jax.jit(lambda dy, *inputs: jax.vjp(layer, *inputs)[1](dy))


def contenders(kind, T, B, I, H):
    x, dy = normal(T, B, I), normal(T, B, H)
    ours, theirs = getattr(mr.nn, kind)(I, H), getattr(torch.nn, kind)(I, H)
    ours.load_state_dict(theirs.state_dict())
    jax_infer, jax_train = jax_layer(kind)
    jax_dy, *jax_inputs = map(jnp.asarray, [dy, x, *(p.detach().numpy() for p in ours.parameters())])
    our_x, their_x, onnx = mr.tensor(x), torch.tensor(x), onnx_layer(ours, mr.get_num_threads())
    train = {
        "minirnn": forward_and_backward(mr, lambda x: ours(x)[0], ours.parameters(), x, dy),
        "PyTorch": forward_and_backward(torch, lambda x: theirs(x)[0], theirs.parameters(), x, dy),
        "JAX": lambda: jax.block_until_ready(jax_train(jax_dy, *jax_inputs)),
    }
    infer = {
        "minirnn": mr.no_grad()(lambda: ours(our_x)[0]),
        "PyTorch": torch.inference_mode()(lambda: theirs(their_x)[0]),
        "JAX": lambda: jax_infer(*jax_inputs).block_until_ready(),
        "ONNX Runtime": lambda: onnx(x)[0][:, 0],
    }
    for jobs in (train, infer):  # everyone is computing the same thing
        results = [np.asarray(job()[0]) for job in jobs.values()]
        np.testing.assert_allclose(results[1:], [results[0]] * (len(results) - 1), atol=1e-3)
    return train, infer


def main(wanted):
    torch.set_num_threads(mr.get_num_threads())
    mr.info()
    ratios = {"train": [], "infer": []}
    for kind in [kind for kind in ("LSTM", "GRU", "RNN") if kind in wanted] or ("LSTM", "GRU", "RNN"):
        for shape in [shape for shape in SHAPES if shape in wanted] or SHAPES:
            T, B, I, H = SHAPES[shape]
            flop = 2 * T * B * (I + H) * H * {"LSTM": 4, "GRU": 3, "RNN": 1}[kind]
            line = f"{kind:5}{shape:7}"
            for (mode, seen), jobs, passes in zip(ratios.items(), contenders(kind, T, B, I, H), (3, 1), strict=True):
                times = milliseconds(jobs)
                ours, peer = times.pop("minirnn"), min(times, key=times.get)
                seen.append(times[peer] / ours)
                line += f" | {mode} {ours:8.3f} ms {passes * flop / ours / 1e6:4.0f} GFLOP/s {seen[-1]:5.2f}x {peer:12}"
            print(line, flush=True)
    print("geometric mean:", ", ".join(f"{mode} {geometric_mean(seen):.2f}x" for mode, seen in ratios.items()))


if __name__ == "__main__":
    main(sys.argv[1:])
