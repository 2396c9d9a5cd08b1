"""Data sets, and ways to batch them."""

from minirnn.data.text import Vocabulary, normalised, read_text, shakespeare, windows

__all__ = ["Vocabulary", "normalised", "read_text", "shakespeare", "windows"]
