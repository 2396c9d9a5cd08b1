"""Fills a tensor in place with initial values, off the tape."""

from typing import Any

from minirnn.autograd.creation import generator, zeros
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import DType, Shape
from minirnn.nn.module import Parameter


def constant_(tensor: Tensor, val: Any) -> Tensor:
    """One value everywhere."""
    tensor.detach().copy_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return constant_(tensor, 0)


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Uniform between a and b."""
    return constant_(tensor, generator.uniform(a, b, tensor.shape))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Normal."""
    return constant_(tensor, generator.normal(mean, std, tensor.shape))


def new_parameter(shape: Shape, fan_in: int, device: str | None = None, dtype: DType | None = None) -> Parameter:
    """Uniform within 1 / sqrt(fan_in) of zero, as in PyTorch's linear, recurrent and convolution layers."""
    return Parameter(uniform_(zeros(shape, device=device, dtype=dtype), -(fan_in**-0.5), fan_in**-0.5))
