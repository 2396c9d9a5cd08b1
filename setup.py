"""Builds pyx/kernels.pyx once for each instruction set and float type. The rest is in pyproject.toml."""

import os
import platform
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

INSTRUCTION_SETS = {"baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS |= {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mfma"]}

# Apple's compiler has no OpenMP, and a second copy of libomp beside PyTorch's is reported to crash.
OPENMP = [] if sys.platform == "darwin" else ["-fopenmp"]

# No -ffast-math: NaN and infinity have to come through, and exp relies on exact rounding.
FLAGS = ["-O3", "-g0", "-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing", "-Wno-unused-function"]
ALWAYS_INLINE = ("CYTHON_INLINE", "inline __attribute__((always_inline))")  # tile sizes and cells must be constants


def variant(instruction_set: str, dtype: str) -> Extension:
    """The module minirnn.kernels._avx2_float32, or one of its like."""
    name = f"_{instruction_set}_{dtype}"
    source = Extension(f"minirnn.kernels.{name}", ["pyx/kernels.pyx"])
    (extension,) = cythonize(source, build_dir=f"build/{name}", quiet=True)
    # These are set afterwards, because cythonize remembers a source's settings from one call to the next.
    extension.include_dirs = ["pyx"]
    extension.depends = [str(path) for path in Path("pyx").iterdir()]
    extension.define_macros = [(dtype.upper(), None), ALWAYS_INLINE]
    extension.extra_compile_args = FLAGS + OPENMP + INSTRUCTION_SETS[instruction_set]
    extension.extra_link_args = OPENMP
    return extension


setup(
    ext_modules=[variant(name, dtype) for name in INSTRUCTION_SETS for dtype in ("float32", "float64")],
    options={"build_ext": {"parallel": os.cpu_count()}},
)
