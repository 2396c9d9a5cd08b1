import matplotlib
import numpy as np
import pytest

import minirnn as mr
from minirnn.kernels import native

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _seeded():
    mr.manual_seed(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def _on(name, monkeypatch):
    if name == "reference":
        with mr.reference():
            yield name
        return
    monkeypatch.setattr(native, "instruction_set", name)
    native.extension.cache_clear()
    yield name
    native.extension.cache_clear()


@pytest.fixture(params=native.instruction_sets())
def kernels(request, monkeypatch):
    """Runs the test on every build of the kernels that this machine can."""
    yield from _on(request.param, monkeypatch)


@pytest.fixture(params=["reference", *native.instruction_sets()])
def path(request, monkeypatch):
    """The same, and on the reference path too."""
    yield from _on(request.param, monkeypatch)
