"""The small instruction set into which a chart's expressions are translated.

A condition is computed as its *shortfall*, which is below zero exactly where it holds and is as smooth as its operands.
So it is a zero-crossing guard as it stands.
"""

import math

import numpy as np

from twinloop.blocks.kernels.scalars import TINY

COPY, ADD, SUBTRACT, MULTIPLY, DIVIDE, SHORT_OF, BOTH, EITHER, DISTANCE, TRUTH, WITHIN = range(11)
MINIMUM, MAXIMUM, POWER, MODULO, FLOOR, EXP, LOG, SIN, COS = range(11, 20)

# The cells that instructions read and write begin with these; then come the variables, the inputs and the results.
ELAPSED, TIME, PRESENT, FIRST_VARIABLE = range(4)


def operate(operation: int, a: float, b: float) -> float:
    """The result of one instruction. NaN passes through, unless the first operand of `and` or `or` decides."""
    if operation == SUBTRACT:
        return a - b
    if operation == SHORT_OF:
        return b - a - TINY
    if operation == BOTH:
        return a if a >= b or a != a or (b != b and a >= 0.0) else b
    if operation == EITHER:
        return a if a <= b or a != a or (b != b and a < 0.0) else b
    if operation == COPY:
        return a
    if operation == ADD:
        return a + b
    if operation == MULTIPLY:
        return a * b
    if operation == DISTANCE:
        return abs(a - b)
    if operation == TRUTH:
        return 1.0 if a < 0.0 else 0.0 if a == a else a
    if operation == WITHIN:
        return 1.0 if 0.0 <= a < b else 0.0
    if operation == MINIMUM:
        return a if a <= b or a != a else b
    if operation == MAXIMUM:
        return a if a >= b or a != a else b
    return _calculate(operation, a, b)


def _calculate(operation: int, a: float, b: float) -> float:
    """With NumPy's functions, so that plain Python also gives NaN or infinity where compiled code does."""
    if operation == DIVIDE:
        return float(np.divide(a, b))
    if operation == POWER:
        return float(np.power(a, b))
    if operation == MODULO:
        return float(a - b * np.floor(np.divide(a, b)))
    if operation == FLOOR:
        return float(np.floor(a))
    if operation == EXP:
        return float(np.exp(a))
    if operation == LOG:
        return float(np.log(a))
    if operation == SIN:
        return float(np.sin(a))
    return float(np.cos(a)) if operation == COS else math.nan
