"""What happens inside an accepted step: crossings, log rows, pauses and records, all by interpolation."""

import math
from collections.abc import Callable

from twinloop.solvers.engine.control import BUSY, CROWDED, INSIDE, NEAR_GUARD, OK, STEPPED, STEPPING, STOPPED
from twinloop.solvers.engine.log import Log
from twinloop.solvers.engine.monitors import NODES
from twinloop.solvers.engine.part import Cell, Constant, Hook
from twinloop.solvers.engine.resolution import HISTORIES, SCORES
from twinloop.ticks import slack


class Inside(Log):
    """Looking inside a step leaves its end as it was, so logging and watching never change a run."""

    keeps_scores: int = Constant()
    keeps_histories: int = Constant()
    scores_vary: int = Constant()
    histories_vary: int = Constant()
    """Whether anything that they read changes within a step."""
    resolves_records: int = Constant()
    scored_until: float = Cell(float)
    remembered_until: float = Cell(float)
    preview_start: float = Cell(float, saved=False)
    """Infinite until the step has had a preview."""
    is_previewing: int = Cell(int, saved=False)

    outputs_between_hits: Callable[[float], None] = Hook(float)
    scores: Callable[[float, int], None] = Hook(float, int)
    histories: Callable[[float, int], None] = Hook(float, int)
    """The records that the run depends on."""
    fit_step: Callable[[], None] = Hook()
    retake: Callable[[], bool] = Hook(returns=bool)
    nears_guard: Callable[[], bool] = Hook(returns=bool)
    watch_until: Callable[[float], float] = Hook(float, returns=float)
    refine_log: Callable[[], int] = Hook(returns=int)

    def interpolate(self, t: float) -> None:
        """Set the states and outputs for a time within the step."""
        theta = (t - self.t) / self.span if self.span > 0.0 else 0.0
        terms = self.polynomial
        for j in range(self.states):
            inner = terms[0, j] + theta * (terms[1, j] + theta * (terms[2, j] + theta * terms[3, j]))
            self.x[0, j] = self.x_end[j] if theta == 1.0 else self.x_start[j] + theta * inner
        self.outputs_between_hits(min(t, self.latest))

    def walk(self) -> int:
        if self.phase == STEPPED:
            for j in range(self.states):
                self.x_end[j] = self.x[0, j]
            for clock in range(self.clocks):
                self.due[clock] = 0
            self.span = self.end - self.t
            self.watched_until = self.logged_until = self.scored_until = self.remembered_until = self.t
            self.preview_start, self.is_previewing = math.inf, 0
            self.fit_step()
            if self.retake():
                self.phase = STEPPING
                return OK
            if self.nears_guard():
                return NEAR_GUARD
            self.phase = INSIDE
        if self.cut:
            self.cut, self.preview_start = 0, math.inf
            self.target = self.stop
            self.end = self.arrival = self.stop / self.tick_rate
        while self.watched_until < self.end:
            tick = min(self.stop, self.next_log)
            time = tick / self.tick_rate
            crossing = self.watch_until(min(time, self.end))
            if crossing < math.inf and math.ceil(crossing * self.tick_rate) < tick:
                self.stop = tick = math.ceil(crossing * self.tick_rate)
                time = tick / self.tick_rate
            if time >= self.end:
                self.watched_until = self.end
                break
            self.observe_scored(time)
            self.watched_until = time
            if tick == self.stop:
                self.tick = tick
                return STOPPED
            self.log_row(0, time)
            self.plan_next_log()
            if self.budget <= 0:
                return BUSY
        return self.finish()

    def finish(self) -> int:
        """Once the step's end is final. Records come last, since they change what their blocks output."""
        if self.is_refining() and self.logged_until < math.inf:
            if self.refine_log() != OK:
                return BUSY
            # A row just before a jump keeps the edge upright.
            before, self.logged_until = self.end - 2 * slack(self.end), math.inf
            abrupt = self.end > self.latest or self.end - self.t < self.span
            if (abrupt or (self.log_jumps_at_hits and self.end == self.arrival)) and before > self.t:
                self.observe_scored(before)
                self.log_extra_row(before)
        self.end_preview()
        while self.keeps_scores and self.scored_until < self.end:
            if self.resolves_records and self.budget <= 0 and self.scored_until > self.t:
                return BUSY
            self.scored_until = self.record(SCORES, self.scored_until)
        while self.keeps_histories and self.remembered_until < self.end:
            if self.resolves_records and self.remembered_until > self.t and (self.budget <= 0 or self.crowded()):
                return BUSY if self.budget <= 0 else CROWDED
            self.remembered_until = self.record(HISTORIES, self.remembered_until)
        if self.resolves_records or not (self.keeps_scores or self.keeps_histories) or self.end == self.t:
            self.observe(self.end)
        return OK

    def record(self, audience: int, start: float) -> float:
        """Hand one stretch to the scores or the histories, and return where the next begins."""
        end, resume = self.stretch_from(audience, start)
        if self.resolves_records and self.irregular[audience]:
            self.budget -= 1
        for node in range(NODES if end > start else 0):
            time = self.observe_node(audience, start, end, node)
            if audience == SCORES:
                self.scores(time, node)
            else:
                self.histories(time, node)
        return resume

    def stretch_from(self, audience: int, start: float) -> tuple[float, float]:
        """The end of a record's next stretch, and where the one after that begins."""
        if self.resolves_records and self.irregular[audience]:
            end = self.resolve(audience, start, self.end)
            return end, self.resume_at
        return self.end, self.end

    def observe_node(self, audience: int, start: float, end: float, node: int) -> float:
        """Observe at a node of a stretch, and return its time."""
        time = end if node == NODES - 1 else start + (end - start) * node / (NODES - 1)
        if node == NODES - 1 or (self.scores_vary if audience == SCORES else self.histories_vary):
            self.observe(time)
        return time
