"""Activation functions, and the same as modules, for use in a `Sequential`."""

import math
from collections.abc import Callable

from minirnn.arguments import check_flags
from minirnn.autograd.tape import apply
from minirnn.autograd.tensor import Tensor
from minirnn.nn.module import Module, Parameter
from minirnn.ops import pointwise
from minirnn.ops import softmax as softmaxes
from minirnn.ops.choosing import LEAK, where
from minirnn.ops.creation import full
from minirnn.ops.editing import update
from minirnn.ops.formulas import erf
from minirnn.ops.operands import checked


def activate(function: Callable[[Tensor], Tensor], input: Tensor, inplace: bool) -> Tensor:
    """function(input), which is written over the input if `inplace` says so."""
    if inplace is False:
        return function(input)
    check_flags(inplace=inplace)
    return update(checked(input), function) if inplace else function(input)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """max(x, 0), for each element x.

    Parameters
    ----------
    input : Tensor
        Of any shape, which the result has too.
    inplace : bool
        Whether to write the result over the input. It saves no memory here.
    """
    return activate(pointwise.relu, input, inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """x where it is positive, and a small multiple of it elsewhere.

    Parameters
    ----------
    input : Tensor
        Of any shape, which the result has too.
    negative_slope : float
        That multiple.
    inplace : bool
        Whether to write the result over the input. It saves no memory here.
    """
    return activate(lambda x: _leaky(pointwise.floating(x), negative_slope), input, inplace)


def _leaky(x: Tensor, slope: float) -> Tensor:
    if type(slope) in (int, float):
        return apply(LEAK, x, x, slope)
    return where(x > 0, x, slope * x)  # a tensor, which may be learned


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere.

    Parameters
    ----------
    input : Tensor
        Of any shape, which the result has too.
    alpha : float
        The result never falls below minus this.
    inplace : bool
        Whether to write the result over the input. It saves no memory here.
    """
    return activate(lambda x: where(checked(x) > 0, x, alpha * (x.clamp(max=0).exp() - 1)), input, inplace)


def selu(input: Tensor) -> Tensor:
    """`elu` of the `input`, with constants that keep a deep network's activations near mean 0 and variance 1."""
    return 1.0507009873554805 * elu(input, 1.6732632423543772)


def silu(input: Tensor) -> Tensor:
    """x * sigmoid(x), for each element x of the `input`: a smooth ReLU."""
    return checked(input) * input.sigmoid()


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """x times the chance that a standard normal number is below x: a smooth ReLU.

    Parameters
    ----------
    input : Tensor
        Of any shape, which the result has too.
    approximate : "none" or "tanh"
        Whether to use the exact formula, or a close one that is much faster.
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f"Expected approximate to be 'none' or 'tanh', got {approximate!r}.")
    x = checked(input)
    if approximate == "tanh":
        return x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).tanh())
    return x / 2 * (1 + erf(x / math.sqrt(2)))


def logsigmoid(input: Tensor) -> Tensor:
    """log(sigmoid(x)), for each element x of the `input`. It is finite even where the sigmoid rounds to 0."""
    return -pointwise.softplus(-checked(input))


def _class_dim(input: Tensor, dim: int | None) -> int:
    if dim is None and checked(input).ndim > 2:
        raise TypeError(f"Expected dim, to say which dimension of {input.shape} holds the classes. It is often -1.")
    return -1 if dim is None else dim


def softmax(input: Tensor, dim: int | None = None) -> Tensor:
    """Turns scores into probabilities: exp(x), scaled to add up to 1.

    Parameters
    ----------
    input : Tensor
        Of any shape, which the result has too.
    dim : int, optional
        The dimension that holds the classes. For a vector or a matrix, it is the last by default.
    """
    return softmaxes.softmax(input, _class_dim(input, dim))


def log_softmax(input: Tensor, dim: int | None = None) -> Tensor:
    """The log of `softmax`, computed so that it stays finite. It is what `nll_loss` takes.

    Parameters
    ----------
    input : Tensor
        Of any shape, which the result has too.
    dim : int, optional
        The dimension that holds the classes. For a vector or a matrix, it is the last by default.
    """
    return softmaxes.log_softmax(input, _class_dim(input, dim))


class Identity(Module):
    """Returns its input. It stands in for a layer that is switched off."""

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return input


class Tanh(Module):
    """Squashes each element to between -1 and 1."""

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return pointwise.tanh(input)


class Sigmoid(Module):
    """Squashes each element x to between 0 and 1, as 1 / (1 + exp(-x))."""

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return pointwise.sigmoid(input)


class LogSigmoid(Module):
    """log(sigmoid(x)), for each element x."""

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return logsigmoid(input)


class Softplus(Module):
    """log(1 + exp(x)), for each element x. It is always positive, so it suits a rate or a standard deviation."""

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return pointwise.softplus(input)


class ReLU(Module):
    """max(x, 0), for each element x.

    Parameters
    ----------
    inplace : bool
        Whether to write the result over the input. It saves no memory here.

    Examples
    --------
    >>> import minirnn as mr
    >>> mr.nn.ReLU()(mr.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """

    def __init__(self, inplace: bool = False) -> None:
        check_flags(inplace=inplace)
        self.inplace = inplace

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return relu(input, self.inplace)


class LeakyReLU(Module):
    """x where it is positive, and a small multiple of it elsewhere, so that the gradient is never 0.

    Parameters
    ----------
    negative_slope : float
        That multiple.
    inplace : bool
        Whether to write the result over the input. It saves no memory here.
    """

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        check_flags(inplace=inplace)
        self.negative_slope, self.inplace = negative_slope, inplace

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return leaky_relu(input, self.negative_slope, self.inplace)


class PReLU(Module):
    """`LeakyReLU`, with a slope that is learned.

    Parameters
    ----------
    num_parameters : int
        1 for one slope, or the size of the input's dimension 1 for a slope for each channel.
    init : float
        Where the slope starts.
    """

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        self.init = init
        self.weight = Parameter(full((num_parameters,), float(init)))

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        slope = self.weight.reshape(-1, *[1] * (checked(input).ndim - 2))
        return where(input > 0, input, slope * input)


class ELU(Module):
    """x where it is positive, and alpha * (exp(x) - 1) elsewhere.

    Parameters
    ----------
    alpha : float
        The result never falls below minus this.
    inplace : bool
        Whether to write the result over the input. It saves no memory here.
    """

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        check_flags(inplace=inplace)
        self.alpha, self.inplace = alpha, inplace

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return elu(input, self.alpha, self.inplace)


class SELU(Module):
    """`ELU`, with constants that keep a deep network's activations near mean 0 and variance 1."""

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return selu(input)


class SiLU(Module):
    """x * sigmoid(x), for each element x: a smooth ReLU."""

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return silu(input)


class GELU(Module):
    """x times the chance that a standard normal number is below x: a smooth ReLU.

    Parameters
    ----------
    approximate : "none" or "tanh"
        Whether to use the exact formula, or a close one that is much faster.
    """

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return gelu(input, self.approximate)


class Softmax(Module):
    """Turns scores into probabilities: exp(x), scaled to add up to 1.

    Parameters
    ----------
    dim : int, optional
        The dimension that holds the classes. For a vector or a matrix, it is the last by default.
    """

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return softmax(input, self.dim)

    def extra_repr(self) -> str:
        return f"dim={self.dim}"


class LogSoftmax(Softmax):
    """The log of `Softmax`, computed so that it stays finite. It is what `NLLLoss` takes.

    Parameters
    ----------
    dim : int, optional
        The dimension that holds the classes. For a vector or a matrix, it is the last by default.
    """

    def forward(self, input: Tensor) -> Tensor:
        """Applies it to an `input` of any shape."""
        return log_softmax(input, self.dim)
