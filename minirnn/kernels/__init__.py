"""Chooses what does the arithmetic: compiled kernels, or the plain definitions of the reference path."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

import numpy as np
from numpy import ndarray

from minirnn.kernels import cpu, devices, native, plain
from minirnn.kernels.interface import Array, Basics, DType, Kernels, Shape

Function = TypeVar("Function", bound=Callable[..., Any])

_on_reference = ContextVar("on_reference", default=False)


@contextmanager
def reference() -> Iterator[None]:
    """Runs a `with` block without the compiled kernels: each layer is its Python cell, unrolled on the tape."""
    token = _on_reference.set(True)
    try:
        yield
    finally:
        _on_reference.reset(token)


def compiled(x: Array) -> Kernels | None:
    """The kernels for the device that x is on. None on the reference path, and for integers."""
    if x.dtype.kind != "f" or _on_reference.get():
        return None
    if isinstance(x, ndarray):
        return cpu if native.instruction_set else None
    return devices.gpu()


def basics(x: Array) -> Basics:
    """The compiled kernels where there are some, and otherwise their plain definitions."""
    return compiled(x) or plain


def on_cpu(name: str, definition: Function) -> Function:
    """`definition`, but quicker: where it can, the kernel of this name in pyx/shortcuts.pxi runs in its place."""
    if not native.instruction_set:
        return definition
    return cast(Function, native.extension(cpu.FLOAT32).Shortcut(name, definition, cpu.shortcuts, _on_reference))


def _add_to(x: Array, other: Array, scale: float = 1) -> None:
    """x += scale * other, in place, for two arrays that do not overlap."""
    x += other if scale == 1 else scale * other


def _scale(x: Array, factor: float) -> None:
    x *= factor


add = on_cpu("add", operator.add)
add_to = on_cpu("add_to", _add_to)
scale = on_cpu("scale", _scale)
fill = on_cpu("fill", lambda x, number: x.fill(number))


def broadcast(x: Array, shape: Shape) -> Array:
    """np.broadcast_to is slow to start. It is quicker to say the same in strides."""
    extra = len(shape) - x.ndim
    if type(x) is not ndarray or not x.flags.c_contiguous or extra < 0 or x.size == 0:
        return np.broadcast_to(x, shape)
    strides = [0] * len(shape)
    for axis, size in enumerate(x.shape):
        if size == shape[extra + axis]:
            strides[extra + axis] = x.strides[axis]
        elif size != 1:
            raise ValueError(f"Cannot broadcast shape {x.shape} to {shape}.")
    view: Array = ndarray(shape, x.dtype, x, 0, strides)
    view.flags.writeable = False
    return view


def constant_zeros(shape: Shape, like: Array) -> Array:
    """Zeros that are only ever to be read, so that small ones can be made once."""
    return (_zeros if math.prod(shape) <= 1 << 16 else _zeros.__wrapped__)(shape, like.dtype, devices.device_of(like))


@functools.lru_cache(16)
def _zeros(shape: Shape, dtype: DType, device: str) -> Array:
    zeros: Array = devices.array_module(device).zeros(shape, dtype)
    return zeros


def info() -> dict[str, str | int | None]:
    """Prints and returns what will run: the path, the instruction set, the threads and the GPU."""
    facts: dict[str, str | int | None] = {
        "path": "cpu" if compiled(np.zeros(1)) else "reference",
        "instruction set": native.instruction_set,
        "threads": native.get_num_threads(),
        "gpu": devices.gpu_name(),
    }
    for name, value in facts.items():
        print(f"{name:16}{value or 'none'}")
    return facts
