"""Compiled code on disk, under keys that cover the code, the compiler and the processor."""

import contextlib
import functools
import gc
import importlib.util
import os
import sys
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from twinloop import cache
from twinloop.cache import digest

T = TypeVar("T")

_MOST_RECENT = 2048


def checks_stock_bounds() -> bool:
    """Whether stock blocks check their indices, as users' blocks always do."""
    return os.environ.get("TWINLOOP_CHECK_BOUNDS") == "1"


@functools.cache
def _toolchain() -> str:
    import llvmlite
    import llvmlite.binding as llvm

    numba = importlib.util.find_spec("numba")  # Reading its version file spares importing it.
    assert numba and numba.origin
    sources = [Path(numba.origin).with_name("_version.py")]
    for folder in ("ir", "frontend", "backends/llvm"):
        sources += sorted((Path(__file__).parents[1] / folder).rglob("*.py"))
    processor = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return digest(sys.version, np.__version__, llvmlite.__version__, processor, [each.read_bytes() for each in sources])


def _name(key: str, suffix: str) -> str:
    return f"{digest(_toolchain(), checks_stock_bounds(), key)}.{suffix}"


def read(key: str, suffix: str) -> bytes | None:
    """What was stored under a key, unless it is absent or damaged."""
    return cache.read(_name(key, suffix))


def write(key: str, suffix: str, data: bytes) -> None:
    """Store data under a key."""
    cache.write(_name(key, suffix), data)


@contextlib.contextmanager
def not_collecting() -> Iterator[None]:
    """Compiling makes so many objects that looking for garbage among them takes a tenth of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Recent(Generic[T]):
    """This process's copies of what it built or loaded most recently."""

    def __init__(self) -> None:
        self._kept: OrderedDict[tuple[str, bool], T] = OrderedDict()

    def get(self, key: str) -> T | None:
        """What is kept under a key, if anything."""
        return self._kept.get((key, checks_stock_bounds()))

    def keep(self, key: str, value: T) -> T:
        """Keep a value, and return it."""
        self._kept[key, checks_stock_bounds()] = value
        if len(self._kept) > _MOST_RECENT:
            self._kept.popitem(last=False)
        return value
