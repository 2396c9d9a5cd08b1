"""Tests of the tape, the layers and the optimisers run once for each device. `--emulate` supplies a GPU."""

import importlib
import signal
import sys

import matplotlib
import numpy as np
import pytest

import minirnn as mr
from minirnn.kernels import cpu, native

matplotlib.use("Agg")
ON_EVERY_DEVICE = {"autograd", "compat", "nn", "optim", "trace"}


def pytest_addoption(parser):
    parser.addoption("--emulate", action="store_true", help="run the CUDA kernels on the CPU, in place of a GPU")
    parser.addoption("--device", choices=["cpu", "cuda"], help="run only the tests for this device")
    parser.addoption("--seeds", type=int, default=1, help="run the property tests on this many times as many seeds")


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell has its background jobs ignore Ctrl-C
    if config.getoption("emulate"):
        sys.modules["cupy"] = importlib.import_module("emulator.cupy")


def pytest_generate_tests(metafunc):
    folder, only = metafunc.definition.path.parent.name, metafunc.config.getoption("device")
    both = folder in ON_EVERY_DEVICE and not metafunc.definition.get_closest_marker("cpu_only")
    devices = ["cpu", "cuda"] if both else ["cuda"] if folder == "cuda" else ["cpu"]
    metafunc.parametrize("device", [device for device in devices if only in (None, device)], indirect=True)


def pytest_collection_modifyitems(items):
    """A GPU has one build of its kernels, so it needs one run where the CPU has one for each instruction set."""

    def is_repeat(parameters):
        build = parameters.get("kernels", parameters.get("path"))
        return parameters.get("device") == "cuda" and build in native.instruction_sets()[1:]

    items[:] = [item for item in items if not (hasattr(item, "callspec") and is_repeat(item.callspec.params))]


@pytest.fixture(autouse=True)
def device(request, monkeypatch):
    """Seeds the random numbers, and makes this the device that new tensors go to."""
    if request.param == "cuda" and not mr.cuda.is_available():
        pytest.skip("needs a GPU, or --emulate")
    if request.config.getoption("emulate") and request.path.name != "test_devices.py":
        monkeypatch.setattr("minirnn.kernels.cuda.arrays.DEEPEST", 0)  # emulating every product would take minutes
    mr.manual_seed(0)
    mr.set_default_device(request.param)
    yield request.param
    mr.set_default_device(None)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def seeds(pytestconfig):
    """`range`, for a property test: `--seeds` makes it longer."""
    return lambda count: range(count * pytestconfig.getoption("seeds"))


def _on(name):
    if name == "reference":
        with mr.reference():
            yield name
        return
    before, native.instruction_set = native.instruction_set, name
    native.extension.cache_clear()
    cpu.connect()
    yield name
    native.instruction_set = before
    native.extension.cache_clear()
    cpu.connect()


@pytest.fixture(params=native.instruction_sets())
def kernels(request):
    """Runs the test on every build of the kernels that this machine can."""
    yield from _on(request.param)


@pytest.fixture(params=["reference", *native.instruction_sets()])
def path(request):
    """The same, and on the reference path too."""
    yield from _on(request.param)
