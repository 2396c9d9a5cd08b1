"""What a device provides. Kernels see arrays only, and know nothing of tensors or the tape."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]
DType = np.dtype[Any]
Shape = tuple[int, ...]
# h and c, or their gradients, each with B rows. One that a kernel reads may be None, which stands for zeros.
State = tuple[Array | None, Array | None]


class CellKind(NamedTuple):
    """What Python knows of a cell that the kernels have. Its equations are in pyx/cells.pxi and in cuda/cells.cu."""

    name: str
    gates: dict[str, str]  # each one's activation, in the order of the weights' rows
    states: tuple[str, ...]
    saves: tuple[str, ...]  # what each step leaves for the backward pass, each H wide


_LSTM_GATES = {"i": "sigmoid", "f": "sigmoid", "g": "tanh", "o": "sigmoid"}
RNN_TANH = CellKind("rnn_tanh", {"a": "tanh"}, ("h",), ())
RNN_RELU = CellKind("rnn_relu", {"a": "relu"}, ("h",), ())
GRU = CellKind("gru", {"r": "sigmoid", "z": "sigmoid", "n": "tanh"}, ("h",), ("r", "z", "n", "hw_n"))
LSTM = CellKind("lstm", _LSTM_GATES, ("h", "c"), ("i", "f", "g", "o", "c_prev"))
PEEPHOLE = CellKind("peephole", _LSTM_GATES, ("h", "c"), ("i", "f", "g", "o", "c_prev"))


class Weights(NamedTuple):
    """One recurrent layer in one direction. h is P wide: H, unless it is projected."""

    w_ih: Array  # (G * H, I)
    w_hh: Array  # (G * H, P)
    b_ih: Array | None  # (G * H,)
    b_hh: Array | None  # (G * H,)
    w_ch: Array | None  # (3 * H,): peepholes
    w_hr: Array | None  # (P, H): projection


# What the forward scan returns: y, h and c; and if it saves, hs, which is h0 and then y's rows, and a Block's `saved`.
Scanned = tuple[Array, Array, Array | None, Array | None, Array | None]


class Block(NamedTuple):
    """Some steps of a recurrent layer, as N packed rows: sizes[0] sequences at the first step, and so on."""

    cell: CellKind
    sizes: Array  # (T,), never rising
    weights: Weights
    x: Array  # (N, I)
    y: Array  # (N, P)
    saved: Array | None  # (N, len(cell.saves) * H)


class StepGradients(NamedTuple):
    """What the backward scan finds. The weights' gradients are products of these."""

    dxw: Array  # (N, G * H): of W_ih x + b_ih
    dhw: Array  # (N, G * H): of W_hh h + b_hh. Except in the GRU, it is dxw itself
    dh: Array | None  # (N, P): the total gradient of h, if totals were asked for or h is projected
    dc: Array | None  # (N, H): and of c, if totals were asked for
    m: Array | None  # (N, H): h before it was projected
    dh0: Array
    dc0: Array | None
    db_ih: Array | None  # these three are only sums over the rows, so the scan adds them up as it goes
    db_hh: Array | None
    dw_ch: Array | None


class Gradients(NamedTuple):
    """Of a layer's input, its first state and its `Weights`."""

    dx: Array | None
    dh0: Array | None
    dc0: Array | None
    dw_ih: Array | None
    dw_hh: Array | None
    db_ih: Array | None
    db_hh: Array | None
    dw_ch: Array | None
    dw_hr: Array | None


class Basics(Protocol):
    """The kernels that plain.py defines in a line or two of array code."""

    def empty(self, shape: Shape, like: Array) -> Array: ...
    def zeros(self, shape: Shape, like: Array) -> Array: ...
    def copy(self, x: Array) -> Array: ...
    def total(self, x: Array, axes: Shape, keepdims: bool) -> Array: ...
    def sum_of_squares(self, x: Array) -> Array: ...
    def concatenate(self, arrays: Sequence[Array], axis: int, shape: Shape) -> Array: ...
    def sum_rows(self, x: Array) -> Array: ...
    def matmul(self, a: Array, b: Array, start: Array | None = None, out: Array | None = None) -> Array: ...
    def batch_matmul(self, a: Array, b: Array) -> Array: ...
    def contiguous(self, x: Array) -> Array: ...
    def take_rows(self, x: Array, ids: Array) -> Array: ...
    def put_rows(self, out: Array, ids: Array, x: Array) -> None: ...
    def add_rows(self, x: Array, ids: Array, rows: int) -> Array: ...
    def rectify(self, x: Array, test: Array) -> Array: ...
    def negative_at(self, log_p: Array, targets: Array) -> Array: ...
    def place_negative(self, values: Array, targets: Array, classes: int) -> Array: ...
    def dropout_mask(self, like: Array, seed: int, threshold: int, scale: float) -> Array: ...
    def checked_ids(self, ids: Array, low: int, high: int, ignored: int | None = None) -> Array: ...
    def clip(self, grads: list[Array], max_norm: float) -> Array: ...
    def adam(
        self, p: Array, grad: Array, m: Array, v: Array, step: int, lr: float, betas: tuple[float, float], eps: float,
        shrink: float,
    ) -> None: ...  # fmt: skip


class Kernels(Basics, Protocol):
    """All the kernels. These further ones are defined by the tape operations that they replace."""

    def scan_forward(
        self, cell: CellKind, sizes: Array, weights: Sequence[Any], x: Array, state: State, leading: Shape, saves: bool
    ) -> Scanned: ...
    def block_rows(self, weights: Weights) -> int: ...
    def scan_backward(
        self,
        block: Block,
        h_prev: Array,
        dy: Array | None,
        dstate: State,
        leading: Shape,
        needs_dh0: bool,
        totals: bool,
    ) -> StepGradients: ...
    def conv(
        self, y: Array, x: Array, w: Array, bias: Array | None, taps: Array, groups: int, backward: bool = False
    ) -> None: ...
    def conv_weights(self, x: Array, dy: Array, taps: Array, groups: int) -> Array: ...
    def cross_entropy(self, logits: Array, targets: Array, needs_grad: bool) -> tuple[Array, Array | None]: ...
