"""A hash of all the code and data that a value reaches, so that stale code and stale results are never reused."""

import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import operator
import sys
import types
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from twinloop.block import Block
from twinloop.cache import digest
from twinloop.fields import Field
from twinloop.pickling import is_users
from twinloop.protocol import ARGUMENTS

# Their versions are part of every cache key.
_LIBRARIES = {"numpy", "numba", *sys.stdlib_module_names}
# Homebrew points the prefixes at a link, while modules keep their real paths.
_STANDARD_FOLDERS = (sys.base_prefix, sys.base_exec_prefix, str(Path(enum.__file__).parent))
_PLAIN = (int, float, complex, str, bytes, type(None), type(...), np.generic, np.dtype)
_INHERITED = set(dir(Block)) - ARGUMENTS.keys()
"""What every block has, and compiled code does not reach."""
_MISSING = object()
MAPPINGS = (dict, types.MappingProxyType)
MAX_ITEMS = 1000
"""In a list or dict that compiled code reads. It is numba's limit for tuples."""


def own_function(value: Any) -> types.FunctionType | None:
    """The Python function that twinloop compiles for a value, unless numba provides it or it is no function."""
    if type(value).__name__ == "CPUDispatcher":
        value = value.py_func
    return value if isinstance(value, types.FunctionType) and not _from_library(value) else None


def is_stock(value: Any) -> bool:
    """Whether a function or class is twinloop's own."""
    return str(value.__module__).startswith("twinloop.")


def is_record(value: Any) -> bool:
    """Whether a value is a plain object, such as a dataclass, whose attributes compiled code takes as constants."""
    kind = type(value)
    if isinstance(value, (*_PLAIN, *MAPPINGS, type, tuple, list, set, np.ndarray, enum.Enum, Block, types.ModuleType)):
        return False
    if kind is types.SimpleNamespace:
        return True
    module = sys.modules.get(kind.__module__)
    return not is_stock(kind) and (dataclasses.is_dataclass(kind) or module is None or is_users(module))


def stored_attribute(record: Any, name: str, default: Any) -> Any:
    """What an object or its class stores under a name. It runs none of their code."""
    found = inspect.getattr_static(record, name, default)
    return getattr(record, name, default) if isinstance(found, types.MemberDescriptorType) else found


def code_key(code: types.CodeType) -> str:
    """What compiled code calls a function by, wherever that stands."""
    return _read(code, "")[0]


def _from_library(value: Any) -> bool:
    name = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", None)
    package = str(name).partition(".")[0]
    if package not in _LIBRARIES:
        return False
    # A user's module may be named like one of the standard library's.
    file = getattr(sys.modules.get(package), "__file__", None)
    return package in ("numpy", "numba") or file is None or file.startswith(_STANDARD_FOLDERS)


@functools.lru_cache(maxsize=4096)
def _read(code: types.CodeType, file: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    """A code object's hash, the globals that it loads, and every other name and string in it.

    Without a `file`, where the code stands makes no difference.
    """
    instructions = list(dis.get_instructions(code))
    loaded = [each.argval for each in instructions if each.opname == "LOAD_GLOBAL"]
    names = [each.argval for each in instructions if each.opname.endswith(("_ATTR", "_METHOD"))]
    parts: list[object] = [code.co_code, code.co_names, code.co_varnames, code.co_argcount, code.co_exceptiontable]
    if file and any(each.opname == "RAISE_VARARGS" for each in instructions):
        parts += [file, code.co_firstlineno]  # The message carries the line.
    if file:
        parts.append([(start, line and line - code.co_firstlineno) for start, _, line in code.co_lines()])
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = _read(constant, file)
            parts.append(inner[0])
            loaded += inner[1]
            names += inner[2]
        else:
            parts.append(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant)
            names += [constant] if isinstance(constant, str) and "getattr" in code.co_names else []
    return digest(*parts), tuple(dict.fromkeys(loaded)), tuple(dict.fromkeys(names))


class Fingerprint:
    """What a value reaches, as the compiler sees it: the code, and the constants that it freezes into that code.

    With an `owner`, attribute names are also followed into that class.
    """

    _located = True
    """Whether the file and lines of code that raises count."""

    def __init__(self, value: Any, owner: type | None = None, beside: "Fingerprint | None" = None) -> None:
        """Values may be passed between this code and the code that it runs `beside`."""
        self.names: set[str] = set(beside.names if beside else ())
        """Every attribute name that the code mentions."""
        self.globals: set[str] = set()
        self.functions: list[types.FunctionType] = []
        self.unhashable: list[str] = []
        """The type of each object that it reaches and whose value the digest does not cover."""
        self.watches = Watches()
        self._owner = owner
        self._parts: list[object] = []
        self._seen: dict[object, int] = {}
        self._holders: dict[int, Any] = dict(beside._holders if beside else {})
        try:
            self._visit(value, ())
            self._follow_passed_holders()
        except RecursionError:
            self._give_up("structure nested too deeply")
        self.digest = digest(*self._parts)

    @property
    def cacheable(self) -> bool:
        """Whether the digest covers everything. If not, nothing may be stored under it."""
        return not self.unhashable

    def _give_up(self, kind: str) -> None:
        self.unhashable.append(kind)
        self._parts.append(uuid.uuid4())

    def _follow(self, reader: Callable[[], Any], names: tuple[str, ...]) -> None:
        self._visit(self.watches.read(reader), names)

    def _follow_passed_holders(self) -> None:
        """A user's module, class or object may be handed to any function, which takes its own names from it."""
        known = -1
        while known < (known := len(self.names) + len(self._holders)):
            for holder in list(self._holders.values()):
                self._visit(holder, tuple(sorted(self.names)))

    def _visit(self, value: Any, names: tuple[str, ...]) -> None:
        """`names` are the attributes that the code which found this value may take from it."""
        add = self._parts.append
        if value is _MISSING:
            add("missing")
        elif isinstance(value, enum.Enum):
            self._visit((type(value).__name__, value.name, value.value), ())
        elif isinstance(value, _PLAIN):
            add((type(value).__name__, value.tobytes() if isinstance(value, np.generic) else value))
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            add((value.dtype, value.shape, hashlib.blake2b(value.tobytes()).digest()))
            self.watches.add_array(value)
        elif isinstance(value, tuple):
            add(("tuple", len(value), getattr(value, "_fields", ())))
            for item in value:
                self._visit(item, names)
        elif hasattr(type(value), "__fingerprint__"):
            self._visit((type(value).__name__, value.__fingerprint__()), names)
        elif isinstance(value, property):
            self._visit(value.fget, ())
        elif isinstance(value, (list, set, frozenset, range, *MAPPINGS)) and len(value) <= MAX_ITEMS:
            self._container(value, names)
        elif parts := _wrapped(value):
            self._visit((type(value).__name__, *parts), names)
        elif is_record(value):
            self._record(value, names)
        elif function := own_function(value):
            self._function(function)
        elif (callable(value) or isinstance(value, types.ModuleType)) and self._is_builtin(value):
            add((getattr(value, "__module__", ""), value.__name__))
        elif isinstance(value, types.ModuleType | type):
            if not getattr(value, "__module__", value.__name__).startswith("twinloop"):
                self._holders[id(value)] = value
            members = getattr(value, "_fields", ())  # Of a NamedTuple.
            add((value.__name__, members, getattr(value, "_field_defaults", ())))
            for name in (each for each in names if not (members and (each in members or hasattr(tuple, each)))):
                if self._first(value, name) and not isinstance(getattr(value, name, _MISSING), Field):
                    self._attribute(value, name, names)
        else:
            self._give_up(type(value).__qualname__)

    def _container(self, value: Any, names: tuple[str, ...]) -> None:
        if self._first(id(value)):
            items = _items(value)
            self.watches.read(functools.partial(_holds, value, items))
            self._visit((type(value).__name__, *items), names)

    def _record(self, value: Any, names: tuple[str, ...]) -> None:
        self._holders[id(value)] = value
        self._parts.append(type(value).__name__)
        for name in (*names, "__call__"):
            if self._first(id(value), name) and stored_attribute(value, name, _MISSING) is not _MISSING:
                self._parts.append(name)
                self._follow(functools.partial(stored_attribute, value, name, _MISSING), names)
        if "super" in self.globals:
            self._visit(type(value).__mro__[1:-1], tuple(name for name in names if not hasattr(object, name)))

    @staticmethod
    def _is_builtin(value: Any) -> bool:
        return hasattr(value, "__name__") and not hasattr(value, "_dispatcher") and _from_library(value)

    def _first(self, *key: object) -> bool:
        first = key not in self._seen
        self._parts.append(self._seen.setdefault(key, len(self._seen)))
        return first

    def _attribute(self, holder: Any, name: str, names: tuple[str, ...]) -> None:
        if hasattr(holder, name):
            self._parts.append(name)
            self._follow(functools.partial(getattr, holder, name, _MISSING), names)

    def _function(self, function: types.FunctionType) -> None:
        if not self._first(function):
            return
        self.functions.append(function)
        code, loaded, names = _read(function.__code__, function.__code__.co_filename if self._located else "")
        self._parts.append((code, is_stock(function), function.__dict__.get("smooth")))
        self.names.update(names)
        self.globals.update(loaded)
        self.watches.read(functools.partial(getattr, function, "__code__"))
        self._follow(functools.partial(getattr, function, "__defaults__"), ())
        self._visit(tuple((function.__kwdefaults__ or {}).items()), ())
        for name in loaded:
            self._follow(functools.partial(function.__globals__.get, name, _MISSING), names)
        for cell in function.__closure__ or ():
            self._follow(functools.partial(_contents, cell), names)
        for base in self._owner.__mro__[1:] if self._owner and "super" in loaded else ():
            self._visit(base, tuple(name for name in names if name not in _INHERITED))
        if self._owner:
            fields = self._owner.fields  # type: ignore[attr-defined]
            for name in names:
                if name not in fields and name not in _INHERITED and self._first(self._owner, name):
                    self._attribute(self._owner, name, names)


def _items(container: Any) -> tuple[Any, ...]:
    if isinstance(container, MAPPINGS):
        return (*container, *container.values())
    return (container.start, container.stop, container.step) if isinstance(container, range) else tuple(container)


def _holds(container: Any, items: tuple[Any, ...]) -> bool:
    now = _items(container)
    return len(now) == len(items) and all(map(operator.is_, now, items))


def _wrapped(value: Any) -> tuple[Any, ...]:
    """What a partial, a method or the like is made of."""
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, functools.cached_property):
        return (value.func,)
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    return (value.__func__,) if isinstance(value, staticmethod | classmethod) else ()


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


class Watches:
    """Things that were read, to be read again before every run. That takes about 50 ns each."""

    def __init__(self) -> None:
        self._readers: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._arrays: list[tuple[np.ndarray, bytes]] = []

    def read(self, reader: Callable[[], Any]) -> Any:
        """Call a reader and remember what it gave."""
        self._readers.append(reader)
        self._values.append(reader())
        return self._values[-1]

    def add_array(self, array: np.ndarray) -> None:
        """Remember an array's contents."""
        self._arrays.append((array, array.tobytes()))

    def extend(self, other: "Watches") -> None:
        """Watch whatever `other` does."""
        self._readers += other._readers
        self._values += other._values
        self._arrays += other._arrays

    def unchanged(self) -> bool:
        """Whether everything is still as it was."""
        same = all(map(operator.is_, map(operator.call, self._readers), self._values))
        return same and (not self._arrays or all(array.tobytes() == data for array, data in self._arrays))


@functools.lru_cache(maxsize=4096)
def _latest(function: Any, owner: type | None) -> list[Fingerprint]:
    return [Fingerprint(function, owner)]


def fingerprint(function: Any, owner: type | None = None) -> Fingerprint:
    """The fingerprint of a function as it is now."""
    latest = _latest(function, owner)
    if not latest[0].watches.unchanged():
        latest[0] = Fingerprint(function, owner)
    return latest[0]
