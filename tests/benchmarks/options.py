"""What each option of a recurrent layer costs in training: against the plain layer, and against PyTorch."""

import numpy as np
import torch
from timing import SHAPES, forward_and_backward, milliseconds, normal

import minirnn as mr


def job(framework, kind, T, B, I, H, lengths=None, **options):
    """A training job, and its arithmetic. PyTorch's time includes packing and padding, as ours does."""
    layer, rnn = getattr(framework.nn, kind)(I, H, **options), framework.nn.utils.rnn

    def forward(x):
        if lengths is None:
            return layer(x)[0]
        if framework is mr:
            return layer(x, lengths=lengths)[0]
        return rnn.pad_packed_sequence(layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))[0])[0]

    x = normal(T, B, I)
    dy = normal(*forward(framework.tensor(x)).shape)
    flop = 6 * (T * B if lengths is None else sum(lengths)) * sum(p.numel() for p in layer.parameters() if p.ndim == 2)
    return forward_and_backward(framework, forward, layer.parameters(), x, dy), flop


if __name__ == "__main__":
    torch.set_num_threads(mr.get_num_threads())
    for kind in ("LSTM", "GRU", "RNN"):
        for shape in ("char", "mid"):
            T, B, I, H = SHAPES[shape]
            half_padding = np.random.default_rng(0).permutation(np.linspace(1, T, B).astype(int)).tolist()
            variants = {"plain": {}, "bidirectional": {"bidirectional": True}, "ragged": {"lengths": half_padding}}
            if kind == "LSTM":
                variants |= {"projected": {"proj_size": H // 2}, "peepholes": {"peepholes": True}}
            jobs = {name: job(mr, kind, T, B, I, H, **options) for name, options in variants.items()}
            for name in variants.keys() & {"ragged", "projected"}:
                jobs[name, "PyTorch"] = job(torch, kind, T, B, I, H, **variants[name])
            times = milliseconds({name: run for name, (run, _) in jobs.items()}, rounds=7)
            rates = {name: jobs[name][1] / times[name] / 1e6 for name in variants}
            for name, rate in rates.items():
                peer = f"{times[name, 'PyTorch'] / times[name]:5.2f}x PyTorch" if (name, "PyTorch") in times else ""
                share = rate / rates["plain"]
                print(
                    f"{kind:5}{shape:5}{name:14}{times[name]:7.2f} ms {rate:4.0f} GFLOP/s {share:5.0%} of plain {peer}"
                )
