import matplotlib.pyplot as plt
import numpy as np
import pytest
from helpers import close, same

import minirnn as mr
from minirnn import nn, viz
from minirnn import trace as analyses

TOKENS = ["$", r"$\bad{$", "\t", "_x", " ", "a"]


@pytest.fixture(autouse=True)
def _closing():
    yield
    plt.close("all")


def traced(layer, T=6, scale=1):
    with mr.record(layer) as trace:
        (layer(mr.randn(T, 2, 2), lengths=[T, T - 2])[0][-1].sum() * scale).backward()
    return trace


def drawn(ax):
    ax.figure.canvas.draw()
    assert ax.get_xlabel()
    assert ax.get_ylabel()
    return ax


FIGURES = [
    viz.gradient_flow, viz.singular_values, viz.weight_shares, viz.truncation_error, viz.cell_paths, viz.connectivity,
    viz.saturation, viz.dead_units, viz.first_fault, viz.heatmap,
    lambda trace, ax: viz.heatmap(trace, "df", TOKENS, ax, sequence=1, units=[2, 0]),
    lambda trace, ax: viz.connectivity(trace, TOKENS, ax, step=3),
    lambda trace, ax: viz.gradient_flow_over_training({0: trace, 50: analyses.gradient_norms(trace)}, ax),
]  # fmt: skip


@pytest.mark.parametrize("figure", FIGURES)
@pytest.mark.parametrize("scale", [1, 0, np.nan])
def test_every_figure_draws_on_the_axes_given_whatever_the_gradient(figure, scale):
    ax = plt.subplots()[1]
    assert drawn(figure(traced(nn.LSTM(2, 3, 2, bidirectional=True), scale=scale), ax=ax)) is ax


def test_gradient_flow_compares_models_and_marks_the_floor():
    traces = {"$a$": traced(nn.RNN(2, 3), 300), "_b": traced(nn.GRU(2, 3))}
    ax = drawn(viz.gradient_flow(traces))
    same([line.get_ydata() for line in ax.lines[:2]], [analyses.gradient_norms(t)[0] for t in traces.values()])
    assert [text.get_text().split()[0] for text in ax.get_legend().get_texts()] == ["$a$", "_b"]
    assert (ax.get_yscale(), ax.texts[0].get_text()) == ("log", " float32 runs out")


def test_a_heatmap_shows_the_gate_with_its_tokens_as_text():
    trace = traced(nn.GRU(2, 3))
    ax = drawn(viz.heatmap(trace, "z", TOKENS, sequence=1))
    image = ax.images[0].get_array()
    same([image[:, :4], image.mask[:, 4:]], [trace[""].gates["z"][0, :4, 1].T, np.ones((3, 2))])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["$", r"$\bad{$", "→", "_x", "␣", "a"]
    with pytest.raises(ValueError, match="6 steps, got 2"):
        viz.heatmap(trace, "z", "ab")


def test_the_bound_is_drawn_for_a_plain_rnn():
    assert drawn(viz.singular_values(traced(nn.RNN(2, 3)))).lines[-1].get_label() == "Pascanu's bound"


def test_a_loss_surface_with_a_path():
    ax = drawn(viz.loss_surface(lambda w, b: mr.tensor(w + 10 * b), [0, 1, 2], [0, 1], [(0, 0), (9, 1)]))
    close(
        [ax.lines[0].get_xydata(), np.array(ax.get_xlim()), ax.collections[0].zmax],
        [np.array([[0, 0], [9, 1]]), np.array([0, 2]), 12],
    )


def test_the_tape_as_a_graph():
    layer = nn.Linear(2, 3)
    ax = viz.tape(layer(mr.ones(2)).tanh().sum(), names=layer)
    ax.figure.canvas.draw()
    boxes = {text.get_text().split()[0]: text.get_position()[0] for text in ax.texts if text.get_text()}
    assert boxes == {"weight": -3, "bias": -3, "linear": -2, "tanh": -1, "sum": 0}
    with pytest.raises(ValueError, match="got 0"):
        viz.tape(mr.ones(1))


def test_too_large_an_explorer_says_how_to_select_less():
    trace = traced(nn.LSTM(2, 256, 2), 1000)
    with pytest.raises(ValueError, match=r"layers=\[0\]"):
        viz.explorer(trace)
    assert len(viz.explorer(trace, "x" * 1000, np.eye(1000), layers=[1]).html.encode()) < 10_000_000
    assert len(viz.explorer(trace, steps=slice(100), units=range(8)).html) < 100_000
