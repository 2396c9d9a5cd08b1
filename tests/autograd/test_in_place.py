"""An edit gives the true gradient or an error, and never a third answer."""

import copy
import pickle

import numpy as np
import pytest
from helpers import close, leaf, same

import minirnn as mr


def test_assignment_and_accumulation_are_recorded():
    w, out, total = leaf(2), mr.zeros(3, 2), mr.zeros(())
    alias = out.detach()
    for t in (0, 1, 2, 1):
        out[t] = w * t
        total += w.sum()
    out.retain_grad()
    out[2, 0] = 7
    (out.sum() + total).backward()
    same([w.grad, alias[2, 0], out.grad], [np.array([5, 7]), 7, np.ones((3, 2))])


def test_an_edit_without_gradients_is_seen_through_views():
    x = mr.zeros(2, 3)
    row, element = x[0], x[1, 1]
    row += 1
    x.T[1] *= 5
    element -= 2
    same(x, np.array([[1, 5, 1], [0, -2, 0]]))


def test_a_leaf_is_edited_only_off_the_tape():
    p = leaf(3)
    p.sum().backward()
    before = p.detach().clone()
    with pytest.raises(RuntimeError, match="no_grad"):
        p -= p.grad
    with mr.no_grad():
        p -= p.grad
    p.data -= p.grad
    close(p, before - 2)
    assert p.is_leaf


def test_recorded_edits_of_views_are_refused_and_change_nothing():
    w, x = leaf(2), mr.zeros(3, 2)
    view = x[0]
    with pytest.raises(RuntimeError, match="view"):
        view += w
    with pytest.raises(RuntimeError, match="view"):
        x[1] = w
    del view
    with pytest.raises(RuntimeError, match="twice"):
        x[[1, 1]] = mr.stack([w, 2 * w])
    same(x, np.zeros((3, 2)))


@pytest.mark.parametrize("alias", [lambda x: x, lambda x: x[:1], lambda x: x.data, lambda x: x.detach().reshape(1, 3)])
def test_editing_what_was_saved_raises(alias):
    x, w = mr.ones(3), leaf(3, dtype=mr.float32)
    loss = (x * w).sum()
    alias(x).zero_()
    with pytest.raises(RuntimeError, match="mul saved"):
        loss.backward()


def test_editing_an_index_or_an_unsaved_value_is_harmless():
    w, x, ids = leaf(3), mr.ones(3), mr.tensor([1, 1, 1])
    loss = w[ids].sum() + (w + x).sum() + mr.nn.functional.embedding(ids, w[:, None]).sum()
    ids.zero_()
    x.zero_()
    loss.backward()
    same(w.grad, np.array([1, 7, 1]))


def test_an_edit_keeps_the_shape_and_the_kind():
    with pytest.raises(RuntimeError, match="shape"):
        mr.ones(3).add_(mr.ones(2, 3))
    with pytest.raises(RuntimeError, match="int64"):
        mr.arange(3).div_(2)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_a_leaf_of_its_own(duplicate):
    x = leaf(2)
    x.sum().backward()
    y = duplicate(x)
    y.sum().backward()
    y.data += 1
    close([x.grad, y.grad, y], [np.ones(2), np.full(2, 2), x + 1])
