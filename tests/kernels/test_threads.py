import _thread
import math
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import loky
import numpy as np
import pytest
from helpers import run_python, same, with_gradients

import minirnn as mr
from minirnn import nn
from minirnn.kernels import cpu, native, splitting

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
WITH_NO_OPENMP = "import minirnn as mr; mr.kernels.native.extension(mr.float32).use_openmp(False)\n"
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(params=["openmp", "helpers"])
def team(request, monkeypatch):
    """Runs the test on each source of threads that this build has, with several of them."""
    extension, wanted = native.extension(mr.float32), request.param == "openmp"
    if extension.use_openmp(wanted) != wanted:
        pytest.skip("needs a build with OpenMP")
    monkeypatch.setattr(native, "_threads", 6)
    extension.limit_threads(6, 100)
    yield extension
    extension.limit_threads(1, 0)
    extension.use_openmp(True)


@pytest.mark.parametrize("limit", [{"OMP_THREAD_LIMIT": "1"}, {"OMP_THREAD_LIMIT": "3"}, {"OMP_DYNAMIC": "true"}])
def test_a_smaller_team_than_was_asked_for(limit):
    result = run_python(AGREES_WITH_REFERENCE, **limit)
    assert result.returncode == 0, result.stderr


@needs_fork
@pytest.mark.parametrize("start", ["", WITH_NO_OPENMP], ids=["default", "helpers"])
def test_a_forked_child_has_one_thread_and_may_ask_for_more(start):
    pool = """
import multiprocessing
def child(_):
    assert mr.get_num_threads() == 1
    check()
    mr.set_num_threads(4)
    check()
    assert (mr.ones(300, 300).double() @ mr.ones(300, 300).double() == 300).all()  # a type that the parent never used
with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(child, [0])
check()
"""
    result = run_python(start + AGREES_WITH_REFERENCE + pool)
    assert result.returncode == 0, result.stderr


@needs_proc
def test_idle_helpers_sleep_and_are_used_again():
    watch = """
import pathlib, time
def helpers():
    time.sleep(0.3)
    return {task.name: (task / "status").read_text() for task in pathlib.Path("/proc/self/task").iterdir()}
def switches(status):
    return [line for line in status.splitlines() if "ctxt_switches" in line]
before, after = helpers(), helpers()
asleep = [task for task in before if "(sleeping)" in after[task] and switches(before[task]) == switches(after[task])]
check()
print(len(asleep), len(helpers()) - 1)
"""
    result = run_python(WITH_NO_OPENMP + AGREES_WITH_REFERENCE + watch, OPENBLAS_NUM_THREADS="1")
    assert result.stdout.split() == ["3", "3"], result.stderr


@needs_proc
def test_a_system_that_gives_no_more_threads_changes_no_result():
    no_room = """
import resource, threading
threading.stack_size(1 << 34)
resource.setrlimit(resource.RLIMIT_AS, (1 << 33, -1))
"""
    count = "import os; print(len(os.listdir('/proc/self/task')))"
    result = run_python(WITH_NO_OPENMP + no_room + AGREES_WITH_REFERENCE + count, OPENBLAS_NUM_THREADS="1")
    assert result.stdout == "1\n", result.stderr


def test_python_threads_in_one_layer_get_the_same_bits(team):
    layer, x = nn.GRU(20, 100), mr.randn(30, 16, 20)
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda _: with_gradients(layer(x), list(layer.parameters())), range(8)))
    same(results[1:], results[:1] * 7)


def test_neither_the_source_of_threads_nor_giving_way_to_other_programs_changes_a_bit(team):
    layers = [nn.LSTM(9, 300), nn.GRU(9, 70), nn.LSTM(9, 200, proj_size=50), nn.TCN(9, [40])]
    layers += [nn.Recurrent(nn.cells.LayerNormLSTMCell, 9, 30)]
    inputs = [mr.randn(20, B, 9) for B in (2, 13, 50)]

    def results(room):
        team.limit_threads(room, 100)
        return [with_gradients(layer(x), list(layer.parameters())) for layer in layers for x in inputs]

    alone = results(1)  # with no team at all
    for room in (2, 3, 6):
        same(results(room), alone)


@pytest.mark.parametrize(
    ("setting", "expected"), [(None, 5), ("3", 3), (" 7,2", 7), ("9999", 1024), ("", 5), ("0", 5), ("many", 5)]
)
def test_threads_follow_the_usable_cores_unless_they_are_set(setting, expected, monkeypatch):
    monkeypatch.setattr(native, "_threads", 0)
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(loky, "cpu_count", lambda **_: 5)
    monkeypatch.setattr(os, "environ", {} if setting is None else {"OMP_NUM_THREADS": setting})
    assert mr.get_num_threads() == expected


@pytest.mark.parametrize(("answer", "expected"), [(b"4\n", 4), (b"12\n", 8), (b"", 8)])
def test_a_mac_uses_its_performance_cores(answer, expected, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(loky, "cpu_count", lambda **_: 8)
    monkeypatch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, 0, answer))
    assert native._usable_cores() == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: (nn.LSTM(4, 1500), mr.zeros(2000, 4)),
        lambda: (nn.Recurrent(nn.RNNCell, 4, 3000), mr.zeros(2000, 4)),
        lambda: (lambda x: x @ x.T, mr.ones(1).expand(2000, 10**5)),
        lambda: (nn.Conv1d(50, 50, 3000), mr.zeros(50, 50_000)),
    ],
)
def test_ctrl_c_is_seen_inside_a_kernel(make, team):
    frames, (layer, x), finished = [None], make(), threading.Event()

    def interrupt(_number, frame):
        frames.append(frame)
        # Twice in one call: signals that waited for its end would come as one.
        if frames[-2] is frame and not finished.is_set():
            finished.set()
            raise KeyboardInterrupt

    def keep_pressing():
        while not finished.wait(0.1):
            _thread.interrupt_main()

    before, finger = signal.signal(signal.SIGINT, interrupt), threading.Thread(target=keep_pressing)
    try:
        finger.start()
        with pytest.raises(KeyboardInterrupt):
            layer(x)
    finally:
        finished.set()
        finger.join()
        signal.signal(signal.SIGINT, before)
    assert (mr.ones(300, 300) @ mr.ones(300, 300) == 300).all()  # the team still works


@needs_proc
def test_a_failed_allocation_is_a_memory_error():
    code = """
import resource, minirnn as mr
layer, x = mr.nn.LSTM(2, 3000), mr.randn(70, 2, 2)
mr.ones(999, 999) @ mr.ones(999, 999)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (30 << 20), -1))
layer(x)
"""
    assert "MemoryError: A kernel" in run_python(code).stderr


def test_subnormals_are_flushed_inside_a_kernel_only():
    tiny = np.full((8, 8), 1e-20, "f")
    assert not cpu.matmul(tiny, tiny).any()
    assert (tiny * tiny).all()


@pytest.mark.parametrize("seed", range(20))
def test_up_to_64_threads_more_is_never_dearer(seed, monkeypatch):
    T, B, I, H = (int(most ** np.random.default_rng([seed, most]).random()) for most in (2000, 256, 1023, 1024))
    scan, work, scans, jobs = splitting.Scan(T, B, H, 4 * H * I, 4 * H * H, 4), T * B * I * H, [], []
    for limit in range(1, 65):
        monkeypatch.setattr(native, "_threads", limit)
        (groups, unit_parts, _), threads = splitting.cheapest(scan, 1, limit), mr.kernels.cpu.threads_for(work)
        assert max(groups * unit_parts, threads) <= limit
        assert groups <= B
        assert unit_parts <= -(-H // 16)  # no thread is left without work
        scans.append(scan.cost(groups, unit_parts))
        jobs.append(work / threads + splitting.WAKE * threads)
    assert [scans, jobs] == [sorted(scans, reverse=True), sorted(jobs, reverse=True)]


@pytest.mark.parametrize(
    ("T", "B", "H", "on_2", "most_of_64"),
    [(5, 3, 7, (1, 1), 1), (50, 16, 32, (2, 1), 8), (200, 1, 128, (1, 2), 4), (35, 20, 650, (1, 2), 48)],
)
def test_small_scans_get_few_threads_and_few_sequences_share_their_units(T, B, H, on_2, most_of_64):
    scan = splitting.Scan(T, B, H, 4 * H * 8, 4 * H * H, 4)
    assert splitting.cheapest(scan, 1, 2)[:2] == on_2
    assert most_of_64 / 2 <= math.prod(splitting.cheapest(scan, 1, 64)[:2]) <= most_of_64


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
    assert not {"matplotlib", "torch", "safetensors", "tqdm", "cupy", "loky"} & set(loaded)
