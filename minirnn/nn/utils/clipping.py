"""Gradient clipping, the usual cure for an exploding gradient."""

import math
from collections.abc import Iterable

import numpy as np

from minirnn import kernels
from minirnn.autograd.creation import tensor
from minirnn.autograd.tensor import Tensor


@np.errstate(all="ignore")
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> Tensor:
    """Scales all the gradients, as one vector, to a norm of at most max_norm. Returns the norm before that."""
    if not max_norm >= 0:
        raise ValueError(f"Expected max_norm to be at least 0, got {max_norm}.")
    listed = [parameters] if isinstance(parameters, Tensor) else dict.fromkeys(parameters)
    grads = [p.grad for p in listed if p.grad is not None]
    if norm_type == 2:
        norm = math.sqrt(sum(kernels.basics(grad.array).sum_of_squares(grad.array) for grad in grads))
    else:
        norms = [np.linalg.norm(grad.array.ravel().astype(float), float(norm_type)) for grad in grads]
        norm = float(np.linalg.norm(np.array(norms or 0, ndmin=1), float(norm_type)))
    if error_if_nonfinite and not math.isfinite(norm):
        raise RuntimeError(f"The gradient's norm is {norm}, so it cannot be clipped.")
    scale = max_norm / (norm + 1e-6)
    if not scale >= 1:  # a NaN spreads, as it should
        for grad in grads:
            grad.edit()[...] *= scale
    return tensor(norm, dtype=grads[0].dtype if grads else None)
