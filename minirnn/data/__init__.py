"""Data sets, and ways to batch them."""

from minirnn.data.text import Vocabulary, read_text, shakespeare, windows

__all__ = ["Vocabulary", "read_text", "shakespeare", "windows"]
