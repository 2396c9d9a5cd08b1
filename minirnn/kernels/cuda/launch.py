"""Compiles the .cu files with NVRTC, and launches their kernels. CuPy checks no argument, so this does."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np

from minirnn.kernels.cuda.plan import Limits, up
from minirnn.kernels.interface import Array, DType

THREADS = 128  # in a block of pointwise.cu or step.cu


class Program(NamedTuple):
    """Some .cu files, with the constants that specialise them."""

    files: tuple[str, ...]
    dtype: DType
    constants: str = ""
    cooperative: bool = False

    def source(self) -> str:
        real = "float" if self.dtype == np.float32 else "double"
        texts = [Path(__file__).with_name(f"{name}.cu").read_text() for name in ("common", *self.files)]
        return "\n".join([f"typedef {real} real;", self.constants, *texts])


@functools.cache
def _module(program: Program) -> Any:
    return cupy.RawModule(code=program.source(), options=("-std=c++17",), enable_cooperative_groups=program.cooperative)


@functools.cache
def _kernel(program: Program, name: str, shared_bytes: int) -> Any:
    kernel = _module(program).get_function(name)
    if shared_bytes:
        kernel.max_dynamic_shared_size_bytes = shared_bytes
    return kernel


def launch(
    program: Program, name: str, grid: tuple[int, ...], *arguments: Any, threads: int = THREADS, shared_bytes: int = 0
) -> None:
    """An array becomes a pointer, None a null pointer, an int an `index` and a float a `double`."""
    for argument in arguments:
        if isinstance(argument, cupy.ndarray):
            if not argument.flags.c_contiguous or (argument.dtype != program.dtype and argument.itemsize != 8):
                raise ValueError(f"Expected contiguous {program.dtype}, got {argument.dtype} with {argument.strides}.")
        elif argument is not None and type(argument) not in (int, float):
            raise TypeError(f"Expected an array on the GPU, an int or a float for {name}, got {type(argument)}.")
    if 0 not in grid:
        _kernel(program, name, shared_bytes)(grid, (threads,), arguments, shared_mem=shared_bytes)


def grid_for(count: int) -> tuple[int]:
    """For a kernel whose threads share `count` elements by EACH."""
    return (min(up(count, THREADS), 32 * limits().multiprocessors),)


@functools.cache
def limits() -> Limits:
    device = cupy.cuda.Device()
    facts = device.attributes
    shared_bytes = max(facts["MaxSharedMemoryPerBlock"], facts["MaxSharedMemoryPerBlockOptin"])
    teams = bool(facts["CooperativeLaunch"]) and int(device.compute_capability) >= 70
    return Limits(facts["MultiProcessorCount"], shared_bytes, teams)


def dense(x: Any) -> Any:
    """x as a kernel reads it: contiguous and on the GPU. Row numbers come from the host, and None stays None."""
    if isinstance(x, np.ndarray):
        return cupy.asarray(np.ascontiguousarray(x))
    return x if x is None or x.flags.c_contiguous else x.copy()


def empty(shape: tuple[int, ...], like: Array) -> Any:
    return cupy.empty(shape, like.dtype)


def matmul(a: Array, b: Array, start: Array | None = None, out: Array | None = None) -> Any:
    """By cuBLAS, in true float32."""
    if start is not None:
        return cupy.add(start, a @ b, out=out)
    return a @ b if out is None else cupy.matmul(a, b, out=out)
