"""Tells the library where pip puts cuBLAS and NVRTC, which the loader does not search."""

import importlib.util
from pathlib import Path

from . import _core

# CUDA 13's wheels share one directory, and each of CUDA 12's has its own.
_SUBDIRECTORIES = ("cu13", "cublas", "cuda_nvrtc")


def register_library_directories() -> None:
    """Loads nothing: the libraries are loaded when a GPU is first used."""
    package = importlib.util.find_spec("nvidia")
    roots = package.submodule_search_locations if package else None
    _core.set_cuda_directories(
        [Path(root, name, "lib") for root in roots or () for name in _SUBDIRECTORIES]
    )
