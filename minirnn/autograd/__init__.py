"""Reverse-mode differentiation. Start with tape.py, then operation.py, then pointwise.py.

Operations make tensors, and a tensor's methods are operations. So the modules that `Tensor` is built from reach it
as `autograd.Tensor`, when they are called and not when they are imported.
"""

from minirnn.autograd.backprop import backward, grad
from minirnn.autograd.checking import GradcheckError, gradcheck
from minirnn.autograd.function import Function
from minirnn.autograd.tensor import Tensor

__all__ = ["Function", "GradcheckError", "Tensor", "backward", "grad", "gradcheck"]
