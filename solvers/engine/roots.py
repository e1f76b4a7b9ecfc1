"""Solves the residuals for the algebraic unknowns: Broyden's method where that serves, and else Newton's."""

import math
from collections.abc import Callable

from twinloop.fields import Array
from twinloop.solvers.engine.elimination import eliminate
from twinloop.solvers.engine.index_reduction import Differences
from twinloop.solvers.engine.part import Cell, Hook, Integers
from twinloop.solvers.engine.unknowns import NO_SOLUTION, SINGULAR, SOLVED

KEPT, _TRIAL = 0, 1
_MOST_UPDATES, _MOST_CUTS, _MOST_RESCALINGS = 10, 30, 7
_MOST_ITERATIONS, _MOST_IN_A_STEP = 200, 25
_LEAST_PIVOT = 1e-7
_TIGHT, _TIGHT_WITH_CONSTRAINTS, _LOOSE = 1e-12, 1e-10, 1e-7
_NUDGE, _NUDGE_WITH_CONSTRAINTS = 1e-6, 1e-4


class Solving(Differences):
    """The fields that `Roots` shares with its callers."""

    inverses: Array = Cell(float, 2, "most_unknowns", "most_unknowns")
    """Of the Jacobian of `residuals`: from the last restart, and for a trial."""
    correction: Array = Cell(float, "most_unknowns")
    updates_made: int = Cell(int)
    is_stale: int = Cell(int)
    """Whether the kept inverse was slow to lead to a solution."""

    find_residuals: Callable[[float, int], None] = Hook(float, int)
    solve_quickly: Callable[[float], int] = Hook(float, returns=int)
    solve_surely: Callable[[float], int] = Hook(float, returns=int)

    def correct(self, slot: int) -> None:
        """Newton's correction for the `residuals`."""
        for row in range(self.unknown_count):
            total = 0.0
            for column in range(self.unknown_count):
                total -= self.inverses[slot, row, column] * self.residuals[column]
            self.correction[row] = total

    def shift_unknowns(self, moves: Array, share: float) -> None:
        self.clear_shift()
        for k in range(self.unknown_count):
            self.shift[self.unknowns[k]] = share * moves[k]
        self.follow_unknowns()


class Roots(Solving):
    """Each solution starts from `point`, and leaves it and `point_rates` at the root."""

    residual_jacobian: Array = Cell(float, "most_unknowns", "most_unknowns")
    is_undetermined: Integers = Cell(int, "most_unknowns")
    moves: Array = Cell(float, _MOST_UPDATES, "most_unknowns")
    unknown_weights: Array = Cell(float, "most_unknowns")
    origin: Array = Cell(float, "padded_states")
    origin_residuals: Array = Cell(float, "most_unknowns")

    def residuals_at_point(self, t: float, has_moved: int) -> None:
        for j in range(self.states):
            self.x[0, j] = self.point[j]
        self.evaluate(t)
        for j in range(self.states):
            self.point_rates[j] = self.rate[j]
        for k in range(self.unknown_count):
            self.residuals[k] = self.rate[self.unknowns[k]]
        if self.top_level:
            self.reduce_residuals(t, has_moved)

    def keep_origin(self) -> None:
        for j in range(self.states):
            self.origin[j] = self.point[j]
        for k in range(self.unknown_count):
            self.unknown_weights[k] = 1.0 / self.scale(k) ** 2

    def try_point(self, t: float, moves: Array, share: float, base: Array) -> None:
        self.shift_unknowns(moves, share)
        for j in range(self.states):
            self.point[j] = base[j] + self.shift[j]
        self.find_residuals(t, 0)

    def product(self, first: Array, second: Array) -> float:
        total = 0.0
        for k in range(self.unknown_count):
            total += first[k] * second[k] * self.unknown_weights[k]
        return total

    def is_negligible(self, moves: Array, share: float, of_peak: float, of_typical: float) -> bool:
        for k in range(self.unknown_count):
            least = max(of_peak * self.peak_unknowns[k], of_typical * self.typical_unknowns[k])
            if not abs(moves[k]) <= share * max(abs(self.point[self.unknowns[k]]), least):
                return False
        return True

    def has_converged(self, moves: Array) -> bool:
        if self.top_level:
            return self.is_negligible(moves, _TIGHT_WITH_CONSTRAINTS, 0.1, 0.0)
        return self.is_negligible(moves, _TIGHT, 1e-2, 0.0)

    def broyden(self, t: float) -> int:
        """From the kept inverse, whose updates follow from the moves made (Deuflhard's recursion). Returns a fault."""
        moves, correction = self.moves, self.correction
        self.keep_origin()
        self.find_residuals(t, 1)
        for count in range(_MOST_UPDATES):
            self.updates_made = count
            self.correct(KEPT)
            if self.has_converged(correction):
                self.is_stale |= self.restarting and count > 2
                return SOLVED
            factor = 1.0
            for earlier in range(count):
                share = self.product(moves[earlier], correction) / self.product(moves[earlier], moves[earlier])
                if earlier == count - 1:
                    factor = 1.0 / (1.0 - share)
                else:
                    for k in range(self.unknown_count):
                        correction[k] += share * moves[earlier + 1, k]
            if count and not self.product(correction, correction) < 0.4 * self.product(
                moves[count - 1], moves[count - 1]
            ):
                if self.is_negligible(correction, 1e3 * _TIGHT, 1.0, 0.0):
                    return SOLVED
                break
            for k in range(self.unknown_count):
                moves[count, k] = factor * correction[k]
            self.try_point(t, moves[count], 1.0, self.point)
        for j in range(self.states):
            self.point[j] = self.origin[j]
        self.updates_made = _MOST_UPDATES
        return self.solve_surely(t)

    def newton(self, t: float) -> int:
        """Damped so that each move shortens the next, which needs no common unit for the residuals."""
        move, slot = self.moves[0], KEPT if self.restarting else _TRIAL
        self.find_residuals(t, 1)
        for iteration in range(_MOST_ITERATIONS if self.restarting else _MOST_IN_A_STEP):
            self.keep_origin()
            fault = self.invert(t, slot)
            if fault:
                return NO_SOLUTION if iteration else fault
            self.correct(slot)
            for k in range(self.unknown_count):
                move[k] = self.correction[k]
            share, length = 1.0, self.product(move, move)
            for _cut in range(_MOST_CUTS):
                self.try_point(t, move, share, self.origin)
                self.correct(slot)
                if self.has_converged(self.correction):
                    return SOLVED
                left = self.product(self.correction, self.correction)
                if left < (1.0 - share / 8) * length:
                    break
                # Rounding, or the blocks' own iterations, allow no better.
                if left < math.inf and self.is_negligible(move, _LOOSE, 1.0, 0.1 if self.top_level else 1e-3):
                    return SOLVED
                share /= 4
            else:
                break
        self.culprit = self.unknowns[self.worst(move)]
        return NO_SOLUTION

    def worst(self, moves: Array) -> int:
        worst, largest = 0, 0.0
        for k in range(self.unknown_count):
            if moves[k] ** 2 * self.unknown_weights[k] > largest:
                worst, largest = k, moves[k] ** 2 * self.unknown_weights[k]
        return worst

    def invert(self, t: float, slot: int) -> int:
        """Differentiate the residuals at `origin`, and leave them as they were. Returns a fault."""
        count, nudges = self.unknown_count, self.correction
        for k in range(count):
            self.origin_residuals[k], nudges[k] = self.residuals[k], 0.0
            if not math.isfinite(self.residuals[k]):
                self.culprit = self.unknowns[k]
                return NO_SOLUTION
        for column in range(count):
            self.take_column(t, column, 1.0)
            size = max(abs(self.origin[self.unknowns[column]]), self.peak_unknowns[column])
            if self.restarting and size < 1e-2 * self.typical_unknowns[column]:
                self.rescale(t, column)
        rank = eliminate(
            self.residual_jacobian, self.inverses[_TRIAL], self.is_undetermined, nudges, count, _LEAST_PIVOT
        )
        for k in range(count):
            self.residuals[k] = self.origin_residuals[k]
            if self.is_undetermined[k]:
                self.culprit = self.unknowns[k]
            for column in range(count if rank == count else 0):
                self.inverses[slot, k, column] = self.inverses[_TRIAL, k, column]
        return SOLVED if rank == count else SINGULAR

    def nudge_by(self, t: float, column: int, share: float) -> float:
        """Leave the changes of the residuals in their place, and return the nudge."""
        nudge = (_NUDGE_WITH_CONSTRAINTS if self.top_level else _NUDGE) / math.sqrt(self.unknown_weights[column])
        self.correction[column] = nudge = math.copysign(share * nudge, self.origin[self.unknowns[column]])
        self.try_point(t, self.correction, 1.0, self.origin)
        self.correction[column] = 0.0
        for k in range(self.unknown_count):
            self.residuals[k] -= self.origin_residuals[k]
        return nudge

    def take_column(self, t: float, column: int, share: float) -> None:
        nudge = self.nudge_by(t, column, share)
        for k in range(self.unknown_count):
            self.residual_jacobian[k, column] = self.residuals[k] / nudge

    def rescale(self, t: float, column: int) -> None:
        """An unknown far below its typical size may have a far smaller one, on which the residuals are still linear."""
        share, reached = 1.0, 0
        for k in range(self.unknown_count):
            reached += self.residual_jacobian[k, column] != 0.0
        for _ in range(_MOST_RESCALINGS):
            nudge, is_linear, still_reached = self.nudge_by(t, column, share / 4), True, 0
            for k in range(self.unknown_count):
                slope = self.residual_jacobian[k, column]
                is_linear &= abs(self.residuals[k] / nudge - slope) <= 0.1 * abs(slope) < math.inf
                still_reached += self.residuals[k] != 0.0
            if still_reached < reached:  # The nudge is lost in rounding.
                break
            if is_linear:
                self.typical_unknowns[column] *= share
                return
            share *= 1e-2
            self.take_column(t, column, share)
        self.take_column(t, column, 1.0)
