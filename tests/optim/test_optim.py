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


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda p: optim.SGD(p, 0.1, 0.9, 0, 0, 0.5)),
        (TypeError, lambda p: optim.Adam(p, amsgrad="no")),
        (TypeError, lambda p: optim.Adam(p).zero_grad(0.5)),
        (NotImplementedError, lambda p: optim.SGD([{"params": p, "decoupled_weight_decay": True}])),
        (NotImplementedError, lambda p: optim.Adam([{"params": p, "momentum": 0.9}])),
        (NotImplementedError, lambda p: optim.Adam([{"params": p, "differentiable": True}])),
        (NotImplementedError, lambda p: optim.lr_scheduler.StepLR(optim.Adam(p), 2, last_epoch=4)),
        (ValueError, lambda p: optim.Adam(p).load_state_dict(optim.SGD(p).state_dict())),
    ],
)
def test_no_option_is_misread_or_ignored(error, call):
    with pytest.raises(error):
        call([leaf(2)])


@pytest.mark.parametrize("name", sorted(set(optim.__all__) - {"Optimizer", "lr_scheduler"}))
def test_every_optimiser_lowers_a_loss_and_leaves_the_gradient_alone(name):
    p = leaf(3, 2, dtype=mr.float32)
    optimizer, seen = getattr(optim, name)([p], lr=np.float64(0.1)), []

    def closure():
        optimizer.zero_grad()
        loss = (p**4).sum()
        loss.backward()
        seen.append(p.grad.clone())
        return loss

    assert optimizer.step(closure) > optimizer.step(closure)
    same(p.grad, seen[-1])


def test_a_schedule_of_your_own_is_asked_for_its_rate_from_step_1():
    class Halving(optim.lr_scheduler.LRScheduler):
        def rate(self, group):
            return group["lr"] / 2

    schedule = Halving(optim.SGD([leaf(1)], lr=1))
    schedule.step()
    assert schedule.get_last_lr() == [0.5]


def test_adam_on_many_parameters_is_adam_on_each(rng):
    shapes, dtypes = [(3, 70), (), (0,), (5, 9), (2000,), (7,)], [mr.float32] * 5 + [mr.float64]
    starts = [mr.tensor(rng.standard_normal(shape), dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]

    def trained(make_optimizers):
        params = [nn.Parameter(start.clone()) for start in starts]
        params += [nn.Parameter(params[0]), nn.Parameter(starts[3].clone().T)]  # in the first's memory, and strided
        optimizers, draws = make_optimizers(params), np.random.default_rng(1)
        for _ in range(4):
            for p in params:  # some miss a step
                p.grad = mr.tensor(draws.standard_normal(p.shape), dtype=p.dtype) if draws.random() < 0.7 else None
            for optimizer in optimizers:
                optimizer.step()
        return params

    close(
        trained(lambda params: [optim.Adam(params, 0.1)]),
        trained(lambda params: [optim.Adam([p], 0.1) for p in params]),
    )
