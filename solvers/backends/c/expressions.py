"""Python's expressions, in Python's order of evaluation."""

import ast
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from twinloop.solvers.backends.c.arithmetic import OPERATORS
from twinloop.solvers.backends.c.arrays import IndexKeys
from twinloop.solvers.backends.c.body import Line
from twinloop.solvers.backends.c.sources import Definition
from twinloop.solvers.backends.c.values import (
    Array,
    NeedsConstant,
    Number,
    Owner,
    Refusal,
    Type,
    described,
    is_known,
    is_number,
    plain,
)
from twinloop.solvers.backends.c.variables import Scope, Variables

MOST_UNROLLED = 256
_NODES = "Add Sub Mult Div FloorDiv Mod Pow BitAnd BitOr BitXor LShift RShift Lt LtE Gt GtE Eq NotEq MatMult"
SYMBOLS = {getattr(ast, name): symbol for name, symbol in zip(_NODES.split(), OPERATORS, strict=True)}
_METHODS = "sum prod min max mean std var any all dot copy ravel transpose argmin argmax cumsum clip round trace"


class Closure:
    """A lambda or an inner function, with the names that it sees."""

    def __init__(self, node: Definition, scope: Scope) -> None:
        self.node, self.scope = node, scope


class Builtin:
    """A callable that acts on the translator's values."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


class Items(NamedTuple):
    """What a loop runs over: how many items there are, and each by its number."""

    length: Any
    item: Callable[[Any], Any]


class Iterated:
    """The result of range, enumerate, zip or reversed."""

    def __init__(self, items: Items, limits: tuple[Any, Any, int] | None = None) -> None:
        self.items, self.limits = items, limits


class Expressions(Variables):
    """`value` translates one. Whatever needs a statement is emitted before the statement that uses it."""

    hint = ""
    """The name that the value being translated is about to get."""
    site: ast.expr | None = None

    def value(self, node: ast.expr) -> Any:
        """The value of an expression."""
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        if method is None:
            raise Refusal(f"{ast.unparse(node):.60} is a kind of expression that C lacks")
        return method(node)

    def values(self, nodes: Iterable[ast.expr | None]) -> list[Any]:
        """Several values from left to right. Each is read before a later one's call can change it."""
        found: list[Any] = []
        for node in nodes:
            effects = self.effects
            with self.captured() as lines:
                if isinstance(node, ast.Starred):
                    fresh = self.unpacked(self.value(node.value))
                else:
                    fresh = [None if node is None else self.value(node)]
            found = [self.pinned(each) for each in found] if self.effects != effects else found
            self.lines += lines
            found += fresh
        return found

    def items(self, value: Any) -> Items:
        """What iterating over a value gives."""
        if isinstance(value, Iterated):
            return value.items
        if isinstance(value, tuple | str | range | dict):
            values = self.pinned(tuple(map(plain, value)))
            return Items(len(values), functools.partial(self.item, values))
        array = self._named("items", self.array(value))
        if not array.shape:
            raise Refusal("a number cannot be iterated over")
        return Items(array.shape[0], lambda k: self._scalar(self.row(array, k)))

    def unpacked(self, value: Any) -> list[Any]:
        """Each item of a value."""
        if isinstance(value, tuple):
            return list(map(plain, value))
        length, item = self.items(value)
        if not is_known(length) or length > MOST_UNROLLED:
            raise NeedsConstant(
                f"this needs a length that is known at export and at most {MOST_UNROLLED}. Write a loop"
            )
        return [item(k) for k in range(length)]

    def condition(self, node: ast.expr) -> Any:
        """The truth of an expression."""
        if not isinstance(node, ast.BoolOp):
            value, self.site = self.value(node), node
            return self.truth(value)
        return self._all_or_any(
            isinstance(node.op, ast.And), [functools.partial(self.condition, x) for x in node.values]
        )

    def _all_or_any(self, needs_all: bool, tests: Sequence[Callable[[], Any]]) -> Any:
        result = tests[0]()
        for test in tests[1:]:
            if is_known(result) and bool(result) != needs_all:
                break
            with self.captured() as lines:
                other = test()
            if lines and not is_known(result):
                variable = Number(self.unit.local("holds"), Type.BOOL)
                self.emit(f"bool {variable.code} = {result.code};")
                self.emit(f"if ({'' if needs_all else '!'}{variable.code}) {{")
                self.lines += [*lines, Line(f"{variable.code} = {self.code(other)};"), Line("}")]
                result = dataclasses.replace(variable, stable=True)
            else:
                self.lines += lines
                result = self.logical("&&" if needs_all else "||", result, other)
        return result

    def choose(self, test: Any, first: Callable[[], Any], second: Callable[[], Any]) -> Any:
        """One of two values, of which only the chosen one is evaluated."""
        if is_known(test):
            return first() if test else second()
        with self.captured() as before_a:
            a = first()
        with self.captured() as before_b:
            b = second()
        if not before_a and not before_b and is_number(a) and is_number(b):
            return self.select(test, a, b)
        layout = self.joined(self.loosened(self.layout(a)), self.loosened(self.layout(b)))
        variable = self.unit.local("chosen")
        if self.type_name(layout) != "void":
            self.emit(f"{self.type_name(layout)} {variable};", variable)
        for head, lines, value in ((f"if ({test.code}) {{", before_a, a), ("} else {", before_b, b)):
            self.lines += [Line(head), *lines]
            self.fill(layout, variable, value)
        self.emit("}")
        self.note_copy(variable, (a, b))
        return self.value_at(layout, variable, stable=True)

    def binary(self, symbol: str, a: Any, b: Any) -> Any:
        """An operator on any values."""
        if all(is_number(each) for each in (a, b)) or any(isinstance(each, Array | np.ndarray) for each in (a, b)):
            return self.operate(symbol, a, b)
        if symbol in ("+", "*") and all(isinstance(each, tuple | int) for each in (a, b)):
            return OPERATORS[symbol](a, b)
        if not is_known((a, b)):
            raise NeedsConstant(f"{described(a)} {symbol} {described(b)} has no form in C. Use np.array for vectors")
        try:
            return plain(OPERATORS[symbol](a, b))
        except TypeError as error:
            raise Refusal(str(error)) from None

    def attribute(self, owner: Any, name: str) -> Any:
        """`owner.name`."""
        if isinstance(owner, Owner):
            return owner.get(self, name)
        if isinstance(owner, Array) or (isinstance(owner, np.ndarray) and callable(getattr(owner, name, None))):
            return self._array_attribute(self.array(owner), name)
        if isinstance(owner, Number) or not hasattr(owner, name):
            advice = " Use an array of fixed size." if isinstance(owner, tuple) else ""
            raise Refusal(f"{described(owner)} has no attribute {name!r} in C.{advice}"[:-1])
        return plain(getattr(owner, name), name)

    def _array_attribute(self, array: Array, name: str) -> Any:
        if name in _METHODS.split():
            return functools.partial(getattr(np, name), array)
        known: dict[str, Callable[[], Any]] = {
            "shape": lambda: array.shape,
            "ndim": lambda: len(array.shape),
            "size": lambda: functools.reduce(functools.partial(self.apply, "*"), array.shape, 1),
            "dtype": lambda: np.dtype(float if array.type.is_real else bool if array.type is Type.BOOL else int),
            "T": lambda: self.transpose(array),
            "fill": lambda: Builtin(lambda value: self.store(array, value)),
            "astype": lambda: Builtin(lambda dtype: self.convert(array, dtype)),
            "flatten": lambda: Builtin(lambda: self.call(np.array, self.reshape(array, -1))),
            "reshape": lambda: Builtin(lambda *shape: self.reshape(array, shape[0] if len(shape) == 1 else shape)),
        }
        if name not in known:
            raise Refusal(f"an array's .{name} is not exported. Write it as a loop")
        return known[name]()

    def _scalar(self, array: Array) -> Any:
        return array if array.shape else self.at(array, ())

    def indexed(self, owner: Any, key: Any, name: str = "values") -> Any:
        """`owner[key]`."""
        if owner is np.r_:
            return self.call(np.concatenate, tuple(key) if isinstance(key, IndexKeys) else (key,))
        if isinstance(owner, tuple):
            return plain(self.item(owner, key))
        if isinstance(owner, Array | np.ndarray):
            return self._scalar(self.subscript(self.array(owner, name), key))
        if not is_known((owner, key)):
            raise NeedsConstant(f"{described(owner)} cannot be indexed in C")
        try:
            return plain(owner[key])
        except (LookupError, TypeError) as error:
            raise Refusal(f"{key!r} is no index of {described(owner)}: {error}") from None

    def owner_and_key(self, node: ast.Subscript) -> tuple[Any, Any]:
        """Both parts of a subscript."""
        owner, key = self.values([node.value, node.slice])
        return owner, IndexKeys(key) if isinstance(node.slice, ast.Tuple) else key

    @contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        """Translate with other names."""
        outer, site, self.scope, self.site = self.scope, self.site, scope, None
        try:
            yield
        finally:
            self.scope, self.site = outer, site

    def assign(self, target: ast.expr, value: Any) -> None:
        """Assign to a name, a field, an element or several of them."""
        raise NotImplementedError

    def _constant(self, node: ast.Constant) -> Any:
        return node.value

    def _name(self, node: ast.Name) -> Any:
        return self.read(node.id)

    def _attribute(self, node: ast.Attribute) -> Any:
        return self.attribute(self.value(node.value), node.attr)

    def _subscript(self, node: ast.Subscript) -> Any:
        return self.indexed(*self.owner_and_key(node), getattr(node.value, "id", "values"))

    def _slice(self, node: ast.Slice) -> Any:
        return slice(*self.values([node.lower, node.upper, node.step]))

    def _tuple(self, node: ast.Tuple | ast.List) -> Any:
        return tuple(self.values(node.elts))

    _list = _tuple

    def _lambda(self, node: ast.Lambda) -> Any:
        return Closure(node, self.scope)

    def _binop(self, node: ast.BinOp) -> Any:
        a, b = self.values([node.left, node.right])
        return self.binary(SYMBOLS[type(node.op)], a, b)

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.negation(self.condition(node.operand))
        value = self.value(node.operand)
        if isinstance(node.op, ast.Invert):
            is_logical = self.array_type(value) is Type.BOOL
            return self.map(self.negation if is_logical else lambda x: self.apply("^", x, -1), value)
        return self.map(self.negative, value) if isinstance(node.op, ast.USub) else value

    def _boolop(self, node: ast.BoolOp) -> Any:
        first = self.value(node.values[0])
        rest = ast.copy_location(ast.BoolOp(node.op, node.values[1:]), node) if len(node.values) > 2 else node.values[1]
        needs_all = isinstance(node.op, ast.And)
        if not is_known(first) and self.type_of(first) is Type.BOOL:
            with self.captured():
                other = self.value(rest)
            if is_number(other) and self.type_of(other) is Type.BOOL:
                return self._all_or_any(needs_all, [lambda: first, lambda: self.condition(rest)])
        first = self.pinned(self.shared(first))
        choices = [lambda: self.value(rest), lambda: first]
        return self.choose(self.truth(first), *(choices if needs_all else choices[::-1]))

    def _compare(self, node: ast.Compare) -> Any:
        operands = self.values([node.left, node.comparators[0]])

        def link(k: int) -> Any:
            if k:
                operands.append(self.value(node.comparators[k]))
            if k + 1 < len(node.ops) and isinstance(node.comparators[k], ast.Call) and not k:
                operands[-1] = self.shared(operands[-1])
            self.site = node
            return self._related(node.ops[k], *operands[-2:])

        return self._all_or_any(True, [functools.partial(link, k) for k in range(len(node.ops))])

    def _related(self, relation: ast.cmpop, a: Any, b: Any) -> Any:
        if isinstance(relation, ast.Is | ast.IsNot):
            if not (is_known((a, b)) or a is None or b is None):
                raise Refusal("`is` compares only with None in C. Use ==")
            return (a is b) == isinstance(relation, ast.Is)
        if isinstance(relation, ast.In | ast.NotIn):
            if is_known((a, b)):
                return (a in b) == isinstance(relation, ast.In)
            a = self.shared(a)
            found = functools.reduce(
                functools.partial(self.logical, "||"), (self.apply("==", a, x) for x in self.unpacked(b)), False
            )
            return found if isinstance(relation, ast.In) else self.negation(found)
        return self.binary(SYMBOLS[type(relation)], a, b)

    def _ifexp(self, node: ast.IfExp) -> Any:
        return self.choose(self.condition(node.test), lambda: self.value(node.body), lambda: self.value(node.orelse))

    def _listcomp(self, node: ast.ListComp | ast.GeneratorExp) -> Any:
        def produced(clauses: list[ast.comprehension]) -> Iterator[Any]:
            if not clauses:
                yield self.pinned(self.value(node.elt), "item")
                return
            for each in self.unpacked(self.value(clauses[0].iter)):
                self.assign(clauses[0].target, each)
                tests = [self.condition(test) for test in clauses[0].ifs]
                if not is_known(tuple(tests)):
                    raise NeedsConstant("a comprehension's `if` must be known at export. Write a loop")
                yield from produced(clauses[1:]) if all(tests) else ()

        with self.inside(Scope(self.scope.source, self.scope)):
            return tuple(produced(node.generators))

    _generatorexp = _listcomp

    def _call(self, node: ast.Call) -> Any:
        hint, self.hint = self.hint, ""
        if any(each.arg is None for each in node.keywords):
            raise Refusal("** in a call is not exported. Name each argument")
        function, *found = self.values([node.func, *node.args, *(each.value for each in node.keywords)])
        count = len(found) - len(node.keywords)
        keywords = {str(each.arg): value for each, value in zip(node.keywords, found[count:], strict=True)}
        self.hint, self.site = hint, node
        try:
            return self.call(function, *found[:count], **keywords)
        finally:
            self.hint = ""
