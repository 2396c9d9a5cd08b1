"""Cells: a recurrent network's equations for one step."""

from minirnn.nn.cells.cell import Cell
from minirnn.nn.cells.standard import GRUCell, LSTMCell, RNNCell

__all__ = ["Cell", "GRUCell", "LSTMCell", "RNNCell"]
