"""Reads from a block's `output` method which outputs depend on which inputs.

It may find a dependency that is not there, which at worst makes an algebraic loop that is then solved.
It never misses one.
"""

import builtins
import dis
import math
import operator
from collections import defaultdict
from collections.abc import Collection
from types import CodeType
from typing import Any, TypeVar

import numpy as np
from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.ir_utils import build_definitions

from twinloop.fingerprint import fingerprint
from twinloop.solvers.frontend.folding import definition, fold, is_expression, known, statements
from twinloop.solvers.frontend.reading import read
from twinloop.solvers.ir.graphs import reachable
from twinloop.solvers.ir.interface import Interface

T = TypeVar("T", int, str)

_PURE = [*vars(math).values(), builtins.min, builtins.max, builtins.abs, builtins.range, bool, int, float, round]
_SMOOTH = "sqrt cbrt exp expm1 log log1p log2 log10 pow power hypot erf erfc sin cos tan sinh cosh tanh"
_SMOOTH += " asin acos atan asinh acosh atanh arcsin arccos arctan arcsinh arccosh arctanh"
_LINEAR = "len range enumerate zip float array asarray zeros ones empty sum radians degrees"
_PERIODIC = "sin cos tan"
_HIGHEST_POWER = 8
_FRESH = ("binop", "unary")
_TIME = "the time"
"""No variable or field can have this name."""
_SIZES = ("shape", "size", "ndim")


def trace(interface: Interface) -> dict[str, Any]:
    """What `Flow` holds, as plain data. Empty if numba cannot read the code."""
    try:
        function = read(interface.function)
        if _is_misread(function, interface.function.__code__):
            return {}
        fold(function, {0: interface.view})
    except Exception:  # Compiling the method will report this; plain Python can still run it.
        return {}
    return _Tracer(function, interface).summary()


def _is_misread(function: Any, code: CodeType) -> bool:
    """numba loses what a closure assigns by `nonlocal` or `:=`."""
    used = {variable.name for statement in statements(function) for variable in statement.list_vars()}
    return not used <= build_definitions(function.blocks).keys() or _assigns_outside(code)


def _assigns_outside(code: CodeType) -> bool:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    stored = {each.argval for each in dis.get_instructions(code) if each.opname == "STORE_DEREF"}
    return bool(stored.intersection(code.co_freevars)) or any(map(_assigns_outside, inner))


class _Tracer:
    """A graph over variables and fields, blind to the order of statements. A field's vertex starts with a dot."""

    def __init__(self, function: Any, interface: Interface) -> None:
        self.function, self.view = function, interface.view
        self.slots = {slot.name: slot for slot in self.view.slots}
        self.writable = {name for name, slot in self.slots.items() if not slot.read_only}
        self.feeds: dict[str, set[str]] = defaultdict(set)
        self.aliases: dict[str, set[str]] = defaultdict(set)
        self.mutations: list[tuple[str, set[str]]] = []
        self.unseen: set[str] = set()
        """The fields that code which is not traced may touch."""
        self.graph = compute_cfg_from_blocks(function.blocks)
        after = self.graph.post_dominators()
        branches = {
            label: block.terminator
            for label, block in function.blocks.items()
            if isinstance(block.terminator, ir.Branch)
        }
        onward = {label: set(block.terminator.get_targets()) for label, block in function.blocks.items()}
        reach = {label: _closure(onward[label], onward) for label in branches}
        for label, block in function.blocks.items():
            # A branch decides whether a block runs, or in a loop how often.
            control = {
                branch.cond.name
                for each, branch in branches.items()
                if label in reach[each]
                and (label not in after.get(each, ()) or each in _closure(onward[label], onward))
            }
            for statement in block.body:
                self._statement(statement, control)
        for target, sources in self.mutations:
            for alias in _closure([target], self.aliases):
                self.feeds[alias] |= sources

    def _is_self(self, variable: Any) -> bool:
        found = definition(self.function, variable)
        return isinstance(found, ir.Arg) and found.index == 0

    def _fields(self, names: Collection[str]) -> set[str]:
        members = [each for name in names for each in self.view.groups.get(name, ((name,),))[0]]
        return {f".{name}" for name in members if name in self.slots}

    def _untraced(self, vertex: str, names: Collection[str], sources: set[str]) -> None:
        """Whatever such code reads may reach whatever it can write."""
        fields = self._fields(names)
        written = {each for each in fields if each[1:] in self.writable}
        self.unseen |= {each[1:] for each in fields}
        self.feeds[vertex] |= fields | sources
        self.aliases[vertex] |= written
        self.mutations.append((vertex, {vertex}))

    def _statement(self, statement: Any, control: set[str]) -> None:
        used = statement.list_vars()
        if isinstance(statement, ir.Assign):
            self._assignment(statement.target.name, statement.value, control)
        elif isinstance(statement, ir.SetAttr) and self._is_self(statement.target):
            for field in self._fields([statement.attr]):
                self.feeds[field] |= {statement.value.name} | control
        elif isinstance(statement, ir.SetAttr | ir.SetItem | ir.StaticSetItem):
            self.mutations.append((statement.target.name, {each.name for each in used} | control))
            if not isinstance(_base(self.function, statement.target), ir.Arg):  # A list may now hold the array itself.
                self.aliases[statement.target.name].add(statement.value.name)

    def _assignment(self, target: str, value: Any, control: set[str]) -> None:
        used = value.list_vars() if isinstance(value, ir.Expr) else [value] if isinstance(value, ir.Var) else []
        names, operation = {each.name for each in used}, getattr(value, "op", "")
        callee = known(self.function, value.func) if operation == "call" else None
        self.feeds[target] |= control
        if isinstance(value, ir.Arg) and value.index == 0 and len(self.function._definitions[target]) > 1:
            self._untraced(target, self.slots, control)
        elif isinstance(value, ir.Arg) and value.index == 1:
            self.feeds[target].add(_TIME)
        elif operation == "getattr" and self._is_self(value.value):
            self._attribute(target, value.attr, control)
        elif operation == "make_function" or callee is super or any(self._is_self(each) for each in used):
            self._untraced(target, self.slots, names | control | {_TIME})
        elif callee is len or (operation == "getattr" and value.attr in _SIZES):
            self.feeds[target].update(*map(self._sizing, value.args if callee is len else used))
        else:
            self.feeds[target] |= names
            if any(callee is each for each in _PURE) or operation in _FRESH:
                return
            whole = operation in ("getitem", "static_getitem")
            self.aliases[target] |= (
                {value.value.name} if whole else {value.lhs.name} if operation == "inplace_binop" else names
            )
            if operation in ("call", "inplace_binop"):
                self.mutations.append((target, names | control))

    def _sizing(self, variable: Any) -> set[str]:
        """The variables whose values may decide the shape of one, as a mask does. A field's shape is fixed."""
        found = definition(self.function, variable)
        if is_expression(found, "getattr") and self._is_self(found.value):
            return set() if self._fields([found.attr]) else {variable.name}
        if isinstance(found, ir.Arg | ir.Const | ir.Global | ir.FreeVar):
            return set()
        if is_expression(found, "getitem"):
            return self._sizing(found.value) | {found.index.name}
        if any(is_expression(found, each) for each in ("getattr", "static_getitem", *_FRESH)):
            return set().union(*map(self._sizing, found.list_vars()))
        return {variable.name}

    def _attribute(self, target: str, name: str, control: set[str]) -> None:
        if fields := self._fields([name]):
            self.feeds[target] |= fields
            flat = name in self.view.groups
            self.aliases[target] |= {
                each for each in fields if each[1:] in self.writable and (flat or self.slots[each[1:]].ndim)
            }
        elif callable(member := getattr(self.view.owner, name, None)) or isinstance(member, property):
            self._untraced(target, fingerprint(member, self.view.owner).names, control)

    def summary(self) -> dict[str, Any]:
        reach = {name: _closure([f".{name}"], self.feeds) for name in self.writable}
        unset, read_early = self._unset()
        return {
            "depends": {name: sorted(each[1:] for each in found if each[0] == ".") for name, found in reach.items()},
            "uses_time": any(_TIME in found for found in reach.values()),
            "copies": self._copies(),
            "assigned": sorted({each.attr for each in statements(self.function) if isinstance(each, ir.SetAttr)}),
            "unset": sorted(unset),
            "read_early": sorted(read_early),
            "operations": self._operations(),
        }

    def _origins(self, *variables: Any) -> list[str]:
        """The fields, and the time, that some variables come from."""
        found = _closure([each.name for each in variables], self.feeds)
        return sorted(each.removeprefix(".") for each in found if each[0] == "." or each == _TIME)

    def _operations(self) -> dict[str, Any]:
        """What `Operations` holds. Code that is not traced may do anything with whatever it is given."""
        curved: list[Any] = []
        operands: list[Any] = []
        products, compared, waves = [], [], []
        for statement in statements(self.function):
            value: Any = statement.value if isinstance(statement, ir.Assign) else None
            operands += () if isinstance(value, ir.Arg) or isinstance(statement, ir.Del) else statement.list_vars()
            if is_expression(value, "binop") or is_expression(value, "inplace_binop"):
                function = value.fn if value.op == "binop" else value.immutable_fn
                exponent = known(self.function, value.rhs) if function is operator.pow else None
                if function in (operator.mul, operator.matmul):
                    products.append((self._origins(value.lhs), self._origins(value.rhs)))
                elif type(exponent) is int and 0 < exponent <= _HIGHEST_POWER:
                    products.append((self._origins(value.lhs),) * 2)
                elif function in (operator.truediv, operator.pow):
                    curved += [value.rhs] if function is operator.truediv else value.list_vars()
                elif function not in (operator.add, operator.sub):
                    compared += value.list_vars()
            elif is_expression(value, "call") and not _is_among(self.function, value.func, _LINEAR):
                waves += [statement.target] if _is_among(self.function, value.func, _PERIODIC) else []
                (curved if _is_among(self.function, value.func, _SMOOTH) else compared).extend(value.list_vars())
            elif is_expression(value, "getattr") and isinstance(getattr(self.view.owner, value.attr, None), property):
                compared.append(statement.target)
        # A function of a sine may be a train of narrow pulses.
        sources = _closure([each.name for each in curved], self.feeds)
        compared += [wave for wave in waves if wave.name in sources]
        return {
            "periodic": self._origins(*waves),
            "operands": self._origins(*operands),
            "products": products,
            "curved": self._origins(*curved),
            "compared": self._origins(*compared),
        }

    def _accesses(self, block: Any) -> list[tuple[str, Any]]:
        """Each field that a block reads or assigns, with the variable assigned to it if any."""
        found: list[tuple[str, Any]] = []
        for statement in block.body:
            value: Any = statement.value if isinstance(statement, ir.Assign) else None
            if isinstance(statement, ir.SetAttr) and self._is_self(statement.target):
                found += [(each[1:], statement.value) for each in self._fields([statement.attr])]
            elif is_expression(value, "getattr") and self._is_self(value.value):
                found += [(each[1:], None) for each in self._fields([value.attr])]
        return found

    def _copies(self) -> dict[str, str]:
        accesses: dict[str, list[Any]] = defaultdict(list)
        always = self.graph.post_dominators().get(self.graph.entry_point(), ())
        for label, block in self.function.blocks.items():
            for name, value in self._accesses(block):
                accesses[name].append(
                    definition(self.function, value) if value is not None and label in always else None
                )
        raises = any(
            isinstance(each, ir.Raise | ir.StaticRaise | ir.DynamicRaise) for each in statements(self.function)
        )
        return {
            name: found[0].attr
            for name, found in accesses.items()
            if len(found) == 1 and name not in self.unseen and not raises
            if is_expression(found[0], "getattr") and self._is_self(found[0].value)
        }

    def _unset(self) -> tuple[set[str], set[str]]:
        """The scalars that some path leaves unassigned, and those that it reads before assigning them."""
        grouped = {each for members, flat in self.view.groups.values() if flat for each in members}
        scalars = {name for name in self.writable - self.unseen - grouped if not self.slots[name].ndim}
        unset, read_early = set(), set()
        for name in scalars:
            pending, seen = [self.graph.entry_point()], set()
            while pending:
                if (label := pending.pop()) in seen:
                    continue
                seen.add(label)
                block = self.function.blocks[label]
                first = [value for each, value in self._accesses(block) if each == name][:1]
                if not first:
                    pending += [following for following, _ in self.graph.successors(label)]
                    unset |= {name} if isinstance(block.terminator, ir.Return) else set()
                elif first[0] is None:
                    read_early.add(name)
        return unset, read_early


def _is_among(function: Any, variable: Any, names: str) -> bool:
    """Whether a variable is one of these functions from the builtins, `math` or NumPy."""
    value, found = known(function, variable), definition(function, variable)
    if is_expression(found, "getattr"):
        value = getattr(known(function, found.value), found.attr, None)
    name = getattr(value, "__name__", "")
    return name in names.split() and any(value is getattr(home, name, None) for home in (builtins, math, np))


def _base(function: Any, variable: Any) -> Any:
    """What a variable is an attribute of, if it is one."""
    found = definition(function, variable)
    return definition(function, found.value) if is_expression(found, "getattr") else None


def _closure(start: Collection[T], edges: dict[T, set[T]]) -> set[T]:
    return reachable(start, lambda each: edges.get(each, ()))
