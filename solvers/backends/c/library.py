"""The functions of `math`, NumPy and Python itself that need the translator's help. forms.py has the rest."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from twinloop.precision import by_precision
from twinloop.solvers.backends.c import forms
from twinloop.solvers.backends.c.records import Records
from twinloop.solvers.backends.c.values import (
    PRODUCT,
    Array,
    NeedsConstant,
    Number,
    Refusal,
    Size,
    Type,
    is_known,
    is_sequence,
    span_of,
    strides_of,
)

_SAME_NAME = """sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh
atanh erf erfc lgamma pow hypot fmod fabs copysign isfinite isnan isinf rint"""
MATH_H = {
    getattr(module, name): name for name in _SAME_NAME.split() for module in (math, np) if hasattr(module, name)
} | {math.gamma: "tgamma", np.log: "log", np.floor: "floor", np.ceil: "ceil", np.trunc: "trunc", np.fix: "trunc"}
OPERATOR_OF = {
    np.add: "+",
    np.subtract: "-",
    np.multiply: "*",
    np.divide: "/",
    np.floor_divide: "//",
    np.mod: "%",
    np.power: "**",
    pow: "**",
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.equal: "==",
    np.not_equal: "!=",
}
_EACH_ELEMENT = {
    np.minimum: forms.minimum,
    np.maximum: forms.maximum,
    np.sign: forms.sign,
    np.heaviside: forms.heaviside,
}


class Library(Records):
    """`handler` gives the method that stands for a function."""

    def handler(self, function: Any) -> Callable[..., Any] | None:
        """What translates a call of a function, if it is one of these."""
        if function in OPERATOR_OF:
            return functools.partial(self.operate, OPERATOR_OF[function])
        if function in MATH_H:
            return functools.partial(self.map, functools.partial(self._math, MATH_H[function]))
        if function in _EACH_ELEMENT:
            return functools.partial(self.map, functools.partial(self.call, _EACH_ELEMENT[function]))
        return self._handlers.get(function)

    @functools.cached_property
    def _handlers(self) -> dict[Any, Callable[..., Any]]:
        def reducing(operation: Any, start: Any = None) -> Callable[..., Any]:
            symbolic = isinstance(operation, str)
            return functools.partial(
                self.reduce, functools.partial(self.apply if symbolic else self.call, operation), start
            )

        def converting(dtype: Any) -> Callable[..., Any]:
            return lambda value: self.convert(value, dtype)

        return {
            by_precision: lambda double, single: single if self.real is Type.FLOAT else double,
            forms.fail: lambda: self.emit(f"*fault = {self.unit.status('BLOCK_ERROR')};"),
            forms.require: lambda test, reason: self.fail_if(self.negation(test), reason),
            forms.truncated_quotient: lambda a, b: self._infix(
                "/", a, b, max(self.type_of(a), self.type_of(b), Type.INT), PRODUCT
            ),
            len: lambda value: len(value) if isinstance(value, tuple) else (self.shape(value) or self._no_length())[0],
            int: self.integer,
            bool: self.truth,
            abs: lambda x: self.map(self._absolute, x),
            np.abs: lambda x: self.map(self._absolute, x),
            np.negative: lambda x: self.map(self.negative, x),
            min: functools.partial(self._extreme, forms.lesser),
            max: functools.partial(self._extreme, forms.greater),
            sum: self._sum,
            any: lambda values: self.call(np.any, values),
            all: lambda values: self.call(np.all, values),
            np.sum: reducing("+", 0),
            np.prod: reducing("*", 1),
            np.min: reducing(forms.minimum),
            np.amin: reducing(forms.minimum),
            np.max: reducing(forms.maximum),
            np.amax: reducing(forms.maximum),
            np.any: lambda a, axis=None: reducing("|", False)(self.map(self.truth, a), axis),
            np.all: lambda a, axis=None: reducing("&", True)(self.map(self.truth, a), axis),
            np.where: lambda test, a, b: self.map(lambda c, x, y: self.select(self.truth(c), x, y), test, a, b),
            np.shape: self.shape,
            np.asarray: lambda a, dtype=None: (
                self.array(a) if self._has(a, dtype) else self.convert(self.array(a), dtype)
            ),
            np.ascontiguousarray: lambda a: self.array(a),
            np.array: self._new,
            np.full: self._full,
            np.eye: lambda n: self._formula((n, n), lambda index: self.cast(self.apply("==", *index), self.real)),
            np.identity: lambda n: self.call(np.eye, n),
            np.arange: lambda n: self._formula((n,), lambda index: index[0]),
            np.diag: self._diagonal,
            np.reshape: self.reshape,
            np.transpose: self.transpose,
            np.concatenate: self._concatenate,
            np.block: self._block,
            forms.moved: self._moved,
            np.matmul: self.matmul,
            np.interp: functools.partial(self._looking_up, forms.interp),
            np.searchsorted: lambda a, v, side="left": self._looking_up(forms.searchsorted, a, v, side, at=1),
            np.polyval: lambda p, x: self._looking_up(forms.polyval, p, x, at=1),
            **{kind: converting(kind) for kind in (float, np.float64, np.int64, np.uint64, np.bool_)},
        }

    def operate(self, symbol: str, a: Any, b: Any) -> Any:
        """A binary operator, on numbers or arrays."""
        if symbol == "@":
            return self.matmul(a, b)
        if symbol in ("+", "*") and self.array_type(a) is self.array_type(b) is Type.BOOL:
            if symbol == "*" or is_sequence(a) or is_sequence(b):
                symbol = "|" if symbol == "+" else "&"
            elif self.checked and not is_known((a, b)):
                raise Refusal("a sum of bools counts in Python, and is `or` in NumPy. Write int() or `or`")
        return self.map(functools.partial(self.apply, symbol), a, b)

    def array_type(self, value: Any) -> Type:
        """The type of a value's elements."""
        with self.captured():
            return self.array(value).type

    def shape(self, value: Any) -> tuple[Size, ...]:
        """np.shape."""
        with self.captured():
            return np.shape(value) if is_known(value) else self.array(value).shape

    def _no_length(self) -> Any:
        raise Refusal("a number has no length")

    def _math(self, name: str, *arguments: Any) -> Any:
        if name == "hypot" and len(arguments) > 2:
            return self._math(name, self._math(name, *arguments[:2]), *arguments[2:])
        if name == "fmod" and self.real is Type.SOFT:
            return self.call(forms.long_remainder, *arguments)
        return self.library(name, *arguments)

    def _absolute(self, value: Any) -> Any:
        if self.type_of(value).is_real:
            return self.library("fabs", value)
        value = self.shared(value)
        return self.select(self.apply("<", value, 0), self.negative(value), value)

    def _extreme(self, choose: Any, *values: Any) -> Any:
        if len(values) == 1 and not isinstance(values[0], tuple):
            return self.reduce(functools.partial(self.call, choose), None, values[0])
        values = values[0] if len(values) == 1 else values
        result = functools.reduce(functools.partial(self.call, choose), values)
        if result.type.is_real if isinstance(result, Number) else True:
            return result
        ends = zip(*map(span_of, values), strict=True)
        return dataclasses.replace(result, span=tuple(map(min if choose is forms.lesser else max, ends)))

    def _sum(self, values: Any, start: Any = 0) -> Any:
        if isinstance(values, tuple):
            return functools.reduce(functools.partial(self.operate, "+"), values, start)
        total = self.call(np.sum, values, 0)
        return total if start == 0 else self.operate("+", start, total)

    def reduce(
        self, combine: Callable[[Any, Any], Any], start: Any, a: Any, axis: Any = None, *, keepdims: Any = False
    ) -> Any:
        """Combine the elements along an axis, or all of them."""
        array = self.array(a)
        if not is_known((axis, keepdims)) or not (axis is None or -len(array.shape) <= axis < len(array.shape)):
            raise NeedsConstant("axis must be known at export, and be one that the array has")
        axes = list(range(len(array.shape))) if axis is None else [axis % len(array.shape)]
        kept = [k for k in range(len(array.shape)) if k not in axes]
        kind = max(array.type, Type.LONG) if type(start) is int else array.type
        result = self.storage([array.shape[k] for k in kept], kind, "totals") if kept else None
        for k in axes if start is None else ():
            self.fail_if(self.apply("==", array.shape[k], 0), "an empty array has no minimum or maximum")
        with self.counting([array.shape[k] for k in kept]) as outer:

            def element(inner: Sequence[Size]) -> Any:
                places = dict(zip((*kept, *axes), (*outer, *inner), strict=True))
                return self.at(array, [places[k] for k in sorted(places)])

            total = self.accumulated(
                kind,
                element([0] * len(axes)) if start is None else start,
                [array.shape[k] for k in axes],
                combine,
                element,
            )
            if result:
                self.put(self.at(result, outer), total, result.roots, result.base)
        if keepdims:
            return self.reshape(result or total, tuple(1 if k in axes else size for k, size in enumerate(array.shape)))
        return result or total

    def accumulated(self, kind: Type, start: Any, shape: Sequence[Size], combine: Any, element: Any) -> Number:
        """A variable into which a loop combines some elements."""
        total = Number(self.unit.local("total"), kind)
        self.emit(f"{kind.c} {total.code} = {self.code(start, kind)};", total.code)
        if 0 not in shape:
            with self.counting(shape) as index:
                self.assign_code(total.code, self.code(combine(total, element(index)), kind), total.code)
        return dataclasses.replace(total, stable=True)

    def matmul(self, a: Any, b: Any) -> Any:
        """The product of vectors and matrices."""
        left, right = self.array(a), self.array(b)
        if not {len(left.shape), len(right.shape)} <= {1, 2}:
            raise Refusal("@ takes only vectors and matrices")
        self.fail_if(
            self.apply("!=", left.shape[-1], right.shape[0]), f"the shapes {left.shape} and {right.shape} do not fit @"
        )
        rows, columns, kind = left.shape[:-1], right.shape[1:], max(left.type, right.type, Type.LONG)
        left, right = self.in_memory(left) if columns else left, self.in_memory(right) if rows else right
        result = self.storage((*rows, *columns), kind, "product") if rows or columns else None
        with self.counting((*rows, *columns)) as outer:

            def term(k: Sequence[Size]) -> Any:
                return self.apply(
                    "*", self.at(left, [*outer[: len(rows)], *k]), self.at(right, [*k, *outer[len(rows) :]])
                )

            total = self.accumulated(kind, 0, left.shape[-1:], functools.partial(self.apply, "+"), term)
            if result:
                self.put(self.at(result, outer), total, result.roots, result.base)
        return result or total

    def _kind(self, dtype: Any) -> Type:
        kind = {"float64": self.real, "int64": Type.LONG, "uint64": Type.BITS, "bool": Type.BOOL}.get(
            np.dtype(dtype).name
        )
        if kind is None:
            raise Refusal(f"only float, int and bool are exported, not {np.dtype(dtype)}")
        return kind

    def _has(self, value: Any, dtype: Any) -> bool:
        return dtype is None or self.array_type(value) is self._kind(dtype)

    def convert(self, value: Any, dtype: Any) -> Any:
        """A number, or a copy of an array, in another type."""
        kind = self._kind(dtype)

        def converted(x: Any) -> Any:
            if kind is Type.BOOL:
                return self.truth(x)
            return self.cast(
                self.integer(x) if self.checked and not kind.is_real and self.type_of(x).is_real else x, kind
            )

        return self.map(converted, value)

    def _new(self, values: Any, dtype: Any = None) -> Any:
        array = self.array(values)
        if dtype is None and array.type is Type.INT:
            dtype = int
        if isinstance(values, tuple) and self.is_own(array) and self._has(array, dtype):
            return array
        return self.map(lambda x: x, array) if dtype is None else self.convert(array, dtype)

    def _formula(self, shape: Any, formula: Callable[[Sequence[Size]], Any]) -> Array:
        shape = shape if isinstance(shape, tuple) else (shape,)
        if any(self.type_of(size).is_real or (is_known(size) and size < 0) for size in shape):
            raise NeedsConstant("a new array's shape must be whole numbers from 0")
        with self.captured():
            kind = self.type_of(formula([Number("i", Type.INT)] * len(shape)))
        return Array(self.pinned(shape, "count"), kind, formula=formula)

    def _full(self, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
        value = self.pinned(self.shared(fill_value))
        return self._new(self._formula(shape, lambda index: value), dtype)

    def _diagonal(self, v: Any) -> Array:
        array = self.array(v)
        if len(array.shape) == 2:
            return self.rearranged(array, [self.call(min, *array.shape)], lambda index: (index[0], index[0]))
        result = self._formula(
            array.shape * 2, lambda index: self.select(self.apply("==", *index), self.at(array, index[:1]), 0)
        )
        return dataclasses.replace(result, roots=array.roots)

    def transpose(self, a: Any) -> Array:
        """The axes in reverse."""
        array = self.in_memory(self.array(a))
        return dataclasses.replace(array, shape=array.shape[::-1], strides=array.strides[::-1])

    def reshape(self, a: Any, shape: Any) -> Array:
        """A view if the rows follow each other, and else a copy."""
        array = self.array(a)
        if shape in (-1, (-1,)) and len(array.shape) == 1:
            return array
        if not is_known((array.shape, shape)):
            raise NeedsConstant("reshaping needs shapes that are known at export")
        try:
            shape = np.broadcast_to(0, array.shape).reshape(shape).shape  # type: ignore[arg-type]
        except ValueError as error:
            raise Refusal(str(error)) from None
        if array.formula or array.strides != strides_of(array.shape):  # type: ignore[arg-type]
            array = self.copy(array)
        return dataclasses.replace(array, shape=shape, strides=strides_of(shape))

    def _concatenate(self, arrays: Any, axis: Any = 0) -> Array:
        parts = [self.array(each) if is_sequence(each) else self.reshape(each, 1) for each in arrays]
        if not is_known((axis, *(each.shape for each in parts))):
            raise NeedsConstant("joining arrays needs shapes that are known at export")
        try:
            shape = np.concatenate([np.zeros(tuple(map(int, each.shape))) for each in parts], axis).shape  # type: ignore[arg-type]
        except ValueError as error:
            raise Refusal(str(error)) from None
        result, filled = self.storage(shape, max(each.type for each in parts), "joined"), 0
        for part in parts:
            self.store(dataclasses.replace(result, shape=part.shape, offset=filled * result.strides[axis]), part)
            filled += part.shape[axis]
        return result

    def _block(self, arrays: Any) -> Array:
        if not isinstance(arrays, tuple):
            return self.array(self._new(arrays))
        if not any(isinstance(each, tuple) for each in arrays):
            return self._concatenate(arrays, -1)
        if any(isinstance(each, tuple) for row in arrays if isinstance(row, tuple) for each in row):
            raise Refusal("np.block takes a list, or a list of lists")
        return self._concatenate([self.call(np.atleast_2d, self._block(row)) for row in arrays], -2)

    def _moved(self, function: Any, a: Any, *arguments: Any) -> Array:
        array = self.array(a)
        shape: Any = array.shape
        if not is_known((shape, *arguments)):
            raise NeedsConstant(f"the shape and the other arguments of {function.__name__}() must be known at export")
        try:
            places = function(np.arange(math.prod(shape)).reshape(shape), *arguments)
        except (ValueError, IndexError) as error:
            raise Refusal(str(error)) from None
        picked = self.subscript(self.reshape(array, -1), self.array(places.ravel()))
        return self.reshape(self.copy(picked), places.shape)

    def _looking_up(self, form: Any, *arguments: Any, at: int = 0, **keywords: Any) -> Any:
        """A form for each element of the argument `at`."""
        tables = [self.in_memory(self.array(x)) if is_sequence(x) and k != at else x for k, x in enumerate(arguments)]
        result = self.map(lambda x: self.call(form, *tables[:at], x, *tables[at + 1 :], **keywords), arguments[at])
        return self.copy(result) if isinstance(result, Array) else result
