"""Optimisers."""

from minirnn.optim.optimizer import Optimizer
from minirnn.optim.rules import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop"]
