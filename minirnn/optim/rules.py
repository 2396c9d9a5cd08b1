"""The update rules, with PyTorch's settings and defaults. They work in place, since new arrays cost more than sums."""

from typing import Any

import numpy as np

from minirnn import kernels
from minirnn.kernels.devices import gpu
from minirnn.kernels.interface import Array
from minirnn.ops.arithmetic import ADD, DIV, MUL
from minirnn.optim.optimizer import Group, Optimizer, Parameters, State, running

# Like ADD, MUL and DIV on arrays, this is NumPy's function, with all the threads for a large array.
_sqrt = kernels.on_cpu("sqrt", np.sqrt)


def _with_decay(grad: Array, p: Array, group: Group) -> Array:
    """The gradient of the loss plus weight_decay * |p|^2 / 2."""
    if not group["weight_decay"]:
        return grad
    total: Array = p * float(group["weight_decay"])
    total += grad
    return total


def _blend(mean: Array, new: Array, keep: float) -> None:
    """One step of a running mean: mean = keep * mean + (1 - keep) * new."""
    kernels.scale(mean, keep)
    kernels.add_to(mean, new, 1 - keep)


def _count_step(state: State) -> int:
    step: int = state.get("step", 0) + 1
    state["step"] = step
    return step


class SGD(Optimizer):
    """Gradient descent: each step subtracts `lr` times the gradient.

    Parameters
    ----------
    params : iterable of tensors, or of dicts
        What to train: usually `model.parameters()`. See `Optimizer` for groups with settings of their own.
    lr : float
        The learning rate, which scales each step.
    momentum : float
        If above 0, steps follow a sum of past gradients, which keeps this share of itself at each step.
    dampening : float
        With momentum, the share of each new gradient that is left out of the sum.
    weight_decay : float
        Adds this multiple of each parameter to its gradient, which pulls it toward 0.
    nesterov : bool
        Whether to look ahead, by following the sum as it would be after one more step.
    maximize : bool
        Whether to raise the loss instead of lowering it.

    Examples
    --------
    >>> import minirnn as mr
    >>> w = mr.tensor([1.0], requires_grad=True)
    >>> optimizer = mr.optim.SGD([w], lr=0.1)
    >>> optimizer.zero_grad()
    >>> (w * w).sum().backward()
    >>> optimizer.step()
    >>> w
    tensor([0.8], requires_grad=True)
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, settings | {"nesterov": nesterov, "maximize": maximize})
        if nesterov and (not momentum or dampening):
            raise ValueError("Expected some momentum and no dampening with nesterov=True.")

    def update(self, p: Array, grad: Array, state: State, group: Group) -> None:
        direction = grad = _with_decay(grad, p, group)
        momentum = group["momentum"]
        if momentum:
            dampening = group["dampening"] if state else 0  # the first gradient counts in full
            velocity = running(state, "momentum_buffer", p)
            kernels.scale(velocity, momentum)
            kernels.add_to(velocity, grad, 1 - dampening)
            direction = grad + momentum * velocity if group["nesterov"] else velocity
        kernels.add_to(p, direction, -float(group["lr"]))


class RMSprop(Optimizer):
    """Divides each gradient by its recent root mean square, so that all parameters move at a like pace.

    Parameters
    ----------
    params : iterable of tensors, or of dicts
        What to train: usually `model.parameters()`. See `Optimizer` for groups with settings of their own.
    lr : float
        The learning rate, which scales each step.
    alpha : float
        How much of its past the mean square keeps at a step.
    eps : float
        Added to the divisor, so that it is never 0.
    weight_decay : float
        Adds this multiple of each parameter to its gradient, which pulls it toward 0.
    momentum : float
        If above 0, steps follow a sum of past steps, which keeps this share of itself each time.
    centered : bool
        Whether to divide by the gradient's recent standard deviation instead.
    maximize : bool
        Whether to raise the loss instead of lowering it.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, settings | {"centered": centered, "maximize": maximize})

    def update(self, p: Array, grad: Array, state: State, group: Group) -> None:
        grad, alpha = _with_decay(grad, p, group), group["alpha"]
        mean_square = running(state, "square_avg", p)
        _blend(mean_square, MUL(grad, grad), alpha)
        if group["centered"]:
            mean = running(state, "grad_avg", p)
            _blend(mean, grad, alpha)
            mean_square = mean_square - mean * mean

        divisor = ADD(_sqrt(mean_square), group["eps"])
        direction = DIV(grad, divisor)
        if group["momentum"]:
            velocity = running(state, "momentum_buffer", p)
            kernels.scale(velocity, group["momentum"])
            kernels.add_to(velocity, direction)
            direction = velocity
        kernels.add_to(p, direction, -float(group["lr"]))


class Adam(Optimizer):
    """Follows a running mean of each gradient, divided by its recent root mean square. A good first choice.

    Parameters
    ----------
    params : iterable of tensors, or of dicts
        What to train: usually `model.parameters()`. See `Optimizer` for groups with settings of their own.
    lr : float
        The learning rate, which scales each step.
    betas : (float, float)
        How much of its past each running mean keeps at a step: the gradient's mean, and then its square's.
    eps : float
        Added to the divisor, so that it is never 0.
    weight_decay : float
        Adds this multiple of each parameter to its gradient, which pulls it toward 0.
    amsgrad : bool
        Whether to divide by the largest mean square so far, instead of the current one.
    maximize : bool
        Whether to raise the loss instead of lowering it.
    decoupled_weight_decay : bool
        Whether `weight_decay` shrinks the parameters directly, as in `AdamW`.

    Examples
    --------
    The first step has the length `lr`, whatever the size of the gradient.

    >>> import minirnn as mr
    >>> w = mr.tensor([1.0, 5.0], requires_grad=True)
    >>> optimizer = mr.optim.Adam([w], lr=0.1)
    >>> (w * w).sum().backward()
    >>> optimizer.step()
    >>> w
    tensor([0.9, 4.9], requires_grad=True)
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {"amsgrad": amsgrad, "maximize": maximize, "decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, settings | flags)

    def update(self, p: Array, grad: Array, state: State, group: Group) -> None:
        (p, grad, m, v), (step, lr, betas, eps, shrink) = self._arguments(p, grad, state, group)
        if not group["amsgrad"]:
            # The equations are in kernels/plain.py.
            kernels.basics(p).adam(p, grad, m, v, step, lr, betas, eps, shrink)
            return
        beta1, beta2 = betas
        _blend(m, grad, beta1)
        _blend(v, grad * grad, beta2)
        largest = running(state, "max_exp_avg_sq", p)
        np.maximum(largest, v, out=largest)
        m_hat, v_hat = m / (1 - beta1**step), largest / (1 - beta2**step)
        p[...] = shrink * p - lr * m_hat / (np.sqrt(v_hat) + eps)

    def _arguments(
        self, p: Array, grad: Array, state: State, group: Group
    ) -> tuple[tuple[Array, ...], tuple[Any, ...]]:
        """Counts the step, and gives the arrays and the numbers that the equations take."""
        lr = float(group["lr"])
        m, v = running(state, "exp_avg", p), running(state, "exp_avg_sq", p)
        if group["decoupled_weight_decay"]:
            shrink = 1 - lr * group["weight_decay"]
        else:
            shrink, grad = 1, _with_decay(grad, p, group)
        return (p, grad, m, v), (_count_step(state), lr, group["betas"], group["eps"], shrink)

    def _update_group(self, group: Group) -> None:
        """Only for speed: on a GPU each launch is dear, so parameters that are at the same step share one."""
        if group["amsgrad"] or type(self).update is not Adam.update or not all(p.is_cuda for p in group["params"]):
            super()._update_group(group)
            return
        batches: dict[object, tuple[list[tuple[Array, ...]], tuple[Any, ...]]] = {}
        for p, grad, state in self._to_update(group):
            arrays, numbers = self._arguments(p, grad, state, group)
            batches.setdefault((state["step"], p.dtype), ([], numbers))[0].append(arrays)
        for batch, numbers in batches.values():
            gpu().adam_together(batch, *numbers)


class AdamW(Adam):
    """`Adam`, with the weight decay applied to the parameters and not added to the gradient.

    Parameters
    ----------
    params : iterable of tensors, or of dicts
        What to train: usually `model.parameters()`. See `Optimizer` for groups with settings of their own.
    lr : float
        The learning rate, which scales each step.
    betas : (float, float)
        How much of its past each running mean keeps at a step: the gradient's mean, and then its square's.
    eps : float
        Added to the divisor, so that it is never 0.
    weight_decay : float
        Each step multiplies the parameters by `1 - lr * weight_decay`.
    amsgrad : bool
        Whether to divide by the largest mean square so far, instead of the current one.
    maximize : bool
        Whether to raise the loss instead of lowering it.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize, decoupled_weight_decay=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for group in self.param_groups:
            group["decoupled_weight_decay"] = True  # even if the state is Adam's


class Adamax(Optimizer):
    """`Adam`, dividing by each gradient's recent largest size instead of its root mean square.

    Parameters
    ----------
    params : iterable of tensors, or of dicts
        What to train: usually `model.parameters()`. See `Optimizer` for groups with settings of their own.
    lr : float
        The learning rate, which scales each step.
    betas : (float, float)
        How much of its past the gradient's mean keeps at a step, and how much its largest size does.
    eps : float
        Added to the divisor, so that it is never 0.
    weight_decay : float
        Adds this multiple of each parameter to its gradient, which pulls it toward 0.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})

    def update(self, p: Array, grad: Array, state: State, group: Group) -> None:
        grad, (beta1, beta2) = _with_decay(grad, p, group), group["betas"]
        mean, largest = running(state, "exp_avg", p), running(state, "exp_inf", p)
        _blend(mean, grad, beta1)
        largest[...] = np.maximum(beta2 * largest, abs(grad) + group["eps"])
        p -= float(group["lr"]) / (1 - beta1 ** _count_step(state)) * mean / largest


class Adagrad(Optimizer):
    """Divides each gradient by the root of the sum of all its squares so far, so that steps only shrink.

    Parameters
    ----------
    params : iterable of tensors, or of dicts
        What to train: usually `model.parameters()`. See `Optimizer` for groups with settings of their own.
    lr : float
        The learning rate, which scales each step.
    lr_decay : float
        After n steps, the rate is divided by `1 + n * lr_decay`.
    weight_decay : float
        Adds this multiple of each parameter to its gradient, which pulls it toward 0.
    initial_accumulator_value : float
        Where the sum of squares starts.
    eps : float
        Added to the divisor, so that it is never 0.
    """

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
    ) -> None:
        settings = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        super().__init__(params, settings | {"initial_accumulator_value": initial_accumulator_value})

    def update(self, p: Array, grad: Array, state: State, group: Group) -> None:
        grad = _with_decay(grad, p, group)
        squares = running(state, "sum", p, group["initial_accumulator_value"])
        squares += grad * grad
        lr = float(group["lr"]) / (1 + (_count_step(state) - 1) * group["lr_decay"])
        p -= lr * grad / (np.sqrt(squares) + group["eps"])


class Adadelta(Optimizer):
    """Scales each gradient by the size of its recent steps, over the size of its recent gradients.

    Parameters
    ----------
    params : iterable of tensors, or of dicts
        What to train: usually `model.parameters()`. See `Optimizer` for groups with settings of their own.
    lr : float
        The learning rate, which scales each step.
    rho : float
        How much of its past each mean square keeps at a step.
    eps : float
        Added to both mean squares. It sets the size of the first steps.
    weight_decay : float
        Adds this multiple of each parameter to its gradient, which pulls it toward 0.
    """

    def __init__(
        self, params: Parameters, lr: float = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0
    ) -> None:
        super().__init__(params, {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay})

    def update(self, p: Array, grad: Array, state: State, group: Group) -> None:
        grad, rho, eps = _with_decay(grad, p, group), group["rho"], group["eps"]
        grad_square, delta_square = running(state, "square_avg", p), running(state, "acc_delta", p)
        _blend(grad_square, grad * grad, rho)
        delta = grad * np.sqrt((delta_square + eps) / (grad_square + eps))
        _blend(delta_square, delta * delta, rho)
        p -= float(group["lr"]) * delta
