import numpy as np
import pytest
from helpers import close, leaf, raises, same, with_gradients

import minirnn as mr
import minirnn.nn.functional as F
from minirnn import nn
from minirnn.nn.utils import rnn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5, 3)
        self.body = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Dropout(0.1))
        self.heads = nn.ModuleList([nn.Linear(3, 5, bias=False)])
        self.heads[0].weight = self.embedding.weight

    def forward(self, ids):
        return self.heads[-1](self.body(self.embedding(ids)))


def test_a_tied_parameter_is_listed_once_and_saved_under_both_names():
    model = Tied().double()
    assert [name for name, _ in model.named_parameters()] == ["embedding.weight", "body.0.weight", "body.0.bias"]
    assert list(model.state_dict())[-1] == "heads.0.weight"
    assert model.heads[0].weight is model.embedding.weight
    assert model(mr.tensor([1])).dtype == mr.float64
    assert not any(module.training for module in model.eval().modules())


def test_repr():
    assert repr(Tied()).splitlines()[:4] == [
        "Tied(",
        "  (embedding): Embedding(5, 3)",
        "  (body): Sequential(",
        "    (0): Linear(3, 3)",
    ]
    assert repr(nn.LSTM(2, 3, 2, False, peepholes=True)) == "LSTM(2, 3, num_layers=2, bias=False, peepholes=True)"


def test_a_mismatched_state_dict_is_described_in_full_and_changes_nothing():
    model = Tied()
    before = [p.detach().clone() for p in model.parameters()]
    wrong = {"embedding.weight": np.zeros((5, 3)), "body.0.weight": np.zeros(3), "extra": np.zeros(1)}
    with pytest.raises(RuntimeError, match=r"body.0.weight should have shape \(3, 3\).*bias is missing.*'extra'"):
        model.load_state_dict(wrong)
    same(list(model.parameters()), before)
    assert model.load_state_dict({"body.0.bias": np.ones(3)}, strict=False).unexpected_keys == []
    same(model.body[0].bias, np.ones(3))


def test_a_plain_tensor_cannot_replace_a_parameter():
    with pytest.raises(TypeError, match="Parameter"):
        nn.Linear(2, 2).weight = mr.ones(2, 2)


def test_dropout_keeps_the_mean_and_passes_its_mask_to_the_gradient():
    x = mr.ones(20_001, requires_grad=True)
    y = F.dropout(x, 0.2)
    y.sum().backward()
    same([x.grad, np.unique(np.asarray(y))], [y, np.array([0, 1.25])])
    close(y.mean(), 1, 0.015)
    assert not F.dropout(x, 1).any()


def test_cross_entropy_at_the_extremes(path):
    logits = mr.tensor([[1000, 0], [-np.inf, 3], [np.nan, 0]], requires_grad=True)
    loss = F.cross_entropy(logits, mr.tensor([1, 1, -100]), reduction="sum")
    loss.backward()
    same([loss, logits.grad], [1000, np.array([[1, -1], [0, 0], [0, 0]])])
    assert F.cross_entropy(logits, mr.tensor([1, 1, 1])).isnan()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Embedding(5, 2)(mr.tensor([-1])), IndexError, "0 to 4, got -1"),
        (lambda: nn.Embedding(5, 2)(mr.tensor([5])), IndexError, "0 to 4, got 5"),
        (lambda: nn.Embedding(5, 2)(mr.ones(1)), RuntimeError, "float32"),
        (lambda: F.cross_entropy(mr.ones(1, 3), mr.tensor([-1])), IndexError, "0 to 2, got -1"),
        (lambda: F.cross_entropy(mr.ones(1, 3), mr.tensor([3])), IndexError, "0 to 2, got 3"),
        (lambda: F.cross_entropy(mr.ones(4, 2, 3), mr.zeros(4, 2).long()), ValueError, "flatten"),
        (lambda: F.mse_loss(mr.ones(4, 1), mr.ones(4)), RuntimeError, r"\(4, 1\), got \(4,\)"),
        (lambda: F.mse_loss(mr.ones(4), mr.ones(4), reduction="avg"), ValueError, "avg"),
        (lambda: nn.Linear(2, 3)(mr.ones(4, 3)), RuntimeError, r"\(4, 3\) and \(3, 2\)"),
        (lambda: rnn.pack_padded_sequence(mr.ones(3, 2, 1), [1, 2]), RuntimeError, "enforce_sorted"),
        (lambda: rnn.pack_padded_sequence(mr.ones(3, 2, 1), [1, 0]), RuntimeError, "empty"),
        (lambda: nn.RNN(1, 1)(rnn.PackedSequence(mr.ones(3, 1), mr.tensor([1, 2]))), RuntimeError, "never rise"),
    ],
)
def test_errors(call, error, message, path):
    with raises(error, message):
        call()


def test_a_packed_sequence_gives_what_lengths_give(path):
    layer, x, h = nn.GRU(2, 3, 2, bidirectional=True).double(), leaf(5, 4, 2), leaf(4, 4, 3)
    lengths, inputs = [2, 4, 1, 4], [x, h, *layer.parameters()]
    packed, h_n = layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False), h)
    y, found = rnn.pad_packed_sequence(packed, total_length=5)
    close(with_gradients([y, h_n], inputs), with_gradients(layer(x, h, lengths), inputs))
    assert found.tolist() == lengths


@pytest.mark.parametrize("lengths", [[2, 3, 1], [2, 2], [4]])
def test_packing_round_trips(lengths):
    sequences = [mr.randint(9, (n,)) for n in lengths]
    same(rnn.unpack_sequence(rnn.pack_sequence(sequences, enforce_sorted=False)), sequences)


def test_clipping_scales_all_the_gradients_together(path):
    a, b = leaf(2, dtype=mr.float32), leaf(2, dtype=mr.float32)
    ((a + b) * 1e30).sum().backward()  # the squares overflow float32
    close([nn.utils.clip_grad_norm_([a, b], 1), a.grad, b.grad], [2e30, np.full(2, 0.5), np.full(2, 0.5)])
    close([nn.utils.clip_grad_norm_(a, 9, "inf"), a.grad], [0.5, np.full(2, 0.5)])
    a.grad[0] = np.nan
    with pytest.raises(RuntimeError, match="nan"):
        nn.utils.clip_grad_norm_([a, b], 1, error_if_nonfinite=True)
