"""Joins compiled methods and a graph's routines into optimised native code, and caches every stage."""

import io
import json
import os
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from twinloop.cache import digest
from twinloop.solvers.backends.llvm import native
from twinloop.solvers.backends.llvm.compilation_units import CompilationUnit, units_of
from twinloop.solvers.ir import cache, target
from twinloop.solvers.ir.interface import Interface
from twinloop.solvers.ir.steps import Linkage, hook_symbol, method_symbol

LOCK = threading.RLock()


class Built(NamedTuple):
    """Bitcode or packed object files, and whether they would work in another process."""

    code: bytes
    portable: bool


_built: cache.Recent[Built] = cache.Recent()
_loaded: cache.Recent[dict[str, Any]] = cache.Recent()


def link(linkage: Linkage, owners: Sequence[str]) -> dict[str, Any]:
    """The entries as native functions. `owners` names the block behind each call number, for errors."""
    key = digest(linkage)
    with LOCK:
        if (functions := _loaded.get(key)) is None:
            objects, imports = _unpack(_cached(key, "native", lambda: _build(linkage, owners)).code)
            signatures = {name: linkage.routines[name].signature for name in linkage.entries}
            functions = _loaded.keep(key, native.load(objects, imports, signatures))
        return functions


def joined(linkage: Linkage, owners: Sequence[str], units: Mapping[str, set[CompilationUnit]]) -> tuple[Any, bool]:
    """The routines and the methods that they inline, unoptimised, and whether that would work in another process."""
    from twinloop.solvers.backends.llvm.emit import emit

    calls = sorted((call for call in linkage.calls() if not call.interface.python), key=lambda call: -call.number)
    for interface, owner in reversed({call.interface: owners[call.number] for call in calls}.items()):
        _bitcode(interface, owner)
    return _with_methods(emit(linkage, units), {call.interface for call in calls})


def _cached(key: str, suffix: str, build: Callable[[], Built]) -> Built:
    if (code := cache.read(key, suffix)) is not None:
        return Built(code, True)
    built = build()
    if built.portable:
        cache.write(key, suffix, built.code)
    return built


def _kept(key: str, suffix: str, build: Callable[[], Built]) -> Built:
    return _built.get(key) or _built.keep(key, _cached(key, suffix, build))


def _bitcode(interface: Interface, owner: str = "") -> Built:
    def build() -> Built:
        from twinloop.solvers.frontend.methods import compile_method

        code, portable = compile_method(interface, owner)
        return Built(code, portable and interface.cacheable)

    return _kept(interface.digest, "method", build)


def _object(unit: CompilationUnit) -> Built:
    def build() -> Built:
        from twinloop.solvers.backends.llvm.calling import emit_unit

        module, portable = _with_methods(emit_unit(unit), [unit.interface])
        return Built(_generate(module, [unit.symbol]), portable)

    return _kept(unit.symbol, "unit", build)


def _with_methods(text: str, interfaces: Iterable[Interface]) -> tuple[Any, bool]:
    """A module, with those of the methods that it calls."""
    from twinloop.solvers.backends.llvm.comparisons import traced

    module, portable = target.parse_for_host(text), True
    called = {function.name for function in module.functions}
    methods = {method_symbol(each, copy): each for each in interfaces for copy in (False, True)}
    for symbol in sorted(called & methods.keys()):
        built, plain = _bitcode(methods[symbol]), method_symbol(methods[symbol])
        module.link_in(llvm.parse_bitcode(built.code) if symbol == plain else traced(built.code, plain, symbol))
        portable &= built.portable
    return module, portable


@cache.not_collecting()
def _build(linkage: Linkage, owners: Sequence[str]) -> Built:
    units = units_of(linkage)
    module, portable = joined(linkage, owners, units)
    by_symbol = {unit.symbol: unit for unit in set().union(*units.values())}
    objects = [_object(by_symbol[symbol]) for symbol in sorted(by_symbol)]
    code = _generate(module, [hook_symbol(name) for name in linkage.entries])
    return Built(
        b"".join([code, *(each.code for each in objects)]), portable and all(each.portable for each in objects)
    )


def _generate(module: Any, exported: Collection[str]) -> bytes:
    """An object file, after a line that gives its length and the symbols that it imports."""
    target.optimise(module, exported)
    machine = target.target_machine()
    if listing := os.environ.get("TWINLOOP_DUMP_ASSEMBLY"):
        with Path(listing).open("a", encoding="utf-8") as file:
            file.write(machine.emit_assembly(module.clone()))
    imports = native.imports_of(module)
    code: bytes = machine.emit_object(module)
    return json.dumps([len(code), imports]).encode() + b"\n" + code


def _unpack(packed: bytes) -> tuple[list[bytes], list[str]]:
    objects, imports, stream = [], [], io.BytesIO(packed)
    while header := stream.readline():
        length, names = json.loads(header)
        objects.append(stream.read(length))
        imports += names
    return objects, list(dict.fromkeys(imports))
