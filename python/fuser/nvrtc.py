"""Finds NVRTC in NVIDIA's wheels, for machines without a CUDA toolkit."""

import ctypes
import functools
import importlib.util
from pathlib import Path

_SONAMES = ("libnvrtc.so.13", "libnvrtc.so.12")


@functools.cache
def load() -> None:
    """Makes the runtime's dlopen by soname succeed if that is possible. The runtime reports it if not."""
    if any(_loads(soname) for soname in _SONAMES):
        return
    package = importlib.util.find_spec("nvidia")
    folders = package.submodule_search_locations or [] if package else []
    for library in (path for name in _SONAMES for folder in folders for path in Path(folder).glob(f"*/lib/{name}")):
        # NVRTC opens its builtins by soname too.
        for builtins in library.parent.glob("libnvrtc-builtins.so.*"):
            _loads(str(builtins))
        if _loads(str(library)):
            return


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
