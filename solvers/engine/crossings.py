"""Zero crossings: blocks' guards, which end a step, and processes' watches, which only pause it."""

import math
from collections.abc import Callable

from twinloop.fields import Array
from twinloop.solvers.engine.control import OK, RESET_LOOP
from twinloop.solvers.engine.monitors import NODES, may_dip
from twinloop.solvers.engine.part import Cell, Constant, Hook, Integers, Scratch, Setting, Store
from twinloop.solvers.engine.resolution import CROWDED_EDGES, GUARDS, WATCHES, Resolving

EVENT_ROWS = 256
MOST_RESETS = 100
# A guard chatters after this many resets in a row, each within both of these shares of the last: of `chatter_step`,
# and of `longest_stretch`, which makes it 1e-8 of the run.
_STREAK, _CLOSE, _CLOSE_IN_THE_RUN = 10, 0.01, 2.5e-6
_QUIET_STEPS = 8
_PROJECTION_ERROR = 1e-11
_MOST_STRETCHES = 1000


class Guards(Resolving):
    """A guard that chatters is no longer located: it is tested after each of a series of short steps."""

    is_constrained: int = Constant()
    guards_are_plain: int = Constant()
    """Whether the states' steps resolve all guards, and none follows a comparison."""
    guard_nodes: Array = Scratch(float, "guards", NODES)
    guard_values: Array = Cell(float, "guards")
    guard_floors: Array = Cell(float, "guards")
    guard_before: Array = Cell(float, "guards")
    fired: Integers = Cell(int, "guards")
    last_fired: Array = Cell(float, "guards")
    streaks: Integers = Cell(int, "guards")
    chatter_step: float = Setting(float)
    chatter_until: float = Cell(float)
    events: Array = Store(float, 2, saved=False, is_setting=True)
    """Time, guard, whether it began to chatter, and the index of its text or −1. With no rows, none are kept."""
    named_guards: int = Constant()
    name_words: Integers = Setting(int, "guards", saved=False)
    """The word of each guard's `EventName`, or 0. Such a guard has an event for each reset, however many at once."""

    guards: Callable[[float], None] = Hook(float)
    resets: Callable[[float], None] = Hook(float)

    def guard_margin(self, j: int, t: float) -> float:
        margin = 1.0 if self.is_chattering(j) else self.guard_values[j] - self.guard_floors[j]
        return max(margin, 0.0) if t == self.t else margin

    def compare(self, t: float) -> None:
        self.guards(t)
        for j in range(len(self.guard_values)):
            margin = self.guard_margin(j, t)
            self.compared(margin, 0.0 if margin >= 0.0 else 1.0)

    def may_fall(self) -> bool:
        """Whether the step needs a search. Most are far from any guard."""
        if not self.guards_are_plain:
            return True
        near = self.crowded_edges[GUARDS] > 0
        for node in range(NODES):
            time = self.end if node == NODES - 1 else self.t + (self.end - self.t) * (node / (NODES - 1))
            self.observe(time)
            self.guards(min(time, self.latest))
            for j in range(len(self.guard_values)):
                self.guard_nodes[j, node] = margin = self.guard_margin(j, time)
                near |= not margin >= 0.0
        for j in range(len(self.guard_values)):
            near |= may_dip(self.guard_nodes[j])
        return bool(near)

    def has_fallen(self, t: float) -> bool:
        self.observe(t)
        self.guards(min(t, self.latest))
        fallen = False
        for j in range(len(self.guard_values)):
            fallen |= not (self.guard_values[j] >= self.guard_floors[j] or self.is_chattering(j))
        return fallen

    def is_chattering(self, j: int) -> bool:
        return bool(self.streaks[j] >= _STREAK and self.t < self.last_fired[j] + _QUIET_STEPS * self.chatter_step)

    def chatter_limit(self, t: float) -> float:
        return self.chatter_step if t < self.chatter_until else math.inf

    def shorten_step(self) -> None:
        start = self.t
        for _ in range(_MOST_STRETCHES):
            end = self.resolve(GUARDS, start, self.end)
            start = self.resume_at
            if (start > end or self.crowded_edges[GUARDS] > CROWDED_EDGES) and self.has_fallen(start):
                self.crowded_edges[GUARDS] = 0
                break
            if start >= self.end:
                break
        self.end = start

    def reset_fallen(self) -> int:
        for repeat in range(MOST_RESETS):
            self.guards(self.t)
            fallen = False
            for j in range(len(self.guard_values)):
                value = self.guard_values[j]
                if value != value:
                    self.not_finite[0] = value
                elif value >= 0.0:
                    self.guard_floors[j] = 0.0
                elif repeat and self.fired[j] and self.is_unmoved(value, self.guard_before[j]):
                    # The reset left the guard where it was found, just below zero. It must fall further to fire again.
                    self.guard_floors[j] = value
                self.guard_before[j] = value
                self.fired[j] = value < self.guard_floors[j]
                if self.fired[j]:
                    fallen = True
                    self.note(j)
            if not fallen:
                return OK
            self.resets(self.t)
            for j in range(len(self.fired) if self.named_guards and len(self.events) else 0):
                if self.fired[j] and self.name_words[j] and self.streaks[j] < _STREAK:
                    self.add_event(j, self.words[self.name_words[j]])
            self.outputs_again(self.t)
        return RESET_LOOP

    def is_unmoved(self, value: float, before: float) -> bool:
        """Putting the states back on their constraints after a reset moves a guard by rounding."""
        size = 0.0
        for j in range(self.states if self.is_constrained else 0):
            size = max(size, abs(self.x[0, j]))
        return value == before or abs(value - before) <= _PROJECTION_ERROR * size

    def add_event(self, j: int, name: float) -> None:
        if len(self.events):
            self.events[self.event_count, 0], self.events[self.event_count, 1] = self.t, j
            self.events[self.event_count, 2], self.events[self.event_count, 3] = self.streaks[j] >= _STREAK, name
            self.event_count += 1
            if self.event_count >= EVENT_ROWS:
                self.budget = 0

    def note(self, j: int) -> None:
        gap = self.t - self.last_fired[j]
        if gap == 0.0:
            return
        if not self.is_chattering(j):
            close = gap < min(_CLOSE * self.chatter_step, _CLOSE_IN_THE_RUN * self.longest_stretch)
            self.streaks[j] = self.streaks[j] + 1 if close else 0
            if self.streaks[j] >= _STREAK or not (self.named_guards and self.name_words[j]):
                self.add_event(j, -1.0)
        self.last_fired[j] = self.t
        if self.streaks[j] >= _STREAK:
            self.chatter_until = self.t + _QUIET_STEPS * self.chatter_step


class Watches(Resolving):
    """The levels that processes are waiting for."""

    watches: Array = Store(float, 2, saved=False)
    """Word, sign, level, and 1 for an integer: met when sign·(value − level) ≥ 0."""
    integers: Integers = Cell(int, "words", saved=False)
    """The whole buffer again."""

    def any_set(self) -> bool:
        return len(self.watches) > 0

    def margin(self, watch: int) -> float:
        word = int(self.watches[watch, 0])
        value = float(self.integers[word]) if self.watches[watch, 3] else self.words[word]
        return float(self.watches[watch, 1] * (self.watches[watch, 2] - value))

    def compare(self, t: float) -> None:
        for watch in range(len(self.watches)):
            margin = self.margin(watch)
            self.compared(margin, 1.0 if margin <= 0.0 and t > self.watched_until else 0.0)

    def any_met(self) -> bool:
        met = False
        for watch in range(len(self.watches)):
            met |= self.margin(watch) <= 0.0
        return met

    def first_met(self, until: float) -> float:
        start = self.watched_until
        while len(self.watches) > 0 and start < until:
            self.resolve_scored(WATCHES, start, until)
            start = self.resume_at
            self.observe_scored(start)
            if self.any_met():
                return start
        return math.inf
