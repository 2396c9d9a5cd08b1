import numpy as np
import pytest
from helpers import close, leaf, same

import minirnn as mr
from minirnn import nn, optim


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda p: optim.SGD(p, 0.1, momentum=0.5), 1 - 0.1 * 2 - 0.1 * 3),
        (lambda p: optim.Adam(p, 0.1), 1 - 0.1 - 0.1),
        (lambda p: optim.AdamW(p, 0.1, weight_decay=1), (0.9 - 0.1) * 0.9 - 0.1),
        (lambda p: optim.RMSprop(p, 0.1, alpha=0.75), 1 - 0.1 * 2 - 0.1 * 2 / 1.75**0.5),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_two_steps_worked_by_hand(make, expected, order, path):
    p, unused = (
        nn.Parameter(mr.ones(3, 5).double() if order == "C" else mr.ones(5, 3).double().T),
        nn.Parameter(mr.ones(2)),
    )
    optimizer = make([p, unused, p])
    for _ in range(2):
        optimizer.zero_grad()
        (2 * p).sum().backward()
        optimizer.step()
    close([p, unused], [np.full((3, 5), expected), np.ones(2)], 1e-8)


def test_groups_have_their_own_settings_which_can_change():
    a, b = nn.Parameter(mr.zeros(1)), nn.Parameter(mr.zeros(1))
    optimizer = optim.SGD([{"params": [a]}, {"params": b, "lr": 2}], lr=1)
    optimizer.step(lambda: (a + b).backward())
    optimizer.param_groups[0]["lr"] = 4
    optimizer.step()
    same([a[0], b[0]], [-5, -4])


def test_the_state_follows_a_converted_module():
    layer = nn.Linear(2, 2)
    optimizer = optim.Adam(layer.parameters(), 0.1)
    start = layer.bias.detach().clone()
    layer(mr.ones(2)).sum().backward()
    optimizer.step()
    layer.double()
    optimizer.step()
    close(layer.bias, start - 0.2, 1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda: optim.SGD([]),
        lambda: optim.SGD([leaf(2) * 2]),
        lambda: optim.SGD([leaf(2)], lr=-1),
        lambda: optim.Adam([leaf(2)], lr=float("nan")),
        lambda: optim.Adam([leaf(2)], betas=(0.9, 1)),
    ],
)
def test_bad_settings(call):
    with pytest.raises(ValueError, match="Expected"):
        call()
