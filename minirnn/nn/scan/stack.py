"""What every recurrent layer shares: it checks a call once, and then loops over the layers and the directions."""

import warnings
from collections.abc import Sequence
from typing import Any, Generic, TypeVar, overload

from minirnn.arguments import check_flags, check_sizes
from minirnn.autograd.mode import recording
from minirnn.autograd.tensor import Tensor
from minirnn.kernels import constant_zeros
from minirnn.kernels.interface import Array, Shape
from minirnn.kernels.native import get_num_threads
from minirnn.nn.layers import check_probability, dropout
from minirnn.nn.module import Module
from minirnn.nn.scan import streaming
from minirnn.nn.scan.packing import AS_THEY_ARE, Batch, Lengths, Order, full_sizes
from minirnn.nn.scan.probes import Call, Probe, is_watched, observers, on_tape
from minirnn.nn.scan.states import bare, check_input, checked_state
from minirnn.nn.scan.unrolled import State, Step, unroll
from minirnn.nn.utils.rnn import PackedSequence
from minirnn.ops.joining import cat

UserState = TypeVar("UserState")  # as a caller sees it: h, or (h, c)


class RecurrentStack(Module, Generic[UserState]):
    """A subclass gives `state_sizes`, and `step_of` for one layer in one direction.

    Layers and directions are numbered together: k = layer * directions + direction.
    """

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
        check_flags(batch_first=batch_first, bidirectional=bidirectional, reverse=reverse)
        check_probability(dropout)
        if reverse and bidirectional:
            raise ValueError("Expected reverse or bidirectional, got both: a bidirectional layer runs both ways.")
        if dropout and num_layers == 1:
            warnings.warn("Dropout acts between layers, so with num_layers=1 it does nothing.", stacklevel=3)
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.batch_first = batch_first
        self.dropout = dropout
        self.bidirectional = bidirectional
        self.reverse = reverse
        self.directions = (False, True) if bidirectional else (reverse,)  # whether each runs in reverse
        get_num_threads()  # the cores are counted once in a process, and slowly: here, and not in a first call

    @property
    def output_size(self) -> int:
        """The width of one direction's output, which is its first state."""
        return next(iter(self.state_sizes.values()))

    def step_of(self, k: int) -> Step:
        raise NotImplementedError

    def scan(self, k: int, x: Tensor, state: State | None, sizes: Array, probe: Probe | None) -> Sequence[Tensor]:
        """Runs layer and direction k through time, and returns y and the final state. RNNBase has a faster way."""
        state = self.zero_state(x, sizes) if state is None else state
        copies = [part.clone() for part in state]  # the cell may edit its state
        return unroll(self.step_of(k), x, copies, sizes, probe)

    def zero_state(self, x: Tensor, sizes: Array) -> State:
        leading = {"layers": 1} if x.array.ndim == 2 else {"layers": 1, "batch": sizes.item(0)}
        return checked_state(None, self.state_sizes, leading, x, zeros=constant_zeros)

    @overload
    def forward(
        self, input: Tensor, hx: UserState | None = None, lengths: Lengths | None = None
    ) -> tuple[Tensor, UserState]: ...
    @overload
    def forward(self, input: PackedSequence, hx: UserState | None = None) -> tuple[PackedSequence, UserState]: ...
    def forward(
        self, input: Tensor | PackedSequence, hx: UserState | None = None, lengths: Lengths | None = None
    ) -> tuple[Tensor | PackedSequence, UserState]:
        """Runs the layer over a batch of B sequences, each of T steps with I features.

        Parameters
        ----------
        input : Tensor of shape (T, B, I)
            Or (B, T, I) with `batch_first`, or (T, I) for one sequence, or a `PackedSequence`.
        hx : Tensor of shape (layers * directions, B, H), optional
            The state before the first step. For an LSTM it is a pair, (h, c). The default is zeros.
        lengths : B integers, optional
            How many steps of each sequence are real. The rest is padding, and is never read.

        Returns
        -------
        y : Tensor of shape (T, B, directions * H)
            The last layer's h at every step, laid out as the input is. In the padding it is 0.
        state : like hx
            Every layer's state after its last step. Pass it as hx to go on from there.
        """
        x = self._rows_of(input, lengths) if isinstance(input, PackedSequence) else input
        shape: Shape = x.array.shape if isinstance(x, Tensor) and x.array.dtype.kind == "f" else ()
        if len(shape) not in (2, 3) or shape[-1] != self.input_size:  # then find out what is wrong, and raise
            check_input(x, self.input_size, {2: "(T, I)", 3: "(B, T, I)" if self.batch_first else "(T, B, I)"})
        T, B = shape[:2]
        if len(shape) == 2:
            B = 1
        elif self.batch_first:
            T, B = B, T

        # A row is one step of one sequence. Usually x's rows are already in the order of time, so the layers just run.
        is_full = x is input and lengths is None and T * B > 0
        is_time_major = self.directions == (False,) and (not self.batch_first or T == 1 or B == 1)
        is_one_scan = is_full and is_time_major and self.num_layers == 1
        if not is_one_scan and x is input and not observers.get() and (outputs := self._at_once(x, hx, lengths, T, B)):
            return outputs[0], bare(outputs[1:])  # only for speed
        may_stream = T * B > streaming.FEWEST_ROWS and not recording.get()
        if is_full and is_time_major and not may_stream and not observers.get():
            states = None if hx is None else self._split_state(hx, x, B if len(shape) == 3 else None)
            y, final = self._layers(x, states, full_sizes(T, B))
            return y, final[0] if len(final) == 1 else tuple(final)  # type: ignore[return-value]

        # The rest is for the options: lengths, batch_first, directions, long inference and mr.record.
        batch = input.batch() if isinstance(input, PackedSequence) else Batch(T, B, self.batch_first, lengths)
        y, final = self._in_any_order(x, hx, batch, is_batched=len(shape) == 3 or x is not input)
        return input._replace(data=y) if isinstance(input, PackedSequence) else y, bare(final)

    def _layers(
        self, x: Tensor, states: list[State] | None, sizes: Array, mirror: Order | None = None, call: Call | None = None
    ) -> tuple[Tensor, State]:
        """Each layer reads the one below. `sizes` is how many sequences are running at each step.

        Only a bidirectional stack has a `mirror`: its second direction reads the input mirrored in time.
        Only a call that `mr.record` is watching has a `call`.
        """
        scan = self.scan if call is None else self._probed_scan(call)
        finals = []
        for k in range(0, self.num_layers * len(self.directions), len(self.directions)):
            if k and self.dropout:
                x = dropout(x, self.dropout, self.training)
            y, *final = scan(k, x, states[k] if states else None, sizes, None)
            finals.append(final)
            if mirror is not None:
                mirrored, *final = scan(k + 1, mirror.take(x), states[k + 1] if states else None, sizes, None)
                finals.append(final)
                y = cat([y, mirror.put_back(mirrored, y.array.shape[:-1])], -1)
            x = y
        return x, _joined(finals)

    def _split_state(self, hx: Any, x: Tensor, B: int | None, order: Order = AS_THEY_ARE) -> list[State]:
        """A state for each k. B is None for an input with no batch."""
        count = self.num_layers * len(self.directions)
        state = self._checked_state(hx, x, B)
        if hx is not None and order is not AS_THEY_ARE:
            state = [order.take(part) for part in state]
        if hx is None or count == 1:
            return [state] * count
        return list(zip(*[part.chunk(count) for part in state], strict=True))

    def _checked_state(self, hx: Any, x: Tensor, B: int | None) -> State:
        layers = 1 if hx is None else self.num_layers * len(self.directions)  # one layer's zeros do for all
        leading = {"layers": layers} if B is None else {"layers": layers, "batch": B}
        hint = " batch_first does not apply to states." if self.batch_first else ""
        return checked_state(hx, self.state_sizes, leading, x, hint, constant_zeros)

    # ---- Lengths, batch_first, two directions, long inputs and recording

    def _at_once(self, x: Tensor, hx: Any, lengths: Lengths | None, T: int, B: int) -> Sequence[Tensor] | None:
        """y and the final state, if there is a kernel for the whole call. RNNBase has one."""
        return None

    def _rows_of(self, packed: PackedSequence, lengths: Lengths | None) -> Tensor:
        if lengths is not None:
            raise ValueError("Expected a PackedSequence or lengths, got both: a PackedSequence has its lengths.")
        check_input(packed.data, self.input_size, {2: "(N, I) in a PackedSequence"})
        return packed.data

    def _in_any_order(self, x: Tensor, hx: Any, batch: Batch, is_batched: bool) -> tuple[Tensor, State]:
        """Puts the rows in the order of time once, for all the layers, and puts the results back."""
        count = self.num_layers * len(self.directions)
        by_length = batch.by_length.repeated(count)
        states = self._split_state(hx, x, batch.B if is_batched else None, by_length)
        call = Call(self, batch, self.directions, []) if is_watched(self) else None

        steps = streaming.steps_at_a_time(x, batch, self.hidden_size)
        if steps and not call:
            y, finals = streaming.stream(self, x, states, batch, steps)
            final = _joined(finals)
        else:
            sizes = batch.sizes()
            order = batch.order(sizes, self.reverse)
            mirror = batch.mirror(sizes) if self.bidirectional else None
            rows, final = self._layers(order.take(x), states, sizes, mirror, call)
            y = order.put_back(rows, x.array.shape[:-1])

        if by_length is not AS_THEY_ARE:
            leading = (count, batch.B) if is_batched else (count,)
            final = [by_length.put_back(part, leading) for part in final]
        if call:
            call.report(hx, final)
        return y, final

    def _probed_scan(self, call: Call) -> Any:
        def scan(k: int, x: Tensor, state: State, sizes: Array, _probe: None) -> Sequence[Tensor]:
            x = on_tape(x)
            state = [on_tape(part) for part in state]
            call.probes.append(Probe(x, state, sizes, list(self.state_sizes)))
            return self.scan(k, x, state, sizes, call.probes[-1])

        return scan

    def _describe_stack(self, **more: Any) -> str:
        defaults = {"num_layers": 1, "batch_first": False, "dropout": 0, "bidirectional": False, "reverse": False}
        return self._describe("input_size", "hidden_size", **defaults, **more)


def _joined(finals: Sequence[State]) -> State:
    """From a state for each k to one state, whose parts each have a row for each k."""
    return finals[0] if len(finals) == 1 else [cat(parts) for parts in zip(*finals, strict=True)]
