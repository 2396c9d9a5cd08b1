"""What every recurrent layer shares: stacking, directions, lengths, dropout and the checks on shapes."""

import warnings
from collections.abc import Sequence
from typing import Any

from minirnn.autograd.creation import zeros
from minirnn.autograd.indexing import take_rows
from minirnn.autograd.mode import is_grad_enabled
from minirnn.autograd.shapes import cat, stack
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import Array
from minirnn.nn.cells.cell import State, bare, check_input, checked_state
from minirnn.nn.layers import check_probability, dropout
from minirnn.nn.module import Module, check_sizes
from minirnn.nn.packing import Batch
from minirnn.nn.utils.rnn import PackedSequence

STREAM_SIZE = 1 << 22  # under no_grad, a longer input is taken in pieces of about this many numbers


class RecurrentStack(Module):
    """A subclass gives `state_sizes`, and `scan` for one layer in one direction."""

    state_sizes: dict[str, int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        reverse: bool,
    ) -> None:
        check_sizes(input_size=input_size, hidden_size=hidden_size, num_layers=num_layers)
        check_probability(dropout)
        if reverse and bidirectional:
            raise ValueError("Expected reverse or bidirectional, got both: a bidirectional layer runs both ways.")
        if dropout and num_layers == 1:
            warnings.warn("Dropout acts between layers, so with num_layers=1 it does nothing.", stacklevel=3)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional, self.reverse = batch_first, dropout, bidirectional, reverse

    @property
    def directions(self) -> tuple[bool, ...]:
        """For each direction, whether it runs in reverse."""
        return (False, True) if self.bidirectional else (self.reverse,)

    @property
    def output_size(self) -> int:
        """The width of one direction's output, which is its first state."""
        return next(iter(self.state_sizes.values()))

    def scan(self, k: int, x: Tensor, state: State, sizes: Array) -> Sequence[Tensor]:
        """Runs number k = layer * directions + direction over packed rows. Returns y and the final states."""
        raise NotImplementedError

    def forward(self, input: Tensor | PackedSequence, hx: Any = None, lengths: Any = None) -> tuple[Any, Any]:
        """Returns the last layer's output at every step, and every layer's state after its last step.

        The input is (T, B, I), or (B, T, I) with batch_first, or (T, I), or a PackedSequence.
        Each state is (layers * directions, B, H). Past a sequence's length, the output is zero.
        """
        x, batch = self._as_rows(input, lengths)
        unbatched = isinstance(input, Tensor) and input.ndim == 2
        leading = {"layers": self.num_layers * len(self.directions)} | ({} if unbatched else {"batch": batch.B})
        if hx is None:
            initial = [[zeros(batch.B, n, dtype=x.dtype) for n in self.state_sizes.values()]] * leading["layers"]
        else:
            hint = " batch_first does not apply to states." * self.batch_first
            state = checked_state(hx, self.state_sizes, leading, x, hint)
            pick = [(k, None) if unbatched else k for k in range(leading["layers"])]
            initial = [[batch.by_length.take(s[k]) for s in state] for k in pick]

        y, final = self._run(x, initial, batch)

        join = cat if unbatched else stack
        state = [join([batch.by_length.put_back(s) for s in parts]) for parts in zip(*final, strict=True)]
        if isinstance(input, PackedSequence):
            return input._replace(data=y), bare(state)
        return y.reshape(*input.shape[:-1], y.shape[1]), bare(state)

    def _as_rows(self, input: Tensor | PackedSequence, lengths: Any) -> tuple[Tensor, Batch]:
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("Expected a PackedSequence or lengths, got both: a PackedSequence has its lengths.")
            check_input(input.data, self.input_size, {2: "(N, I) in a PackedSequence"})
            return input.data, input.batch()
        check_input(input, self.input_size, {2: "(T, I)", 3: "(B, T, I)" if self.batch_first else "(T, B, I)"})
        T, B = (len(input), 1) if input.ndim == 2 else input.shape[1::-1] if self.batch_first else input.shape[:2]
        return input.reshape(T * B, self.input_size), Batch(T, B, self.batch_first, lengths)

    def _run(self, x: Tensor, initial: list[list[Tensor]], batch: Batch) -> tuple[Tensor, list[State]]:
        if not is_grad_enabled() and len(x) * (self.input_size + self.hidden_size) > STREAM_SIZE:
            return self._stream(x, initial, batch)
        sizes = batch.sizes()
        orders = [batch.order(sizes, reverse) for reverse in self.directions]
        final: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training) if layer else x
            ys = []
            for k, order in enumerate(orders, layer * len(orders)):
                y, *state = self.scan(k, order.take(x), initial[k], sizes)
                ys.append(order.put_back(y))
                final.append(state)
            x = cat(ys, 1) if self.bidirectional else ys[0]
        return x, final

    def _stream(self, x: Tensor, initial: list[list[Tensor]], batch: Batch) -> tuple[Tensor, list[State]]:
        """`_run`, a few steps at a time and straight into the output, so that it needs little other memory."""
        P, steps = self.output_size, STREAM_SIZE // batch.B // (x.shape[1] + self.hidden_size) + 1
        final: list[State] = list(initial)
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training) if layer else x
            y = x if layer and not self.bidirectional else zeros(len(x), len(self.directions) * P, dtype=x.dtype)
            for direction, reverse in enumerate(self.directions):
                k = layer * len(self.directions) + direction
                for start in range(0, batch.steps, steps):
                    sizes = batch.sizes(start, start + steps)
                    ids = batch.row_ids(sizes, reverse, start)
                    part, *final[k] = self.scan(k, take_rows(x, ids), final[k], sizes)
                    y[ids, direction * P : (direction + 1) * P] = part
            x = y
        return x, final

    def _describe_stack(self, **more: Any) -> str:
        defaults = {"num_layers": 1, "batch_first": False, "dropout": 0, "bidirectional": False, "reverse": False}
        return self._describe("input_size", "hidden_size", **defaults, **more)
