"""The update rules, with PyTorch's settings and defaults."""

from typing import Any

import numpy as np

from minirnn import kernels
from minirnn.kernels.interface import Array
from minirnn.optim.optimizer import Optimizer, Parameters, running


def _with_decay(grad: Array, p: Array, group: dict[str, Any]) -> Array:
    """The gradient of the loss plus weight_decay * |p|^2 / 2."""
    return grad + group["weight_decay"] * p if group["weight_decay"] else grad


class SGD(Optimizer):
    """Gradient descent. With momentum, it follows a decaying sum of past gradients."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and (not momentum or dampening):
            raise ValueError("Expected some momentum and no dampening with nesterov=True.")
        settings = {"momentum": momentum, "dampening": dampening, "weight_decay": weight_decay, "nesterov": nesterov}
        super().__init__(params, {"lr": lr, **settings})

    def update(self, p: Array, grad: Array, state: dict[str, Any], group: dict[str, Any]) -> None:
        grad, momentum = _with_decay(grad, p, group), group["momentum"]
        if momentum:
            weight = 1 - group["dampening"] if state else 1
            velocity = running(state, "momentum_buffer", p)
            velocity[...] = momentum * velocity + weight * grad
            grad = grad + momentum * velocity if group["nesterov"] else velocity
        p -= group["lr"] * grad


class RMSprop(Optimizer):
    """Divides each gradient by its recent root mean square."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
    ) -> None:
        super().__init__(
            params, {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        )

    def update(self, p: Array, grad: Array, state: dict[str, Any], group: dict[str, Any]) -> None:
        grad, mean_square = _with_decay(grad, p, group), running(state, "square_avg", p)
        mean_square[...] = group["alpha"] * mean_square + (1 - group["alpha"]) * grad * grad
        direction = grad / (np.sqrt(mean_square) + group["eps"])
        if group["momentum"]:
            velocity = running(state, "momentum_buffer", p)
            velocity[...] = direction = group["momentum"] * velocity + direction
        p -= group["lr"] * direction


class Adam(Optimizer):
    """Momentum and RMSprop together. The equations are in kernels/plain.py."""

    decoupled = False

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    def update(self, p: Array, grad: Array, state: dict[str, Any], group: dict[str, Any]) -> None:
        state["step"] = state.get("step", 0) + 1
        m, v = running(state, "exp_avg", p), running(state, "exp_avg_sq", p)
        shrink = 1 - group["lr"] * group["weight_decay"] if self.decoupled else 1
        grad = grad if self.decoupled else _with_decay(grad, p, group).astype(p.dtype, copy=False)
        kernels.basics(p).adam(p, grad, m, v, state["step"], group["lr"], group["betas"], group["eps"], shrink)


class AdamW(Adam):
    """Adam, with the weight decay applied to the weights and not added to the gradient."""

    decoupled = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay)
