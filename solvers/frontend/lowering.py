"""Lowers users' code with Python's rules for integers, with a line in each exception, and with loops that can stop."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir as llvm
from numba.core import callconv, cgutils, cpu, ir, lowering, types
from numba.core.analysis import compute_cfg_from_blocks

from twinloop.fingerprint import code_key
from twinloop.solvers.frontend import rules
from twinloop.solvers.frontend.folding import definition, is_expression
from twinloop.solvers.frontend.forms import FORWARDING
from twinloop.solvers.ir import interrupts

_WORD, _STATUS = llvm.IntType(64), llvm.IntType(32)
_PLACE, _ALLOCATED = 3, 4
"""Fields of numba's record of an exception. A constant one leaves the first unused, and has zero in the second."""
_BOUNDED = (types.ArrayIterator, types.UniTupleIter, types.EnumerateType, types.ZipType, types.NumpyFlatType)
_SUMS = (operator.add, operator.iadd)
_TO_INTEGER = (int, round, math.floor, math.ceil, math.trunc)


class _Line(NamedTuple):
    """A place as numba reads it. It counts from the function's start, so that moving the code does not change it."""

    filename: str
    line: int

    def _raw_function_name(self) -> str:
        return ""


class _Convention(callconv.CPUCallConv):  # type: ignore[misc]
    """Gives each exception the line that a builder is at."""

    def set_static_user_exc(
        self, builder: Any, exc: Any, exc_args: Any = None, loc: Any = None, func_name: Any = None
    ) -> None:
        super().set_static_user_exc(builder, exc, exc_args, getattr(builder, "line", loc), func_name)

    def return_status_propagate(self, builder: Any, status: Any) -> None:
        """An exception from a callee is copied, with a second one attached that holds the line."""
        if hasattr(builder, "line"):
            place = self.context.get_python_api(builder).serialize_object((None, (), ("", *builder.line)))
            found = builder.call(_placer(builder.module), [status.is_user_exc, status.excinfoptr, place])
            status = status._replace(excinfoptr=found)
        super().return_status_propagate(builder, status)


class _Context(cpu.CPUContext):  # type: ignore[misc]
    call_conv = property(_Convention)


def _placer(module: Any) -> Any:
    if "twinloop_place" not in module.globals:
        pointer = callconv.excinfo_ptr_t
        function = llvm.Function(
            module, llvm.FunctionType(pointer, [llvm.IntType(1), pointer, pointer]), "twinloop_place"
        )
        copy = llvm.GlobalVariable(module, callconv.excinfo_t, "twinloop_placed")
        function.linkage = copy.linkage = "internal"
        copy.initializer = callconv.excinfo_t(None)
        builder, (present, raised, place) = llvm.IRBuilder(function.append_basic_block()), function.args
        with builder.if_then(present):
            record = builder.load(raised)
            with builder.if_then(builder.icmp_signed("==", builder.extract_value(record, _ALLOCATED), _STATUS(0))):
                record = builder.insert_value(record, builder.bitcast(place, cgutils.voidptr_t), _PLACE)
                builder.store(builder.insert_value(record, _STATUS(-1), _ALLOCATED), copy)
                builder.ret(copy)
        builder.ret(raised)
    return module.globals["twinloop_place"]


def _unbounded_loops(function: Any, type_of: Any) -> list[int]:
    """The first block of each loop, except the innermost ones that run along an array: those end, and may vectorise."""
    graph = compute_cfg_from_blocks(function.blocks)
    heads, loops = {head for _, head in graph._find_back_edges()}, graph.loops()

    def follows(variable: Any, step: Any) -> bool:
        found = definition(function, variable)
        if is_expression(found, "pair_first"):
            return definition(function, found.value) is step
        offset = is_expression(found, "binop") and found.fn in (operator.add, operator.sub, operator.mul)
        return (offset or is_expression(found, "build_tuple")) and any(
            follows(each, step) for each in found.list_vars()
        )

    def is_bounded(head: int) -> bool:
        step = next(function.blocks[head].find_exprs("iternext"), None)
        if step is None or head not in loops or len(heads & loops[head].body) > 1:
            return False
        blocks = [function.blocks[label] for label in loops[head].body]
        accesses = [each for block in blocks for each in (*block.find_exprs("getitem"), *block.find_insts(ir.SetItem))]
        kind = type_of(step.value.name)
        along = isinstance(kind, types.RangeIteratorType) and any(follows(each.index, step) for each in accesses)
        return along or isinstance(kind, _BOUNDED)

    return [head for head in heads if not is_bounded(head)]


class CheckedLower(lowering.Lower):  # type: ignore[misc]
    """Each check is a branch that LLVM drops wherever it can tell that it is never taken."""

    def init(self) -> None:
        super().init()
        self.context.__class__ = _Context  # It is this function's own copy.
        self._code = self.func_ir.func_id.code
        self._polled = {id(self.blocks[head]) for head in _unbounded_loops(self.func_ir, self.typeof)}

    def pre_lower(self) -> None:
        super().pre_lower()
        for name in ("fptosi", "fptoui"):
            setattr(self.builder, name, self._checked_conversion(getattr(self.builder, name)))

    def _raise_if(self, condition: Any, kind: type, text: str) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self.call_conv.return_user_exc(self.builder, kind, (text,))

    def _checked_conversion(self, convert: Any) -> Any:
        def checked(value: Any, kind: Any, name: str = "") -> Any:
            self._check_fits_integer(value, 2.0 ** (kind.width - (convert.__name__ == "fptosi")))
            return convert(value, kind, name)

        return checked

    def _check_fits_integer(self, value: Any, limit: float) -> None:
        builder = self.builder
        above, below = (
            builder.fcmp_unordered(how, value, value.type(each)) for how, each in ((">=", limit), ("<", -limit))
        )
        self._raise_if(builder.or_(above, below), ValueError, rules.NOT_INTEGER)

    def lower_inst(self, inst: Any) -> None:
        if self._code.co_filename != FORWARDING and inst.loc.line >= self._code.co_firstlineno:
            self.builder.line = _Line(code_key(self._code), inst.loc.line - self._code.co_firstlineno)
        super().lower_inst(inst)

    def lower_call(self, resty: Any, expr: Any) -> Any:
        signature, called = self.fndesc.calltypes[expr], self.typeof(expr.func.name)
        converts = getattr(called, "typing_key", None) in _TO_INTEGER or isinstance(called, types.NumberClass)
        takes_float = len(expr.args) == 1 and isinstance(self.typeof(expr.args[0].name), types.Float)
        if converts and takes_float and isinstance(signature.return_type, types.Integer):
            self._check_fits_integer(self._cast_var(expr.args[0], types.float64), signature.return_type.maxval + 1.0)
        return super().lower_call(resty, expr)

    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        signature = self.fndesc.calltypes[expr]
        if self._is_logical(expr) and op in _SUMS:
            either = self.builder.or_(*(self._cast_var(each, types.int64) for each in (expr.lhs, expr.rhs)))
            return self.context.cast(self.builder, either, types.int64, resty)
        if signature.return_type == types.int64 and all(isinstance(each, types.Integer) for each in signature.args):
            self._check_integers(op, expr)
        return super().lower_binop(resty, expr, op)

    def _is_logical(self, expr: Any) -> bool:
        """The sum of NumPy's bools is a logical or, where that of Python's counts. Their product is a bool too."""
        if getattr(expr, "op", "") not in ("binop", "inplace_binop") or expr.fn not in (*_SUMS, operator.mul):
            return False
        return all(
            isinstance(self.typeof(each.name), types.Boolean) or self._is_logical(definition(self.func_ir, each))
            for each in (expr.lhs, expr.rhs)
        ) and any(self._is_numpys(each, set()) for each in (expr.lhs, expr.rhs))

    def _is_numpys(self, variable: Any, seen: set[str]) -> bool:
        """Whether it comes from an array, a field or a function of NumPy's. An argument is taken for Python's."""
        if isinstance(self.typeof(variable.name), types.Array) or variable.name in seen:
            return variable.name not in seen
        seen.add(variable.name)
        for found in self.func_ir._definitions.get(variable.name, ()):
            sources = [found] if isinstance(found, ir.Var) else found.list_vars() if isinstance(found, ir.Expr) else []
            if is_expression(found, "getattr"):
                sources, holder = [], self.typeof(found.value.name)
                if found.attr in getattr(holder, "slots", ()):
                    return True
            elif is_expression(found, "call"):
                called = self.typeof(found.func.name)
                key = getattr(called, "typing_key", None)
                if isinstance(key, np.ufunc) or isinstance(getattr(called, "this", None), types.Array):
                    return True
                is_pythons = key in (len, bool, float, int, round) or getattr(key, "__module__", "") == "math"
                sources = [] if is_pythons else found.args
            elif is_expression(found, "unary") and found.fn is operator.not_:
                sources = []
            if any(self._is_numpys(each, seen) for each in sources):
                return True
        return False

    def _check_integers(self, op: Any, expr: Any) -> None:
        a, b = (self._cast_var(each, types.int64) for each in (expr.lhs, expr.rhs))
        builder, zero = self.builder, _WORD(0)
        literals = [getattr(self.typeof(each.name), "literal_value", rules.SMALL_STEP) for each in (expr.lhs, expr.rhs)]
        if op in (operator.floordiv, operator.mod):
            self._raise_if(builder.icmp_signed("==", b, zero), ZeroDivisionError, rules.ZERO_DIVISOR)
        elif op is operator.mul or (op in (operator.add, operator.sub) and min(map(abs, literals)) >= rules.SMALL_STEP):
            result = getattr(builder, f"s{op.__name__}_with_overflow")(a, b)
            self._raise_if(builder.extract_value(result, 1), OverflowError, rules.TOO_LARGE)
        elif op is operator.pow:
            negative = "an integer to a negative power is no integer. Make the base a float"
            self._raise_if(builder.icmp_signed("<", b, zero), ValueError, negative)
            double = llvm.DoubleType()
            size = builder.call(builder.module.declare_intrinsic("llvm.fabs", [double]), [builder.sitofp(a, double)])
            power = builder.call(
                builder.module.declare_intrinsic("llvm.pow", [double]), [size, builder.sitofp(b, double)]
            )
            self._raise_if(builder.fcmp_ordered(">=", power, double(2.0**63)), OverflowError, rules.TOO_LARGE)
        elif op in (operator.lshift, operator.rshift):
            self._raise_if(builder.icmp_unsigned(">", b, _WORD(63)), ValueError, rules.SHIFT_RANGE)
            if op is operator.lshift:
                self._raise_if(
                    builder.icmp_signed("!=", builder.ashr(builder.shl(a, b), b), a), OverflowError, rules.TOO_LARGE
                )

    def pre_block(self, block: Any) -> None:
        super().pre_block(block)
        if id(block) in self._polled:
            builder = self.builder
            counter = cgutils.alloca_once(builder, _WORD)
            count = builder.add(builder.load(counter), _WORD(1), flags=["nuw", "nsw"])
            builder.store(count, counter)
            # The first test is redundant, but lets LLVM drop the counter from a loop that it knows to be short.
            with cgutils.if_unlikely(builder, builder.icmp_signed(">=", count, _WORD(rules.PASSES_BETWEEN_POLLS))):
                due = builder.icmp_signed("==", builder.and_(count, _WORD(rules.PASSES_BETWEEN_POLLS - 1)), _WORD(0))
                with cgutils.if_unlikely(builder, due):
                    self._poll()

    def _poll(self) -> None:
        builder = self.builder
        poll = cgutils.get_or_insert_function(builder.module, llvm.FunctionType(_STATUS, []), interrupts.SYMBOL)
        for attribute in ("cold", "nounwind", "inaccessiblememonly"):
            poll.attributes.add(attribute)
        with cgutils.if_unlikely(builder, builder.icmp_signed("!=", builder.call(poll, []), _STATUS(0))):
            self.call_conv.set_static_user_exc(builder, KeyboardInterrupt)
            builder.ret(_STATUS(interrupts.STATUS))
