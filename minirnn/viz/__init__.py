"""Figures. Each function takes Matplotlib axes as `ax`, or makes its own, and returns them."""

from minirnn.viz.activity import dead_units, first_fault, heatmap, saturation
from minirnn.viz.exploring import explorer
from minirnn.viz.gradients import (
    cell_paths,
    connectivity,
    gradient_flow,
    singular_values,
    truncation_error,
    weight_shares,
)
from minirnn.viz.graph import tape
from minirnn.viz.training import gradient_flow_over_training, loss_curve, loss_surface

__all__ = [
    "cell_paths", "connectivity", "dead_units", "explorer", "first_fault", "gradient_flow",
    "gradient_flow_over_training", "heatmap", "loss_curve", "loss_surface", "saturation", "singular_values", "tape",
    "truncation_error", "weight_shares",
]  # fmt: skip
