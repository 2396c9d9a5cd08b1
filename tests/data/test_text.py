import unicodedata

import pytest

import minirnn as mr
from minirnn import data

TEXT = "“Où est le café?” asked Zoë — twice.\nNobody knew, so she went home.\n" * 5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline, tmp_path):
    (tmp_path / "text").write_text(TEXT, encoding, newline=newline)
    assert data.read_text(tmp_path / "text") == TEXT


def test_accents_saved_apart_from_their_letters_are_joined(tmp_path):
    (tmp_path / "text").write_text(unicodedata.normalize("NFD", TEXT), "utf-8")
    assert data.read_text(tmp_path / "text") == TEXT


@pytest.mark.parametrize(
    "text",
    ["床前明月光\uff0c疑是地上霜。🌙\n" * 20, "".join(map(chr, range(33, 127))) * 9, "\x1b[31m±§¤\x1b[0m→Ω≈ç√\n" * 30],
)
def test_any_valid_utf8_is_read_as_it_is(text, tmp_path):
    (tmp_path / "text").write_text(text, "utf-8")
    assert data.read_text(tmp_path / "text") == text
    vocabulary = data.Vocabulary(text)
    assert vocabulary.decode(vocabulary.encode(text)) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Все счастливые семьи похожи друг на друга.\n", "cp1251"), ("床前明月光。疑是地上霜。\n", "gbk")],  # noqa: RUF001
)
def test_another_encoding_has_to_be_named(text, encoding, tmp_path):
    (tmp_path / "text").write_text(text * 21, encoding)
    with pytest.raises(ValueError, match="encoding"):
        data.read_text(tmp_path / "text")
    assert data.read_text(tmp_path / "text", encoding) == text * 21


@pytest.mark.parametrize(("count", "T", "B"), [(100, 7, 4), (2, 5, 1), (11, 3, 8), (33, 8, 4)])
def test_windows_follow_on_and_make_every_id_a_target_once(count, T, B):
    x, target = (mr.cat(parts).T.flatten() for parts in zip(*data.windows(mr.arange(count), T, B), strict=True))
    assert target[target != -100].tolist() == list(range(1, count))
    assert x[target != -100].tolist() == list(range(count - 1))
