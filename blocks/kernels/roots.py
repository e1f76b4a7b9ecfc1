"""Regula falsi, one step at a time, for blocks that solve a scalar equation."""

import math
from typing import NamedTuple


class Bracket(NamedTuple):
    """Two points on opposite sides of a root, of which `x` is the later."""

    far: float
    far_value: float
    x: float
    value: float


def next_try(bracket: Bracket) -> float:
    """Where the chord crosses zero."""
    return bracket.x - bracket.value * (bracket.x - bracket.far) / (bracket.value - bracket.far_value)


def narrowed(bracket: Bracket, x: float, value: float) -> Bracket:
    """Anderson and Björck's rule, which weighs down an end that stays, so that both close in."""
    if math.copysign(1.0, value) != math.copysign(1.0, bracket.value):
        return Bracket(bracket.x, bracket.value, x, value)
    weight = 1.0 - value / bracket.value
    return Bracket(bracket.far, bracket.far_value * (weight if weight > 0.1 else 0.5), x, value)
