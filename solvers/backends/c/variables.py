"""Python's variables. Most become a new constant at each assignment; one whose paths merge becomes a C variable."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from twinloop.solvers.backends.c.arrays import is_local, may_overlap
from twinloop.solvers.backends.c.library import Library
from twinloop.solvers.backends.c.records import COPIED, Layout, Record, Stored, holds_arrays, is_fixed
from twinloop.solvers.backends.c.sources import Source, read_names
from twinloop.solvers.backends.c.values import ATOM, Array, Number, Refusal, is_known, like

UNSETTLED: Any = object()
"""The value of a name that depends on the path taken."""
RESULT = "the result"


class Retry(Exception):
    """Something was learnt that changes the statements so far."""


@dataclass
class Scope:
    """The names of a function, a lambda or a comprehension."""

    source: Source
    parent: "Scope | None" = None
    bindings: dict[str, Any] = field(default_factory=dict)


@dataclass
class Knowledge:
    """What one attempt to translate a function leaves for the next."""

    variables: dict[str, str] = field(default_factory=dict)
    """The C variable of each name whose paths merge."""
    layouts: dict[str, Layout] = field(default_factory=dict)
    """Of those variables, and of the result."""


class Variables(Library):
    """A C variable holds its own copy of an array. Code that could tell it from Python's reference is refused."""

    scope: Scope
    knowledge: Knowledge
    holders: dict[str, set[str]]
    """The names that refer to each root."""
    passes: list[tuple[str, set[str]]]
    """For each enclosing loop, a placeholder made at its start, and the roots written in it so far."""
    originals: dict[str, frozenset[str]]
    """For storage that holds a copy in place of a reference, the roots that it was copied from."""
    iterated: frozenset[str] = frozenset()
    """Those copies that an enclosing loop runs over."""
    unfinished_from: int
    """The first line that may still run."""

    def read(self, name: str) -> Any:
        """The value of a name."""
        scope: Scope | None = self.scope
        while scope and name not in scope.bindings:
            scope = scope.parent
        if not scope:
            return self.scope.source.outer(name)
        if scope.bindings[name] is not UNSETTLED:
            return scope.bindings[name]
        if name not in self.knowledge.variables:
            self.knowledge.variables[name] = self.unit.local(name)
            raise Retry
        if name not in self.knowledge.layouts:
            raise Refusal(f"{name} may be read before it is assigned. Give it a value before the loop or the branch")
        return self.value_at(self.knowledge.layouts[name], self.knowledge.variables[name])

    def learn(self, name: str, layout: Layout) -> Layout:
        """Widen a variable's layout to hold another, and start again if that changes it."""
        known = self.knowledge.layouts.get(name)
        try:
            self.knowledge.layouts[name] = joined = layout if known is None else self.joined(known, layout)
        except Refusal as error:
            raise type(error)(str(error).replace("a value", name, 1)) from None
        if known is not None and joined != known:
            raise Retry
        return joined

    def bind(self, name: str, value: Any) -> None:
        """Assign to a name."""
        variable = None if self.scope.parent else self.knowledge.variables.get(name)
        if variable is None:
            value = self._named(name, value)
        else:
            layout = self.loosened(self.layout(value))
            layout = self.learn(name, layout._replace(read_only="") if isinstance(layout, Stored) else layout)
            self.fill(layout, variable, value)
            self.note_copy(variable, value)
            value = self.value_at(layout, variable)
        self.scope.bindings[name] = value
        for array in arrays_in(value):
            for root in array.roots:
                self.holders.setdefault(root, set()).add(name)

    def is_own(self, array: Array) -> bool:
        return bool(array.formula) or (super().is_own(array) and not array.roots & self.holders.keys())

    def note_copy(self, root: str, value: Any) -> None:
        """Some storage now holds a copy of a value's arrays, where Python would refer to them."""
        originals = {each for array in arrays_in(value) if not self.is_own(array) for each in array.roots} - {root}
        originals |= {each for original in originals for each in self.originals.get(original, ())}
        if originals or any(array.in_flash for array in arrays_in(value)):
            self.originals[root] = self.originals.get(root, frozenset()) | originals
        for start, written in self.passes:  # The next pass will write them again.
            older = frozenset(each for each in originals if not is_local(each) or _number(each) < _number(start))
            outlives = root in self.knowledge.variables.values()
            if outlives and (root in written or may_overlap(older, frozenset(written))) and originals:
                raise Refusal(COPIED)

    def note_write(self, roots: frozenset[str]) -> None:
        super().note_write(roots)
        for _, written in self.passes:
            written |= roots
        for root, originals in self.originals.items():
            uses = read_names(self.scope.source.node) if may_overlap(roots, originals) else []
            is_read = any(x.id in self.holders.get(root, ()) and x.lineno >= self.unfinished_from for x in uses)
            if root in roots or is_read or (root in self.iterated and may_overlap(roots, originals)):
                raise Refusal(COPIED)

    def _named(self, name: str, value: Any) -> Any:
        if is_fixed(value):
            return value
        if isinstance(value, Number):
            is_variable = value.stable and value.binding == ATOM and value.code.startswith(f"{name}$")
            return value if is_variable else self.declare(name, value)
        if isinstance(value, Array):
            return self._named_array(name, value)
        layout = self.layout(value) if not arrays_in(value) else None
        if not isinstance(layout, Record) or holds_arrays(layout):
            return like(value, [self._named(name, each) for each in value])
        if self.whole(value, layout) and self.pinned_already(value):
            return value
        variable = self.unit.local(name)
        self.emit(f"const {self.type_name(layout)} {variable} = {self.packed(value, layout, nested=True)};", variable)
        return self.value_at(layout, variable, stable=True)

    def pinned_already(self, value: Any) -> bool:
        """Whether no later statement can change a value."""
        if isinstance(value, tuple):
            return all(map(self.pinned_already, value))
        return value.stable if isinstance(value, Number) else not isinstance(value, Array)

    def _named_array(self, name: str, array: Array) -> Array:
        if array.formula:
            return self.copy(array, name)
        if array.roots & set(self.knowledge.variables.values()):  # That storage is reused at the next assignment.
            copy = self.copy(array, name)
            self.note_copy(copy.base, array)
            return copy
        if is_known(array.offset):
            return array
        pointer, (root,) = self.unit.local(name), array.roots or {""}
        qualifier = f"const {self.unit.flash}" if array.in_flash else f"`{root}`"
        self.emit(f"{qualifier}{array.type.c} *{pointer} = {self.pointer(array)};", pointer)
        return dataclasses.replace(array, base=pointer, offset=0, data=None)

    def unsettle(self, names: set[str]) -> None:
        """From here on, these names have values that depend on the path."""
        self.scope.bindings.update(dict.fromkeys(names, UNSETTLED))


def arrays_in(value: Any) -> list[Array]:
    """The arrays in a value."""
    if isinstance(value, tuple):
        return [array for each in value for array in arrays_in(each)]
    return [value] if isinstance(value, Array) else []


def _number(placeholder: str) -> int:
    return int(placeholder.rpartition("$")[2])
