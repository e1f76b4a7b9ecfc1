"""Makes differential-algebraic equations look ordinary to the rest of the engine, whatever the integrator.

The integrator holds each algebraic unknown at its value from the step's start, and that is the first guess wherever
rates or outputs are wanted. Constraints are met by projection, so they do not drift.
"""

import math
from collections.abc import Callable

from twinloop.fields import Array
from twinloop.solvers.engine.index_reduction import ACCELERATIONS
from twinloop.solvers.engine.part import Cell, Hook
from twinloop.solvers.engine.roots import KEPT, Solving
from twinloop.solvers.engine.unknowns import HIGHEST_LEVEL, NO_SOLUTION, SINGULAR, SOLVED, jitter

_NUDGE_SCALES = (1.0, 1e4, 1.0, 1e8)
_FIRST_TO_STRAY = 2
FEW_UNKNOWNS = 16
_MOST_PROJECTIONS, _MOST_HALVINGS = 60, 20
_SLIGHT, _NOTHING = 1e-6, 1e-12
_MOST_EFFORT = 1e9
_EASY_UPDATES = 3


class Consistency(Solving):
    """Wraps the graph's routines for rates and outputs."""

    given: Array = Cell(float, "padded_states")
    displacement: Array = Cell(float, "padded_states")
    extra_iterations: int = Cell(int)
    """The iterations for rates so far, beyond what nearly linear residuals would take."""
    least_efforts: Array = Cell(float, "padded_states")

    restart: Callable[[float], None] = Hook(float)
    reduce_masses: Callable[[], bool] = Hook(returns=bool)
    find_structure: Callable[[float], int] = Hook(float, returns=int)
    take_rate: Callable[[int, float, int, float], bool] = Hook(int, float, int, float, returns=bool)
    solve_rates: Callable[[float, int], None] = Hook(float, int)
    project: Callable[[float, int], bool] = Hook(float, int, returns=bool)

    def rates_of_row(self, t: float, row: int) -> None:
        """Fill `rate`, with NaN if there is no solution, and leave `x` as it is."""
        for j in range(self.states):
            self.given[j], self.point[j] = self.x[0, j], self.x[row, j]
        self.fault = self.solve_quickly(t)
        self.extra_iterations += max(self.updates_made - _EASY_UPDATES, 0)
        for j in range(self.states):
            self.x[0, j] = self.given[j]
            self.rate[j] = math.nan if self.fault else 0.0 if self.is_algebraic[j] else self.point_rates[j]

    def fill_rates(self, t: float) -> None:
        self.solve_rates(t, 0)

    def hand_on_rates(self, t: float, stage: int, h: float) -> bool:
        self.solve_rates(t, stage if len(self.x) > 1 else 0)
        flagged = False
        for j in range(self.states):
            flagged |= self.take_rate(j, self.rate[j], stage, h)
        return flagged

    def complete(self, t: float) -> None:
        """Make the interpolated states consistent. Where they cannot be, the run ends with this step."""
        if self.not_finite[0] != 0.0:
            return
        for j in range(self.states):
            self.point[j] = self.x[0, j]
        self.fault = self.solve_quickly(t)
        for order in range(0 if self.fault else self.top_level):
            if order:
                self.find_residuals(t, 1)
            self.project(t, self.top_level - order)
        if self.fault:
            self.not_finite[0] = math.nan
        for j in range(0 if self.fault else self.states):
            self.x[0, j] = self.point[j]

    def restart_here(self, t: float) -> None:
        if self.not_finite[0] == 0.0:
            self.restart(t)

    def make_consistent(self, t: float) -> None:
        """Make the states consistent between steps, where anything may have jumped."""
        self.restarting = 1
        if self.reduce_masses() or not self.has_started:
            self.list_unknowns()
        for j in range(self.states):
            self.given[j] = self.x[0, j]
        fault = culprit = 0
        for attempt in range(len(_NUDGE_SCALES)):
            self.nudge_scale = _NUDGE_SCALES[attempt]
            for j in range(self.states):
                self.point[j] = self.given[j]
            if attempt >= _FIRST_TO_STRAY and not self.has_started:  # A guess of zero is often singular.
                for k in range(self.unknown_count):
                    self.point[self.unknowns[k]] += jitter(k + attempt) * self.typical_unknowns[k] * self.nudge_scale
            self.fault = self.find_structure(t) or self.settle_point(t)
            if not self.fault:
                break
            if not fault or (self.fault == NO_SOLUTION and fault != NO_SOLUTION and attempt <= _FIRST_TO_STRAY):
                fault, culprit = self.fault, self.culprit
        self.restarting, self.nudge_scale = 0, 1.0
        if not self.fault and self.is_nearly_singular():
            self.fault, fault, culprit = SINGULAR, SINGULAR, self.culprit
        if self.fault:
            self.fault, self.culprit, self.not_finite[0] = fault, culprit, math.nan
        for j in range(self.states):
            self.x[0, j] = self.given[j] if self.fault else self.point[j]
        for k in range(0 if self.fault else self.unknown_count):
            self.peak_unknowns[k] = max(self.peak_unknowns[k], abs(self.point[self.unknowns[k]]))
        self.has_started |= not self.fault

    def is_nearly_singular(self) -> bool:
        """Near a point where a mechanism could go on in two ways, holding a constraint takes ever more force."""
        for column in range(self.unknown_count):
            j, effort = self.unknowns[column], 0.0
            for k in range(self.unknown_count if self.levels[j] else 0):
                effort = max(effort, abs(self.inverses[KEPT, k, column]))
            self.least_efforts[j] = min(self.least_efforts[j] or effort, effort)
            if effort > _MOST_EFFORT * self.least_efforts[j]:
                self.culprit = j
                return True
        return False

    def list_unknowns(self) -> None:
        count = 0
        for j in range(self.states):
            self.levels[j], self.least_efforts[j] = 0, 0.0
            if self.is_algebraic[j]:
                self.unknowns[count], self.peak_unknowns[count] = j, 0.0
                self.typical_unknowns[count] = abs(self.x[0, j]) or 1.0
                count += 1
        self.unknown_count, self.has_started = count, 0

    def settle_point(self, t: float) -> int:
        """Positions first, then speeds, each by what an impulse of the unknowns would do. Returns a fault."""
        order = self.top_level
        for _ in range(_MOST_PROJECTIONS):
            fault = self.solve_unknowns(t)
            if fault or not order:
                return fault
            while order and self.project(t, order):
                order -= 1
                if order:
                    self.find_residuals(t, 1)
            if not order:
                return self.solve_quickly(t)
        for k in range(self.unknown_count):
            j = self.unknowns[k]
            if self.levels[j] and (
                not self.levels[self.culprit] or abs(self.point_rates[j]) > abs(self.point_rates[self.culprit])
            ):
                self.culprit = j
        return NO_SOLUTION

    def solve_unknowns(self, t: float) -> int:
        """With a new Jacobian, unless that is costly and the old one has served well."""
        if self.has_started and self.unknown_count > FEW_UNKNOWNS and not (self.is_stale or self.top_level):
            return self.solve_quickly(t)
        self.is_stale = 0
        for j in range(self.states):
            self.displacement[j] = self.point[j]
        fault = self.solve_surely(t)
        if not (fault or self.has_started):  # Rounding at a poor guess can hide that a Jacobian is singular.
            return self.solve_surely(t)
        if fault == SINGULAR and self.has_started:  # It may pass through that point, and still be on a solution.
            for j in range(self.states):
                self.point[j] = self.displacement[j]
            return SINGULAR if self.solve_quickly(t) else SOLVED
        return fault

    def project_once(self, t: float, order: int) -> bool:
        """One of Newton's steps on to the constraints on positions (2) or speeds (1). Whether it was slight."""
        for k in range(self.unknown_count):
            j = self.unknowns[k]
            violation = self.point_rates[j] if self.levels[j] == order else self.constraint_rates[j]
            self.residuals[k] = violation if self.levels[j] >= order else 0.0
        self.correct(KEPT)
        self.respond(t)
        if order == HIGHEST_LEVEL:
            timed, self.is_timed = self.is_timed, 0
            self.differentiate_along(t, ACCELERATIONS)
            self.is_timed = timed
        largest = size = 0.0
        for j in range(self.states):
            self.displacement[j] = move = self.first_derivatives[j] if order == HIGHEST_LEVEL else self.direction[j]
            if move != 0.0:
                # Where a driven motion turns, its speed is only rounding, and so no measure of what is slight.
                nearby = abs(self.point_rates[j]) * self.constraint_spacing
                largest, size = max(largest, abs(move)), max(size, abs(self.point[j]), nearby)
        slight = largest <= _SLIGHT * size + _NOTHING
        share = self.damping(t) if order == HIGHEST_LEVEL and not slight else 1.0
        for j in range(self.states):
            self.point[j] += share * self.displacement[j]
        return slight

    def respond(self, t: float) -> None:
        """Leave in `direction` what the `correction` of the unknowns does to the rates."""
        largest = 0.0
        for k in range(self.unknown_count):
            largest = max(largest, abs(self.correction[k]) / self.scale(k))
        share = 1e-4 / largest if largest > 1e-200 else 1.0
        self.shift_unknowns(self.correction, share)
        for j in range(self.states):
            self.x[0, j] = self.point[j] + self.shift[j]
        self.equations(t)
        for j in range(self.states):
            self.direction[j] = 0.0 if self.is_algebraic[j] else (self.rate[j] - self.point_rates[j]) / share

    def damping(self, t: float) -> float:
        """The share of a long `displacement` that brings the positions closer to their constraints."""
        share = 1.0
        for _ in range(_MOST_HALVINGS):
            for j in range(self.states):
                self.x[0, j] = self.point[j] + share * self.displacement[j]
            self.equations(t)
            gain = 0.0
            for j in range(self.states):
                gain += self.point_rates[j] ** 2 - self.rate[j] ** 2 if self.levels[j] == HIGHEST_LEVEL else 0.0
            if gain > 0.0:
                break
            share /= 2
        return share
