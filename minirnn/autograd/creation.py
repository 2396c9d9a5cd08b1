"""Making tensors, and the one source of random numbers."""

from collections.abc import Callable
from typing import Any, TypedDict, Unpack

import numpy as np

from minirnn import kernels
from minirnn.autograd.dtypes import as_array, float32, int64, parse_targets, supported
from minirnn.autograd.operation import Op
from minirnn.autograd.shapes import Sizes, as_shape
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.devices import CPU, move
from minirnn.kernels.interface import Array, DType

generator = np.random.default_rng()
_default_device: str | None = None


def manual_seed(seed: int) -> None:
    """Makes initial weights, dropout and sampling repeat."""
    generator.bit_generator.state = np.random.PCG64(seed % 2**64).state


def set_default_device(device: str | None) -> None:
    """Where new tensors and modules go when no device is given."""
    global _default_device
    _default_device = device


def _random_mask(like: Array, p: float) -> Array:
    """0 with probability p, and otherwise 1 / (1 - p)."""
    seed = int(generator.integers(2**63))
    return kernels.basics(like).dropout_mask(like, seed, round(p * 2**32), 1 / (1 - p) if p < 1 else 0)


dropout_mask = Op("dropout_mask", _random_mask)


class Options(TypedDict, total=False):
    """The keywords that every function here takes."""

    dtype: DType | None
    device: str | None
    requires_grad: bool


def _make(
    make: Callable[[Any], Array],
    default: DType | None,
    dtype: DType | None = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """Values are made on the host, so that one seed gives the same ones on either device."""
    dtype, where = parse_targets(default, _default_device, dtype, device)
    return Tensor(move(make(dtype), where or CPU), requires_grad)


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """A copy of a number, nested lists, an array or a tensor. Python's floats become float32."""
    options.setdefault("device", data.device if isinstance(data, Tensor) else None)
    return _make(lambda dtype: as_array(data, dtype), None, **options)


def from_numpy(array: Array) -> Tensor:
    """A tensor in the array's own memory. The tape cannot see edits made through the array."""
    if not isinstance(array, np.ndarray):
        raise TypeError(f"Expected a NumPy array, got {type(array).__name__}.")
    if not array.flags.aligned:
        raise ValueError("Expected an array with aligned elements. minirnn.tensor() makes an aligned copy.")
    return Tensor(np.asarray(array, supported(array.dtype)))


def zeros(*size: Sizes, **options: Unpack[Options]) -> Tensor:
    """Zeros."""
    return _make(lambda dtype: np.zeros(as_shape(size), dtype), float32, **options)


def ones(*size: Sizes, **options: Unpack[Options]) -> Tensor:
    """Ones."""
    return _make(lambda dtype: np.ones(as_shape(size), dtype), float32, **options)


def full(size: Sizes, fill_value: float, **options: Unpack[Options]) -> Tensor:
    """One value everywhere."""
    return _make(lambda dtype: np.full(size, fill_value, dtype), as_array(fill_value).dtype, **options)


def zeros_like(x: Tensor, **options: Unpack[Options]) -> Tensor:
    """Zeros, with the shape, type and device of x."""
    return zeros(x.shape, **Options(dtype=x.dtype, device=x.device) | options)


def ones_like(x: Tensor, **options: Unpack[Options]) -> Tensor:
    """Ones, with the shape, type and device of x."""
    return ones(x.shape, **Options(dtype=x.dtype, device=x.device) | options)


def eye(n: int, **options: Unpack[Options]) -> Tensor:
    """The identity matrix."""
    return _make(lambda dtype: np.eye(n, dtype=dtype), float32, **options)


def arange(*bounds: float, **options: Unpack[Options]) -> Tensor:
    """Like `range`: arange(stop), arange(start, stop) or arange(start, stop, step)."""
    values = np.arange(*bounds)
    return _make(values.astype, float32 if values.dtype.kind == "f" else int64, **options)


def linspace(start: float, end: float, steps: int, **options: Unpack[Options]) -> Tensor:
    """Evenly spaced values, with both ends included."""
    return _make(np.linspace(start, end, steps).astype, float32, **options)


def rand(*size: Sizes, **options: Unpack[Options]) -> Tensor:
    """Uniform in [0, 1)."""
    return _make(lambda dtype: generator.random(as_shape(size), dtype), float32, **options)


def randn(*size: Sizes, **options: Unpack[Options]) -> Tensor:
    """Normal, with mean 0 and variance 1."""
    return _make(lambda dtype: generator.standard_normal(as_shape(size), dtype), float32, **options)


def randint(*bounds_and_size: Any, **options: Unpack[Options]) -> Tensor:
    """randint(high, size) or randint(low, high, size). `high` is never drawn."""
    *bounds, size = bounds_and_size
    low, high = bounds if len(bounds) == 2 else (0, *bounds)
    return _make(generator.integers(low, high, tuple(size)).astype, int64, **options)


def multinomial(weights: Tensor, num_samples: int, replacement: bool = False) -> Tensor:
    """Draws indices along the last dimension, each with a chance in proportion to its weight."""
    p = np.asarray(weights, np.float64)
    if not np.isfinite(p).all() or (p < 0).any() or ((p > 0).sum(-1) < (1 if replacement else num_samples)).any():
        raise RuntimeError(f"Expected finite weights of at least 0, with enough above 0 for {num_samples} samples.")
    rows = [generator.choice(len(row), num_samples, replacement, row / row.sum()) for row in p.reshape(-1, p.shape[-1])]
    return Tensor(np.array(rows, int64).reshape(*p.shape[:-1], num_samples)).to(weights.device)
