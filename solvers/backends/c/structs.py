"""`Struct`: a block in C. Its fields are members, and its methods are functions that take a pointer to it."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Collection, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from twinloop.block import TIMING
from twinloop.errors import CompileError, suggest
from twinloop.fields import Kind
from twinloop.fingerprint import is_stock
from twinloop.graph import Node
from twinloop.protocol import METHODS
from twinloop.solvers.backends.c import names
from twinloop.solvers.backends.c.functions import Context, Function, Translator
from twinloop.solvers.backends.c.records import Fixed
from twinloop.solvers.backends.c.sources import source_of
from twinloop.solvers.backends.c.unit import Unit
from twinloop.solvers.backends.c.values import (
    Array,
    Number,
    Owner,
    Refusal,
    Type,
    is_known,
    is_number,
    is_sequence,
    plain,
    strides_of,
)
from twinloop.solvers.schedule.block_interfaces import options_of
from twinloop.solvers.schedule.layout import UNSTORED

_NEVER_WRITTEN = (Kind.PARAM, Kind.INPUT, Kind.RANDOM)


class Setup(NamedTuple):
    """What is settled about a node before it is translated."""

    values: Mapping[str, np.ndarray]
    """Each field before `start`, with the node's width first."""
    tunable: frozenset[str]
    """The parameters that stay in RAM."""
    copies: Mapping[str, str]
    """The outputs that are only another name for a state."""
    ring_rows: int
    initial: Mapping[str, np.ndarray]
    """What the caller sets after `start`."""
    settled: Mapping[str, Any]
    """The scalar memory that is the same in every element after `start`, and that the caller does not set."""


def constants_of(node: Node, setup: Setup) -> dict[str, Any]:
    """The fields whose values go into the code."""
    fed = {*node.sources, *node.driven}
    found = options_of(node) | {name: getattr(node.block, name) for name in TIMING}
    found |= {name: np.asarray(getattr(node.block, name), node.fields[name].dtype) for name in node.names(Kind.TABLE)}

    def freeze(name: str) -> None:
        values = setup.values[name].reshape(math.prod(node.width), *node.shapes[name])
        if all(np.array_equal(each, values[0], equal_nan=True) for each in values[1:]):
            found[name] = values[0]

    for name in node.names(Kind.PARAM, Kind.INPUT):
        if name not in (*fed, *found, *setup.tunable):
            freeze(name)
    for name in node.names(Kind.DERIVED) if found.keys() >= set(node.names(Kind.PARAM, Kind.RANDOM)) else ():
        freeze(name)
    return found


def identity_of(node: Node, setup: Setup) -> Hashable:
    """What nodes must have in common to share a struct and its functions."""
    constants = tuple(
        (name, (each.shape, each.tobytes()) if isinstance(each, np.ndarray | np.generic) else Fixed(each))
        for name, each in constants_of(node, setup).items()
    )
    fields = tuple((name, node.fields[name].dtype, shape, node.units.get(name)) for name, shape in node.shapes.items())
    return (
        id(type(node.block)),
        constants,
        fields,
        setup.ring_rows,
        tuple(setup.copies),
        setup.tunable,
        repr(setup.settled),
    )


class Struct(Owner):
    """Translates a block's methods. Every float in it has the type `real`."""

    def __init__(
        self,
        unit: Unit,
        node: Node,
        setup: Setup,
        real: Type,
        name: str,
        unchanging: Collection[str],
        counts: Collection[str],
    ) -> None:
        self.unit, self.node, self.setup, self.real = unit, node, setup, real
        self.constants = constants_of(node, setup) | {name: setup.settled[name] for name in unchanging}
        self.unchanging = set(setup.settled)
        """The memory to which no method has yet been seen to give another value."""
        self.counts, self.counts_seen = counts, set(counts)
        """The integers that a stock block keeps for itself and that grow without end: as given, and as found."""
        self.stored = [
            key for key, each in node.fields.items() if each.kind not in UNSTORED and key not in self.constants
        ]
        self.members = names.distinct(self.stored)
        self.members |= {output: self.members[state] for output, state in setup.copies.items()}
        self.type_name, self.rates_name = f"{unit.prefix}_{name}_block_t", f"{unit.prefix}_{name}_rates_t"
        self.trusted = is_stock(type(node.block))
        pointers = ("self", self.type_name), ("rates", self.rates_name)
        self.context = Context(name, real, not self.trusted, pointers)
        self.functions: dict[str, Function] = {}
        self._rates, self._method = _Rates(self), ""

    def function(self, method: str) -> Function:
        """One of the block's methods. Its parameters are named as in the protocol."""
        if method not in self.functions:
            self._method, block = method, self.node.block
            given = {"t": self.real, "node": Fixed(0) if block.sampled else Type.INT, "rate": Fixed(self._rates)}
            try:
                source = source_of(getattr(type(block), method))
                own = [each.arg for each in (*source.node.args.posonlyargs, *source.node.args.args)]
                known = "self", *METHODS[method].arguments
                if len(own) != len(known):
                    raise Refusal(f"it must take just ({', '.join(known)}), with no decorator in between")
                layouts = dict(zip(own, (Fixed(self), *(given[each] for each in known[1:])), strict=True))
                made = Translator(self.unit, self.context, source).translated(source, layouts)
            except Refusal as error:
                where = f"\n  {error.where}" if error.where else ""
                raise CompileError(
                    f"Cannot export {self.node.name} ({type(block).__name__}.{method}) to C: {error}.{where}"
                ) from None
            renamed = dict(zip(own, known, strict=True))
            parameters = tuple(renamed[each.split()[-1]] if " " in each else each for each in made.parameters)
            self.functions[method] = made._replace(parameters=parameters)
        return self.functions[method]

    def type_of(self, name: str) -> Type:
        """The type of a field's elements. A count that may grow without end has 64 bits."""
        field = self.node.fields[name]
        if field.dtype.kind in "fb" or field.dtype == np.uint64:
            return {"f": self.real, "b": Type.BOOL, "u": Type.BITS}[field.dtype.kind]
        low, high = self._bounds(name)
        if self.trusted and self.node.shapes[name] and -Type.BYTE.limit <= low <= high <= Type.BYTE.limit:
            return Type.BYTE
        if self.trusted and field.kind is Kind.MEMORY and not (field.limits or field.warning):
            return Type.LONG if name in self.counts else Type.INT
        is_index = self.trusted and field.kind is Kind.WORKSPACE and bool(self.node.shapes[name])
        return Type.INT if is_index or (-Type.INT.limit <= low and high <= Type.INT.limit) else Type.LONG

    def _bounds(self, name: str) -> tuple[float, float]:
        field = self.node.fields[name]
        low, high = field.limits(self.node.block) if field.limits and self.trusted else field.bounds
        return low, math.inf if high is None else high

    def shape_of(self, name: str) -> tuple[int, ...]:
        """The shape of a field of one element of the block."""
        rows = (self.setup.ring_rows,) if self.node.fields[name].kind is Kind.RING else ()
        return (*rows, *self.node.shapes[name])

    def field(self, name: str, owner: str = "self->") -> Array:
        """A stored field, as an array even if it is a scalar."""
        code, shape = owner + self.members[name], self.shape_of(name)
        return Array(shape, self.type_of(name), frozenset({code}), code if shape else f"&{code}", 0, strides_of(shape))

    def _array(self, name: str) -> Array:
        field = self.node.fields[name]
        if name in self.constants:
            doc = f"{self.node.name}.{name}{self.description(name)}"
            return self.unit.table(f"{self.context.name}_{name}", np.asarray(self.constants[name]), self.real, doc)
        why = f"the {field.kind.value} {name!r} cannot be written" if field.kind in _NEVER_WRITTEN else ""
        return dataclasses.replace(self.field(name), read_only=why)

    def get(self, code: Any, name: str) -> Any:
        field = self.node.fields.get(name)
        if self._method == "start":
            self.unchanging.discard(name)
        if field and field.kind in (Kind.INPUTS, Kind.OUTPUTS):
            ports = self.node.block.member_ports[name]
            return tuple(code.reshape(self._array(each), -1) if field.flat else self.get(code, each) for each in ports)
        if name in self.constants and not (field and self.node.shapes.get(name)):
            return plain(self.constants[name], name)
        if not field:
            return self._inherited(code, name, type(self.node.block).__mro__)
        array = self._array(name)
        if array.shape:
            return array
        low, high = self._bounds(name)
        span = (low, min(high, array.type.limit)) if field.kind is Kind.MEMORY and low > -math.inf else None
        return Number(
            array.base[1:], array.type, stable=bool(array.read_only), span=span if not array.type.is_real else None
        )

    def _inherited(self, code: Any, name: str, classes: tuple[type, ...]) -> Any:
        owner = next((each for each in classes if name in vars(each)), None)
        if owner is None:
            raise Refusal(f"there is no field {name!r}. {suggest(name, self.node.fields)}".rstrip("."))
        found = vars(owner)[name]
        if isinstance(found, property):
            return code.call(found.fget, self)
        return (
            functools.partial(found, self)
            if inspect.isfunction(found)
            else plain(getattr(type(self.node.block), name), name)
        )

    def after(self, base: type) -> Owner:
        classes = type(self.node.block).__mro__
        return _Super(self, classes[classes.index(base) + 1 :])

    def set(self, code: Any, name: str, value: Any) -> None:
        field = self.node.fields.get(name)
        if field and field.kind is Kind.OUTPUTS:
            ports, values = self.node.block.member_ports[name], code.pinned(tuple(code.unpacked(value)))
            if len(ports) != len(values):
                raise Refusal(f"{name} has {len(ports)} ports, but is given {len(values)} values")
            for port, each in zip(ports, values, strict=True):
                self.set(code, port, each)
        elif not field or field.kind not in (*METHODS[self._method].writes, Kind.WORKSPACE):
            raise Refusal(f"{self._method}() cannot write {name!r}")
        elif name not in self.setup.copies and name not in self.constants:
            if name in self.unchanging and not (
                is_known(value) and is_number(value) and value == self.setup.settled[name]
            ):
                self.unchanging.remove(name)
            if self.type_of(name) < Type.FLOAT and not is_sequence(value) and code.type_of(value).is_real:
                raise Refusal(f"{name!r} holds {field.dtype}, and a float would be cut")
            if isinstance(value, Number) and self.type_of(name) is Type.INT:
                grows = value.type is Type.LONG or f"self->{self.members[name]} +" in value.code
                self.counts_seen |= {name} if grows else set()
            code.store(self.field(name), value)

    def description(self, name: str) -> str:
        """A field's unit and meaning."""
        unit, doc = self.node.units.get(name, ""), self.node.fields[name].doc
        return (f" [{unit}]" if unit not in ("", "1") else "") + (f": {doc}" if doc else "")

    @functools.cached_property
    def used(self) -> list[str]:
        """The fields that its functions touch, and its outputs and states. Ask once they are all translated."""
        found = self.unit.members_used(each.symbol for each in self.functions.values())
        kept = self.node.names(Kind.OUTPUT, Kind.STATE)
        return [
            name
            for name in self.stored
            if (self.members[name] in found or name in kept) and name not in self.setup.copies
        ]

    def declaration(self, title: str) -> Iterator[str]:
        """The struct, with the block's equations and each field's unit."""
        yield from names.long_comment(
            f"{title}\n\n{inspect.getdoc(type(self.node.block)) if type(self.node.block).__doc__ else ''}"
        )
        yield "typedef struct {"
        # Scalars come first, where the shortest instructions reach them.
        for name in sorted(self.used, key=lambda each: bool(self.shape_of(each))):
            shape = self.shape_of(name)
            note = self.node.fields[name].kind.value + (f" {shape}" if len(shape) > 1 else "") + self.description(name)
            yield f"    {self.member(name)} {names.comment(note)}"
        yield from () if self.used else ["    char empty;"]
        yield f"}} {self.type_name};"

    def member(self, name: str) -> str:
        """A field's declaration."""
        size = f"[{max(math.prod(self.shape_of(name)), 1)}]" if self.shape_of(name) else ""
        return f"{self.type_of(name).c} {self.members[name]}{size};"


class _Rates(Owner):
    def __init__(self, struct: Struct) -> None:
        self._struct = struct

    def _field(self, name: str) -> Array:
        if name not in self._struct.node.names(Kind.STATE):
            raise Refusal(f"rate has only the states, and {name!r} is not one")
        return self._struct.field(name, "rates->")

    def get(self, code: Any, name: str) -> Any:
        array = self._field(name)
        return array if array.shape else code.at(array, ())

    def set(self, code: Any, name: str, value: Any) -> None:
        code.store(self._field(name), value)


class _Super(Owner):
    def __init__(self, struct: Struct, classes: tuple[type, ...]) -> None:
        self._struct, self._classes = struct, classes

    def get(self, code: Any, name: str) -> Any:
        return self._struct._inherited(code, name, self._classes)
