"""Python's statements. A branch that the options rule out is left out, and a loop is unrolled only if it must be."""

import ast
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from twinloop.solvers.backends.c import names
from twinloop.solvers.backends.c.body import Line
from twinloop.solvers.backends.c.expressions import SYMBOLS, Closure, Expressions, Items, Iterated
from twinloop.solvers.backends.c.records import Fixed
from twinloop.solvers.backends.c.sources import assigned_names, jumps_out
from twinloop.solvers.backends.c.values import (
    Array,
    NeedsConstant,
    Number,
    Owner,
    Refusal,
    Type,
    described,
    is_known,
    is_sequence,
    span_of,
)
from twinloop.solvers.backends.c.variables import RESULT, arrays_in

GIVE_UP = "return `zero`;"
"""Returns whatever the function's type needs, once it has failed."""
_PRINTING = ("print", "breakpoint")


class Statements(Expressions):
    """Each method returns true if its statement never lets the next one run."""

    raises = False
    loops: list[tuple[ast.stmt, dict[str, str]]]
    """The enclosing loops, with the labels of those that are unrolled."""

    def statements(self, nodes: list[ast.stmt]) -> bool:
        """Translate a suite."""
        for node in nodes:
            self.unfinished_from = self.loops[0][0].lineno if self.loops else (node.end_lineno or 0) + 1
            method = getattr(self, f"_{type(node).__name__.lower()}_statement", None)
            try:
                if method is None:
                    raise Refusal(f"C has no `{ast.unparse(node).split()[0].rstrip(':')}` statement")
                if isinstance(node, ast.For | ast.While) and node.orelse:
                    raise Refusal("a loop's `else` is not exported. Use a flag")
                notes, at = self._comments_of(node), len(self.lines)
                ends = bool(method(node))
                self.lines[at:at] = notes if len(self.lines) > at else []
            except Refusal as error:
                if not error.where and not self.scope.source.is_form:
                    error.where = self.scope.source.place(node)
                raise
            if ends:
                return True
        return False

    def _comments_of(self, node: ast.stmt) -> list[Line]:
        """The comments directly above a statement, and beside it."""
        comments, lines, first = self.scope.source.comments, self.scope.source.text.split("\n"), node.lineno
        while first > 1 and lines[first - 2].lstrip().startswith("#"):
            first -= 1
        last = node.lineno if hasattr(node, "body") else node.end_lineno or 0
        return [Line(names.comment(comments[k])) for k in range(first, last + 1) if k in comments]

    def fail_if(self, test: Any, reason: str) -> None:
        if is_known(test) and test:
            raise Refusal(reason)
        if not is_known(test):
            with self.braces(f"if ({test.code})"):
                self._fail(reason)

    def _fail(self, reason: str) -> None:
        self.raises = True
        self.emit(names.comment(reason))
        self.emit(f"*fault = {self.unit.status('BLOCK_ERROR')};")
        self.emit(GIVE_UP)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, value)
        elif isinstance(target, ast.Attribute):
            self._owner(self.value(target.value)).set(self, target.attr, value)
        elif isinstance(target, ast.Subscript):
            effects = self.effects
            with self.captured() as lines:
                place, mask = self._place(target)
            value = self.pinned(value) if self.effects != effects else value
            self.lines += lines
            self.store(place, self._masked(mask, value, value, place))
        elif isinstance(target, ast.Tuple | ast.List) and not any(isinstance(x, ast.Starred) for x in target.elts):
            self._assign_each(target.elts, self.unpacked(value))
        else:
            raise Refusal("a starred target is not exported. Use slices")

    def _assign_each(self, targets: list[ast.expr], values: list[Any]) -> None:
        if len(targets) != len(values):
            raise Refusal(f"{len(values)} values cannot be unpacked into {len(targets)}")
        for k, value in enumerate(values):
            if not all(self._leaves_alone(earlier, value) for earlier in targets[:k]):
                name = getattr(targets[k], "id", getattr(targets[k], "attr", "value"))
                values[k] = self._detached(value, name, assigned_names(*targets[:k]))
        for target, value in zip(targets, values, strict=True):
            self.assign(target, value)

    def _leaves_alone(self, target: ast.expr, value: Any) -> bool:
        """Whether assigning to a target surely does not change a value."""
        if isinstance(target, ast.Name):
            variable = self.knowledge.variables.get(target.id)
            return variable is None or (isinstance(value, Number) and variable not in names.tokens(value.code))
        if isinstance(target, ast.Attribute) and isinstance(value, Number) and "(" not in value.code:
            return names.identifier(target.attr) not in value.code and is_known(value.span)
        return False

    def _detached(self, value: Any, name: str, rebound: set[str]) -> Any:
        """A view stays one, as in Python, unless its storage is about to be reused for another array."""
        if isinstance(value, Array) and value.roots & set(map(self.knowledge.variables.get, rebound)):
            return self.copy(value, name)
        return self.pinned(value, f"new_{name}")

    def _owner(self, value: Any) -> Owner:
        if not isinstance(value, Owner):
            raise Refusal(f"an attribute of {described(value)} cannot be assigned")
        return value

    def _place(self, target: ast.Subscript) -> tuple[Array, Array | None]:
        """What is written, and the mask that picks among its elements, if there is one."""
        owner, key = self.owner_and_key(target)
        if not isinstance(owner, Array):
            raise Refusal(f"an item of {described(owner)} cannot be assigned in C. Use an array, such as np.zeros(3)")
        if not (isinstance(key, Array) and key.type is Type.BOOL):
            return self.subscript(owner, key), None
        if key.shape != owner.shape:
            raise Refusal("a mask must have the shape of its array. Use np.where")
        return owner, key

    def _masked(self, mask: Array | None, given: Any, new: Any, old: Any) -> Any:
        """The new value where a mask allows it."""
        if mask and is_sequence(given):
            raise Refusal("only a number can be assigned through a mask in C. Use np.where")
        return self.call(np.where, mask, new, old) if mask else new

    def _assign_statement(self, node: ast.Assign) -> None:
        self.hint = getattr(node.targets[0], "id", "") if isinstance(node.value, ast.Call) else ""
        value = self.value(node.value)
        value = self.pinned(value) if len(node.targets) > 1 else value
        for target in node.targets:
            self.assign(target, value)

    def _annassign_statement(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, self.value(node.value))

    def _augassign_statement(self, node: ast.AugAssign) -> None:
        place, mask = self._place(node.target) if isinstance(node.target, ast.Subscript) else (None, None)
        old = self._scalar(place) if place else self.value(node.target)
        effects = self.effects
        with self.captured() as lines:
            change = self.value(node.value)
        if self.effects != effects:
            old, place = self.pinned(old), self.pinned(place)
        self.lines += lines
        new = self.binary(SYMBOLS[type(node.op)], old, change)
        if place or isinstance(old, Array):
            self.store(place or old, self._masked(mask, change, new, old))
        else:
            self.assign(node.target, new)

    def _expr_statement(self, node: ast.Expr) -> None:
        if not (isinstance(node.value, ast.Call) and getattr(node.value.func, "id", "") in _PRINTING):
            self.value(node.value)

    def _pass_statement(self, node: ast.Pass) -> None:
        pass

    def _functiondef_statement(self, node: ast.FunctionDef) -> None:
        self.bind(node.name, Closure(node, self.scope))

    def _raise_statement(self, node: ast.Raise) -> bool:
        self._fail(ast.unparse(node.exc) if node.exc else "raise")
        return True

    def _assert_statement(self, node: ast.Assert) -> None:
        test = self.negation(self.condition(node.test))
        self.fail_if(self.cast(test) if test is True else test, f"assert {ast.unparse(node.test)}")

    def _return_statement(self, node: ast.Return) -> bool:
        self.give(self.value(node.value) if node.value else None)
        return True

    def give(self, value: Any) -> None:
        """Return a value."""
        holders, roots = self.holders, [root for array in arrays_in(value) for root in array.roots]
        # The function's own arrays end here, unless they stand for others or are returned twice.
        self.holders = {root: set() for root in roots if root in self.originals or roots.count(root) > 1}
        layout, self.holders = self.learn(RESULT, self.layout(value)), holders
        self.emit("return;" if isinstance(layout, Fixed) else f"return {self.packed(value, layout)};")

    def _if_statement(self, node: ast.If) -> bool:
        test = self.condition(node.test)
        if is_known(test):
            return self.statements(node.body if test else node.orelse)
        before = dict(self.scope.bindings)
        with self.captured() as first:
            first_ends = self.statements(node.body)
        changed = {name for name, value in self.scope.bindings.items() if before.get(name, self) is not value}
        self.scope.bindings = dict(before)
        if first_ends:
            self.lines += [Line(f"if ({test.code}) {{"), *first, Line("}")]
            return self.statements(node.orelse)
        with self.captured() as second:
            self.statements(node.orelse)
        self.unsettle(
            changed | {name for name, value in self.scope.bindings.items() if before.get(name, self) is not value}
        )
        if _is_one_if(second):
            self.lines += [Line(f"if ({test.code}) {{"), *first, Line(f"}} else {second[0].text}"), *second[1:]]
        else:
            self.lines += [Line(f"if ({test.code}) {{"), *first, Line("} else {"), *second, Line("}")]
        return False

    @contextmanager
    def _looping(self, node: ast.For | ast.While, labels: dict[str, str]) -> Iterator[None]:
        self.unsettle(assigned_names(node))
        self.loops.append((node, labels))
        self.passes.append((self.unit.local("pass"), set()))
        try:
            yield
        finally:
            self.loops.pop()
            self.passes.pop()
        self.unsettle(assigned_names(node))

    def _while_statement(self, node: ast.While) -> bool:
        with self._looping(node, {}):
            with self.captured() as lines:
                test = self.condition(node.test)
            if is_known(test) and not test:
                self.lines += lines
                return False
            self.emit("for (;;) {" if lines or is_known(test) else f"while ({test.code}) {{")
            self.lines += lines
            if lines and not is_known(test):
                with self.braces(f"if ({self.negation(test).code})"):
                    self.emit("break;")
            self.statements(node.body)
            if self.checked and "fault" in {x for line in self.lines for x in names.tokens(line.text)}:
                self.leave_if_failed()
            self.emit("}")
        return is_known(test) and not any(isinstance(each, ast.Break) for each in ast.walk(node))

    def leave_if_failed(self) -> None:
        """Return if the step has failed."""
        self.raises = True
        with self.braces("if (*fault)"):
            self.emit(GIVE_UP)

    def _for_statement(self, node: ast.For) -> bool:
        outer, earlier = self.iterated, set(self.originals)
        items = self.items(iterable := self.value(node.iter))
        self.iterated = outer | (self.originals.keys() - earlier)
        try:
            return self._loop_over(node, iterable, items)
        finally:
            self.iterated = outer

    def _loop_over(self, node: ast.For, iterable: Any, items: Items) -> bool:
        if items.length == 0 or (items.length == 1 and not jumps_out(node.body)):
            return self._unrolled(node, self.unpacked(Iterated(items)))
        before = dict(self.scope.bindings)
        try:
            with self.captured() as lines:
                if isinstance(iterable, Iterated) and iterable.limits:
                    self._counted(node, *iterable.limits, getattr(node.target, "id", "k"), lambda k: k)
                else:
                    self._counted(node, 0, items.length, 1, "k", items.item)
        except NeedsConstant:
            self.scope.bindings = before
            if not is_known(items.length):
                raise
            return self._unrolled(node, self.unpacked(Iterated(items)))
        self.lines += lines
        return False

    def _counted(self, node: ast.For, start: Any, stop: Any, step: int, name: str, item: Callable[[Any], Any]) -> None:
        stop, (low, _), (_, high) = self.pinned(stop, "stop"), *map(span_of, (start, stop)[:: 1 if step > 0 else -1])
        span = (low, high - 1) if step > 0 else (low + 1, high)
        kind = max(self.type_of(start), self.type_of(stop), Type.INT)
        if kind.is_real:
            raise Refusal("range takes integers, and one here may be a float")
        counter = Number(
            self.unit.local(name.strip("_") or "k"), kind, stable=True, span=span if span[0] <= span[1] else None
        )
        k, test = counter.code, f"{'<' if step > 0 else '>'} {self.cast(stop).within(5)}"
        advance = {1: "++", -1: "--"}.get(step, f" += {step}")
        with self._looping(node, {}), self.braces(f"for ({kind.c} {k} = {self.code(start)}; {k} {test}; {k}{advance})"):
            value = item(counter)
            if (
                value is counter
                and isinstance(node.target, ast.Name)
                and node.target.id not in self.knowledge.variables
            ):
                self.scope.bindings[node.target.id] = counter
            else:
                self.assign(node.target, value)
            self.statements(node.body)

    def _unrolled(self, node: ast.For, items: list[Any]) -> bool:
        if not jumps_out(node.body):
            for item in items:
                self.assign(node.target, item)
                if self.statements(node.body):
                    return True
            return False
        labels = {"break": self.unit.local("done")}
        for item in items:
            labels["continue"] = self.unit.local("next")
            with self._looping(node, labels), self.braces(""):
                self.assign(node.target, item)
                self.statements(node.body)
            self.emit(f"{labels['continue']}:;", labels["continue"])
        self.emit(f"{labels['break']}:;", labels["break"])
        return False

    def _break_statement(self, node: ast.Break | ast.Continue) -> bool:
        word, labels = type(node).__name__.lower(), self.loops[-1][1]
        self.emit(f"goto {labels[word]};" if labels else f"{word};")
        return True

    _continue_statement = _break_statement


def _is_one_if(lines: list[Line]) -> bool:
    depth = 0
    for k, line in enumerate(lines):
        depth += line.text.endswith("{") - line.text.startswith("}")
        if depth == 0:
            return k == len(lines) - 1 and lines[0].text.startswith("if (")
    return False
