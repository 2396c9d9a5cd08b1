"""Figures. Each function takes Matplotlib axes as `ax`, or makes its own, and returns them."""

from minirnn.viz.training import loss_curve

__all__ = ["loss_curve"]
