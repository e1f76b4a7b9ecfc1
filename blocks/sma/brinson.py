"""Brinson's model, with marks that give it minor loops."""

import math

from twinloop.blocks.kernels.roots import Bracket, narrowed, next_try
from twinloop.blocks.kernels.scalars import clip, sine_of_turns
from twinloop.blocks.sma.material import Point, Surroundings
from twinloop.blocks.sma.phase_diagram import MAX_ITERATIONS, PhaseDiagram
from twinloop.fields import Array, Memory, Param, Workspace, added

_TWINNING, _DETWINNING, _REVERTING = range(3)
_TOLERANCE = 1e-9


def _remaining(progress: float) -> float:
    """1 − g, for the cosine law g = (1 − cos(π·progress))/2."""
    return sine_of_turns(0.25 * (1.0 - progress)) ** 2


def _progress_at(share: float) -> float:
    """The inverse of g."""
    return math.acos(1.0 - 2.0 * share) / math.pi


class Brinson(PhaseDiagram):
    """σ = E·(ε − ε_T·ξ_S) + Θ·(T − T∞), with cosine laws for twinned martensite, detwinned martensite and austenite.

    Each law keeps a mark of how far it has gone, and acts only beyond that.
    """

    detwinning_start: Param[float] = added(Param(0.0, "Pa", bounds=(0.0, math.inf), doc="σ_s, in Brinson's model"))
    detwinning_finish: Param[float] = added(Param(75e6, "Pa", positive=True, doc="σ_f, in Brinson's model"))
    marks: Array = Memory(shape=3, optional=True)
    next_marks: Array = added(Workspace(shape=3))

    def check_brinson(self) -> None:
        """Refuse constants that do not fit together."""
        if not self.detwinning_start < self.detwinning_finish:
            raise ValueError(
                f"detwinning_start is {self.detwinning_start / 1e6:g} MPa, but must be below detwinning_finish, "
                f"{self.detwinning_finish / 1e6:g} MPa. Give both."
            )

    def start_marks(self) -> None:
        """As if a one-way path had led to the present fractions."""
        self.marks[_TWINNING] = _progress_at(self.martensite_fraction)
        self.marks[_DETWINNING] = _progress_at(self.oriented_fraction)
        self.marks[_REVERTING] = _progress_at(1.0 - self.martensite_fraction)

    def progress(self, law: int, at: Point) -> float:
        """How far a point is through a law's band of the phase diagram, from 0 to 1."""
        temperature = self.as_new(at.temperature, law != _REVERTING)
        if law == _TWINNING:
            return (self.martensite_start - temperature) / (self.martensite_start - self.martensite_finish)
        if law == _DETWINNING:
            begins = self.detwinning_start + self.martensite_slope * max(temperature - self.martensite_start, 0.0)
            return (at.stress - begins) / (self.detwinning_finish - self.detwinning_start)
        excess = self.austenite_slope * (temperature - self.austenite_start) - at.stress
        return excess / (self.austenite_slope * (self.austenite_finish - self.austenite_start))

    def after(self, law: int, around: Surroundings, at: Point, left: float) -> Point:
        """The point once a law has transformed all but the share `left` of what it can."""
        if law == _REVERTING:
            return self.balanced(around, left * at.martensite, left * at.oriented)
        oriented = at.oriented + (1.0 - left) * (1.0 - at.oriented) if law == _DETWINNING else at.oriented
        return self.balanced(around, at.martensite + (1.0 - left) * (1.0 - at.martensite), oriented)

    def advance(self, law: int, around: Surroundings, at: Point, reach: float) -> Point:
        """Move a law's mark on, to where the stress and the latent heat that it causes bring it to a halt."""
        mark = self.next_marks[law]
        scale, x = 1.0 / _remaining(mark), min(reach, 1.0)
        point = self.after(law, around, at, scale * _remaining(x))
        bracket = Bracket(mark, reach - mark, x, self.progress(law, point) - x)
        for _ in range(MAX_ITERATIONS if bracket.value < -_TOLERANCE else 0):
            x = next_try(bracket)
            point = self.after(law, around, at, scale * _remaining(x))
            bracket = narrowed(bracket, x, self.progress(law, point) - x)
            if not abs(bracket.value) > _TOLERANCE:
                break
        self.next_marks[law] = x
        return point

    def solve_brinson(self, around: Surroundings) -> Point:
        """One step, in which the laws act in turn."""
        at = self.balanced(around, self.martensite_fraction, self.oriented_fraction)
        for law in range(3):
            self.next_marks[law] = self.marks[law]
        for law in range(3):
            reach = self.progress(law, at)
            if law == _REVERTING and at.martensite > self.martensite_fraction:
                self.next_marks[law] = clip(reach, 0.0, 1.0)
            elif min(reach, 1.0) > self.next_marks[law]:
                at = self.advance(law, around, at, reach)
                if law == _REVERTING:
                    self.next_marks[_TWINNING] = clip(self.progress(_TWINNING, at), 0.0, 1.0)
                    self.next_marks[_DETWINNING] = clip(self.progress(_DETWINNING, at), 0.0, 1.0)
        return at
