from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import run_python, same, with_gradients

import minirnn as mr
from minirnn import nn
from minirnn.kernels import cpu, native

AGREES_WITH_REFERENCE = """
import numpy as np, minirnn as mr
mr.set_num_threads(4)
def check(_=None):
    layer, x = mr.nn.LSTM(9, 200), mr.randn(9, 6, 9)
    def gradient():
        return mr.autograd.grad(layer(x)[0].sum(), layer.bias_hh_l0)[0]
    found = gradient()
    with mr.reference():
        np.testing.assert_allclose(found, gradient(), atol=1e-4)
check()
"""


@pytest.mark.parametrize("limit", [{"OMP_THREAD_LIMIT": "1"}, {"OMP_THREAD_LIMIT": "3"}, {"OMP_DYNAMIC": "true"}])
def test_a_smaller_team_than_was_asked_for(limit):
    result = run_python(AGREES_WITH_REFERENCE, **limit)
    assert result.returncode == 0, result.stderr


def test_a_forked_child_finishes():
    pool = "import multiprocessing\nwith multiprocessing.get_context('fork').Pool(1) as pool: pool.map(check, [0])"
    result = run_python(AGREES_WITH_REFERENCE + pool)
    assert result.returncode == 0, result.stderr


def test_python_threads_in_one_layer_get_the_same_bits():
    layer, x = nn.GRU(20, 100), mr.randn(30, 16, 20)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: with_gradients(layer(x), list(layer.parameters())), range(8)))
    same(results[1:], results[:1] * 7)


def test_subnormals_are_flushed_inside_a_kernel_only():
    tiny = np.full((8, 8), 1e-20, "f")
    assert not cpu.matmul(tiny, tiny).any()
    assert (tiny * tiny).all()


@pytest.mark.parametrize("limit", [1, 2, 3, 4, 16, 64])
def test_a_scan_gets_no_more_threads_than_allowed_and_small_work_gets_one(limit, monkeypatch):
    monkeypatch.setattr(native, "_threads", limit)
    for B in (1, 3, 20, 256):
        for H in (1, 20, 128, 650):
            threads, unit_parts = cpu.split_scan(100 * B, B, np.empty((4 * H, H), "f"))
            assert 1 <= threads <= limit
            assert threads % unit_parts == 0
    assert cpu.split_scan(15, 3, np.empty((28, 7), "f")) == (1, 1)


def test_the_environment_chooses_the_instruction_set():
    assert "baseline" in run_python("import minirnn; minirnn.info()", MINIRNN_ISA="baseline").stdout
    assert "Expected MINIRNN_ISA to be one of" in run_python("import minirnn", MINIRNN_ISA="z80").stderr


@pytest.mark.parametrize(
    ("cupy", "advice"),
    [
        ("None", 'pip install ".[cuda]"'),
        ("Mock(**{'cuda.runtime.getDeviceProperties.side_effect': RuntimeError('no driver')})", "an NVIDIA GPU"),
    ],
)
def test_asking_for_a_gpu_that_is_not_there_says_what_to_install(cupy, advice):
    code = f"import sys; from unittest.mock import Mock; sys.modules['cupy'] = {cupy}; from minirnn.cli import main"
    result = run_python(f"{code}; sys.exit(main(['train', '--device', 'cuda']))")
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert advice in result.stderr


def test_importing_loads_nothing_heavy():
    loaded = run_python("import sys, minirnn; print(*sys.modules)").stdout.split()
    assert "numpy" in loaded
    assert not {"matplotlib", "torch", "safetensors", "tqdm", "cupy"} & set(loaded)
