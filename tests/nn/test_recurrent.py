"""The numbers that recurrent layers give, on every path."""

import numpy as np
import pytest
from helpers import (
    MODES,
    close,
    cut_into_blocks,
    flat,
    leaf,
    matches_differences,
    odd_layouts,
    random_state,
    same,
    with_gradients,
)

import minirnn as mr
import minirnn.nn.functional as F
from minirnn import nn
from minirnn.autograd.tape import wrap
from minirnn.kernels import cpu, native
from minirnn.nn.scan import at_once, streaming

VARIANTS = MODES | {
    "peepholes": lambda *sizes, **options: nn.LSTM(*sizes, peepholes=True, **options),
    "projected": lambda *sizes, **options: nn.LSTM(*sizes, proj_size=sizes[1] // 2, **options),
    "both": lambda *sizes, **options: nn.LSTM(*sizes, peepholes=True, proj_size=sizes[1] - 1, **options),
}
every_variant = pytest.mark.parametrize("variant", VARIANTS)


@every_variant
@pytest.mark.parametrize("layers", [1, 2, 3, 4])
@pytest.mark.parametrize("options", [{}, {"bidirectional": True}, {"reverse": True, "bias": False}])
def test_every_gradient_matches_finite_differences(variant, layers, options, pytestconfig):
    if layers > 2 and pytestconfig.getoption("emulate"):
        pytest.skip("slow to emulate, and stacking is the same Python on every device")
    layer = VARIANTS[variant](2, 7, layers, dtype=mr.float64, **options)
    x, state = leaf(5, 3, 2), random_state(layer, 3)
    for lengths in (None, [2, 5, 1]):
        matches_differences(lambda n=lengths: layer(x, state, n), [x, state, *layer.parameters()])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("layers", [1, 2, 3, 4])
@pytest.mark.parametrize("directions", [1, 2])
def test_a_layer_equals_its_cells_stacked_by_hand(mode, layers, directions, kernels):
    layer = MODES[mode](2, 7, layers, bidirectional=directions == 2, dtype=mr.float64)
    x, state = leaf(5, 3, 2), random_state(layer, 3)
    steps, finals = list(x), []
    for n in range(layers):
        outputs = []
        for d, suffix in enumerate([f"_l{n}", f"_l{n}_reverse"][:directions]):
            cell = {"lstm": nn.LSTMCell, "gru": nn.GRUCell}.get(mode, nn.RNNCell)(steps[0].shape[1], 7)
            cell.nonlinearity = mode[4:]
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
                setattr(cell, name, getattr(layer, name + suffix))
            s, hs = tuple(part[n * directions + d] for part in flat(state)), []
            for x_t in steps[::-1] if d else steps:
                s = tuple(flat(cell(x_t, s if mode == "lstm" else s[0])))
                hs.append(s[0])
            outputs.append(hs[::-1] if d else hs)
            finals.append(s)
        steps = [mr.cat(parts, 1) for parts in zip(*outputs, strict=True)]
    by_hand, inputs = [mr.stack(steps), *map(mr.stack, zip(*finals, strict=True))], [x, state, *layer.parameters()]
    close(with_gradients(layer(x, state), inputs), with_gradients(by_hand, inputs))


@pytest.mark.parametrize("seed", range(120))
def test_kernels_match_the_reference_for_random_options(seed, kernels, monkeypatch):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    T, B, I, H = pick(1, 2, 7, 13), pick(1, 2, 5, 9, 21), pick(1, 3, 17), pick(2, 7, 16, 19, 33, 70)
    dtype, layers, batch_first = pick(mr.float32, mr.float64), pick(1, 2, 3), pick(False, True)
    options = pick({}, {"bidirectional": True}, {"reverse": True}) | {"bias": pick(True, True, False)}
    options |= {"dropout": pick(0, 0.3) * (layers > 1), "batch_first": batch_first, "dtype": dtype}
    layer = VARIANTS[pick(*VARIANTS)](I, H, layers, **options)
    x, state = leaf(*((B, T) if batch_first else (T, B)), I, dtype=dtype), random_state(layer, B, dtype=dtype)
    lengths = pick(None, rng.integers(0, T + 1, B))
    inputs = flat([x, state, *layer.parameters()])
    for frozen in inputs[: -1 if seed % 3 == 0 else 0]:
        frozen.requires_grad = pick(False, True)
    inputs = [t for t in inputs if t.requires_grad]

    groups, unit_parts = pick((1, 1), (2, 1), (1, 2), (1, 3), (3, 1), (2, 2))
    split = groups, unit_parts, layer.bidirectional and pick(False, True)
    monkeypatch.setattr(cpu, "split_layer", lambda *_: split)
    block_rows = pick(1, 10, 2048)
    cut_into_blocks(monkeypatch, x, block_rows)
    if pick(False, True):
        one_scan_at_a_time(monkeypatch)

    def run():
        mr.manual_seed(seed)
        return with_gradients([out for out in flat(layer(x, state, lengths)) if out.requires_grad], inputs)

    found = run()
    with mr.reference():
        close(found, run())


def one_scan_at_a_time(monkeypatch):
    monkeypatch.setattr(at_once, "SHORT_ROWS", 0)
    monkeypatch.setattr(at_once, "SHORT_SIZE", 0)


def random_call(rng, T, B):
    """A layer with random options, its arguments, and those of its inputs that need a gradient."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    I, H, dtype = pick(1, 3, 9, 17, 70), pick(2, 5, 16, 19, 49), pick(mr.float32, mr.float64)
    options = pick({}, {"bidirectional": True}, {"reverse": True}) | {"bias": pick(True, True, False)}
    layer = VARIANTS[pick(*VARIANTS)](I, H, pick(1, 1, 2, 3), batch_first=pick(False, True), dtype=dtype, **options)
    x = leaf(*((B, T) if layer.batch_first else (T, B)), I, dtype=dtype)
    state = pick(None, random_state(layer, B, dtype=dtype))
    lengths = pick(None, None, rng.integers(0, T + 1, B), np.sort(rng.integers(1, T + 1, B))[::-1], [T - 1] * B)
    inputs = flat([x, *([] if state is None else [state]), *layer.parameters()])
    for t in inputs:
        t.data = wrap(pick(t.array, t.array, *odd_layouts(t.array)))
    for frozen in inputs[: pick(0, 0, -1)]:
        frozen.requires_grad = pick(False, True)
    return layer, (x, state, lengths), [t for t in inputs if t.requires_grad]


@pytest.mark.cpu_only
def test_long_scans_whose_threads_take_their_own_products(kernels, seeds, monkeypatch):
    for seed in seeds(25):
        rng = np.random.default_rng(seed)
        T, B = [(140, 1), (45, 7), (23, 41), (3, 150), (2, 301)][seed % 5]
        layer, arguments, inputs = random_call(rng, T, B)
        split = int(rng.integers(1, 4)), 1, layer.bidirectional and rng.random() < 0.5
        monkeypatch.setattr(cpu, "split_layer", lambda *_, split=split: split)
        used = rng.permutation(1 + len(layer.state_sizes))[: rng.integers(1, 4)]

        def run(layer=layer, arguments=arguments, inputs=inputs, used=used):
            outputs = flat(layer(*arguments))
            return with_gradients([outputs[i] for i in used] + [0 * sum(t.sum() for t in inputs)], inputs)

        found = run()
        with mr.reference():
            close(found, run())


@pytest.mark.cpu_only
@pytest.mark.parametrize("threads", [1, 2, 6])
def test_a_call_has_the_same_bits_at_once_or_scan_by_scan_or_recorded(threads, seeds, monkeypatch):
    monkeypatch.setattr(native, "_threads", threads)
    for seed in seeds(40):
        T, B = [(1, 1), (2, 3), (9, 5), (150, 1), (40, 2), (31, 37), (3, 150)][seed % 7]
        layer, arguments, inputs = random_call(np.random.default_rng(seed), T, B)

        def run(layer=layer, arguments=arguments, inputs=inputs):
            return with_gradients([*flat(layer(*arguments)), 0 * sum(t.sum() for t in inputs)], inputs)

        found = run()
        with mr.record(layer):
            same(run(), found)
        with monkeypatch.context() as patch:
            one_scan_at_a_time(patch)
            same(run(), found)


@pytest.mark.cpu_only
def test_a_short_stack_is_one_entry_with_second_derivatives_as_it_was_called():
    layer = nn.LSTM(2, 3, 2, batch_first=True, bidirectional=True, dropout=0.5, dtype=mr.float64).eval()
    x, state, lengths = leaf(3, 4, 2), random_state(layer, 3), np.array([2, 4, 0])
    inputs = flat([x, state, *layer.parameters()])

    def second_derivatives(after_the_call):
        y, (_, c) = layer(x, state, lengths)
        after_the_call()
        first = mr.autograd.grad((y * y).sum() + (c * c).sum(), inputs, create_graph=True)
        return with_gradients(first, inputs)

    def change_things():
        lengths[:] = 1
        layer.train()
        layer.weight_hh_l0 = nn.Parameter(mr.zeros_like(layer.weight_hh_l0))

    assert len(mr.tape(layer(x, state, lengths)[0])) == 1
    with mr.reference():
        expected = second_derivatives(lambda: None)
    close(second_derivatives(change_things), expected)


@pytest.mark.parametrize("options", [{"num_layers": 2}, {"bidirectional": True}])
def test_a_stack_names_a_weight_that_does_not_fit(options):
    layer, x = nn.GRU(2, 3, **options), mr.randn(4, 2, 2)
    name = list(layer.state_dict())[-1]
    for wrong, message in [(mr.zeros(1, 9), name), (mr.zeros(8), name), (mr.zeros(9).double(), "one type")]:
        setattr(layer, name, nn.Parameter(wrong))
        with pytest.raises(RuntimeError, match=message):
            layer(x)
    setattr(layer, name, None)
    with pytest.raises(RuntimeError, match=name):
        layer(x)


def test_a_stacks_output_can_be_edited_before_the_backward_pass():
    layer, x = nn.RNN(2, 3, 2, dtype=mr.float64), leaf(4, 2, 2)
    y = layer(x)[0]
    y *= 3
    close(with_gradients(y, [x, *layer.parameters()]), with_gradients(3 * layer(x)[0], [x, *layer.parameters()]))


@every_variant
@pytest.mark.parametrize("B", [1, 11])
def test_sizes_past_a_tiles_depth(variant, B, kernels):
    layer, x = VARIANTS[variant](260, 270), leaf(70 // B, B, 260, dtype=mr.float32)
    inputs = [x, *layer.parameters()]
    found = with_gradients(layer(x), inputs)
    with mr.reference():
        close(found, with_gradients(layer(x), inputs))


@every_variant
def test_each_sequence_is_as_if_run_alone_whatever_is_in_the_padding(variant, path):
    layer, lengths = VARIANTS[variant](2, 7, 2, bidirectional=True, dtype=mr.float64), [2, 4, 1]
    x, state = leaf(5, 3, 2), random_state(layer, 3)
    padding = np.arange(5)[:, None] >= lengths
    x.data[padding] = np.nan
    alone = [
        flat(layer(x[:n, b], tuple(s[:, b] for s in state) if isinstance(state, tuple) else state[:, b]))
        for b, n in enumerate(lengths)
    ]
    ys, *finals = zip(*alone, strict=True)
    expected = [nn.utils.rnn.pad_sequence([*ys, mr.zeros(5, ys[0].shape[1])])[:, :3], *(mr.stack(s, 1) for s in finals)]
    inputs = [x, state, *layer.parameters()]
    found = with_gradients(layer(x, state, lengths), inputs)
    close(found, with_gradients(expected, inputs))
    y, dx = found[0], found[len(expected)]
    assert not y[padding].any()
    assert not dx[padding].any()


@every_variant
def test_a_nan_stays_in_its_own_sequence(variant, path):
    x = mr.randn(4, 3, 2)
    x[1, 1] = np.nan
    y = VARIANTS[variant](2, 19)(x)[0]
    same(y.isnan().all(2), y.isnan().any(2))
    same(y.isnan().all(2), (np.arange(4)[:, None] >= 1) & (np.arange(3) == 1))


@every_variant
@pytest.mark.parametrize(
    ("T", "B", "lengths"), [(3, 2, [2, 0]), (3, 2, [0, 0]), (0, 2, None), (3, 0, None), (3, 0, [])]
)
def test_an_empty_sequence_passes_its_state_through(variant, T, B, lengths, path):
    layer = VARIANTS[variant](2, 4, 2, bidirectional=True, dtype=mr.float64)
    x, state = leaf(T, B, 2), random_state(layer, B)
    y, *final = flat(layer(x, state, lengths))
    upstream = [mr.randn(out.shape, dtype=mr.float64) for out in (y, *final)]
    mr.autograd.backward([y, *final], upstream)
    assert y.shape == (T, B, 2 * layer.output_size)
    assert not y[:, 1:].any()
    same(
        [[s[:, 1:], s.grad[:, 1:]] for s in flat(state)],
        [[s[:, 1:], d[:, 1:]] for s, d in zip(final, upstream[1:], strict=True)],
    )
    assert all(p.grad.isfinite().all() for p in layer.parameters())


@every_variant
@pytest.mark.parametrize("layout", range(5))
def test_strided_arrays_give_the_same(variant, layout, kernels):
    layer = VARIANTS[variant](3, 19, dtype=mr.float64)
    x, state = leaf(4, 3, 3), random_state(layer, 3)
    inputs = flat([x, state, *layer.parameters()])
    upstream = [mr.randn(out.shape, dtype=mr.float64) for out in flat(layer(x, state))]

    def run(arrange):
        for t in inputs + upstream:
            t.data = wrap(arrange(t.array))
        outputs = flat(layer(x, state))
        return [outputs, mr.autograd.grad(outputs, inputs, upstream)]

    found = run(lambda a: [*odd_layouts(a), np.broadcast_to(a[..., :1], a.shape)][layout])
    close(found, run(lambda a: a.copy()))


@pytest.mark.parametrize("dtype", [mr.float32, mr.float64])
@pytest.mark.parametrize("mode", ["rnn_tanh", "lstm", "gru"])
def test_activations_saturate_cleanly(mode, dtype, path):
    layer = MODES[mode](1, 19, bias=False, dtype=dtype)
    layer.weight_ih_l0.data.fill_(1)
    values = np.array([1e-8, 20, 89, 710, 1e30, np.inf])
    x = np.concatenate([values, -values])
    x_leaf = mr.tensor(x[None, :, None], dtype=dtype, requires_grad=True)
    y = layer(x_leaf)[0]
    sigmoid, tanh = (1 + np.tanh(x / 2)) / 2, np.tanh(x)
    expected = {"rnn_tanh": tanh, "lstm": sigmoid * np.tanh(sigmoid * tanh), "gru": (1 - sigmoid) * tanh}[mode]
    close(y[0], np.tile(expected[:, None], 19), floor=1)  # 1 - sigmoid(20) is 0 but for rounding
    np.testing.assert_allclose(y[0, [0, 6], 18], expected[[0, 6]], 1e-6)
    assert not mr.autograd.grad(y.sum(), x_leaf)[0][0, np.abs(x) >= 710].any()


@every_variant
@pytest.mark.parametrize("options", [{}, {"bidirectional": True}, {"reverse": True, "batch_first": True}])
@pytest.mark.parametrize("lengths", [None, [3, 0, 6, 5, 1, 2], [0] * 6])
def test_long_inference_in_pieces_gives_the_same(variant, options, lengths, monkeypatch):
    layer = VARIANTS[variant](4, 4, 3, dtype=mr.float64, **options)
    x, state = leaf(6, 6, 4), random_state(layer, 6)
    expected, before = layer(x, state, lengths), x.detach().clone()
    monkeypatch.setattr(streaming, "FEWEST_ROWS", 0)
    monkeypatch.setattr(streaming, "steps_at_a_time", lambda *_: 2)
    with mr.no_grad():
        close([layer(x, state, lengths), x], [expected, before])
        close(layer(x.transpose(0, 1).contiguous().transpose(0, 1), state, lengths), expected)


@pytest.mark.parametrize("mode", MODES)
def test_flat_weights_are_in_cudnns_order_and_differentiable(mode, path):
    options = {"num_layers": 2, "bidirectional": True} | ({"proj_size": 2} if mode == "lstm" else {})
    layer, x = MODES[mode](2, 3, dtype=mr.float64, **options), leaf(4, 2, 2)
    ends = ["l0", "l0_reverse", "l1", "l1_reverse"]
    names = [f"weight_{w}_{end}" for end in ends for w in ["ih", "hh", "hr"][: 2 + (mode == "lstm")]]
    ordered = [getattr(layer, name) for name in names + [f"bias_{w}_{end}" for end in ends for w in ("ih", "hh")]]
    w = layer.flat_weights().detach().requires_grad_()
    same(w, mr.cat([p.flatten() for p in ordered]))

    state = random_state(layer, 2)
    *found, dw = with_gradients(F.rnn(x, w, state, mode=mode, hidden_size=3, lengths=[3, 4], **options), w)
    expected = with_gradients(layer(x, state, [3, 4]), ordered)
    close([found, dw], [expected[: len(found)], mr.cat([grad.flatten() for grad in expected[len(found) :]])])

    other = MODES[mode](2, 3, dtype=mr.float64, **options)
    other.load_flat_weights(w)
    other.flatten_parameters()
    same(list(other.parameters()), list(layer.parameters()))


@pytest.mark.parametrize("options", [{"bidirectional": True}, {"reverse": True, "batch_first": True}])
def test_recurrent_stacks_any_cell_as_the_built_in_layers_do(options):
    built_in = nn.LSTM(2, 5, 3, dropout=0.4, dtype=mr.float64, **options)
    custom = nn.Recurrent(nn.LSTMCell, 2, 5, 3, dropout=0.4, dtype=mr.float64, **options)
    custom.load_state_dict(dict(zip(custom.state_dict(), built_in.parameters(), strict=True)))
    x, state, results = leaf(4, 4, 2), random_state(custom, 4), []
    for layer in (custom, built_in):
        mr.manual_seed(1)
        results.append(with_gradients(layer(x, state, [2, 4, 0, 3]), [x, state, *layer.parameters()]))
    close(*results)


@every_variant
def test_second_derivatives_match_finite_differences(variant):
    layer, x = VARIANTS[variant](2, 4, 2, bidirectional=True, dropout=0.3, dtype=mr.float64), leaf(3, 2, 2)
    layer.bias_hh_l0 = layer.bias_ih_l0

    def slopes():
        mr.manual_seed(1)
        return mr.autograd.grad((layer(x, lengths=[2, 3])[0] ** 2).sum(), [x, layer.bias_ih_l0], create_graph=True)

    mr.manual_seed(1)
    close(mr.autograd.grad((layer(x, lengths=[2, 3])[0] ** 2).sum(), [x, layer.bias_ih_l0]), slopes())
    matches_differences(slopes, [x, *layer.parameters()])
