"""The layers around a recurrent one: linear, embedding, dropout and normalisation."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from minirnn import kernels
from minirnn.arguments import check_flags, check_sizes
from minirnn.autograd.dtypes import int64
from minirnn.autograd.tape import apply, wrap
from minirnn.autograd.tensor import Tensor
from minirnn.kernels.interface import Array, DType
from minirnn.nn.init import new_parameter
from minirnn.nn.module import Module, Parameter
from minirnn.ops.creation import ones, zeros
from minirnn.ops.indexing import take_rows
from minirnn.ops.layer_norm import layer_norm
from minirnn.ops.operands import checked, same_device
from minirnn.ops.pointwise import floating
from minirnn.ops.products import linear
from minirnn.ops.random import DROPOUT_MASK, randn
from minirnn.ops.shapes import as_shape, flatten


class Linear(Module):
    """A fully connected layer: y = x @ weight.T + bias, on the last dimension.

    Parameters
    ----------
    in_features : int
        I, the size of the input's last dimension.
    out_features : int
        O, the size of the output's. The weight is (O, I).
    bias : bool
        Whether to learn a bias, of shape (O,).
    device : str, optional
        Where the weights are: "cpu" or "cuda".
    dtype : dtype, optional
        Their type: float32 or float64.

    Examples
    --------
    >>> import minirnn as mr
    >>> mr.nn.Linear(5, 3)(mr.randn(7, 2, 5)).shape
    (7, 2, 3)
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        check_sizes(in_features=in_features, out_features=out_features)
        check_flags(bias=bias)
        self.in_features = in_features
        self.out_features = out_features
        self.weight = new_parameter((out_features, in_features), in_features, device, dtype)
        self.bias = new_parameter((out_features,), in_features, device, dtype) if bias else None

    def forward(self, input: Tensor) -> Tensor:
        """From an `input` of shape (..., I) to (..., O)."""
        return linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return self._describe("in_features", "out_features", bias=True)


class LazyLinear(Linear):
    """A `Linear` layer that finds its number of inputs at its first call. Call it once before loading weights.

    Parameters
    ----------
    out_features : int
        The size of the output's last dimension.
    bias : bool
        Whether to add a learned vector.
    """

    def __init__(self, out_features: int, bias: bool = True) -> None:
        super().__init__(1, out_features, bias)
        self.in_features = 0
        self.weight.data = self.weight.new_zeros(out_features, 0)

    def forward(self, input: Tensor) -> Tensor:
        """From an `input` of shape (..., in_features) to (..., out_features)."""
        if self.in_features == 0:
            size = checked(input).shape[-1]
            fresh = Linear(size, self.out_features, self.bias is not None, self.weight.device, self.weight.dtype)
            for own, made in zip(self.parameters(), fresh.parameters(), strict=True):
                own.data = made.data  # it stays the same Parameter, since an optimiser may already hold it
            self.in_features = size
        return super().forward(input)


class Flatten(Module):
    """Merges dimensions: by default, all but the batch's, so that (B, T, H) becomes (B, T * H).

    Parameters
    ----------
    start_dim, end_dim : int
        The first and the last dimension to merge.
    """

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: Tensor) -> Tensor:
        """The `input`, with those dimensions merged."""
        return flatten(input, self.start_dim, self.end_dim)


def checked_ids(ids: Tensor, table: Tensor, count: int, ignored: int | None = None) -> Array:
    """A flat int64 copy of ids that are all in range(count), with -1 for the ignored one."""
    if checked(ids).array.dtype.kind not in "iu":
        raise RuntimeError(f"Expected tokens or classes as a tensor of integers, got {ids.dtype}.")
    if type(ids.array) is not type(table.array):
        same_device(ids, table)
    return kernels.basics(table.array).checked_ids(ids.array, 0, count, ignored)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Turns each class into a vector that is 1 at that class and 0 elsewhere.

    Parameters
    ----------
    tensor : Tensor of shape (...)
        Classes or tokens, as integers from 0.
    num_classes : int
        C, how many classes there are. With -1, it is one more than the largest in the tensor.

    Returns
    -------
    Tensor of shape (..., C)
        Of int64, so add `.float()` for a layer's input.
    """
    C = int(checked(tensor).max()) + 1 if num_classes == -1 else num_classes
    out = zeros(checked(tensor).numel(), C, dtype=int64, device=tensor.device)
    ids = checked_ids(tensor, out, C)
    out.array[np.arange(len(ids)), ids] = 1
    return wrap(out.array.reshape(*tensor.array.shape, C))


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """Looks up a vector for each token: weight[input].

    Parameters
    ----------
    input : Tensor of shape (...)
        Tokens, as integers from 0 to V - 1.
    weight : Tensor of shape (V, D)
        The table, with a row for each token.
    padding_idx : int, optional
        A token whose row gets no gradient.

    Returns
    -------
    Tensor of shape (..., D)
    """
    V = len(checked(weight).array)
    ids = checked_ids(input, weight, V).reshape(input.array.shape)
    if padding_idx is None:
        return take_rows(weight, ids)
    return take_rows(weight, ids, np.where(ids == range(V)[padding_idx], -1, ids))


class Embedding(Module):
    """A table with a learned vector for each token. It turns words or characters into a recurrent layer's input.

    Parameters
    ----------
    num_embeddings : int
        V, how many different tokens there are.
    embedding_dim : int
        D, the size of each vector. The weight is (V, D).
    padding_idx : int, optional
        A token whose vector starts at zero, and is not learned.
    device : str, optional
        Where the weights are: "cpu" or "cuda".
    dtype : dtype, optional
        Their type: float32 or float64.

    Examples
    --------
    >>> import minirnn as mr
    >>> mr.nn.Embedding(26, 8)(mr.tensor([[2, 0, 19]])).shape
    (1, 3, 8)
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        check_sizes(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self.num_embeddings = num_embeddings
        self.embedding_dim = embedding_dim
        self.padding_idx = padding_idx
        self.weight = Parameter(randn(num_embeddings, embedding_dim, device=device, dtype=dtype))
        if padding_idx is not None:
            self.weight.data[padding_idx] = 0

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, padding_idx: int | None = None) -> Self:
        """A layer that starts from vectors that you have, such as GloVe's.

        Parameters
        ----------
        embeddings : Tensor, (tokens, size)
            A row for each token. The layer uses this very memory.
        freeze : bool
            Whether to keep the vectors as they are during training.
        padding_idx : int, optional
            The token whose vector is never learned.
        """
        check_flags(freeze=freeze)
        if checked(embeddings).ndim != 2:
            raise ValueError(f"Expected embeddings of shape (tokens, size), got {embeddings.shape}.")
        layer = cls(len(embeddings), embeddings.shape[1], padding_idx)
        layer.weight = Parameter(embeddings, requires_grad=not freeze)
        return layer

    def forward(self, input: Tensor) -> Tensor:
        """From an `input` of integers, of any shape (...), to vectors of shape (..., D)."""
        return embedding(input, self.weight, self.padding_idx)

    def extra_repr(self) -> str:
        return self._describe("num_embeddings", "embedding_dim", padding_idx=None)


def check_probability(p: float) -> None:
    if isinstance(p, bool) or not 0 <= p <= 1:
        raise ValueError(f"Expected a dropout probability from 0 to 1, got {p!r}.")


def dropout(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Sets elements to 0 at random, and scales up the rest so that the expected value is unchanged.

    Parameters
    ----------
    input : Tensor
        Of any shape.
    p : float
        The probability that an element is set to 0.
    training : bool
        If false, the input is returned as it is.
    """
    check_probability(p)
    check_flags(training=training)
    if not training or p == 0:
        return checked(input)
    return input * apply(DROPOUT_MASK, floating(input), p)


class Dropout(Module):
    """Sets each element to 0 with the probability `p` while training, against overfitting. `eval()` turns it off."""

    def __init__(self, p: float = 0.5) -> None:
        check_probability(p)
        self.p = p

    def forward(self, input: Tensor) -> Tensor:
        """The `input`, of any shape, with some elements set to 0 and the rest scaled by 1 / (1 - p)."""
        return dropout(input, self.p, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}"


class LayerNorm(Module):
    """Gives each vector a mean of 0 and a variance of 1, and then a learned scale and shift.

    Parameters
    ----------
    normalized_shape : int or tuple of int
        The size of the input's last dimension, or of its last few, over which the mean and the variance are taken.
    eps : float
        Added to the variance, so that a constant vector is not divided by 0.
    elementwise_affine : bool
        Whether to learn the scale and the shift.
    bias : bool
        Whether to learn the shift.
    device : str, optional
        Where the weights are: "cpu" or "cuda".
    dtype : dtype, optional
        Their type: float32 or float64.
    """

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        check_flags(elementwise_affine=elementwise_affine, bias=bias)
        self.normalized_shape = as_shape([normalized_shape])
        self.eps = eps
        check_sizes(dimensions=len(self.normalized_shape), normalized_shape=min(self.normalized_shape))
        scale = ones(normalized_shape, device=device, dtype=dtype)
        self.weight = Parameter(scale) if elementwise_affine else None
        self.bias = Parameter(0 * scale) if elementwise_affine and bias else None

    def forward(self, input: Tensor) -> Tensor:
        """The `input`, normalised, in the same shape."""
        shape = self.normalized_shape
        if checked(input).array.shape[-len(shape) :] != shape:
            raise RuntimeError(f"Expected an input whose shape ends in {shape}, got {input.shape}.")
        return layer_norm(input, shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return self._describe("normalized_shape", eps=1e-5)
