"""Changes to a function's IR before it is typed."""

import inspect
import math
import operator
import random
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import ir
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.inline_closurecall import inline_closure_call
from numba.core.ir_utils import build_definitions, remove_dels

from twinloop.solvers.frontend.folding import definition, is_expression, known, statements
from twinloop.solvers.frontend.forms import written
from twinloop.solvers.frontend.primitives import Assignment, Proxy, Refusal
from twinloop.solvers.frontend.rules import unassigned

_INLINED = re.compile(r"^closure__locals__.*?_v\d+_(.*?)(?:_\d+)?$")
"""What numba calls the variable of a closure that it has inlined."""


def _rewrite(function: Any, replace: Callable[[Any, Any], list[Any] | None]) -> None:
    """`replace` is given a statement and its scope, and may return the statements that take its place."""
    for block in function.blocks.values():
        block.body = [each for statement in block.body for each in replace(statement, block.scope) or [statement]]
    function._definitions = build_definitions(function.blocks)


def _call(scope: Any, callee: Any, arguments: list[Any], place: Any, target: Any = None) -> list[Any]:
    name, result = (scope.redefine("$call", place) for _ in range(2))
    return [
        ir.Assign(ir.Global("callee", callee, place), name, place),
        ir.Assign(ir.Expr.call(name, arguments, (), place), target or result, place),
    ]


def _assigned(statement: Any) -> Any:
    return statement.value if isinstance(statement, ir.Assign) else None


def call_assignments(function: Any) -> None:
    """Turn each `target.name = value` into a call, which unlike an attribute can be typed without patching numba."""

    def replace(statement: Any, scope: Any) -> list[Any] | None:
        if not isinstance(statement, ir.SetAttr):
            return None
        return _call(scope, Proxy(Assignment(statement.attr)), [statement.target, statement.value], statement.loc)

    _rewrite(function, replace)


def refuse_global_generators(function: Any) -> None:
    """Their state is no part of a run."""
    for statement in statements(function):
        value = known(function, statement.target) if isinstance(statement, ir.Assign) else None
        drawn_from = getattr(value, "__self__", None) if callable(value) else value
        if (
            drawn_from is np.random
            or drawn_from is random
            or isinstance(drawn_from, random.Random | np.random.RandomState)
        ):
            raise Refusal(
                "a block cannot use a global generator, or no run would repeat. Declare a Random() field", statement.loc
            )


def inline_generator_expressions(function: Any) -> None:
    """Compute each as a list, which is the same thing where a call such as `sum` consumes it at once."""
    pending = list(function.blocks.items())
    while pending:
        block = pending.pop()[1]
        for index, statement in enumerate(block.body):
            made: Any = (
                definition(function, statement.value.func) if is_expression(_assigned(statement), "call") else None
            )
            if is_expression(made, "make_function") and made.code.co_name == "<genexpr>":
                names = function.func_id.func.__globals__
                inline_closure_call(function, names, block, index, made, work_list=pending, callee_validator=_collect)
                for each in statements(function):
                    if _assigned(each) is made:
                        each.value = ir.Const(None, each.loc)
                break


def keep_comprehensions(function: Any) -> None:
    """numba fills `np.array([... for ...])` in place, which fails if the items are arrays. It leaves asarray be."""
    for call in (_assigned(each) for each in statements(function)):
        if (
            is_expression(call, "call")
            and call.args
            and is_expression(inner := definition(function, call.args[0]), "call")
        ):
            method = definition(function, call.func)
            made = is_expression(definition(function, inner.func), "make_function")
            if (
                made
                and is_expression(method, "getattr")
                and method.attr == "array"
                and known(function, method.value) is np
            ):
                method.attr = "asarray"


def _collect(generator: Any) -> None:
    """Make a generator append what it yields to a list, and return that."""
    first, place = generator.blocks[min(generator.blocks)], generator.loc
    items = first.scope.redefine("$items", place)

    def replace(statement: Any, scope: Any) -> list[Any] | None:
        if isinstance(statement, ir.Return):
            result = scope.redefine("$collected", place)
            return [ir.Assign(ir.Expr.cast(items, place), result, place), ir.Return(result, place)]
        if not isinstance(_assigned(statement), ir.Yield):
            return None
        append = scope.redefine("$append", statement.loc)
        return [
            ir.Assign(ir.Expr.getattr(items, "append", statement.loc), append, statement.loc),
            ir.Assign(
                ir.Expr.call(append, [statement.value.value], (), statement.loc), statement.target, statement.loc
            ),
        ]

    remove_dels(generator.blocks)
    first.body.insert(0, ir.Assign(ir.Expr.build_list([], place), items, place))
    _rewrite(generator, replace)


def resolve_super(function: Any, owner: type) -> None:
    """Turn `super().method(...)` into `Base.method(self, ...)`."""
    python = function.func_id.func
    cells = dict(zip(python.__code__.co_freevars, python.__closure__ or (), strict=True))
    if "__class__" not in cells:
        return
    later = owner.__mro__[owner.__mro__.index(cells["__class__"].cell_contents) + 1 :]
    self = next(each.target for each in statements(function) if isinstance(_assigned(each), ir.Arg))

    def is_super(value: Any) -> bool:
        return is_expression(value, "call") and not value.args and known(function, value.func) is super

    def is_inherited(value: Any) -> bool:
        return is_expression(value, "getattr") and is_super(definition(function, value.value))

    def replace(statement: Any, scope: Any) -> list[Any] | None:
        value, place = _assigned(statement), statement.loc
        if is_expression(value, "call") and is_inherited(definition(function, value.func)):
            value.args = [self, *value.args]
        elif is_super(value) or (isinstance(value, ir.Global) and value.value is super):
            return [ir.Assign(ir.Const(None, place), statement.target, place)]
        elif is_inherited(value):
            member = next((vars(base)[value.attr] for base in later if value.attr in vars(base)), None)
            if isinstance(member, property):
                return _call(scope, member.fget, [self], place, statement.target)
            if member is None:
                raise Refusal(f"no base class has {value.attr!r}", place)
            return [ir.Assign(ir.Global(value.attr, member, place), statement.target, place)]
        return None

    _rewrite(function, replace)


def respell_numpy(function: Any) -> None:
    """Put what numba knows in place of `dtype=float` and `np.r_[a, b]`."""

    def replace(statement: Any, scope: Any) -> list[Any] | None:
        value, place, before = _assigned(statement), statement.loc, []

        def as_dtype(variable: Any) -> Any:
            if not isinstance(kind := known(function, variable), type) or kind not in (float, int, bool):
                return variable
            before.append(
                ir.Assign(ir.Global("dtype", np.dtype(kind).type, place), scope.redefine("$dtype", place), place)
            )
            return before[-1].target

        if is_expression(value, "call"):
            method = definition(function, value.func)
            if is_expression(method, "getattr") and (method.attr == "astype" or _is_numpy(function, value.func)):
                value.args = [as_dtype(each) for each in value.args]
                value.kws = [(name, as_dtype(each)) for name, each in value.kws]
        elif _is_row_joiner(function, value):
            return [ir.Assign(ir.Const(None, place), statement.target, place)]
        elif is_expression(value, "getitem") and _is_row_joiner(function, definition(function, value.value)):
            joiner, module = (scope.redefine("$join", place) for _ in range(2))
            before += [ir.Assign(ir.Global("np", np, place), module, place)]
            before += [ir.Assign(ir.Expr.getattr(module, "concatenate", place), joiner, place)]
            statement.value = ir.Expr.call(joiner, [value.index], (), place)
        return [*before, statement]

    _rewrite(function, replace)


def _is_row_joiner(function: Any, value: Any) -> bool:
    return is_expression(value, "getattr") and value.attr == "r_" and known(function, value.value) is np


def lists_to_tuples(function: Any) -> None:
    """A list that only NumPy or a field gets to see is a tuple, whose items may differ in type and need no memory."""
    lists = [each for each in statements(function) if is_expression(_assigned(each), "build_list") and each.value.items]
    if not lists:
        return
    uses = defaultdict(list)
    for statement in statements(function):
        for name in {each.name for each in statement.list_vars()}:
            if not (isinstance(statement, ir.Assign) and statement.target.name == name):
                uses[name].append(statement)

    def is_data(variable: Any, nested: bool) -> bool:
        return len(function._definitions[variable.name]) == 1 and all(
            only_read(each, nested) for each in uses[variable.name]
        )

    def only_read(statement: Any, nested: bool) -> bool:
        value = _assigned(statement)
        if isinstance(value, ir.Var):
            return is_data(statement.target, nested)
        if is_expression(value, "build_list"):
            return is_data(statement.target, True)
        if is_expression(value, "call"):
            return _is_numpy(function, value.func)
        if is_expression(value, "binop"):
            return value.fn is operator.matmul
        return isinstance(statement, ir.SetAttr) or (nested and is_expression(value, "cast"))

    for statement in [each for each in lists if is_data(each.target, _holds_lists(function, each.value))]:
        statement.value = ir.Expr.build_tuple(statement.value.items, statement.loc)
    function._definitions = build_definitions(function.blocks)


def _holds_lists(function: Any, made: Any) -> bool:
    return any(is_expression(definition(function, each), "build_list") for each in made.items)


def _is_numpy(function: Any, variable: Any) -> bool:
    while is_expression(found := definition(function, variable), "getattr"):
        variable = found.value
    value = known(function, variable)
    name = getattr(value, "__module__", getattr(value, "__name__", ""))
    return isinstance(value, np.ufunc) or str(name).partition(".")[0] == "numpy"


def keep_order(function: Any) -> None:
    """numba joins array operations into one loop at the last of them, even past a call that changes an operand."""
    for block in function.blocks.values():
        waiting: dict[str, Any] = {}
        early = set()
        for statement in block.body:
            value = _assigned(statement)
            for variable in statement.list_vars():
                waiting.pop(variable.name, None)
            is_call = is_expression(value, "call")
            if is_call and not _is_numpy(function, value.func) and not _is_builtin(function, value.func):
                early |= set(map(id, waiting.values()))
            elif (
                is_call or is_expression(value, "binop") or is_expression(value, "unary")
            ) and statement.target.is_temp:
                waiting[statement.target.name] = statement
        for index in [k for k, each in enumerate(block.body) if id(each) in early][::-1]:
            statement = block.body[index]
            done = block.scope.redefine("$done", statement.loc)
            block.body.insert(index, ir.Assign(statement.value, done, statement.loc))
            statement.value = done
    function._definitions = build_definitions(function.blocks)


def _is_builtin(function: Any, variable: Any) -> bool:
    found = definition(function, variable)
    return inspect.isbuiltin(known(function, variable)) or (
        is_expression(found, "getattr") and known(function, found.value) is math
    )


def float_negative_powers(function: Any) -> None:
    """`10 ** -n` is a float, where numba would make it an integer."""

    def is_negative(variable: Any) -> bool:
        found, value = definition(function, variable), known(function, variable)
        return (is_expression(found, "unary") and found.fn is operator.neg) or (type(value) is int and value < 0)

    def replace(statement: Any, scope: Any) -> list[Any] | None:
        value, place = _assigned(statement), statement.loc
        if not (is_expression(value, "binop") and value.fn is operator.pow and is_negative(value.rhs)):
            return None
        one, base = (scope.redefine("$base", place) for _ in range(2))
        product, value.lhs = ir.Expr.binop(operator.mul, value.lhs, one, place), base
        return [ir.Assign(ir.Const(1.0, place), one, place), ir.Assign(product, base, place), statement]

    _rewrite(function, replace)


def check_unassigned(function: Any, wrap: Callable[[Any], Any]) -> None:
    """Raise where a local is read that the path taken has not assigned. numba would read zero."""
    doubtful = _doubtful_reads(function)
    if not doubtful:
        return
    first = function.blocks[min(function.blocks)]
    flags = {name: first.scope.redefine("$assigned", first.loc) for name in sorted(set().union(*doubtful.values()))}

    def replace(statement: Any, scope: Any) -> list[Any]:
        body, place = [], statement.loc
        for name in sorted(doubtful.get(id(statement), ())):
            text = unassigned(_INLINED.sub(r"\1", name.partition(".")[0]))
            check = written("assigned", "if not assigned: raise UnboundLocalError(text)", text=text)
            body += _call(scope, wrap(check), [flags[name]], place)
        flagged = isinstance(statement, ir.Assign) and statement.target.name in flags
        body += [] if flagged and _is_unset(statement) else [statement]
        if flagged:
            body.append(ir.Assign(ir.Const(not _is_unset(statement), place), flags[statement.target.name], place))
        return body

    _rewrite(function, replace)
    first.body[:0] = [ir.Assign(ir.Const(False, first.loc), flag, first.loc) for flag in flags.values()]
    function._definitions = build_definitions(function.blocks)


def _is_unset(statement: Any) -> bool:
    """How a variable of an inlined closure begins, if some path does not assign it."""
    return is_expression(_assigned(statement), "null")


def _doubtful_reads(function: Any) -> dict[int, set[str]]:
    """The locals that each statement reads and that some path to it does not assign, by the statement's id."""
    graph, blocks = compute_cfg_from_blocks(function.blocks), function.blocks
    assigns = {label: {each.target.name for each in block.find_insts(ir.Assign)} for label, block in blocks.items()}
    named = {name for name in set().union(*assigns.values()) if not name.startswith("$")}
    for label, block in blocks.items():
        assigns[label] -= {each.target.name for each in block.body if _is_unset(each)}
    # From Python 3.12 on, a comprehension saves and restores its variable, assigned or not.
    named -= {
        name
        for name in named
        for each in function._definitions[name]
        if isinstance(each, ir.Var) and is_expression(definition(function, each), "undef")
    }
    missing: dict[int, set[str]] = defaultdict(set, {min(blocks): named})
    pending = [min(blocks)]
    while pending:
        label = pending.pop()
        for following, _ in graph.successors(label):
            if fresh := missing[label] - assigns[label] - missing[following]:
                missing[following] = missing[following] | fresh
                pending.append(following)
    doubtful = {}
    for label, block in blocks.items():
        unset = set(missing[label])
        for statement in block.body if unset else ():
            value = _assigned(statement)
            source = statement if value is None else value
            read = [value] if isinstance(value, ir.Var) else getattr(source, "list_vars", list)()
            if names := unset & {each.name for each in read}:
                doubtful[id(statement)] = names
            unset -= {statement.target.name} if value is not None and not _is_unset(statement) else set()
    return doubtful
