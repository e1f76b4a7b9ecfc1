"""Differentiates constraints along the motion until the unknowns show, by differences of sixth order."""

import math
from collections.abc import Callable

import numpy as np

from twinloop.fields import Array
from twinloop.solvers.engine.part import Cell, Hook
from twinloop.solvers.engine.unknowns import CONSTRAINED, HIGHEST_LEVEL, POSITION, SPEED, Unknowns, jitter

# What is differentiated: constraints along the rates, positions' rates along the rates, and constraints along those.
ALONG_RATES, ACCELERATIONS, ALONG_ACCELERATIONS = range(3)
_MOVED = np.array([CONSTRAINED, SPEED, POSITION])
_NODES = 7
_CENTRAL, _FORWARD, _BACKWARD = range(3)
# Even nodes would see a wave whose period divides their spacing, such as the mains, as standing still.
_AROUND = np.sqrt([1.1, 4.7, 9.0])
_AHEAD = np.sqrt([0.0, 0.6, 3.4, 9.0, 17.3, 27.1, 36.2])
_OFFSETS = np.array([[0.0, *-_AROUND[::-1], *_AROUND], _AHEAD, -_AHEAD])
_WEIGHTS = np.array(
    [
        [math.factorial(order) * np.linalg.inv(np.vander(offsets, increasing=True))[order] for order in (1, 2, 5, 6)]
        for offsets in _OFFSETS
    ]
)
_SMOOTH, _ONLY_ROUNDING = 3e-8, 1e-4
"""The fifth and sixth differences, as shares of how much the values vary."""
_LONGEST, _MOST_CUTS = 0.02, 16
_LEAST_SIZE = 1e-9
_MOMENT = math.pi * 3e-6


class Differences(Unknowns):
    """The fields that `IndexReduction` shares with its callers."""

    point_rates: Array = Cell(float, "padded_states")
    residuals: Array = Cell(float, "most_unknowns")
    """Each differentiated as often as its level says."""
    constraint_rates: Array = Cell(float, "padded_states")
    """The rate of each constraint."""
    direction: Array = Cell(float, "padded_states")
    first_derivatives: Array = Cell(float, "padded_states")
    second_derivatives: Array = Cell(float, "padded_states")
    constraint_spacing: float = Cell(float, saved=False)
    """The spacing in time of the nodes that gave the `constraint_rates`, or 0 if they were all at one time."""
    is_timed: int = Cell(int)
    """Whether the constraints move by themselves just now. Otherwise no block is shown another time."""

    differentiate_along: Callable[[float, int], None] = Hook(float, int)
    reduce_residuals: Callable[[float, int], None] = Hook(float, int)


class IndexReduction(Differences):
    """The spacing is a distance among the states, so it depends neither on their speed nor on the solver's step."""

    acceleration_bias: Array = Cell(float, "padded_states")
    """The part of each constraint's second derivative that no acceleration causes."""
    changes: Array = Cell(float, _NODES + 1, "padded_states")
    state_spacings: Array = Cell(float, 3)
    time_spacings: Array = Cell(float, 3)
    """The spacing that last served, among the states and in time. 0 stands for the longest."""
    passed_at: float = Cell(float)
    """The last restart at which a kink was taken to be behind."""
    waits_until: float = Cell(float)
    """If it then proved to be just ahead, look back until it is passed, or else the choice would go back and forth."""

    def is_wanted(self, row: int, what: int) -> bool:
        if what == ACCELERATIONS:
            return bool(self.roles[row] & POSITION)
        return bool(self.levels[row] >= (1 if what == ALONG_RATES else HIGHEST_LEVEL))

    def reduce(self, t: float, has_moved: int) -> None:
        """Put the constraints' derivatives into `residuals`. Unless it `has_moved`, only the unknowns are new."""
        has_first_level = False
        for k in range(self.unknown_count):
            has_first_level |= self.levels[self.unknowns[k]] == 1
        if has_moved:
            self.find_timing(t)
        for j in range(self.states):
            self.direction[j] = self.point_rates[j]
        if has_moved or has_first_level:
            self.differentiate_along(t, ALONG_RATES)
            for j in range(self.states):
                self.constraint_rates[j] = self.first_derivatives[j]
                self.acceleration_bias[j] = self.second_derivatives[j]
        if self.top_level == HIGHEST_LEVEL:
            self.differentiate_along(t, ACCELERATIONS)
            for j in range(self.states):
                self.direction[j] = self.first_derivatives[j]
            self.differentiate_along(t, ALONG_ACCELERATIONS)
        for k in range(self.unknown_count):
            j = self.unknowns[k]
            if self.levels[j]:
                self.residuals[k] = (
                    self.constraint_rates[j]
                    if self.levels[j] == 1
                    else self.acceleration_bias[j] + self.first_derivatives[j]
                )

    def find_timing(self, t: float) -> None:
        moment = _MOMENT * max(1.0, 1e-3 * t)
        self.equations(t + moment if self.looks_ahead(t) or t < moment else t - moment)
        self.is_timed = 0
        for j in range(self.states):
            if self.levels[j] or self.roles[j] & POSITION:
                self.is_timed |= self.rate[j] != self.point_rates[j]

    def looks_ahead(self, t: float) -> bool:
        """A kink belongs to what follows it, but for the end of a step that is known to stop there."""
        return bool(self.restarting or t - self.t <= max(self.latest - t, 0.0))

    def along(self, t: float, what: int) -> None:
        """Fill both derivatives along `direction`, with the longest spacing over which all is smooth."""
        speed, size, timed = 0.0, _LEAST_SIZE, self.is_timed != 0 and what != ALONG_ACCELERATIONS
        for j in range(self.states):
            self.first_derivatives[j] = self.second_derivatives[j] = 0.0
            if self.roles[j] & _MOVED[what]:
                speed, size = max(speed, abs(self.direction[j])), max(size, abs(self.point[j]))
        if what == ALONG_RATES:
            self.constraint_spacing = 0.0
        if speed < 1e-100 and not timed:
            return
        for is_afresh in range(2):  # A kept spacing may have become too short, which no cut would fix.
            reach = min(math.inf if is_afresh else self.state_spacings[what] or math.inf, _LONGEST * max(size, 1.0))
            lapse = (
                min(math.inf if is_afresh else self.time_spacings[what] or math.inf, _LONGEST) if timed else math.inf
            )
            is_far = reach < lapse * speed
            inside = _LONGEST * size / speed if is_far else math.inf
            spacing, best = self.search(t, what, reach / speed if is_far else lapse, inside, timed)
            if best <= _SMOOTH or not (self.state_spacings[what] or self.time_spacings[what]):
                break
            if self.restarting:
                self.state_spacings[what] = self.time_spacings[what] = 0.0
        if best == math.inf:
            for j in range(self.states):
                self.first_derivatives[j] = math.nan
        elif self.restarting and best <= _SMOOTH:
            spacing *= 2.0 if best < _SMOOTH / 64 else 1.0
            if is_far:
                self.state_spacings[what] = spacing * speed
            else:
                self.time_spacings[what] = spacing

    def search(self, t: float, what: int, longest: float, inside: float, timed: bool) -> tuple[float, float]:
        """Cut the spacing until the nodes are smooth, or only rounding is left. Returns it, and the roughness.

        From far outside a small mechanism its bends look like rounding, so that counts only from `inside` down.
        """
        spacing, best = longest, math.inf
        near_side = _FORWARD if self.looks_ahead(t) and t >= self.waits_until else _BACKWARD
        for _ in range(_MOST_CUTS):
            before = best
            for side in (_CENTRAL, near_side):
                best = self.improve(t, what, side, spacing, timed, best)
                if best <= _SMOOTH:
                    break
            if best <= _SMOOTH and side == near_side:
                if self.restarting:
                    self.passed_at = t
                return spacing, best
            if best <= _SMOOTH or (best == before and best < _ONLY_ROUNDING and spacing <= inside):
                break
            spacing /= 4
        # Just beside a kink, and not on it, only the other side has room for nodes that rounding does not spoil.
        while longest > (2.0 if best <= _SMOOTH else 0.5) * spacing:
            if self.improve(t, what, _FORWARD + _BACKWARD - near_side, longest, timed, _SMOOTH) < _SMOOTH:
                if self.restarting and (near_side == _BACKWARD or t == self.passed_at):
                    self.waits_until = t + _MOMENT if near_side == _FORWARD else 0.0
                return longest, _SMOOTH
            longest /= 4
        return spacing, best

    def improve(self, t: float, what: int, side: int, spacing: float, timed: bool, best: float) -> float:
        """Use these nodes if they are smoother than the `best` so far, and return the lesser roughness."""
        stencil = _FORWARD if timed and t + _OFFSETS[side, _NODES - 1 if side else 1] * spacing < 0.0 else side
        roughness = self.sample(t, what, stencil, spacing, timed)
        if not roughness < best:
            return best
        self.weigh(what, stencil, spacing)
        if timed and what == ALONG_RATES:
            self.constraint_spacing = spacing
        return roughness

    def sample(self, t: float, what: int, stencil: int, spacing: float, timed: bool) -> float:
        """Fill `changes` at the nodes and return their roughness. The last row is off the line, to show their scale."""
        changes = self.changes
        for node in range(1, _NODES + 1):
            offset = _OFFSETS[stencil, node] * spacing if node < _NODES else 0.0
            for j in range(self.states):
                move = offset * self.direction[j]
                if node == _NODES:
                    move = jitter(j) * (2 * spacing * abs(self.direction[j]) + 1e-5 * abs(self.point[j]))
                self.x[0, j] = self.point[j] + move if self.roles[j] & _MOVED[what] else self.point[j]
            self.equations(t + offset if timed else t)
            for j in range(self.states):
                changes[node, j] = self.rate[j] - self.point_rates[j]
        worst = 0.0
        for j in range(self.states):
            if self.is_wanted(j, what):
                fifth = sixth = 0.0
                spread = abs(changes[_NODES, j]) if math.isfinite(changes[_NODES, j]) else 0.0
                for node in range(1, _NODES):
                    fifth += _WEIGHTS[stencil, 2, node] * changes[node, j]
                    sixth += _WEIGHTS[stencil, 3, node] * changes[node, j]
                    spread = max(spread, abs(changes[node, j]))
                roughness = (abs(fifth) + abs(sixth)) / (spread + 1e-300)
                worst = max(worst, roughness) if roughness < math.inf else math.inf
        return worst

    def weigh(self, what: int, stencil: int, spacing: float) -> None:
        for j in range(self.states):
            first = second = 0.0
            for node in range(1, _NODES if self.is_wanted(j, what) else 0):
                first += _WEIGHTS[stencil, 0, node] * self.changes[node, j]
                second += _WEIGHTS[stencil, 1, node] * self.changes[node, j]
            self.first_derivatives[j], self.second_derivatives[j] = first / spacing, second / spacing / spacing
