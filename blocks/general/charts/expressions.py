"""Translates a chart's expressions into instructions, and checks their units on the way."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from twinloop import units
from twinloop.blocks.general.charts import operations as op
from twinloop.blocks.general.charts.syntax import RELATIONS, Action, Tree
from twinloop.errors import ModelError, listing, suggest
from twinloop.unit_arithmetic import Amount, multiplied

_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_PLAIN_FUNCTIONS = {"exp": op.EXP, "log": op.LOG, "sin": op.SIN, "cos": op.COS}
_ARITIES = dict.fromkeys(("abs", "sqrt", "floor", *_PLAIN_FUNCTIONS), 1) | {"min": 2, "max": 2, "mod": 2, "time": 0}


class Value(NamedTuple):
    """A number, or the cell that holds a result."""

    unit: str
    cell: int | None = None
    number: float = 0.0
    unstated: frozenset[str] = frozenset()
    """The inputs without a unit that would have whichever unit this value is given."""
    moves: bool = False
    """Whether it may change between transitions."""
    differs: bool = False
    """Whether it may be a difference of temperatures, though its unit does not say so."""
    shifted: bool = False
    """Whether it was moved from degC or degF to K, so that a plain number beside it would be ambiguous."""
    doubled: bool = False
    """Whether it is a sum of temperatures in degC or degF, which makes sense only on the way to their mean."""


class Adopted(Exception):
    """Inputs without a unit have met one. Translation starts again with these."""

    def __init__(self, found: Mapping[str, str]) -> None:
        self.found = found


class Translator:
    """Appends instructions (operation, result, a, b) to `code`. An operand −1 − k stands for `numbers[k]`."""

    def __init__(
        self,
        variables: Mapping[str, str],
        inputs: Mapping[str, str],
        span_of: Callable[[str], range],
        *,
        wired: bool,
    ) -> None:
        """Both mappings give units. Until the chart is `wired`, an input without a unit may still get any."""
        self.code: list[tuple[int, int, int, int]] = []
        self.numbers: dict[float, int] = {0.0: 0}
        self._variables, self._span_of, self._wired = list(variables), span_of, wired
        self._open = {name for name, unit in inputs.items() if not unit and not wired}
        self._names = {"elapsed": Value("s", op.ELAPSED, moves=True)}
        for cell, (name, unit) in enumerate({**variables, **inputs}.items(), op.FIRST_VARIABLE):
            unstated = frozenset([name] if name in inputs and not unit else [])
            self._names[name] = Value(unit, cell, unstated=unstated, moves=name in inputs)
        self.cells = self._first_result = self._next = op.FIRST_VARIABLE + len(variables) + len(inputs)
        self._is_checked = True

    def condition(self, tree: Tree) -> int:
        """Returns the operand that then holds its shortfall."""
        self._begin(tree)
        return self._operand(self._shortfall(tree, negated=False))

    def action(self, action: Action) -> None:
        """An assignment."""
        name = action.variable
        if name not in self._variables:
            hint = suggest(name, self._variables) if self._variables else "The option is variables."
            raise ModelError(f"it sets {name!r}, which is not a variable. List it like '{name} = 0'. {hint}")
        self._begin(action.value)
        variable, value = self._names[name], self._result(action.value)
        if value.unit not in ("", "1") and not variable.unit and self._is_checked:
            raise ModelError(f"{name} has no unit, and is set to a value in {value.unit}. Declare it with that unit")
        assert variable.cell is not None
        value = self._in_unit(value, variable) if value.unit or value.unstated else value
        self.code.append((op.COPY, variable.cell, self._operand(value), -1))

    def _begin(self, tree: Tree) -> None:
        self._next = self._first_result
        self._is_checked = not any(each.kind == "name" and each.text in self._open for each in tree.walk())

    def _operand(self, value: Value) -> int:
        return -1 - self.numbers.setdefault(value.number, len(self.numbers)) if value.cell is None else value.cell

    def _emit(self, operation: int, a: Value, b: Value | float = 0.0, unit: str = "") -> Value:
        b = b if isinstance(b, Value) else Value("", number=b)
        self.code.append((operation, self._next, self._operand(a), self._operand(b)))
        self._next += 1
        self.cells = max(self.cells, self._next)
        return Value(unit, self._next - 1, moves=a.moves or b.moves, shifted=a.shifted or b.shifted)

    def _shortfall(self, tree: Tree, *, negated: bool) -> Value:
        if tree.kind == "not":
            return self._shortfall(tree.parts[0], negated=not negated)
        if tree.kind in ("and", "or"):
            a, b = (self._shortfall(part, negated=negated) for part in tree.parts)
            return self._emit(op.BOTH if (tree.kind == "and") != negated else op.EITHER, a, b)
        if tree.kind in RELATIONS:
            relation, (a, b) = tree.kind, self._alike(*map(self._result, tree.parts))
        else:
            relation, a, b = ">", self._value(tree), Value("")
        if relation in ("==", "!=") and (a.moves or b.moves) and a.unit not in ("", "1"):
            raise ModelError(f"a signal in {a.unit} would pass {relation} unnoticed between two instants. Use >= or <=")
        relation = _OPPOSITES[relation] if negated else relation
        if relation in ("==", "!="):
            a, b, relation = self._emit(op.DISTANCE, a, b), Value(""), "<=" if relation == "==" else ">"
        greater, less = (a, b) if ">" in relation else (b, a)
        return self._emit(op.SHORT_OF, greater, less) if "=" in relation else self._emit(op.SUBTRACT, less, greater)

    def _result(self, tree: Tree) -> Value:
        if (value := self._value(tree)).doubled:
            raise ModelError("it adds two temperatures. Give the one that is a difference in K")
        return value

    def _value(self, tree: Tree) -> Value:
        kind = tree.kind
        if kind == "number":
            if tree.text:
                units.base_powers(tree.text)
            return Value(tree.text, number=tree.number)
        if kind == "name":
            return self._names[tree.text]
        if kind == "state":
            span = self._span_of(tree.text)
            return self._emit(op.WITHIN, self._emit(op.SUBTRACT, Value("", op.PRESENT), span.start), len(span))
        if kind in ("and", "or", "not", *RELATIONS):
            return self._emit(op.TRUTH, self._shortfall(tree, negated=False))
        values = [self._value(part) for part in tree.parts]
        if kind == "call":
            return self._call(tree.text, values)._replace(doubled=any(each.doubled for each in values))
        if kind == "negative":
            return self._product("*", values[0], Value("", number=-1.0))
        if kind == "power":
            return self._power(*values)
        return self._sum(kind, *values) if kind in "+-" else self._product(kind, *values)

    def _sum(self, sign: str, a: Value, b: Value) -> Value:
        degrees = [each for each in (a, b) if units.has_offset(each.unit)]
        if degrees and not (a.unit and b.unit) and self._is_checked:
            raise ModelError(f"what has no unit may be a temperature or a difference beside {degrees[0].unit}. Add one")
        cancels = sign == "-" and units.has_offset(b.unit)
        doubled = (sign == "+" and len(degrees) == 2) or ((a.doubled or b.doubled) and not cancels)
        differs = a.differs or (sign == "-" and b.cell is not None and not units.is_difference(b.unit))
        a, b = self._alike(self._absolute(a), self._absolute(b))
        stays = units.is_difference(a.unit) and units.is_difference(b.unit)
        unit = units.difference(a.unit) if cancels or stays else str(b.unit if units.is_difference(a.unit) else a.unit)
        total = self._emit(op.ADD if sign == "+" else op.SUBTRACT, a, b, unit)
        return total._replace(unstated=a.unstated | b.unstated, differs=differs, doubled=doubled)

    def _product(self, sign: str, a: Value, b: Value) -> Value:
        a, b = self._absolute(a), self._absolute(b)
        operation = op.MULTIPLY if sign == "*" else op.DIVIDE
        factor, scaled = (a, b) if sign == "*" and not (a.unit or a.unstated) else (b, a)
        if not factor.unit and not (factor.unstated and not scaled.unit):
            product = self._emit(operation, a, b, scaled.unit)
            return product._replace(unstated=scaled.unstated, differs=scaled.differs)
        scale, unit = multiplied(Amount(1.0, a.unit), Amount(1.0, b.unit), 1 if sign == "*" else -1)
        product = self._emit(operation, a, b, unit)
        return product if scale == 1.0 else self._emit(op.MULTIPLY, product, scale, unit)

    def _power(self, base: Value, exponent: Value) -> Value:
        base, exponent = self._absolute(base), self._converted(exponent, "1")
        if exponent.cell is not None or not base.unit:
            return self._emit(op.POWER, self._converted(base, "1"), exponent)
        return self._emit(op.POWER, base, exponent, units.fill(f"{{a}}^{exponent.number:.12g}", {"a": base.unit}))

    def _call(self, name: str, values: list[Value]) -> Value:
        if name not in _ARITIES:
            raise ModelError(f"there is no function {name!r}. Use {', '.join(_ARITIES)} or active")
        if len(values) != _ARITIES[name] and not (name in ("min", "max") and len(values) > 2):
            raise ModelError(f"{name}() takes {_ARITIES[name]} values, not {len(values)}")
        if name == "time":
            return Value("s", op.TIME, moves=True)
        if name == "sqrt":
            return self._power(values[0], Value("", number=0.5))
        if name in _PLAIN_FUNCTIONS or name == "floor":
            plain = self._converted(values[0], "rad" if name in ("sin", "cos") else "1")
            return self._emit(_PLAIN_FUNCTIONS.get(name, op.FLOOR), plain)
        if name == "abs":
            a = self._absolute(values[0])
            return self._emit(op.DISTANCE, a, 0.0, a.unit)._replace(unstated=a.unstated, differs=True)
        a = values[0]
        for value in values[1:]:
            a, b = self._alike(a, value)
            result = self._emit({"min": op.MINIMUM, "max": op.MAXIMUM, "mod": op.MODULO}[name], a, b, a.unit)
            a = result._replace(unstated=a.unstated | b.unstated, differs=a.differs or b.differs)
        return a

    def _absolute(self, value: Value) -> Value:
        return self._converted(value, "K")._replace(shifted=True) if units.has_offset(value.unit) else value

    def _alike(self, a: Value, b: Value) -> tuple[Value, Value]:
        """Both in one unit. A number is converted in preference to a signal, which keeps equal values equal."""
        if not a.unit or (b.unit and a.cell is None):
            return self._in_unit(a, b), b
        return a, self._in_unit(b, a)

    def _in_unit(self, value: Value, other: Value) -> Value:
        """A value in the unit of another."""
        unit = other.unit
        if not unit:
            return value
        if value.unit:
            if value.cell is None and other.differs and units.has_offset(value.unit):
                unit = units.difference(unit)
            return self._converted(value, unit)
        if value.unstated and self._wired:
            wanted = units.difference(unit) if value.differs and units.has_offset(unit) else unit
            raise Adopted(dict.fromkeys(value.unstated, "K" if units.is_difference(wanted) else wanted))
        if self._is_checked and value.cell is None and value.number and other.shifted:
            raise ModelError(f"{value.number:g} may be in K or in degrees here. Give it a unit")
        if self._is_checked and value.cell is not None and unit != "1":
            bare = [name for name, each in self._names.items() if each.unstated]
            hint = f" No unit reaches {listing(bare)} by its wire" if bare else ""
            raise ModelError(f"a value in {unit} meets one that has no unit.{hint}")
        return value._replace(unit=unit)

    def _converted(self, value: Value, unit: str) -> Value:
        scale, shift = units.conversion(value.unit, unit) if self._is_checked else (1.0, 0.0)
        if value.cell is None:
            return value._replace(unit=unit, number=value.number * scale + shift)
        result = value if scale == 1.0 else self._emit(op.MULTIPLY, value, scale)
        result = self._emit(op.ADD, result, shift) if shift else result
        return value._replace(unit=unit, cell=result.cell)
