"""Tensors in safetensors files: plain numbers and a JSON header, so that loading one never runs code."""

import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from minirnn.autograd.creation import tensor
from minirnn.autograd.tensor import Tensor


def save(tensors: Mapping[str, Any], path: str | os.PathLike[str], metadata: dict[str, str] | None = None) -> None:
    """Writes named tensors or arrays, such as a `state_dict()`. The file appears whole or not at all."""
    import safetensors.numpy

    if not isinstance(tensors, Mapping) or not all(hasattr(value, "dtype") for value in tensors.values()):
        raise TypeError("Expected a flat dict of tensors or arrays, such as model.state_dict().")
    if "__metadata__" in tensors:
        raise ValueError("The name '__metadata__' is reserved in a safetensors file.")
    # tensor() copies in row-major order, which safetensors takes for granted.
    content = safetensors.numpy.save(
        {name: tensor(value, device="cpu").array for name, value in tensors.items()}, metadata or None
    )
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Any]:
    import safetensors

    Path(path).open("rb").close()  # for Python's own errors, which name the file
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(f"{path} is not a safetensors file that minirnn can read: {error}") from None


def load(path: str | os.PathLike[str]) -> dict[str, Tensor]:
    """Reads what `save` wrote."""
    with _opened(path) as file:
        return {name: tensor(file.get_tensor(name)) for name in file.keys()}


def load_metadata(path: str | os.PathLike[str]) -> dict[str, str]:
    """Reads the metadata that was given to `save`, and none of the tensors."""
    with _opened(path) as file:
        return dict(file.metadata() or {})
