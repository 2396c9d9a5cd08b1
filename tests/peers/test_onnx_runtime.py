"""The options that PyTorch lacks, against ONNX Runtime."""

import numpy as np
import pytest
from helpers import close, flat, random_state
from onnx_models import onnx_layer

import minirnn as mr
from minirnn import nn


@pytest.mark.parametrize(
    ("kind", "options"), [(nn.LSTM, {"peepholes": True}), (nn.LSTM, {}), (nn.GRU, {}), (nn.RNN, {})]
)
@pytest.mark.parametrize("direction", [{}, {"reverse": True}, {"bidirectional": True}])
def test_peepholes_and_reverse(kind, options, direction, path):
    layer, x, lengths = kind(3, 19, **options, **direction), mr.randn(6, 4, 3), np.array([3, 6, 1, 5], np.int32)
    state = random_state(layer, 4, dtype=mr.float32)
    run = onnx_layer(layer, inputs=["x", "lengths", *(f"{name}0" for name in layer.state_sizes)])
    y, *final = run(x.numpy(), lengths, *(s.array for s in flat(state)))
    close(layer(x, state, lengths), [y.transpose(0, 2, 1, 3).reshape(6, 4, -1), *final])
