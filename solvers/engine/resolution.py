"""Splits a step into stretches in which some signals are smooth and resolved, whether or not a state follows them.

A stretch is sampled at five even nodes on the states' interpolant, and tested at a sixth that is off that grid. It ends
where any comparison in the blocks' code changes its outcome. The states' own steps stay as they are.
"""

import math
from collections.abc import Callable

from twinloop.fields import Array
from twinloop.solvers.engine.monitors import (
    HIGHEST,
    LOWEST,
    MONITOR_COLUMNS,
    NODES,
    NOISE,
    STRIKES,
    TEST,
    TEST_AT,
    WORD,
    extent,
    may_dip,
    misfit,
    nearest_to_zero,
    root_near,
)
from twinloop.solvers.engine.part import Cell, Hook, Integers, Setting, Store
from twinloop.solvers.engine.timeline import Timeline
from twinloop.ticks import slack

# Who asks. Each has stretches of its own, so that scoring, watching and logging never change a run.
RATES, GUARDS, HISTORIES, SCORES, WATCHES, LOG, AUDIENCES = range(7)

PHASE = 0.5
"""The outcome with which the argument of a sine is reported. Whatever is computed from that may repeat as often."""
MOST_PHASE = 0.25
"""The radians that it may turn in a stretch."""
_RTOL, _LOG_RTOL, _MARGIN_RTOL = 1e-8, 1e-5, 1e-4
_ROUNDING = 1e-13
_SHORTEST = 32
"""In units of `slack`. Only a jump or noise fails so short a stretch."""
_FIRST_SHARE = 1e-6
_MOST_GROWTH = 3.0
# Noise is this many failures within this share of the run, or this many jumps this small beside the states and 1.
_MOST_FAILURES, _THICK, _STRIKES_FOR_NOISE, _TINY = 300, 1e-6, 3, 1e-12
_NOISE_MARGIN = 30.0
CROWDED_EDGES = 8


class Resolving(Timeline):
    """The base of the parts that ask for stretches."""

    resume_at: float = Cell(float, saved=False)
    """Where the next stretch begins: the end of the last, or just after it if that ended at an edge."""
    turned: float = Cell(float, saved=False)
    """The most radians that the argument of a sine turned in the last stretch."""
    monitors: Array = Cell(float, "monitors", MONITOR_COLUMNS)
    """Those of the histories, and then those of the scores."""
    log_monitors: Array = Store(float, 2, saved=False)
    irregular: Integers = Setting(int, AUDIENCES, saved=False)
    """Whether an audience has a signal that the states' steps do not resolve by themselves."""
    crowded_edges: Integers = Cell(int, AUDIENCES)
    """How many edges in a row came on the heels of the last, as they do where rounding decides a comparison."""

    resolve: Callable[[int, float, float], float] = Hook(int, float, float, returns=float)
    """Of an audience, a start and a stop: the end of the next stretch, whose values are left in the monitors."""
    compared: Callable[[float, float], None] = Hook(float, float)
    """Takes a comparison's left side less its right, and its outcome."""

    traces_preview: int = Cell(int, saved=False)
    """Whether the stretch being resolved lies in the preview's, and follows the scores too."""
    preview: Callable[[float], None] = Hook(float)
    """Sets the scores' memory for a time within the step, until `end_preview`."""
    enter_preview: Callable[[float], float] = Hook(float, returns=float)
    """Goes to the scores' stretch that follows a time, and returns how far that reaches."""
    trace_preview: Callable[[float], None] = Hook(float)
    """As `preview`, within the stretch that was entered."""
    end_preview: Callable[[], None] = Hook()

    def observe_scored(self, t: float) -> None:
        """Observe, with the scores brought up to that time."""
        self.preview(t)
        self.observe(t)

    def resolve_scored(self, audience: int, start: float, stop: float) -> float:
        """As `resolve`, for the log or the watches, whose signals may follow a score."""
        stop = min(stop, self.enter_preview(start))
        self.traces_preview = 1
        end = self.resolve(audience, start, stop)
        self.traces_preview = 0
        return end


class Resolver(Resolving):
    """The *path* is a hash of the outcomes of all comparisons. While it stays the same, each margin is smooth."""

    first_monitor: Integers = Setting(int, AUDIENCES + 1, saved=False)
    stretch_length: Array = Cell(float, AUDIENCES)
    failures: Integers = Cell(int, AUDIENCES)
    failing_since: Array = Cell(float, AUDIENCES)
    margin_noise: Array = Cell(float, AUDIENCES, "comparisons")
    margins: Array = Cell(float, "comparisons", NODES + 2, saved=False)
    """At each node, at the test, and at the latest trial. Comparisons beyond its length only count in the path."""
    is_phase: Integers = Cell(int, "comparisons", saved=False)
    margin_column: int = Cell(int, saved=False)
    margin_count: int = Cell(int, saved=False)
    path: int = Cell(int, saved=False)

    trace_rates: Callable[[float], None] = Hook(float)
    trace_guards: Callable[[float], None] = Hook(float)
    trace_histories: Callable[[float], None] = Hook(float)
    trace_scores: Callable[[float], None] = Hook(float)
    trace_outputs: Callable[[float], None] = Hook(float)
    compare_guards: Callable[[float], None] = Hook(float)
    compare_watches: Callable[[float], None] = Hook(float)
    path_at: Callable[[int, float, int], int] = Hook(int, float, int, returns=int)

    def note_comparison(self, margin: float, outcome: float) -> None:
        if self.margin_count < len(self.margins):
            self.margins[self.margin_count, self.margin_column] = margin
            self.is_phase[self.margin_count] = outcome == PHASE
        self.margin_count += 1
        whole = int(outcome) if abs(outcome) < 1e15 else 0
        self.path = ((self.path & 0xFFFFFFFFFFF) * 65599 + (self.path >> 44) + whole + 1) & 0xFFFFFFFFFFFFFFF

    def trace(self, audience: int, t: float, column: int) -> int:
        """Observe at a time, put the margins in a column, and return the path."""
        if self.traces_preview:
            self.trace_preview(t)
        self.observe(t)
        self.margin_count = self.path = 0
        self.margin_column, seen = column, min(t, self.latest)
        if audience == RATES:
            self.trace_rates(seen)
        elif audience == GUARDS:
            self.compare_guards(seen)
            self.trace_guards(seen)
        elif audience == HISTORIES:
            self.trace_histories(seen)
        elif audience == SCORES:
            self.trace_scores(seen)
        else:
            if audience == WATCHES:
                self.compare_watches(t)
            self.trace_outputs(seen)
        return self.path

    def next_stretch(self, audience: int, start: float, stop: float) -> float:
        first, last = self.first_monitor[audience], self.first_monitor[audience + 1]
        monitors = self.log_monitors[:] if audience == LOG else self.monitors[first:last]
        path = self.sample(audience, monitors, start, 0)
        count = min(self.margin_count, len(self.margins))
        self.resume_at, self.turned = stop, 0.0
        if audience == RATES and count == 0:
            return stop
        end = self.search(audience, monitors, path, count, start, stop)
        for m in range(len(monitors)):
            lowest, highest = extent(monitors[m])
            monitors[m, LOWEST] = min(monitors[m, LOWEST], lowest)
            monitors[m, HIGHEST] = max(monitors[m, HIGHEST], highest)
        return end

    def search(self, audience: int, monitors: Array, path: int, count: int, start: float, stop: float) -> float:
        irregular, shortest = self.irregular[audience], _SHORTEST * slack(start)
        if self.stretch_length[audience] == 0.0:  # Growing from a short one, they never land on an alias.
            self.stretch_length[audience] = _FIRST_SHARE * (stop - start)
        length = max(min(self.stretch_length[audience], self.longest_stretch), shortest) if irregular else math.inf
        # Where edges crowd, comparisons are ignored over ever longer stretches.
        crowding, resume = self.crowded_edges[audience], stop
        blind = shortest * (1 << min(crowding - CROWDED_EDGES, 60)) if crowding >= CROWDED_EDGES else 0.0
        while True:
            end = stop if start + 1.05 * length >= stop else start + length
            low, high = self.sample_nodes(audience, monitors, path, start, end)
            error = self.margin_error(audience, count, start, end) if irregular and high == math.inf else 0.0
            if high == math.inf and error <= 1.0:
                low, high = start, self.hidden_edge(audience, path, count, start, end)
            troubled = high < math.inf or error > 1.0
            if troubled and blind > 0.0:
                if end - start > 1.1 * blind:
                    length = blind
                    continue
                high, error = math.inf, 0.0
            if high < math.inf:
                stop = self.narrow(audience, path, count, (start, end), low, high)
                resume = self.resume_at
                if stop - start > shortest:
                    continue
                self.crowded_edges[audience], end = crowding + 1, stop
                for m in range(len(monitors)):
                    for node in range(1, NODES):
                        monitors[m, node] = monitors[m, 0]
                break
            error = max(error, self.signal_error(audience, monitors, start, end)) if irregular else 0.0
            if error > 1.0:
                last = end - start <= 1.1 * shortest
                self.note_failure(audience, monitors, count, start, end, last)
                if not last:
                    length = max((end - start) * max(0.8 * error**-0.2, 0.2), shortest)
                    continue
            elif length < 1.05 * (end - start) + shortest:
                length *= _MOST_GROWTH if error < (0.8 / _MOST_GROWTH) ** 5 else 0.8 * error**-0.2
            if troubled or end - start > 1e4 * shortest:
                self.crowded_edges[audience] = crowding + 1 if troubled else 0
            break
        self.stretch_length[audience] = length
        self.resume_at = resume if end == stop else end
        return end

    def sample_nodes(self, audience: int, monitors: Array, path: int, start: float, end: float) -> tuple[float, float]:
        """Returns the times on both sides of the first change of path, the second being infinite if there is none."""
        low, high = start, math.inf
        for node in range(1, NODES + self.irregular[audience]):
            time = end if node == NODES - 1 else start + (end - start) * (TEST_AT if node == TEST else node / 4)
            if self.sample(audience, monitors, time, node) != path:
                if time < high:
                    low, high = start if node == TEST else low, time
            elif node < TEST and high == math.inf:
                low = time
        return low, high

    def sample(self, audience: int, monitors: Array, t: float, node: int) -> int:
        path = self.path_at(audience, t, node)
        for m in range(len(monitors)):
            monitors[m, node] = self.words[int(monitors[m, WORD])]
        return path

    def allowed(self, audience: int, row: Array, start: float, end: float) -> float:
        """A signal's tolerance: a share of its range so far, and what rounding does to it and to the time."""
        lowest, highest = extent(row)
        spread = max(highest, row[HIGHEST]) - min(lowest, row[LOWEST])
        rounding = _ROUNDING * max(abs(lowest), abs(highest)) + 4e-15 * end * (highest - lowest) / (end - start)
        return float((_LOG_RTOL if audience == LOG else _RTOL) * spread + rounding + row[NOISE] + 1e-300)

    def signal_error(self, audience: int, monitors: Array, start: float, end: float) -> float:
        """The worst misfit in units of its tolerance. What is not finite counts for nothing."""
        worst = 0.0
        for m in range(len(monitors)):
            error = misfit(monitors[m]) / self.allowed(audience, monitors[m], start, end)
            worst = error if worst < error < math.inf else worst
        return worst

    def margin_tolerance(self, audience: int, k: int, start: float, end: float) -> float:
        """A margin only has to be known well enough to tell whether it reaches zero."""
        lowest, highest = extent(self.margins[k])
        rounding = self.margin_noise[audience, k] + 4e-15 * end * (highest - lowest) / (end - start) + 1e-300
        return float(_MARGIN_RTOL * (min(abs(lowest), abs(highest)) + 0.01 * (highest - lowest)) + rounding)

    def margin_error(self, audience: int, count: int, start: float, end: float) -> float:
        worst = self.turned = 0.0
        for k in range(count):
            error = misfit(self.margins[k]) / self.margin_tolerance(audience, k, start, end)
            if self.is_phase[k]:
                lowest, highest = extent(self.margins[k])
                error, self.turned = ((highest - lowest) / MOST_PHASE) ** 5, max(self.turned, highest - lowest)
            worst = error if worst < error < math.inf else worst
        return worst

    def note_failure(self, audience: int, monitors: Array, count: int, start: float, end: float, last: bool) -> None:
        """Tell noise from a fast signal, and allow for it from now on. `last` says that no shorter stretch is tried.

        It is noise if failures come so thick that the run would never end, or if jumps of rounding's size recur.
        """
        if start > self.failing_since[audience] + _THICK * self.horizon / self.tick_rate:
            self.failing_since[audience], self.failures[audience] = start, 0
        self.failures[audience] += 1
        thick, tiny = self.failures[audience] > _MOST_FAILURES, _TINY
        for j in range(self.states if last else 0):
            tiny = max(tiny, _TINY * abs(self.x[0, j]))
        for m in range(len(monitors) if thick or last else 0):
            row = monitors[m]
            error = misfit(row)
            if error > self.allowed(audience, row, start, end):
                row[STRIKES] += 1.0 if error < tiny else 0.0
                if error < math.inf and (thick or (error < tiny and row[STRIKES] >= _STRIKES_FOR_NOISE)):
                    row[NOISE] = _NOISE_MARGIN * error
        for k in range(count if thick or last else 0):
            error = misfit(self.margins[k])
            if error > self.margin_tolerance(audience, k, start, end) and (
                error < tiny or (thick and error < math.inf)
            ):
                self.margin_noise[audience, k] = _NOISE_MARGIN * error

    def hidden_edge(self, audience: int, path: int, count: int, start: float, end: float) -> float:
        """The first time found, at the bottom of a margin's dip between nodes, that is on another path; or infinity."""
        first = math.inf
        for k in range(count):
            row = self.margins[k]
            if not self.is_phase[k] and may_dip(row):
                time = start + (end - start) * nearest_to_zero(row)
                if start < time < first and self.path_at(audience, time, TEST + 1) != path:
                    first = time
        return first

    def narrow(
        self, audience: int, path: int, count: int, stretch: tuple[float, float], low: float, high: float
    ) -> float:
        """The last time on the path, to the last few bits, with the first one off it in `resume_at`.

        It follows the first margin that changes sign: from the root of its quartic over the stretch, by the
        Illinois method, and by bisection whenever that is slow.
        """
        self.path_at(audience, low, TEST)
        self.path_at(audience, high, TEST + 1)
        k, above, below = 0, math.nan, math.nan
        while k < count and (self.is_phase[k] or (self.margins[k, TEST] < 0.0) == (self.margins[k, TEST + 1] < 0.0)):
            k += 1
        if k < count:
            above, below = self.margins[k, TEST], self.margins[k, TEST + 1]
        side, width, (start, end) = 0, math.inf, stretch
        for iteration in range(300):
            tolerance = 3e-16 * max(high, 1e-3)
            if high - low <= 2 * tolerance:
                break
            middle = low + (high - low) * above / (above - below)
            if iteration == 0 and k < count:
                root = start + (end - start) * root_near(self.margins[k], (middle - start) / (end - start))
                middle = root if low < root < high else middle
            if not math.isfinite(middle) or (iteration % 4 == 3 and high - low > width / 4):
                middle = (low + high) / 2
            if iteration % 4 == 0:
                width = high - low
            middle = min(max(middle, low + tolerance), high - tolerance)
            same = self.path_at(audience, middle, TEST + 1) == path
            value = self.margins[k, TEST + 1] if k < count else math.nan
            if same:
                low, above, below, side = middle, value, below / 2 if side > 0 else below, 1
            else:
                high, below, above, side = middle, value, above / 2 if side < 0 else above, -1
        self.resume_at = high
        return low
