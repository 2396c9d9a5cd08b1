"""Builds, on Linux, the wheels to hand to a class: for Linux and for Windows on x86-64, with every instruction set.

The compiler is Clang, as Zig packages it with the C libraries of other systems. Python's headers for each system come
from conda-forge, and NumPy's from its wheels. The wheels hold no OpenMP library: their threads are pyx/helpers.pxi's.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent


class System(NamedTuple):
    """What each tool calls it, and where its Python keeps things. {version} is 3.11 where {digits} is 311."""

    conda: str
    pip: str
    zig: str
    setuptools: str
    wheel: str
    suffix: str
    headers: str
    library: str | None  # Windows links an extension to Python when it is built, and Linux when it is loaded


SYSTEMS = {
    "linux": System(
        conda="linux-64",
        pip="manylinux_2_28_x86_64",
        zig="x86_64-linux-gnu.2.17",
        setuptools="linux-x86_64",
        wheel="manylinux_2_17_x86_64",
        suffix=".cpython-{digits}-x86_64-linux-gnu.so",
        headers="include/python{version}",
        library=None,
    ),
    "windows": System(
        conda="win-64",
        pip="win_amd64",
        zig="x86_64-windows-gnu",
        setuptools="win-amd64",
        wheel="win_amd64",
        suffix=".cp{digits}-win_amd64.pyd",
        headers="include",
        library="libs/python{digits}.lib",
    ),
}


def run(*command: str | Path, **variables: str) -> None:
    """Quietly, unless it fails."""
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{result.stdout}{result.stderr}This failed: {shlex.join(map(str, command))}")


def build(system: System, version: str, scratch: Path) -> Path:
    digits = version.replace(".", "")
    python = scratch / "python"
    create = ["micromamba", "create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix", python]
    run(*create, "--platform", system.conda, f"python={version}", f"python_abi={version}=*_cp{digits}")
    install = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", "--target", scratch / "packages"]
    run(*install, "--platform", system.pip, "--python-version", version, "numpy>=2")

    compiler = shlex.join([sys.executable, "-m", "ziglang", "cc", "-target", system.zig])
    headers = [python / system.headers.format(version=version), scratch / "packages/numpy/_core/include"]
    linking = []
    if system.library:  # the linker also writes a library of this kind, which must stay out of the wheel
        linking = [str(python / system.library.format(digits=digits)), f"-Wl,--out-implib,{scratch / 'unused.lib'}"]
    variables = {
        "CC": compiler,
        "CFLAGS": shlex.join(["-DNDEBUG", "-fwrapv", *(f"-I{path}" for path in headers)]),  # before this machine's
        "CPPFLAGS": "",
        "LDSHARED": f"{compiler} -shared -s",
        "LDFLAGS": shlex.join(linking),
        "MINIRNN_OPENMP": "0",
        "SETUPTOOLS_EXT_SUFFIX": system.suffix.format(digits=digits),
        "_PYTHON_HOST_PLATFORM": system.setuptools,
    }
    # This goes by way of an sdist, so that nothing is left over from an earlier build.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", scratch, ROOT, **variables)

    (wheel,) = scratch.glob("*.whl")
    with zipfile.ZipFile(wheel) as files:
        if not any(name.endswith(variables["SETUPTOOLS_EXT_SUFFIX"]) for name in files.namelist()):
            sys.exit(f"The wheel has no kernels, because this compiler did not run: {compiler}")
    tags = [f"--python-tag=cp{digits}", f"--abi-tag=cp{digits}", f"--platform-tag={system.wheel}"]
    run(sys.executable, "-m", "wheel", "tags", "--remove", *tags, wheel)
    (wheel,) = scratch.glob("*.whl")
    return wheel


def python_version(text: str) -> str:
    match = re.fullmatch(r"3\.([1-9]\d)", text)
    if not match or int(match[1]) < 11:
        raise argparse.ArgumentTypeError(f"expected a version such as 3.12, from 3.11 on, got {text!r}")
    return text


def main() -> None:
    this_python = f"3.{sys.version_info.minor}"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", nargs="+", type=python_version, default=[this_python], help="default: %(default)s")
    parser.add_argument("--system", nargs="+", choices=SYSTEMS, default=list(SYSTEMS), help="default: both")
    parser.add_argument("--out", type=Path, default=Path("dist"), help="default: %(default)s")
    args = parser.parse_args()
    if sys.platform != "linux":
        sys.exit("This runs on Linux. For a wheel for this machine, run: pip wheel --no-deps .")
    if not shutil.which("micromamba"):
        sys.exit("This needs micromamba on the PATH, to fetch Python's headers. See https://mamba.readthedocs.io")

    args.out.mkdir(parents=True, exist_ok=True)
    for version in args.python:
        for name in args.system:
            print(f"Compiling for Python {version} on {name.title()}, which takes a minute or so.", flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                wheel = build(SYSTEMS[name], version, Path(scratch))
                print(shutil.copy(wheel, args.out))


if __name__ == "__main__":
    main()
