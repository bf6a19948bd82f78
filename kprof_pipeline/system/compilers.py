"""Finding the compilers."""

import functools
import os
import shlex
import shutil
import subprocess
from pathlib import Path


def cxx() -> list[str] | None:
    command = shlex.split(os.environ.get("CXX", "")) or [next(filter(shutil.which, ["c++", "g++", "clang++"]), "c++")]
    return command if shutil.which(command[0]) else None


def nvcc() -> list[str] | None:
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    places = [str(Path(home, "bin", "nvcc"))] if home else ["nvcc", "/usr/local/cuda/bin/nvcc"]
    return next(([found] for found in map(shutil.which, places) if found), None)


@functools.cache
def version(*compiler: str) -> str:
    lines = subprocess.run([*compiler, "--version"], capture_output=True, text=True, check=False).stdout.splitlines()
    return next((line for line in lines if "release" in line), lines[0] if lines else "unknown")


def is_clang() -> bool:
    compiler = cxx()
    return compiler is not None and "clang" in version(*compiler)


def library(*names: str) -> str | None:
    """The first of these that the C++ compiler has."""
    if not (compiler := cxx()):
        return None
    for name in names:
        asked = subprocess.run([*compiler, f"-print-file-name={name}"], capture_output=True, text=True, check=False)
        # It answers with the bare name for one that it lacks.
        if (path := Path(asked.stdout.strip())).is_absolute() and path.is_file():
            return str(path)
    return None
