"""Forms: plain functions that take the place of an operation for some types of argument, in twinloop's pipeline alone.

A chooser is called with the numba types of a call's arguments. It returns the form, or None to leave the call to numba.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from numba.core import types

from twinloop.solvers.frontend.primitives import typing_context

F = TypeVar("F", bound=Callable[..., Any])
FORWARDING = "<forwarding>"
"""The module of written functions that are checked as users' code is, because they hand on its operations."""
NUMBER = (types.Number, types.Boolean)
SEQUENCE = (types.BaseTuple, types.List)


class Cast(NamedTuple):
    """A form that is the operation itself, on arguments cast to other types."""

    types: tuple[Any, ...]


class Forms(dict[Any, list[Callable[..., Any]]]):
    """The choosers for each operation."""

    def of(self, *operations: Any) -> Callable[[F], F]:
        """Add a chooser. It is given the operation, and then the types."""

        def add(chooser: F) -> F:
            for operation in operations:
                self.setdefault(operation, []).append(chooser)
            return chooser

        return add

    def choose(self, operation: Any, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """The first form that fits, or None."""
        for chooser in self.get(operation, ()):
            try:
                _parameters(chooser).bind(operation, *arguments, **keywords)
            except TypeError:
                continue
            if (form := chooser(operation, *arguments, **keywords)) is not None:
                return form
        return None


_parameters = functools.cache(inspect.signature)
EXTENSIONS = Forms()
"""For what numba cannot compile."""
CHECKS = Forms()
"""For what numba compiles to something else than Python does. Only users' code gets these."""


def _define(parameters: str, lines: Sequence[str], module: str, names: dict[str, Any]) -> Any:
    names = {**names, "__name__": module}
    exec(compile(f"def form({parameters}):\n    " + "\n    ".join(lines), FORWARDING, "exec"), names)
    return names["form"]


@functools.cache
def written(parameters: str, *lines: str, checked: bool = False, **names: Any) -> Any:
    """A function from its source, which holds only names and numbers. `names` are its globals."""
    return _define(parameters, lines, FORWARDING if checked else __name__, names)


def forwarding(partial: "functools.partial[Any]", count: int, keywords: Sequence[str]) -> Any:
    """A function that does what a partial does with `count` arguments and some keywords."""
    fixed = {f"fixed_{k}": each for k, each in enumerate((*partial.args, *partial.keywords.values()))}
    names, given = list(fixed), [f"given_{k}" for k in range(count)]
    by_name = dict(zip(partial.keywords, names[len(partial.args) :], strict=True)) | {name: name for name in keywords}
    if not all(map(str.isidentifier, by_name)):
        raise TypeError("a keyword is not a name")
    passed = [*names[: len(partial.args)], *given, *(f"{name}={value}" for name, value in by_name.items())]
    call = f"return forwarded_({', '.join(passed)})"
    return _define(", ".join([*given, *keywords]), [call], FORWARDING, {**fixed, "forwarded_": partial.func})


def element_type(*kinds: Any) -> Any:
    """The type of number that an array of all these would hold, or None if they hold anything else."""
    found = []
    for kind in map(types.unliteral, kinds):
        if isinstance(kind, types.BaseTuple):
            kind = element_type(*kind) if len(kind) else types.float64
        elif isinstance(kind, types.List | types.Array | types.RangeType):
            kind = element_type(kind.dtype)
        found.append(kind)
    return typing_context.unify_types(*found) if found and all(isinstance(each, NUMBER) for each in found) else None


def dimensions(kind: Any) -> int:
    """How many dimensions it would have as an array."""
    if isinstance(kind, types.BaseTuple):
        return 1 + max(map(dimensions, kind), default=0)
    return 1 + dimensions(kind.dtype) if isinstance(kind, types.List | types.RangeType) else getattr(kind, "ndim", 0)


def is_array(*kinds: Any) -> bool:
    """Whether all of these are arrays."""
    return all(isinstance(each, types.Array) for each in kinds)


def is_sequence(kind: Any) -> bool:
    """Whether it is a tuple, list or range that NumPy would take as an array of numbers."""
    return isinstance(kind, (*SEQUENCE, types.RangeType)) and element_type(kind) is not None


def uniform(kind: Any, element: Any) -> Any:
    """The type of nested tuples of one type of number that a value can be cast to, or None."""
    if not isinstance(kind, types.BaseTuple):
        return element if isinstance(kind, NUMBER) else None
    items = {uniform(each, element) for each in kind}
    return types.UniTuple(items.pop(), len(kind)) if len(items) == 1 and None not in items else None
