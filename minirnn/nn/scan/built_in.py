"""What RNN, LSTM and GRU share: parameters with PyTorch's names, and a cell that the kernels know."""

from collections.abc import Sequence

from minirnn.arguments import check_flags
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import Array, CellKind, DType, Shape
from minirnn.nn.cells.standard import WEIGHT_NAMES, StandardCell
from minirnn.nn.init import new_parameter
from minirnn.nn.scan.at_once import run_at_once
from minirnn.nn.scan.flat import flat_order, given_weights, unflatten
from minirnn.nn.scan.on_kernels import KernelScan
from minirnn.nn.scan.probes import Probe
from minirnn.nn.scan.stack import RecurrentStack, UserState
from minirnn.nn.scan.unrolled import State, Step
from minirnn.ops.joining import cat
from minirnn.ops.operands import same_dtype


class RNNBase(RecurrentStack[UserState]):
    """Each parameter is an attribute, with a name such as `weight_hh_l0` or `weight_hh_l1_reverse`."""

    _kind: CellKind  # the cell, to the kernels
    _cell_class: type[StandardCell]  # and in Python
    _at_once = run_at_once  # only for speed
    proj_size = 0

    def _add_weights(self, bias: bool, device: str | None, dtype: DType | None) -> None:
        """New parameters or, for `F.rnn`, views of one flat vector, into which their gradients flow."""
        check_flags(bias=bias)
        self.bias = bias
        self.state_sizes = dict.fromkeys(self._kind.states, self.hidden_size)
        self.state_sizes["h"] = self.proj_size or self.hidden_size

        D = len(self.directions)
        self._shapes: dict[str, Shape] = {}
        self._slots: list[list[tuple[int, str, Shape]]] = []  # for each k: a weight's place in Weights, name and shape
        for layer in range(self.num_layers):
            I = D * self.output_size if layer else self.input_size
            shapes = self._cell_class._weight_shapes(I, self.hidden_size, self.output_size, bias)
            for suffix in [f"_l{layer}", f"_l{layer}_reverse"][:D]:
                self._shapes |= {name + suffix: shape for name, shape in shapes.items()}
                self._slots.append([(WEIGHT_NAMES.index(name), name + suffix, shapes[name]) for name in shapes])

        if (flat := given_weights.get()) is not None:
            vars(self).update(unflatten(flat, self._shapes))
            return
        for name, shape in self._shapes.items():
            setattr(self, name, new_parameter(shape, self.hidden_size, device, dtype))

    def scan(self, k: int, x: Tensor, state: State | None, sizes: Array, probe: Probe | None) -> Sequence[Tensor]:
        """Runs layer and direction k through time, as one entry on the tape. Returns y and the final state."""
        weights = self.weights(k, x)
        if len(sizes) == 0:  # there are no steps
            return super().scan(k, x, state, sizes, probe)
        h0 = None if state is None else state[0]
        c0 = None if state is None or len(state) == 1 else state[1]
        return KernelScan(self._kind, self._cell_class._step_with, sizes, probe)(x, h0, c0, *weights)

    def weights(self, k: int, x: Tensor | None = None) -> list[Tensor | None]:
        """The six `Weights` of layer and direction k, checked against x. Reading them afresh leaves no stale copy."""
        weights: list[Tensor | None] = [None] * len(WEIGHT_NAMES)
        for place, name, shape in self._slots[k]:
            weight = weights[place] = getattr(self, name)
            if not isinstance(weight, Tensor) or (array := weight.array).shape != shape:
                raise RuntimeError(f"Expected {name} of shape {shape}, got {getattr(weight, 'shape', None)}.")
            if x is not None and (array.dtype is not x.array.dtype or type(array) is not type(x.array)):
                same_dtype(x, weight)  # which says what differs
        return weights

    def step_of(self, k: int) -> Step:
        return self._cell_class._step_with(self._kind, self.weights(k))

    def flat_weights(self) -> Tensor:
        """A copy of all the weights as one vector, in cuDNN's order. Gradients flow back through it."""
        return cat([getattr(self, name).flatten() for name in flat_order(self._shapes)])

    def load_flat_weights(self, weights: Tensor | Array) -> None:
        """Copies in `weights`, a vector in the order that `flat_weights` gives."""
        self.load_state_dict(unflatten(weights, self._shapes))

    def flatten_parameters(self) -> None:
        """Does nothing. PyTorch keeps a flat copy of the weights, and this layer has none to bring up to date."""
