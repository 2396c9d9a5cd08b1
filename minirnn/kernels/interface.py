"""What a device provides. Kernels see arrays only, and know nothing of tensors or the tape."""

from typing import Any, NamedTuple, Protocol

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]
Shape = tuple[int, ...]


class Weights(NamedTuple):
    """One recurrent layer in one direction. h is P wide: H, unless it is projected."""

    w_ih: Array  # (G * H, I)
    w_hh: Array  # (G * H, P)
    b_ih: Array | None  # (G * H,)
    b_hh: Array | None  # (G * H,)
    w_ch: Array | None  # (3 * H,): peepholes
    w_hr: Array | None  # (P, H): projection


class Block(NamedTuple):
    """Some steps of a recurrent layer, as N packed rows: sizes[0] sequences at the first step, and so on."""

    cell: str  # "rnn_tanh", "rnn_relu", "gru", "lstm" or "peephole"
    sizes: Array  # (T,), never rising
    weights: Weights
    y: Array  # (N, P)
    kept: Array | None  # (N, KEPT[cell] * H): what the backward pass needs


KEPT = {"rnn_tanh": 0, "rnn_relu": 0, "gru": 4, "lstm": 5, "peephole": 5}


class BlockGradients(NamedTuple):
    """What the backward scan finds at each row. The weights' gradients are products of these."""

    dxw: Array  # (N, G * H): of W_ih x + b_ih
    dhw: Array  # (N, G * H): of W_hh h + b_hh
    sums: Array  # (11 * H,): db_ih at 0, the GRU's db_hh at 4 * H, and dw_ch at 8 * H
    dh: Array | None  # (N, P): with a projection, the total gradient of h
    m: Array | None  # (N, H): and h before it was projected


class Basics(Protocol):
    """The kernels that plain.py defines in a line or two of array code."""

    def empty(self, shape: Shape, like: Array) -> Array: ...
    def matmul(self, a: Array, b: Array, start: Array | None = None, out: Array | None = None) -> Array: ...
    def contiguous(self, x: Array) -> Array: ...
    def take_rows(self, x: Array, ids: Array) -> Array: ...
    def add_rows(self, x: Array, ids: Array, rows: int) -> Array: ...
    def rectify(self, x: Array, test: Array) -> Array: ...
    def sum_of_squares(self, x: Array) -> float: ...
    def adam(
        self, p: Array, grad: Array, m: Array, v: Array, step: int, lr: float, betas: tuple[float, float], eps: float,
        shrink: float,
    ) -> None: ...  # fmt: skip


class Kernels(Basics, Protocol):
    """All the kernels. These further ones are defined by the tape operations that they replace."""

    def scan_forward(self, block: Block, x: Array, h: Array, c: Array | None) -> None: ...
    def scan_backward(
        self, block: Block, h_prev: Array | None, dy: Array | None, dh: Array, dc: Array | None, needs_dh: bool
    ) -> BlockGradients: ...
    def conv(
        self, y: Array, x: Array, w: Array, bias: Array | None, taps: Array, groups: int, backward: bool = False
    ) -> None: ...
    def conv_weights(self, x: Array, dy: Array, taps: Array, groups: int) -> Array: ...
    def cross_entropy(self, logits: Array, targets: Array, needs_grad: bool) -> tuple[Array, Array | None]: ...
