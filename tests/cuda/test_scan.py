"""The CUDA scans against the reference path on the CPU, on a real GPU or an emulated one."""

import copy
import sys

import pytest
from helpers import MODES, close, flat, leaf, random_state, same, with_gradients

import minirnn as mr
import minirnn.nn.functional as F
from minirnn import nn, optim
from minirnn.kernels import devices

CELLS = MODES | {"peephole": lambda *sizes: nn.LSTM(*sizes, peepholes=True)}


@pytest.fixture
def plans(monkeypatch):
    """Plans for six multiprocessors, so that small layers already need teams. Gives the plans that were used."""
    recurrent, used = devices.gpu().recurrent, []
    plan, limits = recurrent.plan, recurrent.limits()._replace(multiprocessors=6, shared_bytes=65536)
    monkeypatch.setattr(recurrent, "plan", lambda G, H, B, _: used.append(plan(G, H, B, limits)) or used[-1])
    return used


@pytest.fixture
def emulator():
    if devices.gpu_name() != "emulated":
        pytest.skip("needs --emulate")
    return sys.modules["cupy"]


def compare(cell, H, lengths):
    layer, x = CELLS[cell](3, H), leaf(max(lengths), len(lengths), 3, dtype=mr.float32)
    inputs = flat([x, random_state(layer, len(lengths), dtype=mr.float32)])

    def run(layer, x, *state):
        outputs = layer(x, state if len(state) > 1 else state[0], lengths)
        return with_gradients(outputs, [x, state, *layer.parameters()])

    found = run(layer, *inputs)
    with mr.reference():
        exact = [t.detach().cpu().double().requires_grad_() for t in inputs]
        close(found, run(copy.deepcopy(layer).cpu().double(), *exact), 1e-5)
    return found, run(layer, *inputs)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("lengths", [[4] * 7, [2, 5, 0, 1, 5, 3, 1]])
def test_a_team_of_several_blocks(cell, lengths, plans):
    H = 131 if cell.startswith("rnn") else 77
    same(*compare(cell, H, lengths))
    assert all(plan.U < H and plan.S > 1 for plan in plans)


def test_several_teams_over_several_launches(plans):
    compare("gru", 90, [3, 1, 2] * 7)
    assert plans[0].teams > 1
    assert plans[0].deal(21)[0] > 1


def test_one_block_with_several_sequences(plans):
    compare("lstm", 5, [3, 1, 2] * 11)
    assert plans[0][:2] == (5, 4)


@pytest.mark.parametrize("cell", CELLS)
def test_step_by_step_where_nothing_fits(cell, monkeypatch):
    monkeypatch.setattr(devices.gpu().recurrent, "plan", lambda *_: None)
    same(*compare(cell, 19, [2, 5, 0, 1]))


def test_a_layer_too_large_for_the_registers(plans):
    compare("rnn_tanh", 1025, [2, 1])
    assert set(plans) == {None}


@pytest.mark.parametrize(
    ("right", "wrong", "failure"),
    [
        ("h_all[i / H * W::IN + i % H] = got[n]", "h_all[i] = got[n]", AssertionError),
        ("rows.of(t + 1, b)", "rows.of(t, b)", AssertionError),
        ("        __syncthreads();\n        w.multiply(dhw_all", "        w.multiply(dhw_all", AssertionError),
        ("if (owner) {  // a sequence", "if (t < length) {  // a sequence", RuntimeError),
    ],
)
def test_the_emulator_catches_a_planted_bug(right, wrong, failure, plans, emulator, monkeypatch):
    launch = sys.modules["minirnn.kernels.cuda.launch"]
    source = launch.Program.source
    monkeypatch.setattr(launch.Program, "source", lambda program: source(program).replace(right, wrong))
    for cached in ("_module", "_kernel"):
        monkeypatch.setattr(launch, cached, getattr(launch, cached).__wrapped__)
    with pytest.raises(failure):
        compare("lstm", 77, [2, 5, 0, 1, 5, 3, 1])


def test_a_training_step_never_waits_and_its_launches_do_not_grow_with_T(emulator):
    model = nn.ModuleList([nn.Embedding(9, 3), nn.LSTM(3, 5, 2, dropout=0.1), nn.Linear(5, 9)])
    optimizer, counts, compiled = optim.AdamW(model.parameters()), [], []
    for T in (3, 11):
        ids = mr.randint(9, (T, 2))
        emulator.waits.clear()
        emulator.launches.clear()
        y = model[1](model[0](ids), lengths=[T, 2])[0]
        optimizer.zero_grad()
        F.cross_entropy(model[2](y).flatten(0, 1), ids.flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        assert emulator.waits == []
        assert emulator.launches.count("adam") == 1
        counts.append(len(emulator.launches))
        compiled.append(emulator._library.cache_info().misses)
    assert (counts[0], compiled[0]) == (counts[1], compiled[1])
