"""What surrounds a recurrent layer, forward and backward on large inputs, against PyTorch."""

import torch
from timing import forward_and_backward, milliseconds, normal

import minirnn as mr

ROWS = 100, 32, 128


def word_loss(f):
    targets = f.arange(700)
    return lambda x: f.nn.functional.nll_loss(f.log_softmax(x, 1), targets)


def note_loss(f):
    targets = (f.rand(*ROWS) < 0.1).float()
    return lambda x: f.nn.functional.binary_cross_entropy_with_logits(x, targets)


def attention(f):
    return lambda keys: f.bmm(f.softmax(f.bmm(keys[:, :1], keys.transpose(1, 2)), -1), keys)


CASES = {  # the function in framework f, and its input's shape
    "log_softmax and nll_loss": (word_loss, (700, 10_000)),
    "Linear": (lambda f: f.nn.Linear(200, 10_000), (700, 200)),
    "attention": (attention, (32, 50, 128)),
    "dropout": (lambda f: f.nn.Dropout(0.3), ROWS),
    "tanh": (lambda f: f.tanh, ROWS),
    "softmax": (lambda f: lambda x: f.softmax(x, -1), ROWS),
    "binary cross-entropy": (note_loss, ROWS),
    "LayerNorm": (lambda f: f.nn.LayerNorm(128), ROWS),
    "depthwise Conv1d": (lambda f: f.nn.Conv1d(128, 128, 5, groups=128), (32, 128, 100)),
}


def job(f, make, shape):
    function, x = make(f), normal(*shape)
    parameters = function.parameters() if isinstance(function, f.nn.Module) else []
    return forward_and_backward(f, function, parameters, x, normal(*function(f.tensor(x)).shape))


if __name__ == "__main__":
    torch.set_num_threads(mr.get_num_threads())
    for name, case in CASES.items():
        ours, theirs = milliseconds({f: job(f, *case) for f in (mr, torch)}).values()
        print(f"{name:28}{ours:7.2f} ms {theirs / ours:5.2f}x", flush=True)
