"""Whole training steps against PyTorch with its fused AdamW: forward, loss, backward, clipping and the update."""

import numpy as np
import torch
from timing import milliseconds

import minirnn as mr

CHARACTERS, EMBEDDING = 65, 32


def training_step(framework, kind, T=32, B=32, hidden=256, layers=1):
    nn, optimiser_options = framework.nn, {"fused": True} if framework is torch else {}
    embedding, layer = nn.Embedding(CHARACTERS, EMBEDDING), getattr(nn, kind)(EMBEDDING, hidden, layers)
    output = nn.Linear(hidden, CHARACTERS)
    parameters = list(nn.ModuleList([embedding, layer, output]).parameters())
    optimizer = framework.optim.AdamW(parameters, 6e-3, weight_decay=0.05, **optimiser_options)
    rng, state = np.random.default_rng(0), None

    def step():
        nonlocal state
        ids = framework.tensor(rng.integers(CHARACTERS, size=(T + 1, B)))
        y, state = layer(embedding(ids[:-1]), state)
        loss = nn.functional.cross_entropy(output(y).flatten(0, 1), ids[1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        state = tuple(s.detach() for s in state) if kind == "LSTM" else state.detach()

    return step


if __name__ == "__main__":
    torch.set_num_threads(mr.get_num_threads())
    for kind in ("LSTM", "GRU", "RNN"):
        jobs = {"ours": training_step(mr, kind), "theirs": training_step(torch, kind)}
        ours, theirs = milliseconds(jobs, rounds=10, seconds=0.2).values()
        print(f"{kind:5}{ours:7.2f} ms, PyTorch {theirs:7.2f} ms: {theirs / ours:.2f}x")
