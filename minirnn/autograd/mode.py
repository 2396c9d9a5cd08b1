"""Whether operations are being recorded. Each thread has its own setting."""

from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Self

_recording = ContextVar("recording", default=True)
is_grad_enabled = _recording.get


class set_grad_enabled:
    """Turns the tape on or off, for a `with` block or from here on."""

    def __init__(self, mode: bool) -> None:
        self.before = _recording.get()
        _recording.set(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _recording.set(self.before)


class no_grad(ContextDecorator):
    """Records nothing, in a `with` block or in a function decorated with `@no_grad()`."""

    mode = False

    def __enter__(self) -> None:
        self.token = _recording.set(self.mode)

    def __exit__(self, *_: object) -> None:
        _recording.reset(self.token)

    def _recreate_cm(self) -> Self:
        return type(self)()  # a decorated function may call itself, or run on two threads


class enable_grad(no_grad):
    """Records again, inside `no_grad`."""

    mode = True
