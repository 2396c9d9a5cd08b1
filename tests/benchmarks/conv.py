"""Convolution in training, and a whole training step of a TCN, against PyTorch."""

import torch
from timing import forward_and_backward, geometric_mean, milliseconds, normal

import minirnn as mr

SHAPES = [(32, 400, 30, 30, 7, 8), (32, 100, 128, 128, 3, 1), (16, 80, 600, 600, 3, 2)]  # B, T, in, out, K, dilation


class TorchLevel(torch.nn.Module):
    """A level of mr.nn.TCN, on (B, channels, T)."""

    def __init__(self, channels, K, dilation):
        super().__init__()
        normalise, self.reach = torch.nn.utils.parametrizations.weight_norm, (K - 1) * dilation
        self.convs = torch.nn.ModuleList(
            normalise(torch.nn.Conv1d(channels, channels, K, 1, 0, dilation)) for _ in "12"
        )

    def forward(self, x):
        y = x
        for conv in self.convs:
            y = conv(torch.nn.functional.pad(y, (self.reach, 0))).relu()
        return (y + x).relu()


def training_step(framework, model, shape, **optimiser_options):
    x, target = framework.tensor(normal(*shape)), framework.tensor(normal(*shape)[::-1].copy())
    optimizer = framework.optim.Adam(model.parameters(), **optimiser_options)

    def step():
        optimizer.zero_grad()
        framework.nn.functional.mse_loss(model(x), target).backward()
        optimizer.step()

    return step


if __name__ == "__main__":
    torch.set_num_threads(mr.get_num_threads())
    ratios = []
    for B, T, I, O, K, dilation in SHAPES:
        x, dy, jobs = normal(B, I, T), normal(B, O, T - (K - 1) * dilation), {}
        for framework in (mr, torch):
            layer = framework.nn.Conv1d(I, O, K, dilation=dilation)
            jobs[framework] = forward_and_backward(framework, layer, layer.parameters(), x, dy)
        ours, theirs = milliseconds(jobs, rounds=10).values()
        ratios.append(theirs / ours)
        rate = 6e-6 * dy.size * I * K / ours
        print(f"{(B, T, I, O, K, dilation)!s:28}{ours:7.2f} ms {rate:4.0f} GFLOP/s {ratios[-1]:.2f}x")
    print(f"geometric mean: {geometric_mean(ratios):.2f}x")

    B, T, C, _, K, _ = SHAPES[0]
    peer = torch.nn.Sequential(*(TorchLevel(C, K, 2**level) for level in range(4)))
    jobs = {
        "ours": training_step(mr, mr.nn.TCN(C, [C] * 4, K), (T, B, C)),
        "theirs": training_step(torch, peer, (B, C, T), fused=True),
    }
    ours, theirs = milliseconds(jobs, rounds=10, seconds=0.2).values()
    print(f"TCN of 4 levels, whole step {ours:7.2f} ms {theirs / ours:.2f}x")
