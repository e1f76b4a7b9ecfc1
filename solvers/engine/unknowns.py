"""The algebraic unknowns among the states, and how far each residual lies from them."""

import math
from collections.abc import Callable

from twinloop.fields import Array
from twinloop.solvers.engine.part import Cell, Hook, Integers
from twinloop.solvers.engine.timeline import Timeline

SOLVED, NO_SOLUTION, SINGULAR, UNREACHED, TOO_HIGH = range(5)
HIGHEST_LEVEL, _FAR = 2, 6
# Bits of `roles`: a constraint reads the state; one of level 2 does; the rate of such a position does.
CONSTRAINED, POSITION, SPEED = 1, 2, 4
_PROBE, _SMALL = 1e-5, 1e-3


def jitter(j: int) -> float:
    """A number from 0.5 to 1.5 that is in no simple ratio to its neighbours, so that nudges do not cancel."""
    share = 0.6180339887498949 * (j + 1) * (j + 2)
    return 0.5 + share - math.floor(share)


class Unknowns(Timeline):
    """An unknown has a place among the states, and its residual that place among the rates.

    A residual's *level* is how often it must be differentiated before an unknown shows in it: its index, less one.
    Residuals above level 0 are *constraints*. All this is found by probing, so it holds across blocks and modes.
    """

    is_algebraic: Integers = Cell(int, "padded_states")
    unknowns: Integers = Cell(int, "most_unknowns")
    unknown_count: int = Cell(int)
    levels: Integers = Cell(int, "padded_states")
    """0 for a differential state."""
    top_level: int = Cell(int)
    roles: Integers = Cell(int, "padded_states")
    typical_unknowns: Array = Cell(float, "most_unknowns")
    """The size of the first guess, or 1."""
    peak_unknowns: Array = Cell(float, "most_unknowns")
    restarting: int = Cell(int)
    """Whether this is an instant between steps. Only there is anything kept, so trial values leave no trace."""
    has_started: int = Cell(int)
    nudge_scale: float = Cell(float)
    """Scales the nudges of the unknowns, whose sizes may be far from what their guesses suggest."""
    fault: int = Cell(int)
    culprit: int = Cell(int)
    point: Array = Cell(float, "padded_states")
    """The states as solved so far."""
    shift: Array = Cell(float, "padded_states")
    distances: Integers = Cell(int, "padded_states")
    probed: Array = Cell(float, "padded_states")
    probed_rates: Array = Cell(float, "padded_states")

    equations: Callable[[float], None] = Hook(float)
    """Fills `rate` with the rates and residuals for row 0 of `x`."""
    equations_at_hit: Callable[[float], None] = Hook(float)
    """The same, through the sampled blocks that are due."""
    follow_unknowns: Callable[[], None] = Hook()
    """Completes a `shift` of the unknowns with that of the states that a mass matrix ties to them."""

    def evaluate(self, t: float) -> None:
        if self.restarting:
            self.equations_at_hit(t)
        else:
            self.equations(t)

    def clear_shift(self) -> None:
        for j in range(self.states):
            self.shift[j] = 0.0

    def scale(self, k: int) -> float:
        """A size for an unknown that stays sensible where it passes zero."""
        least = 0.1 * max(self.peak_unknowns[k], self.typical_unknowns[k]) * self.nudge_scale
        return float(max(abs(self.point[self.unknowns[k]]), least))


class IndexAnalysis(Unknowns):
    """Finds the levels and the roles near `point`, but off any zeros in it."""

    def nudge(self, j: int) -> float:
        return math.copysign(_PROBE * jitter(j) * (abs(self.point[j]) + _SMALL), self.point[j])

    def has_moved(self, j: int) -> bool:
        return bool(self.rate[j] < self.probed_rates[j] or self.rate[j] > self.probed_rates[j])

    def probe_here(self) -> None:
        for j in range(self.states):
            self.probed[j], self.probed_rates[j] = self.x[0, j], self.rate[j]

    def classify(self, t: float) -> int:
        """Nudge the unknowns, then the states whose rates that moved, and so on. Returns a fault."""
        for j in range(self.states):
            self.x[0, j], self.distances[j], self.shift[j] = self.point[j] + self.nudge(j), _FAR, 0.0
        self.equations_at_hit(t)
        for k in range(self.unknown_count):
            self.shift[self.unknowns[k]] = 100 * _PROBE * jitter(k + self.states) * self.scale(k)
        self.follow_unknowns()
        found = 0
        for distance in range(_FAR):
            self.probe_here()
            for j in range(self.states):
                self.x[0, j] += self.shift[j]
            if distance:
                self.equations(t)
            else:
                self.equations_at_hit(t)
            for j in range(self.states):
                self.shift[j] = 0.0
                if self.distances[j] == _FAR and self.has_moved(j):
                    self.distances[j] = distance
                    found += self.is_algebraic[j]
                    self.shift[j] = 0.0 if self.is_algebraic[j] else self.nudge(j)
            if found == self.unknown_count:
                break
        self.top_level = 0
        for k in range(self.unknown_count):
            j = self.unknowns[k]
            # A residual behind a sampled block is out of reach between its samples.
            if self.distances[j] < _FAR or not self.has_started:
                if self.distances[j] > HIGHEST_LEVEL:
                    self.culprit = j
                    return UNREACHED if self.distances[j] == _FAR else TOO_HIGH
                self.levels[j] = self.distances[j]
            self.top_level = max(self.top_level, self.levels[j])
        if self.top_level:
            self.find_roles(t)
        return SOLVED

    def find_roles(self, t: float) -> None:
        self.probe_here()
        for j in range(self.states):
            self.roles[j] = 0
        for sweep in range(self.top_level):
            for j in range(self.states):
                if self.is_algebraic[j]:
                    continue
                self.x[0, j] += self.nudge(j)
                self.equations(t)
                self.x[0, j] = self.probed[j]
                for row in range(self.states):
                    if sweep and self.roles[row] & POSITION and self.has_moved(row):
                        self.roles[j] |= SPEED
                    elif not sweep and self.levels[row] and self.has_moved(row):
                        self.roles[j] |= CONSTRAINED | (POSITION if self.levels[row] == HIGHEST_LEVEL else 0)
