import operator

import numpy as np
import pytest
from helpers import close, leaf, odd_layouts, same, with_gradients

import minirnn as mr
from minirnn import nn
from minirnn.autograd.tape import wrap
from minirnn.kernels import cpu, native, plain

DTYPES = pytest.mark.parametrize("dtype", [mr.float32, mr.float64])
pytestmark = pytest.mark.usefixtures("kernels")


@pytest.fixture(params=[1, 3], autouse=True)
def _threads(request, monkeypatch):
    monkeypatch.setattr(cpu, "threads_for", lambda _work: request.param)


@DTYPES
def test_products_of_any_size_and_layout(dtype, rng):
    sizes = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 16, 17, 31, 33, 64, 65, 97, 130, 257, 530]
    for _ in range(150):
        M, K, N = rng.choice(sizes, 3)
        a, b, bias, start = (rng.standard_normal(shape).astype(dtype) for shape in [(M, K), (K, N), N, (M, N)])
        a, b, bias = (odd_layouts(x)[rng.integers(4)] for x in (a, b, bias))
        exact = a.astype(float) @ b.astype(float)
        close([cpu.matmul(a, b), cpu.matmul(a, b, bias)], [exact, exact + bias])
        expected = exact + start
        close(cpu.matmul(a, b, start, out=start), expected)


def test_products_of_broadcast_operands_and_large_batches(rng):
    a, b = np.broadcast_to(rng.standard_normal(20), (9, 20)), np.broadcast_to(rng.standard_normal((20, 1)), (20, 11))
    close(cpu.matmul(a, b), a @ b)
    a, b = rng.standard_normal((2, 1, 70, 70)), rng.standard_normal((3, 70, 60))
    close(mr.tensor(a) @ mr.tensor(b), a @ b)
    a = rng.standard_normal((30, 40, 33))
    close(
        [mr.tensor(a).sum(0), mr.tensor(a).sum((0, 1)), mr.tensor(a) * 2 - mr.tensor(a[0, 0])],
        [a.sum(0), a.sum((0, 1)), a * 2 - a[0, 0]],
    )


@DTYPES
def test_moving_rows(dtype, rng):
    ids = rng.integers(-1, 7, 23)
    for x in odd_layouts(rng.standard_normal((23, 19)).astype(dtype)):
        same(cpu.take_rows(x, ids), plain.take_rows(x, ids))
        out, places = np.zeros((30, 25), dtype), rng.permutation(30)[:23]
        cpu.put_rows(out[:, 2:21], places, x)
        same(out, np.pad(plain.add_rows(x, places, 30), [(0, 0), (2, 4)]))
        close(cpu.add_rows(x, ids, 7), plain.add_rows(x, ids, 7))
        same(cpu.rectify(x, x[::-1]), plain.rectify(x, x[::-1]))
        same(cpu.dropout_mask(x, 2**62 + 5, 2**30, 1.5), plain.dropout_mask(x, 2**62 + 5, 2**30, 1.5))
        ours, theirs = x.copy(), x.copy()
        close([cpu.clip([ours.T], 2), ours], [plain.clip([theirs], 2), theirs])
    x = rng.standard_normal((5, 19, 35)).astype(dtype)
    for axes in [(2, 0, 1), (1, 2, 0), (1, 0, 2), (2, 1, 0)]:
        same(cpu.contiguous(x.transpose(axes)), x.transpose(axes))
        assert cpu.contiguous(x.transpose(axes)).flags.c_contiguous


@DTYPES
def test_adam(dtype, rng):
    ours = [rng.random((7, 19)).astype(dtype) for _ in range(4)]
    theirs = [x.copy() for x in ours]
    cpu.adam(*ours, 3, 0.1, (0.8, 0.9), 1e-3, 0.95)
    plain.adam(*theirs, 3, 0.1, (0.8, 0.9), 1e-3, 0.95)
    close(ours, theirs)


@DTYPES
@pytest.mark.parametrize("classes", [1, 3, 16, 65])
def test_cross_entropy(dtype, classes, rng):
    logits, targets = (30 * rng.standard_normal((37, classes))).astype(dtype), rng.integers(-1, classes, 37)
    log_p = mr.tensor(logits).double().log_softmax(1).array
    for x in odd_layouts(logits):
        losses, gradient = cpu.cross_entropy(x, targets, True)
        close(losses, -log_p[np.arange(37), targets] * (targets >= 0))
        close(gradient, (np.exp(log_p) - np.eye(classes)[targets]) * (targets >= 0)[:, None])


@DTYPES
@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
@pytest.mark.parametrize("shape", [(7, 37, 131), (40_003,), (11_001, 3), (2, 17_001)])
def test_large_arithmetic_has_numpys_bits(name, shape, dtype, rng):
    a, b = rng.standard_normal((2, *shape)).astype(dtype)
    a.flat[:4], b.flat[:4] = [np.nan, np.inf, 0, np.finfo(dtype).tiny / 4], [1, np.inf, 0, np.finfo(dtype).tiny / 8]
    others = [b, b[..., :1], b[:1], b[..., :1, :] if b.ndim > 1 else b[:1], b[::-1], np.asfortranarray(b), 0.3]
    ours, theirs = getattr(mr.Tensor, name), getattr(operator, name.replace("div", "truediv"))
    for pair in [(a, other) for other in others] + [(other, a) for other in others]:
        with np.errstate(all="ignore"):
            same(ours(*(x if type(x) is float else mr.from_numpy(x) for x in pair)), theirs(*pair), nan=True)


@DTYPES
@pytest.mark.parametrize("function", [mr.tanh, mr.sigmoid, nn.functional.softplus])
def test_large_activations(function, dtype, rng):
    x = mr.tensor(np.append(9 * rng.standard_normal(40_001), [np.inf, -np.inf, np.nan, 1e3, -1e3]), dtype=dtype)
    with mr.reference():
        expected = function(x).array
    np.testing.assert_allclose(function(x).array, expected, 6 * np.finfo(dtype).eps)


@DTYPES
def test_exp_to_the_ends_of_the_range(dtype):
    info = np.finfo(dtype)
    ends = np.log([info.smallest_subnormal, info.tiny, 1, info.max], dtype=float)
    x = np.concatenate([*(end + np.linspace(-3, 3, 2001) for end in ends), np.linspace(ends[0], ends[3], 9001)])
    x = np.append(x, [np.inf, -np.inf, np.nan, info.max, info.min]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = np.exp(x.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(wrap(x).exp().array, expected, 3 * info.eps, info.smallest_subnormal)


@DTYPES
@pytest.mark.parametrize("logarithm", [False, True])
@pytest.mark.parametrize("classes", [1, 5, 65, 20_003])
def test_softmax(classes, logarithm, dtype, rng):
    logits = 5 * rng.standard_normal((37, classes)).astype(dtype)
    logits[:4, -1], logits[4] = [np.nan, np.inf, -np.inf, 1e4], -np.inf
    function, eps = mr.log_softmax if logarithm else mr.softmax, np.finfo(dtype).eps
    with mr.reference():
        expected = function(wrap(logits), -1).array
    for x in odd_layouts(logits):
        np.testing.assert_allclose(function(wrap(x), -1).array, expected, 20 * eps, 20 * eps * logarithm)


@DTYPES
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((9, 1, 37), (9, 37, 21)), ((9, 37, 1), (9, 1, 21)), ((21, 50, 300), (21, 300, 1)), ((5, 7), (3, 7, 9)),
        ((2, 1, 13, 70), (5, 70, 35)), ((1, 90, 270), (1, 270, 70)), ((3, 4, 0), (3, 0, 5)), ((0, 4, 2), (0, 2, 5)),
    ],
)  # fmt: skip
def test_batches_of_products(left, right, dtype, rng):
    a, b = rng.standard_normal(left).astype(dtype), rng.standard_normal(right).astype(dtype)
    for x, y in [(a, b), (b.mT, a.mT), (a[::-1], np.asfortranarray(b))]:
        close(cpu.batch_matmul(x, y), plain.batch_matmul(x, y))


@DTYPES
def test_activations_are_accurate_in_every_range(dtype):
    x = np.concatenate([np.linspace(-80, 80, 4001), np.logspace(-30, 1, 999), -np.logspace(-30, 1, 999)]).astype(dtype)
    rnn, gru = nn.RNN(1, 1, bias=False, dtype=dtype), nn.GRU(1, 1, bias=False, dtype=dtype)
    rnn.load_flat_weights(np.array([1, 0]))
    gru.load_flat_weights(np.array([0, 1, 0, 0, 0, 0]))  # h = z * h0
    column, exact = mr.tensor(x)[None, :, None], x.astype(np.longdouble)
    limit = 3 * np.finfo(dtype).eps
    np.testing.assert_allclose(rnn(column)[0].array.ravel(), np.tanh(exact), limit)
    np.testing.assert_allclose(gru(column, mr.ones_like(column))[0].array.ravel(), 1 / (1 + np.exp(-exact)), limit)


@pytest.mark.parametrize(("T", "B", "I", "H"), [(2, 300, 270, 70), (9, 23, 2100, 9), (40, 7, 700, 190)])
def test_a_scan_whose_products_are_taken_in_parts(T, B, I, H):
    layer, x = nn.LSTM(I, H).double(), leaf(T, B, I)
    found = with_gradients(layer(x), [x, *layer.parameters()])
    with mr.reference():
        close(found, with_gradients(layer(x), [x, *layer.parameters()]))


def test_the_extension_refuses_arrays_that_do_not_fit():
    extension, square = native.extension(mr.float32), np.ones((4, 4), "f")
    with pytest.raises(TypeError, match="float64"):
        extension.matmul(square.copy(), None, square, np.ones((4, 4)))
    with pytest.raises(ValueError, match="shape"):
        extension.matmul(square.copy(), None, square, square[:3])
    with pytest.raises(ValueError, match="contiguous"):
        extension.matmul(square.copy().T, None, square, square)
    with pytest.raises(IndexError, match="got 4"):
        cpu.take_rows(square, np.array([4]))
    with pytest.raises(IndexError, match="got -1"):
        cpu.put_rows(square.copy(), np.array([-1]), square[:1])
    with pytest.raises(MemoryError):
        extension.Memory(1 << 60)


def test_pooled_memory_is_aligned_and_not_reused_while_a_view_lives():
    like = np.ones(1, "f")
    view = cpu.empty((300, 300), like)[1:]
    other = cpu.empty((300, 300), like)
    assert other.ctypes.data % 64 == 0
    assert not np.shares_memory(view, other)


def test_the_pool_gives_out_no_block_twice(rng):
    like = np.ones(1, "f")
    live = {}
    for i in range(400):  # more in all than the pool keeps
        live[i] = cpu.empty((int(2 ** rng.uniform(11, 23)),), like)
        live[i][[0, -1]] = i
        if len(live) > 40:
            gone = rng.choice(list(live))
            assert live.pop(gone)[[0, -1]].tolist() == [gone, gone]


@DTYPES
@pytest.mark.parametrize("shape", [(3, 70_001), (9000, 3), (700, 1030), (41, 57, 83)])
def test_large_joins_and_sums(shape, dtype, rng):
    pieces = list(rng.standard_normal((3, *shape)).astype(dtype))
    pieces[1] = np.repeat(pieces[1], 2, -1)[..., : shape[-1]]  # whose rows lie apart
    for axis in range(len(shape)):
        same(mr.cat([wrap(x) for x in pieces], axis), np.concatenate(pieces, axis))
        same(mr.stack([wrap(x) for x in pieces], axis), np.stack(pieces, axis))
    close(wrap(pieces[0]).sum(0), pieces[0].sum(0, float))
    close(wrap(pieces[0]).sum(-1, keepdim=True), pieces[0].sum(-1, float, keepdims=True))
    close(wrap(abs(pieces[0])).sum(), abs(pieces[0]).sum(dtype=float))
    close(cpu.sum_of_squares(pieces[1]), np.square(pieces[1], dtype=float).sum())
    close(wrap(pieces[0]) * wrap(pieces[2][..., :1, :]), pieces[0] * pieces[2][..., :1, :])


@DTYPES
@pytest.mark.parametrize("shape", [(67, 31, 33), (1, 2003, 37), (3, 1367, 17), (131, 127, 5)])
def test_large_copies_and_zeros(shape, dtype, rng):
    x = rng.standard_normal(shape).astype(dtype)
    for view in (x.swapaxes(0, 1), x.swapaxes(1, 2), x.T, x[:, ::-1], x.reshape(-1, shape[2])[:, 1:]):
        same(cpu.copy(view), view)  # which also leaves the pool's memory dirty
        same(cpu.zeros(view.shape, x), np.zeros(view.shape, dtype))


@DTYPES
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("name", "options"), [("SGD", {}), ("RMSprop", {}), ("RMSprop", {"centered": True})])
def test_large_updates_are_the_plain_ones(name, options, order, dtype, rng):
    start, *grads = rng.standard_normal((4, 257, 131)).astype(dtype)

    def trained():
        p = nn.Parameter(mr.from_numpy(start.copy(order)))
        optimizer = getattr(mr.optim, name)([p], lr=0.01, momentum=0.9, **options)
        for grad in grads:
            p.grad = mr.tensor(grad)
            optimizer.step()
        return p

    with mr.reference():
        expected = trained()
    close(trained(), expected)


@DTYPES
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_numpy_number_in_a_rule_counts_as_it_does_in_numpy(kind, dtype, rng):
    x = rng.standard_normal((7, 19)).astype(dtype)
    found, expected = mr.kernels.add(x, kind(0.3)), x + kind(0.3)
    assert found.dtype == expected.dtype
    same(found, expected)
