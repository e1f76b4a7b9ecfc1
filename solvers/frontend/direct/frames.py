"""The instructions that do not jump, on the variables and the stack of one call."""

import builtins
import operator
import types
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twinloop.solvers.frontend.direct import operations
from twinloop.solvers.frontend.direct.attributes import Bound, Super, get_attribute
from twinloop.solvers.frontend.direct.bytecode import Instruction
from twinloop.solvers.frontend.direct.code import Code, Unsupported
from twinloop.solvers.frontend.direct.fields import Fields
from twinloop.solvers.frontend.direct.indexing import get_item, set_item
from twinloop.solvers.frontend.direct.joins import CONFLICT, UNBOUND, MaybeBound
from twinloop.solvers.frontend.direct.numbers import negate
from twinloop.solvers.frontend.direct.sequences import Iterator, Lazy, List, items, lifted
from twinloop.solvers.frontend.rules import unassigned

NULL = object()
_SYMBOLS = "+ - * / // % ** @ & | ^ << >> < <= > >= == !="
_NAMES = "add sub mul truediv floordiv mod pow matmul and_ or_ xor lshift rshift lt le gt ge eq ne"
_OPERATORS = {symbol: getattr(operator, name) for symbol, name in zip(_SYMBOLS.split(), _NAMES.split(), strict=True)}
_UNARY = {"UNARY_NEGATIVE": operator.neg, "UNARY_POSITIVE": operator.pos, "UNARY_INVERT": operator.invert}
_FUNCTION_PARTS = {1: "defaults", 2: "keyword_defaults", 4: "annotations", 8: "cells", 16: "annotations"}


class Cell:
    """A variable that closures share. Its value is on the heap."""


@dataclass(frozen=True, eq=False)
class Closure:
    """A function, with all that it needs to run."""

    source: types.CodeType
    names: dict[str, Any]
    defaults: tuple[Any, ...] = ()
    keyword_defaults: Any = None
    cells: tuple[Any, ...] = ()
    annotations: Any = None
    function: Any = None
    """The function from outside that it is, or was made in."""
    until: bool | None = None
    """For a generator in `any` or `all`, the truth of the item at which it ends."""


@dataclass(frozen=True, eq=False)
class Message:
    """An f-string, which is of use only in an exception. What it would show is left out."""

    text: str = "…"


def kept(value: Any) -> Any:
    """A value that a variable may hold."""
    if isinstance(value, Lazy) and value.once:
        raise Unsupported("an iterator in a variable")
    return value


class Frame:
    """Has a method for each instruction, named as that is."""

    def __init__(self, code: Code, closure: Closure, invoke: Callable[..., Any], receiver: Any) -> None:
        self.code, self._closure, self._invoke, self._receiver = code, closure, invoke, receiver
        self.variables: dict[str, Any] = {}
        self.stack: list[Any] = []
        self.yielded: List | None = None
        self.until = closure.until
        self._keywords: tuple[str, ...] = ()

    def run(self, instruction: Instruction) -> None:
        if (method := getattr(self, f"_{instruction.name.lower()}", None)) is None:
            raise Unsupported(f"the instruction {instruction.name}")
        method(instruction)

    def pop(self, count: int) -> list[Any]:
        taken = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return taken

    def _pop_top(self, instruction: Instruction) -> None:
        self.stack.pop()

    def _end_for(self, instruction: Instruction) -> None:
        self.pop(-instruction.effect)

    def _push_null(self, instruction: Instruction) -> None:
        self.stack.append(NULL)

    def _copy(self, instruction: Instruction) -> None:
        self.stack.append(self.stack[-instruction.number])

    def _swap(self, instruction: Instruction) -> None:
        self.stack[-1], self.stack[-instruction.number] = self.stack[-instruction.number], self.stack[-1]

    def _load_const(self, instruction: Instruction) -> None:
        self.stack.append(instruction.value)

    def _load_global(self, instruction: Instruction) -> None:
        names, name = self._closure.names, instruction.value
        self.stack += [NULL] * (instruction.number & 1)
        self.stack.append(lifted(self.code, names[name] if name in names else getattr(builtins, name)))

    def _read(self, name: str, value: Any, kind: type = UnboundLocalError) -> Any:
        if value is CONFLICT:
            raise Unsupported(f"the variable {name!r}, which has values of different types or shapes")
        if value is UNBOUND:
            self.code.fail(kind, unassigned(name))
        if isinstance(value, MaybeBound):
            self.code.fail_if(self.code.scope.users and negate(value.bound), kind, unassigned(name))
            return value.value
        return value

    def _load_fast(self, instruction: Instruction) -> None:
        self.stack.append(self._read(instruction.value, self.variables.get(instruction.value, UNBOUND)))

    def _load_fast_and_clear(self, instruction: Instruction) -> None:
        self.stack.append(self.variables.pop(instruction.value, UNBOUND))

    def _store_fast(self, instruction: Instruction) -> None:
        self.variables[instruction.value] = kept(self.stack.pop())

    def _make_cell(self, instruction: Instruction) -> None:
        self.code.heap[cell := Cell()] = self.variables.get(instruction.value, UNBOUND)
        self.variables[instruction.value] = cell

    def _load_deref(self, instruction: Instruction) -> None:
        name = instruction.value
        if isinstance(cell := self.variables[name], types.CellType):
            self.stack.append(lifted(self.code, cell.cell_contents))
        else:
            kind = NameError if name in self._closure.source.co_freevars else UnboundLocalError
            self.stack.append(self._read(name, self.code.heap.get(cell, CONFLICT), kind))

    def _store_deref(self, instruction: Instruction) -> None:
        if not isinstance(cell := self.variables[instruction.value], Cell):
            raise Unsupported("a write to a variable from outside")
        self.code.heap[cell] = kept(self.stack.pop())

    def _load_attr(self, instruction: Instruction) -> None:
        """With a method, a place for its object is left on the stack too."""
        self._push_attribute(self.stack.pop(), instruction.value, instruction.effect == 1)

    _load_method = _load_attr

    def _load_super_attr(self, instruction: Instruction) -> None:
        self._push_attribute(Super(*self.pop(3)[1:]), instruction.value, bool(instruction.number & 1))

    def _push_attribute(self, holder: Any, name: str, is_method: bool) -> None:
        value = get_attribute(self.code, holder, name)
        value = self._invoke(value, (), {}) if isinstance(value, Bound) and value.called else value
        self.stack += [NULL, value] if is_method else [value]

    def _store_attr(self, instruction: Instruction) -> None:
        value, holder = self.pop(2)
        if not isinstance(holder, Fields):
            raise Unsupported("a write to an attribute")
        holder.set(instruction.value, value)

    def _binary_op(self, instruction: Instruction) -> None:
        operation = _OPERATORS[instruction.value.removesuffix("=")]
        self.stack.append(operations.operate(self.code, operation, *self.pop(2), in_place="=" in instruction.value))

    def _compare_op(self, instruction: Instruction) -> None:
        self.stack.append(operations.operate(self.code, _OPERATORS[instruction.value], *self.pop(2)))

    def _unary(self, instruction: Instruction) -> None:
        self.stack.append(operations.operate(self.code, _UNARY[instruction.name], self.stack.pop()))

    _unary_negative = _unary_positive = _unary_invert = _unary

    def _unary_not(self, instruction: Instruction) -> None:
        self.stack.append(negate(operations.truth(self.code, self.stack.pop())))

    def _is_op(self, instruction: Instruction) -> None:
        self.stack.append(operations.identical(*self.pop(2)) != bool(instruction.number))

    def _contains_op(self, instruction: Instruction) -> None:
        found = operations.truth(self.code, operations.contains(self.code, *self.pop(2)[::-1]))
        self.stack.append(negate(found) if instruction.number else found)

    def _binary_subscr(self, instruction: Instruction) -> None:
        holder, index = self.pop(2)
        if holder is np.r_ and isinstance(index, tuple):
            self.stack.append(self._invoke(holder, (index,), {}))
        else:
            self.stack.append(get_item(self.code, holder, index))

    def _store_subscr(self, instruction: Instruction) -> None:
        value, holder, index = self.pop(3)
        set_item(self.code, holder, index, value)

    def _binary_slice(self, instruction: Instruction) -> None:
        self.stack.append(slice(*self.pop(2)))
        self._binary_subscr(instruction)

    def _store_slice(self, instruction: Instruction) -> None:
        self.stack.append(slice(*self.pop(2)))
        self._store_subscr(instruction)

    def _build_slice(self, instruction: Instruction) -> None:
        self.stack.append(slice(*self.pop(instruction.number)))

    def _build_tuple(self, instruction: Instruction) -> None:
        self.stack.append(tuple(map(kept, self.pop(instruction.number))))

    def _build_list(self, instruction: Instruction) -> None:
        self.stack.append(List(self.code, map(kept, self.pop(instruction.number))))

    def _build_map(self, instruction: Instruction) -> None:
        """Such a dict can be read, and not written."""
        flat = self.pop(2 * instruction.number)
        self.stack.append(dict(zip(flat[::2], flat[1::2], strict=True)))

    def _build_const_key_map(self, instruction: Instruction) -> None:
        self.stack.append(dict(zip(self.stack.pop(), self.pop(instruction.number), strict=True)))

    def _format_value(self, instruction: Instruction) -> None:
        self.pop(1 - instruction.effect)
        self.stack.append(Message())

    _format_simple = _format_with_spec = _convert_value = _format_value

    def _build_string(self, instruction: Instruction) -> None:
        self.stack.append(Message("".join(getattr(each, "text", each) for each in self.pop(instruction.number))))

    def _list_append(self, instruction: Instruction) -> None:
        value = self.stack.pop()
        self.stack[-instruction.number].items += (value,)

    def _list_extend(self, instruction: Instruction) -> None:
        values = items(self.code, self.stack.pop())
        self.stack[-instruction.number].items += values

    def _list_to_tuple(self, instruction: Instruction) -> None:
        self.stack.append(self.stack.pop().items)

    def _unpack_sequence(self, instruction: Instruction) -> None:
        self.stack += operations.unpacked(self.code, self.stack.pop(), instruction.number)[::-1]

    def _unpack_ex(self, instruction: Instruction) -> None:
        values, (after, before) = items(self.code, self.stack.pop()), divmod(instruction.number, 256)
        self.code.fail_if(len(values) < before + after, ValueError, "not enough values to unpack")
        rest = List(self.code, values[before : len(values) - after])
        self.stack += [*values[:before], rest, *values[len(values) - after :]][::-1]

    def _get_iter(self, instruction: Instruction) -> None:
        value = self.stack.pop()
        self.stack.append(value if isinstance(value, Iterator) else Iterator(value))

    def _make_function(self, instruction: Instruction) -> None:
        closure = Closure(self.stack.pop(), self._closure.names, function=self._closure.function)
        parts = {name: self.stack.pop() for bit, name in reversed(_FUNCTION_PARTS.items()) if instruction.number & bit}
        self.stack.append(replace(closure, **parts))

    def _set_function_attribute(self, instruction: Instruction) -> None:
        value, closure = self.pop(2)
        self.stack.append(replace(closure, **{_FUNCTION_PARTS[instruction.number]: value}))

    def _return_generator(self, instruction: Instruction) -> None:
        """A generator expression is run to its end at once, which is the same where a call consumes it."""
        if self._closure.source.co_name != "<genexpr>":
            raise Unsupported("a generator function")
        self.yielded = List(self.code) if self.until is None else None
        self.stack.append(None)

    def _yield_value(self, instruction: Instruction) -> None:
        assert self.yielded
        self.yielded.items += (self.stack.pop(),)
        self.stack.append(None)

    def _kw_names(self, instruction: Instruction) -> None:
        self._keywords = instruction.value

    def _call_kw(self, instruction: Instruction) -> None:
        self._keywords = self.stack.pop()
        self._call(instruction)

    def _call(self, instruction: Instruction) -> None:
        callee, *arguments = (each for each in self.pop(instruction.number + 2) if each is not NULL)
        names, self._keywords, count = self._keywords, (), len(arguments) - len(self._keywords)
        if isinstance(callee, Closure) and callee.source.co_name == "<genexpr>":
            consumer = next((each for each in reversed(self.stack) if each is not NULL), None)
            callee = replace(callee, until=True if consumer is any else False if consumer is all else None)
        if callee is super and not arguments:
            cell = self._closure.cells[self._closure.source.co_freevars.index("__class__")]
            self.stack.append(Super(cell.cell_contents, self._receiver))
        else:
            self.stack.append(self._invoke(callee, arguments[:count], dict(zip(names, arguments[count:], strict=True))))

    def _call_function_ex(self, instruction: Instruction) -> None:
        """Python 3.14 always leaves a place for keywords."""
        callee, arguments = (each for each in self.pop(1 - instruction.effect) if each is not NULL)
        self.stack.append(self._invoke(callee, items(self.code, arguments), {}))

    def _raise_varargs(self, instruction: Instruction) -> None:
        (raised,) = self.pop(instruction.number)
        if isinstance(raised, type):
            self.code.fail(raised)
        self.code.fail(type(raised), *raised.args)
