"""Helpers for training."""

from minirnn.nn.utils import rnn
from minirnn.nn.utils.clipping import clip_grad_norm_
from minirnn.nn.utils.normalising import weight_norm

__all__ = ["clip_grad_norm_", "rnn", "weight_norm"]
