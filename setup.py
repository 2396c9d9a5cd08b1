"""Builds pyx/kernels.pyx once for each instruction set and float type. The rest is in pyproject.toml."""

import os
import shutil
import sys
import sysconfig
import tempfile
from distutils.ccompiler import new_compiler  # which setuptools supplies
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import BaseError, CCompilerError

if sys.version_info < (3, 11):  # noqa: UP036, since an old pip comes this far before it reads requires-python
    sys.exit(f"minirnn needs Python 3.11 or later, and this is {sys.version.split()[0]}. Get one from python.org.")

TARGET = sysconfig.get_platform()  # such as linux-x86_64, win-amd64 or macosx-11.0-arm64. wheels.py chooses it
CFLAGS = os.environ.get("CFLAGS", "")

INSTRUCTION_SETS = {"baseline": []}
if TARGET.endswith(("x86_64", "amd64")) and "-DONE_LANE" not in CFLAGS:
    INSTRUCTION_SETS |= {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mfma"]}

# No fast-math: NaN and infinity have to come through, and exp relies on exact rounding.
FLAGS = ["-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-strict-aliasing", "-Wno-unused-function"]
FLAGS += ["-DCYTHON_INLINE=inline __attribute__((always_inline))"]  # tiles and cells need it
if "-fsanitize" not in CFLAGS:
    FLAGS += ["-g0"]
if TARGET == "win-amd64":
    FLAGS += ["-DMS_WIN64="]  # which Python's headers define only for Microsoft's compiler
MICROSOFT_FLAGS = ["/O2", "/DCYTHON_INLINE=__forceinline", "/DONE_LANE"]  # it has no vector extensions


def variant(instruction_set: str, dtype: str) -> Extension:
    """The module minirnn.kernels._avx2_float32, or one of its like."""
    name = f"_{instruction_set}_{dtype}"
    source = Extension(f"minirnn.kernels.{name}", ["pyx/kernels.pyx"])
    (extension,) = cythonize(source, build_dir=f"build/{name}", quiet=True)
    # These are set afterwards, because cythonize remembers a source's settings from one call to the next.
    extension.include_dirs = ["pyx", numpy.get_include()]
    extension.define_macros = [(dtype.upper(), None), ("NPY_NO_DEPRECATED_API", "NPY_2_0_API_VERSION")]
    extension.extra_compile_args = INSTRUCTION_SETS[instruction_set]
    return extension


def find_clang() -> str | None:
    """On Windows: on the PATH, or where LLVM's installer or Visual Studio's puts it."""
    folders = [os.environ.get("PATH", "")]
    for variable in ("PROGRAMFILES", "PROGRAMFILES(X86)"):
        programs = Path(os.environ.get(variable, "C:/Program Files"))
        folders += [programs / "LLVM/bin", *programs.glob("Microsoft Visual Studio/*/*/VC/Tools/Llvm/x64/bin")]
    return shutil.which("clang", path=os.pathsep.join(map(str, folders)))


class Build(build_ext):
    """Prefers Clang on Windows. Leaves out OpenMP where it is unsafe, and the kernels where there is no compiler."""

    def build_extensions(self) -> None:
        if sys.platform == "win32":
            self.prefer_clang()
        if not self.can_build("Python.h", "0", []):
            self.warn("found no C compiler with Python's headers, so minirnn will run on its slow reference path")
            self.extensions.clear()
            return
        microsoft = self.compiler.compiler_type == "msvc"
        if microsoft:
            self.extensions[:] = [extension for extension in self.extensions if "baseline" in extension.name]
        flags, openmp = MICROSOFT_FLAGS if microsoft else FLAGS, self.openmp_flags()
        for extension in self.extensions:
            extension.extra_compile_args = flags + openmp + extension.extra_compile_args
            extension.extra_link_args = openmp
        super().build_extensions()

    def prefer_clang(self) -> None:
        clang = find_clang()
        if clang is None:
            return
        default, self.compiler = self.compiler, new_compiler(compiler="unix")  # Clang takes GCC's options everywhere
        self.compiler.set_executables(compiler_so=[clang], linker_so=[clang, "-shared"])
        self.compiler.set_include_dirs(self.include_dirs)
        self.compiler.set_library_dirs(self.library_dirs)
        if not self.can_build("Python.h", "0", []):
            self.warn(f"{clang} could not build a library, so the default compiler will be tried")
            self.compiler = default

    def openmp_flags(self) -> list[str]:
        """With none, the kernels get their threads from pyx/helpers.pxi."""
        # On macOS and Windows, PyTorch brings an OpenMP library of its own, which aborts when it meets Clang's.
        safe = not TARGET.startswith(("macosx", "win"))
        wanted = os.environ.get("MINIRNN_OPENMP") != "0"
        flags = ["-fopenmp"]
        return flags if safe and wanted and self.can_build("omp.h", "omp_get_num_threads()", flags) else []

    def can_build(self, header: str, call: str, flags: list[str]) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "probe.c").write_text(f"#include <{header}>\nint probe(void) {{ return {call}; }}\n")
            try:
                objects = self.compiler.compile([str(Path(folder, "probe.c"))], folder, extra_postargs=flags)
                self.compiler.link_shared_object(objects, "probe.so", folder, extra_postargs=flags)
            except (BaseError, CCompilerError, OSError):
                return False
        return True


setup(
    ext_modules=[variant(name, dtype) for name in INSTRUCTION_SETS for dtype in ("float32", "float64")],
    cmdclass={"build_ext": Build},
    options={"build_ext": {"parallel": os.cpu_count(), "force": True}},  # the compiler or its flags may have changed
)
