"""A minirnn layer's weights, run by ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

GATE_ORDERS = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2], "RNN": [0]}  # ONNX has i o f g, and z r n


def onnx_layer(layer, threads=1, inputs=("x",)):
    """For a float32 layer with num_layers=1. Returns a function of the inputs named: x, lengths, h0 and c0."""
    kind, state = type(layer).__name__, layer.state_dict()

    def stacked(name, order=GATE_ORDERS[kind]):
        blocks = [np.split(value.numpy(), len(order)) for key, value in state.items() if key.startswith(name)]
        return np.array([np.concatenate([gates[g] for g in order]) for gates in blocks])

    weights = {"W": stacked("weight_ih"), "R": stacked("weight_hh")}
    weights["B"] = np.concatenate([stacked("bias_ih"), stacked("bias_hh")], 1)
    if "weight_ch_l0" in state:
        weights["P"] = stacked("weight_ch", [0, 2, 1])
    slots = ["x", "W", "R", "B", "lengths", "h0", "c0", "P"][: 8 if kind == "LSTM" else 6]
    outputs = ["y", "h", "c"][: 3 if kind == "LSTM" else 2]
    node = helper.make_node(
        kind,
        [name if name in weights or name in inputs else "" for name in slots],
        outputs,
        hidden_size=layer.hidden_size,
        direction="bidirectional" if layer.bidirectional else "reverse" if layer.reverse else "forward",
        **({"linear_before_reset": 1} if kind == "GRU" else {}),
    )

    def declared(names):
        types = {name: TensorProto.INT32 if name == "lengths" else TensorProto.FLOAT for name in names}
        return [helper.make_tensor_value_info(name, dtype, None) for name, dtype in types.items()]

    constants = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph([node], kind, declared(inputs), declared(outputs), constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda *values: session.run(None, dict(zip(inputs, values, strict=True)))
