"""Modules: layers, cells and losses. Read cells/standard.py, then scan.py, then stack.py."""

from minirnn.nn import cells, functional, init, utils
from minirnn.nn.cells import Cell, GRUCell, LSTMCell, RNNCell
from minirnn.nn.containers import ModuleList, Sequential
from minirnn.nn.conv import Conv1d, TemporalConvolution
from minirnn.nn.fusing import derive
from minirnn.nn.layers import Dropout, Embedding, Identity, LayerNorm, Linear, ReLU, Sigmoid, Tanh
from minirnn.nn.losses import CrossEntropyLoss, MSELoss
from minirnn.nn.module import Module, Parameter
from minirnn.nn.recurrent import GRU, LSTM, RNN, Recurrent
from minirnn.nn.tcn import TCN

__all__ = [
    "GRU", "LSTM", "RNN", "TCN", "Cell", "Conv1d", "CrossEntropyLoss", "Dropout", "Embedding", "GRUCell", "Identity",
    "LSTMCell", "LayerNorm", "Linear", "MSELoss", "Module", "ModuleList", "Parameter", "RNNCell", "ReLU", "Recurrent",
    "Sequential", "Sigmoid", "Tanh", "TemporalConvolution", "cells", "derive", "functional", "init", "utils",
]  # fmt: skip
