"""Lets the implicit solver find a few algebraic unknowns of index 1 in its own iteration, and not in one within it.

Each unknown gets Newton's correction for a rate, over a time constant so short that it has no lag. Radau IIA is stiffly
accurate, so its steps are then those for the differential-algebraic equations (Hairer and Wanner, section VI.1).
"""

import math

from twinloop.fields import Array
from twinloop.solvers.engine.consistency import FEW_UNKNOWNS, Consistency
from twinloop.solvers.engine.control import STEPPING
from twinloop.solvers.engine.part import Cell
from twinloop.solvers.engine.radau import RadauIIA
from twinloop.solvers.engine.roots import KEPT

_PER_TIME_CONSTANT = 1e30
_SHORTEST = 1e5
"""In units of the solver's shortest step. Only a jump, a fold or noise in an unknown brings a step down to this."""
_ITERATIONS_WORTH_SWITCHING = 500
_ROUNDING = 1e-11


class Relaxation(Consistency, RadauIIA):
    """Within a step, the solver's states stay in terms of the unknowns at its start, `anchors`."""

    is_relaxing: int = Cell(int)
    has_given_up: int = Cell(int)
    anchors: Array = Cell(float, "most_unknowns")
    leftovers: Array = Cell(float, "most_unknowns")
    """The correction that the restart thought negligible."""

    def make_consistent(self, t: float) -> None:
        Consistency.make_consistent(self, t)
        suits = 0 < self.unknown_count <= FEW_UNKNOWNS and not (self.top_level or self.has_given_up or self.fault)
        if suits and self.may_switch and self.extra_iterations > _ITERATIONS_WORTH_SWITCHING:
            self.implicit, self.switch_count = 1, 0
        relaxing = suits and self.implicit != 0
        if relaxing != (self.is_relaxing != 0):
            self.is_relaxing, self.has_jacobian, self.switch_count = relaxing, 0, 0
        if relaxing:
            self.correct(KEPT)
            for k in range(self.unknown_count):
                j = self.unknowns[k]
                self.anchors[k], self.leftovers[k] = self.point[j], self.correction[k]
                self.least_atol[j] = max(self.least_atol[j], _ROUNDING * self.scale(k))

    def release(self) -> None:
        """Move the states that a mass matrix ties to the unknowns."""
        for k in range(self.unknown_count):
            self.correction[k] = self.x[0, self.unknowns[k]] - self.anchors[k]
        self.shift_unknowns(self.correction, 1.0)
        for j in range(self.states):
            self.x[0, j] += 0.0 if self.is_algebraic[j] else self.shift[j]

    def fill_rates(self, t: float) -> None:
        if self.is_relaxing and self.phase == STEPPING and self.step_size < _SHORTEST * self.shortest_step():
            self.is_relaxing, self.has_given_up, self.has_jacobian = 0, 1, 0
        if not self.is_relaxing:
            self.solve_rates(t, 0)
        elif self.phase == STEPPING:
            for j in range(self.states):
                self.given[j] = self.x[0, j]
            self.release()
            self.equations(t)
            for j in range(self.states):
                self.x[0, j] = self.given[j]
            for k in range(self.unknown_count):
                self.residuals[k] = self.rate[self.unknowns[k]]
            self.correct(KEPT)
            for k in range(self.unknown_count):
                self.rate[self.unknowns[k]] = (self.correction[k] - self.leftovers[k]) * _PER_TIME_CONSTANT
        else:  # Inside a step, the unknowns have no rate to compare with their interpolant.
            self.equations(t)
            for k in range(self.unknown_count):
                self.rate[self.unknowns[k]] = math.nan

    def complete(self, t: float) -> None:
        if self.is_relaxing:
            self.release()
        else:
            Consistency.complete(self, t)
