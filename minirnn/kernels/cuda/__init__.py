"""The kernels on a GPU, behind the interface of cpu.py. Nothing here waits for the device except `to_host`."""

import functools
from typing import Any

import cupy
import numpy as np

from minirnn.kernels import plain
from minirnn.kernels.cuda.arrays import TILE, copy, dense, empty, matmul, products, sum_rows, zeros
from minirnn.kernels.cuda.launch import Program, grid_for, launch, limits
from minirnn.kernels.cuda.plan import up
from minirnn.kernels.cuda.recurrent import block_rows, scan_backward, scan_forward
from minirnn.kernels.interface import Array

__all__ = ["block_rows", "copy", "empty", "matmul", "scan_backward", "scan_forward", "sum_rows", "zeros"]

MOST_ROWS = 65535  # of a grid
ADD_ROWS_AT_ONCE = 4096  # each id is compared with all the others in its launch
batch_matmul, contiguous, put_rows = plain.batch_matmul, plain.contiguous, plain.put_rows
total, negative_at, place_negative = plain.total, plain.negative_at, plain.place_negative
sum_of_squares, concatenate = plain.sum_of_squares, plain.concatenate
_ids_were_checked = False  # since the host last looked at `_fault`


def _pointwise(like: Array) -> Program:
    return Program(("pointwise",), like.dtype)


@functools.cache
def _fault() -> Any:
    """Where check_ids leaves word of a bad id: (found, id, low, high)."""
    return cupy.zeros(4, np.int64)


def raise_any_fault() -> None:
    global _ids_were_checked
    if _ids_were_checked:
        _ids_were_checked = False
        found, bad, low, high = _fault().tolist()
        if found:
            _fault().fill(0)
            raise IndexError(f"{plain.bad_id(bad, low, high)} It was given to an earlier operation on the GPU.")


def to_host(x: Any) -> Array:
    raise_any_fault()
    host: Array = x.get()
    return host


def checked_ids(ids: Array, low: int, high: int, ignored: int | None = None) -> Array:
    global _ids_were_checked
    flat: Array = (copy(ids) if ids.dtype == np.int64 else ids.astype(np.int64, order="C")).reshape(-1)
    numbers = flat.size, int(low), int(high), -(1 << 63) if ignored is None else int(ignored)
    launch(Program(("pointwise",), np.dtype("float32")), "check_ids", grid_for(flat.size), flat, _fault(), *numbers)
    _ids_were_checked = True
    return flat


def take_rows(x: Array, ids: Array) -> Any:
    out = empty((len(ids), x.shape[1]), x)
    launch(_pointwise(x), "take_rows", grid_for(out.size), out, dense(x), dense(ids), *out.shape)
    return out


def add_rows(x: Array, ids: Array, rows: int) -> Any:
    out, x, ids = zeros((rows, x.shape[1]), x), dense(x), dense(ids)
    for start in range(0, len(ids), ADD_ROWS_AT_ONCE):
        part = ids[start : start + ADD_ROWS_AT_ONCE]
        launch(_pointwise(x), "add_rows", (len(part),), out, x[start:], part, x.shape[1])
    return out


def rectify(x: Array, test: Array) -> Any:
    out = empty(x.shape, x)
    launch(_pointwise(x), "rectify", grid_for(x.size), out, dense(x), dense(test), x.size)
    return out


def dropout_mask(like: Array, seed: int, threshold: int, scale: float) -> Any:
    out = empty(like.shape, like)
    launch(_pointwise(like), "dropout_mask", grid_for(out.size), out, out.size, seed, threshold, float(scale))
    return out


def cross_entropy(logits: Array, targets: Array, needs_grad: bool) -> tuple[Array, Array | None]:
    losses, dlogits = empty(targets.shape, logits), empty(logits.shape, logits) if needs_grad else None
    launch(_pointwise(logits), "cross_entropy", targets.shape, losses, dlogits, dense(logits), targets, logits.shape[1])
    return losses, dlogits


def clip(grads: list[Array], max_norm: float) -> Any:
    if len(grads) > MOST_ROWS or not all(grad.flags.c_contiguous and grad.dtype == grads[0].dtype for grad in grads):
        return plain.clip(grads, max_norm)
    on_gpu: list[Any] = grads
    table, norm = dense(np.array([(grad.data.ptr, grad.size) for grad in on_gpu], np.int64)), empty((), grads[0])
    grid = min(up(max(1, *(grad.size for grad in grads)), 2048), 128), len(grads)
    partial = cupy.empty(grid, np.float64)
    launch(_pointwise(norm), "sum_squares", grid, partial, table)
    launch(_pointwise(norm), "scale_to_norm", grid, norm, partial, table, float(max_norm))
    return norm


def adam(
    p: Array, grad: Array, m: Array, v: Array, step: int, lr: float, betas: tuple[float, float], eps: float,
    shrink: float,
) -> None:  # fmt: skip
    adam_together([(p, grad, m, v)], step, lr, betas, eps, shrink)


def adam_together(
    batch: list[tuple[Any, ...]], step: int, lr: float, betas: tuple[float, float], eps: float, shrink: float
) -> None:
    """`adam` for each (p, grad, m, v), all of one type, in one launch. Those that it cannot take go one by one."""
    by_address: dict[int, tuple[Any, ...]] = {}  # two parameters in one memory must not be updated at once
    for p, grad, m, v in batch:
        is_dense = p.flags.c_contiguous and m.flags.c_contiguous and v.flags.c_contiguous
        if is_dense and p.data.ptr not in by_address and len(by_address) < MOST_ROWS:
            by_address[p.data.ptr] = p, dense(grad), m, v
        else:
            plain.adam(p, grad, m, v, step, lr, betas, eps, shrink)
    if not by_address:
        return
    rows = [(at, grad.data.ptr, m.data.ptr, v.data.ptr, p.size) for at, (p, grad, m, v) in by_address.items()]
    table = np.array(rows, np.int64)
    grid = min(up(int(table[:, 4].max()), 1024), 4 * limits().multiprocessors), len(table)
    numbers = lr / (1 - betas[0] ** step), 1 / (1 - betas[1] ** step), *betas, eps, shrink
    launch(_pointwise(batch[0][0]), "adam", grid, dense(table), *map(float, numbers))


def conv(y: Array, x: Array, w: Array, bias: Array | None, taps: Array, groups: int, backward: bool = False) -> None:
    I, O = x.shape[1] // groups, y.shape[1] // groups
    grid, sizes = up(len(y), TILE) * groups * up(O, TILE), map(int, (len(taps), len(y), groups, I, O, backward))
    launch(products(x.dtype), "conv", (int(grid),), y, x, dense(w), dense(bias), dense(taps), *sizes, threads=256)


def conv_weights(x: Array, dy: Array, taps: Array, groups: int) -> Any:
    K, I, O = len(taps), x.shape[1] // groups, dy.shape[1] // groups
    tiles = int(K * groups * up(I, TILE) * up(O, TILE))
    parts = max(1, min(2 * limits().multiprocessors // tiles, len(dy) // 128))  # enough blocks to fill the device
    dw, sizes = empty((parts, dy.shape[1], I, K), x), map(int, (K, parts, groups, I, O))
    launch(products(x.dtype), "conv_weights", (parts * tiles,), dw, x, dy, dense(taps), *sizes, threads=256)
    return sum_rows(dw.reshape(parts, -1)).reshape(dw.shape[1:]) if parts > 1 else dw[0]
