"""A hash of everything that decides what Python code gives, so that a resumed study never mixes in stale results."""

import copyreg
import enum
import hashlib
import operator
import pickle
import random
import sys
import threading
import types
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from twinloop.block import Block
from twinloop.cache import digest
from twinloop.fields import Field
from twinloop.fingerprint import _MISSING, _PLAIN, Fingerprint, _contents, _read
from twinloop.pickling import is_installed_file, is_users
from twinloop.reach import imported_by, mentions
from twinloop.scenario import Scenario

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_ANY_GLOBAL = {"globals", "eval", "exec"}
_ANY_ATTRIBUTE = {"getattr", "vars", "attrgetter", "__dict__", *_ANY_GLOBAL}
_LONGEST_PATH, _MAX_TEXTS = 1000, 10_000


class ContentHash(Fingerprint):
    """What a value reaches, as Python sees it, with the same digest in every process.

    Objects count by the state that pickling would store, the user's code by its bytecode, and installed code by name.
    """

    _located = False

    def __init__(self, value: Any) -> None:
        self._hashed: dict[int, tuple[Any, object]] = {}
        self._depth = 0
        self.packages: set[str] = set()
        """The top-level name of everything that it reaches or imports."""
        self.texts: set[str] = set()
        """Every short string and path, as any may name a file, a module or a variable of the environment."""
        try:
            super().__init__(value)
        except RecursionError:
            self.unhashable, self.digest = ["structure nested too deeply"], ""

    def _function(self, function: types.FunctionType) -> None:
        if (function,) not in self._seen:
            found, space = mentions(function.__code__), function.__globals__
            self.names.update(found.names)
            self.texts.update(found.texts)
            self.packages.update(name.partition(".")[0] for name in found.imports)
            super()._function(function)
            for module in imported_by(function):
                self._visit(module, ())
            for name in sorted(_public(space) if found.names & _ANY_GLOBAL else found.in_classes & _public(space)):
                self._visit((name, space[name]), ())
        else:
            super()._function(function)

    def _follow_passed_holders(self) -> None:
        """Code that chooses a name as it runs may take any from a module."""
        known = -1
        while known < (known := len(self.names) + len(self._holders)):
            if self.names & _ANY_ATTRIBUTE:
                self.names.update(name for holder in self._holders.values() for name in _public(vars(holder)))
            super()._follow_passed_holders()

    def _visit(self, value: Any, names: tuple[str, ...]) -> None:
        if isinstance(value, str | PurePath) and len(str(value)) < _LONGEST_PATH and len(self.texts) < _MAX_TEXTS:
            self.texts.add(str(value))
        if isinstance(value, types.ModuleType | type | types.FunctionType):
            self.packages.add(str(getattr(value, "__module__", value.__name__)).partition(".")[0])
        if _is_own_module(value):
            super()._visit(value, tuple(name for name in names if name != "__dict__"))
        elif type(value) in _PLAIN or value is _MISSING or isinstance(value, np.dtype):
            super()._visit(value, names)
        elif isinstance(value, np.generic):
            super()._visit(item if type(item := value.item()) in _PLAIN else value, names)
        elif id(value) in self._hashed:
            self._parts.append(self._hashed[id(value)][1])
        else:
            # Each object becomes one part, so that it makes no difference which equal values are shared.
            self._hashed[id(value)] = value, ("cycle", self._depth)
            outer, self._parts, self._depth = self._parts, [type(value).__name__], self._depth + 1
            if isinstance(value, types.FunctionType) and not _is_installed(value.__globals__.get("__name__")):
                self._function(value)
                self._visit(vars(value), ())
            else:
                for part in self._state(value):
                    self._visit(part, names)
            self._hashed[id(value)] = value, (own := digest(*self._parts))
            self._parts, self._depth = outer, self._depth - 1
            outer.append(own)

    def _state(self, value: Any) -> Any:
        """The values that decide what an object does."""
        kind = type(value)
        if kind in (tuple, list):
            return value
        if kind in (dict, types.MappingProxyType):
            return [each for item in value.items() for each in item]
        if kind in (set, frozenset):
            return sorted(value, key=lambda each: getattr(each, "__qualname__", None) or ContentHash(each).digest)
        if kind is np.ndarray and not value.dtype.hasobject:
            return value.dtype, value.shape, hashlib.blake2b(value.tobytes()).digest()
        if isinstance(value, Scenario):
            return kind, by_key(value.blocks), by_key(value.wires), value.processes
        if isinstance(value, Block):
            return kind, by_key(value.settings), by_key(value.given_units)
        if isinstance(value, Field):
            return by_key(vars(value) | {"kind": value.kind.name, "doc": ""})
        if isinstance(value, _LOCKS) or any(value is each for each in _process_wide()):
            return ()
        if kind.__module__.startswith("pint.") and kind.__name__.endswith("Registry"):
            return ()  # It is mostly caches, which change with use.
        if (code := _code_state(value)) is not None:
            return code
        try:
            reduced = copyreg.dispatch_table[kind](value) if kind in copyreg.dispatch_table else value.__reduce_ex__(4)
            if isinstance(reduced, str):
                pickle.dumps(value)  # Fails unless the name leads back to the object.
        except RecursionError:
            raise
        except Exception:  # Each type has its own way of refusing to be pickled.
            self.unhashable.append(kind.__qualname__)
            return ()
        # The user's own way of pickling may leave out what matters.
        own = {} if _is_installed(kind.__module__) or isinstance(value, enum.Enum) else getattr(value, "__dict__", {})
        if isinstance(reduced, str):
            return reduced, own
        return *reduced[:3], *(list(items or ()) for items in reduced[3:5]), own


def _public(space: Mapping[str, Any]) -> set[str]:
    return {name for name in space if not name.startswith("__")}


def _is_own_module(value: Any) -> bool:
    """The user's, including one that was loaded from a path or made by hand."""
    if type(value) is not types.ModuleType or is_users(value):
        return is_users(value)
    file = vars(value).get("__file__")
    return sys.modules.get(value.__name__) is not value and not (file and is_installed_file(file))


def by_key(values: Mapping[str, Any]) -> list[tuple[str, Any]]:
    """The items of a mapping whose order must not change its hash."""
    return sorted(values.items(), key=operator.itemgetter(0))


def _process_wide() -> tuple[object, ...]:
    """What code refers to without choosing its state. Every SciPy distribution holds NumPy's global generator."""
    return sys.stdout, sys.stderr, np.random.mtrand._rand, random._inst


def _is_installed(module: Any) -> bool:
    return sys.modules.get(module) is not None and not is_users(sys.modules[module])


def _code_state(value: Any) -> Any:
    """What stands for a module, a class, an installed function, or a wrapper of code; None for anything else."""
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, type | types.FunctionType):
        name = value.__module__, value.__qualname__
        if _is_installed(name[0]) and getattr(sys.modules[name[0]], name[1], None) is value:
            return name
        if isinstance(value, types.FunctionType):  # A closure that installed code made, perhaps around the user's.
            cells = [_contents(cell) for cell in value.__closure__ or ()]
            return name[1], _read(value.__code__, "")[0], value.__defaults__, value.__kwdefaults__, cells
        if _is_installed(name[0]):
            return name, getattr(value, "__content__", None)  # What a class that was made from a file holds.
        own = {key: each for key, each in vars(value).items() if callable(each) or not key.startswith(("__", "_abc_"))}
        return name[1], value.__bases__, by_key(own)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return value.fget, value.fset
    if type(value).__module__.partition(".")[0] in ("functools", "numba") and hasattr(value, "__wrapped__"):
        return [value.__wrapped__]  # A cache or a compiler changes no result.
    return None
