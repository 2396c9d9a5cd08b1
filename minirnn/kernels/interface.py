"""What a device provides. Kernels see arrays only, and know nothing of tensors or the tape."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]
Shape = tuple[int, ...]
# h and c, or their gradients, each (B, H) or (1, B, H). One State may be both what a kernel reads and what it fills.
State = tuple[Array, Array | None]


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

    @property
    def hidden_size(self) -> int:
        return int((self.weights.w_hh if self.weights.w_hr is None else self.weights.w_hr).shape[1])


KEPT = {"rnn_tanh": 0, "rnn_relu": 0, "gru": 4, "lstm": 5, "peephole": 5}
SUMS = 11


class BlockGradients(NamedTuple):
    """What the backward scan finds at each row. The weights' gradients are products of these."""

    dxw: Array  # (N, G * H): of W_ih x + b_ih
    dhw: Array  # (N, G * H): of W_hh h + b_hh
    dh: Array | None  # (N, P): the total gradient of h, if totals were asked for or h is projected
    dc: Array | None  # (N, H): and of c, if totals were asked for
    m: Array | None  # (N, H): h before it was projected
    sums: Array  # (SUMS * H,): db_ih at 0, db_hh at 4 * H, and dw_ch at 8 * H

    @classmethod
    def allocate(cls, block: Block, empty: Callable[..., Array], totals: bool, sums: Array) -> "BlockGradients":
        (N, P), GH, H = block.y.shape, len(block.weights.w_hh), block.hidden_size
        dxw, projected = empty((N, GH), sums), block.weights.w_hr is not None
        dhw = empty((N, GH), sums) if block.cell == "gru" else dxw
        dh = empty((N, P), sums) if totals or projected else None
        dc = empty((N, H), sums) if totals and GH == 4 * H else None
        return cls(dxw, dhw, dh, dc, empty((N, H), sums) if projected else None, sums)


class Basics(Protocol):
    """The kernels that plain.py defines in a line or two of array code."""

    def empty(self, shape: Shape, like: Array) -> Array: ...
    def zeros(self, shape: Shape, like: Array) -> Array: ...
    def copy(self, x: Array, out: Array | None = None) -> Array: ...
    def sum_rows(self, x: Array) -> Array: ...
    def matmul(self, a: Array, b: Array, start: Array | None = None, out: Array | None = None) -> Array: ...
    def batch_matmul(self, a: Array, b: Array) -> Array: ...
    def contiguous(self, x: Array) -> Array: ...
    def take_rows(self, x: Array, ids: Array) -> Array: ...
    def put_rows(self, out: Array, ids: Array, x: Array) -> None: ...
    def add_rows(self, x: Array, ids: Array, rows: int) -> Array: ...
    def rectify(self, x: Array, test: Array) -> Array: ...
    def softmax(self, x: Array, dim: int, logarithm: bool) -> Array: ...
    def dropout_mask(self, like: Array, seed: int, threshold: int, scale: float) -> Array: ...
    def checked_ids(self, ids: Array, low: int, high: int, ignored: int | None = None) -> Array: ...
    def clip(self, grads: list[Array], max_norm: float) -> Array: ...
    def adam(
        self, p: Array, grad: Array, m: Array, v: Array, step: int, lr: float, betas: tuple[float, float], eps: float,
        shrink: float,
    ) -> None: ...  # fmt: skip


class Kernels(Basics, Protocol):
    """All the kernels. These further ones are defined by the tape operations that they replace."""

    def block_rows(self, weights: Weights, backward: bool) -> int: ...
    def scan_forward(self, block: Block, x: Array, before: State, after: State) -> None: ...
    def scan_backward(
        self, block: Block, h_prev: Array, dy: Array | None, after: State, before: State, needs_dh: bool, totals: bool
    ) -> BlockGradients: ...
    def conv(
        self, y: Array, x: Array, w: Array, bias: Array | None, taps: Array, groups: int, backward: bool = False
    ) -> None: ...
    def conv_weights(self, x: Array, dy: Array, taps: Array, groups: int) -> Array: ...
    def cross_entropy(self, logits: Array, targets: Array, needs_grad: bool) -> tuple[Array, Array | None]: ...
