"""Compensators: each model run backwards, from the wanted output to the input that gives it."""

import math
from typing import Any

import numpy as np

from twinloop.blocks.hysteresis.base import MAXIMUM, MINIMUM, Hysteresis, input_ports
from twinloop.blocks.hysteresis.branches import turns_back
from twinloop.blocks.hysteresis.operators import BoucWen, PrandtlIshlinskii
from twinloop.blocks.hysteresis.preisach import (
    KrasnoselskiiPokrovskii,
    NeuralPreisach,
    Preisach,
    ShirleyPreisach,
    is_monotone,
)
from twinloop.blocks.hysteresis.rate_dependent import INPUT, RATE, KernelHysteresis
from twinloop.blocks.kernels.gaussian import kernel_sum
from twinloop.blocks.kernels.roots import Bracket, narrowed, next_try
from twinloop.blocks.kernels.scalars import clip
from twinloop.errors import ModelError
from twinloop.fields import Array, Inputs, Memory, Output
from twinloop.precision import by_precision

_SEARCH_CELLS = 32
_MAX_REFINEMENTS = 60
_TOLERANCE = 1e-13


class Inverse(Hysteresis):
    """y is the input that makes the model's output u: the first such input on the way from the previous one.

    The compensator keeps its own copy of the model's memory and undoes its further inputs and its filter. A delay
    cannot be undone, so feed the target `preview` seconds early. A target out of reach gives the input that comes
    closest, and sets `saturated`.
    """

    inputs: tuple[float, ...] = Inputs(lambda block: input_ports(block, "{output_unit}"))
    y: float = Output("{input_unit}", doc="the command")
    saturated: bool = Output(doc="whether the target is out of reach")
    unreached: int = Memory(0, warning="a target was out of reach", doc="in samples")
    fed: Array = Memory(shape=lambda s: len(s.numerator))
    driven: float = Memory(0.0, doc="the operator's previous input")
    swing: float = Memory(0.0, doc="the rise in the operator's output over its range")

    @property
    def preview(self) -> float:
        """The seconds by which the model's output lags the target."""
        return self.delay * self.period

    def check(self) -> None:
        super().check()
        if np.any(np.abs(np.roots(self.numerator)) >= 1):
            raise ValueError("the filter has no stable inverse: the roots of numerator must be inside the unit circle.")

    def start(self) -> None:
        self.swing = self.rise()
        self.recall()
        self.driven = self.past[len(self.past) - 1] if len(self.past) else self.floor

    def rise(self) -> float:
        """The change in the operator's output over its range, whose sign says which way to search."""
        self.clear()
        return self.probe(self.ceiling) - self.probe(self.floor)

    def search_cells(self) -> int:
        """Into how many steps the search divides the range."""
        return _SEARCH_CELLS

    def reach(self, shift: float) -> tuple[float, float]:
        """The least and greatest input of the operator that may be commanded now."""
        return self.lower - shift, self.upper - shift

    def solve(self, wanted: float, minimum: float, maximum: float) -> tuple[float, float]:
        """The operator's input that comes closest to `wanted`, and its output. Walks to a bracket, then narrows it."""
        tolerance = self.tolerance(wanted)
        a = clip(self.driven, minimum, maximum)
        miss_a = self.probe(a) - wanted
        if not abs(miss_a) > tolerance:
            return a + 0.0 * miss_a, wanted + miss_a  # A NaN target gives a NaN command, which stops the run.
        # Steps end on grid levels, between which a table is linear.
        step = math.copysign((maximum - minimum) / self.search_cells(), -miss_a * self.swing)
        origin, limit = (minimum, maximum) if step > 0.0 else (maximum, minimum)
        best, best_miss = a, miss_a
        for level in range(int((a - origin) / step) + 1 if step else 1, self.search_cells() + 1):
            b = origin + level * step if level < self.search_cells() else limit
            miss_b = self.probe(b) - wanted
            if (miss_b > 0.0) != (miss_a > 0.0):
                return self.narrow(wanted, a, miss_a, b, miss_b)
            if abs(miss_b) <= tolerance:
                return b, wanted + miss_b
            if abs(miss_b) <= abs(best_miss) + tolerance:
                best, best_miss = b, miss_b
            a, miss_a = b, miss_b
        return best, wanted + best_miss

    def narrow(self, wanted: float, a: float, miss_a: float, b: float, miss_b: float) -> tuple[float, float]:
        """Regula falsi takes one step on a linear piece, and a few on any other."""
        bracket = Bracket(a, miss_a, b, miss_b)
        for _ in range(_MAX_REFINEMENTS):
            c = next_try(bracket)
            miss_c = self.probe(c) - wanted
            if abs(miss_c) <= self.tolerance(wanted) or c == bracket.x:
                return c, wanted + miss_c
            bracket = narrowed(bracket, c, miss_c)
        return bracket.x, wanted + bracket.value

    def tolerance(self, wanted: float) -> float:
        """The miss that counts as rounding."""
        return by_precision(_TOLERANCE, 5e-7) * (abs(self.swing) + abs(wanted))

    def output(self, t: float) -> None:
        shift, gain, offset = self.conditions()
        slope, intercept = self.filter_line()
        wanted = ((self.inputs[0] - intercept) / slope - offset) / gain
        minimum, maximum = self.reach(shift)
        self.drive, self.level = self.solve(wanted, minimum, maximum)
        self.unfiltered = gain * self.level + offset
        self.y = clip(self.drive + shift, self.lower, self.upper)
        self.saturated = abs(self.level - wanted) > by_precision(1e4, 100.0) * self.tolerance(wanted)

    def update(self, t: float) -> None:
        self.advance()
        self.driven = self.drive
        if self.strays(self.y):
            self.outside += 1
        if self.saturated:
            self.unreached += 1


class _TableInverse(Inverse, Preisach):
    def check(self) -> None:
        super().check()
        if not is_monotone(self.everett_nodes()):
            raise ValueError(
                "the model is not monotone, so it has no inverse. For a butterfly loop, fit a range of inputs over "
                "which the output keeps to one direction. If noise is the cause, fit model='shirley', or pass it "
                "through twinloop.studies.hysteresis.monotone."
            )

    def search_cells(self) -> int:
        return len(self.table) - 1


class PreisachInverse(_TableInverse):
    """y is the input that makes a `Preisach` model's output u, exactly. Made by `invert`, which says more."""


class ShirleyInverse(_TableInverse, ShirleyPreisach):
    """y is the input that makes a `ShirleyPreisach` model's output u, exactly. Made by `invert`, which says more."""


class KrasnoselskiiPokrovskiiInverse(_TableInverse, KrasnoselskiiPokrovskii):
    """y is the input that makes a `KrasnoselskiiPokrovskii` model's output u, exactly. Made by `invert`."""


class NeuralPreisachInverse(Inverse, NeuralPreisach):
    """y is the input that makes a `NeuralPreisach` model's output u, to rounding. Made by `invert`, which says more."""


class PrandtlIshlinskiiInverse(Inverse, PrandtlIshlinskii):
    """y is the input that makes a `PrandtlIshlinskii` model's output u, exactly. Made by `invert`, which says more."""


class BoucWenInverse(Inverse, BoucWen):
    """y is the input that makes a `BoucWen` model's output u, to rounding. Made by `invert`, which says more."""


class KernelHysteresisInverse(Inverse, KernelHysteresis):
    """y is the input that makes a `KernelHysteresis` model's output u, searched within the rates it was trained on."""

    def rise(self) -> float:
        """The slope of the straight line through the outputs at the centres, against their inputs."""
        middle, moment, spread = self.centres[INPUT].mean(), 0.0, 0.0
        for k in range(len(self.coefficients)):
            for feature in range(len(self.point)):
                self.point[feature] = self.centres[feature, k]
            lever = self.point[INPUT] - middle
            moment += lever * kernel_sum(self.centres, self.coefficients, self.point, self.sigma, self.kernels)
            spread += lever * lever
        return moment / spread if spread else 1.0

    def search_cells(self) -> int:
        return 8

    def reach(self, shift: float) -> tuple[float, float]:
        minimum, maximum = self.lower - shift, self.upper - shift
        if self.hits == 0:
            return minimum, maximum
        last = self.features[INPUT]
        fall, rise = self.period * self.ranges[RATE, MINIMUM], self.period * self.ranges[RATE, MAXIMUM]
        return clip(last + fall, minimum, maximum), clip(last + rise, minimum, maximum)


_INVERSES: dict[type[Hysteresis], type[Inverse]] = {
    Preisach: PreisachInverse,
    ShirleyPreisach: ShirleyInverse,
    KrasnoselskiiPokrovskii: KrasnoselskiiPokrovskiiInverse,
    NeuralPreisach: NeuralPreisachInverse,
    PrandtlIshlinskii: PrandtlIshlinskiiInverse,
    BoucWen: BoucWenInverse,
    KernelHysteresis: KernelHysteresisInverse,
}


def invert(model: Hysteresis, **changes: Any) -> Inverse:
    """The compensator of a hysteresis model: the target goes into `u`, and the command comes out of `y`."""
    if type(model) not in _INVERSES:
        raise ModelError(f"Cannot invert {model!r:.60}: give one of {', '.join(each.__name__ for each in _INVERSES)}.")
    settings = model.settings
    settings |= {name: f"{settings[name]} {unit}" for name, unit in model.given_units.items()}
    inverse = _INVERSES[type(model)](**(settings | changes))
    if turns_back(inverse):
        raise ModelError(
            f"Cannot invert this {type(model).__name__}: it is not monotone, so several inputs give one output, as in "
            "a butterfly loop. Fit a range of inputs over which the output keeps to one direction."
        )
    return inverse
