"""The main loop. At a hit: sense, outputs, resets, log, updates; then integrate to the next one."""

import math
from collections.abc import Callable

from twinloop.solvers.engine.control import (
    ARRIVING,
    BUSY,
    CROSSED,
    CROWDED,
    INSIDE,
    LEAVING,
    NEAR_GUARD,
    NOT_FINITE,
    OK,
    REJECTED,
    SETTLING,
    STEPPED,
    STEPPING,
    STOPPED,
    SUSPECT,
)
from twinloop.solvers.engine.log import Log
from twinloop.solvers.engine.part import Cell, Constant, Hook, Integers, Setting
from twinloop.solvers.engine.resolution import LOG
from twinloop.ticks import slack

_MOST_STEPS_WAITED = 32


class Scheduler(Log):
    """Each hook is called in one place only, so where a run pauses cannot change its arithmetic."""

    always_dense: int = Constant()
    """Whether guards or records look inside every step."""
    follows_time: int = Constant()
    is_first_instant: int = Cell(int)
    first_phase: int = Setting(int)
    """Always ARRIVING. If LLVM knew that, it would jump into the middle of the loop, and then fail to optimise it."""
    next_hit: Integers = Cell(int, "clocks")

    states_sag: Callable[[], bool] = Hook(returns=bool)
    sense: Callable[[float], None] = Hook(float)
    outputs: Callable[[float], None] = Hook(float)
    settle: Callable[[], int] = Hook(returns=int)
    watch_met: Callable[[], bool] = Hook(returns=bool)
    updates: Callable[[float], None] = Hook(float)
    next_jump: Callable[[float], float] = Hook(float, returns=float)
    max_step: Callable[[float], float] = Hook(float, returns=float)
    advised_step: Callable[[float], float] = Hook(float, returns=float)
    integrate: Callable[[], int] = Hook(returns=int)
    traverse: Callable[[], int] = Hook(returns=int)
    locate: Callable[[], None] = Hook()
    is_watching: Callable[[], bool] = Hook(returns=bool)

    def main_loop(self) -> int:
        while True:
            status = self.run_to_guard()
            if status == NEAR_GUARD:
                self.locate()
                self.phase = INSIDE
            elif status != OK:
                return status

    def run_to_guard(self) -> int:
        """Lanes wait for each other on leaving a loop, so they search for their crossings together."""
        for _ in range(_MOST_STEPS_WAITED):
            if self.phase >= STEPPED:
                status = self.traverse() if self.dense and (self.always_dense or self.may_interpolate) else OK
                if status != OK:
                    return status
                if self.phase != STEPPING:  # Else it is taken again.
                    self.arrive()
            status = self.run_plain_steps()
            if status == SUSPECT:
                self.phase, status = STEPPED, self.examine()
            if status != OK:
                return status
        return OK

    def run_plain_steps(self) -> int:
        """Until a step must be looked into. With no calls in this loop, a small model stays in registers."""
        while True:
            if self.phase == ARRIVING:
                if self.budget <= 0:
                    return BUSY
                if self.crowded():
                    return CROWDED
                self.budget -= 1
                for clock in range(self.clocks):
                    self.due[clock] = self.next_hit[clock] == self.tick
                self.sense(self.t)
                self.phase = SETTLING
            if self.phase == SETTLING:
                self.outputs(self.t)
                status = self.settle()
                if self.lanes == 1 and self.not_finite[0] != 0.0:
                    return NOT_FINITE
                if status != OK:
                    return status
                self.phase = LEAVING
                if self.watch_met():
                    return CROSSED
            if self.phase == LEAVING:
                ending = self.tick >= self.stop
                if self.log_final or not ending:
                    self.log_instant(ending)
                if ending:
                    return STOPPED
                self.updates(self.t)
                for clock in range(self.clocks):
                    if self.due[clock]:
                        self.next_hit[clock] += self.periods[clock]
                self.phase = STEPPING
            if not self.rejected:
                self.aim()
            status = self.integrate()
            if status == REJECTED:  # In a loop of its own, the other lanes would wait for it.
                continue
            if status != OK:
                return status
            if self.needs_rows() or self.dense:
                self.dense, self.phase = 1, STEPPED
                return OK
            self.arrive()

    def aim(self) -> None:
        """Choose how far the next step may go."""
        target = self.horizon
        for clock in range(self.clocks):
            target = min(target, self.next_hit[clock])
        # Where nothing evolves between hits, only the log has a use for shorter steps.
        follows = self.follows_time or self.is_refining()
        self.latest, jump = math.inf, self.next_jump(self.t) if follows else math.inf
        if jump < math.inf and (jump - slack(jump) / 2) * self.tick_rate <= target:
            nearest = min(int(jump * self.tick_rate + 0.5), target)
            if nearest > self.tick and abs(nearest / self.tick_rate - jump) <= slack(jump) / 2:
                target, jump = nearest, nearest / self.tick_rate
            self.latest = jump - 2 * slack(jump)
        self.target, self.arrival = target, target / self.tick_rate
        self.end = min(self.arrival, jump) if self.latest < math.inf else self.arrival
        longest = self.max_step(self.t) if self.follows_time else math.inf
        advised = self.advised_step(self.t) if self.free_step and follows else math.inf
        if self.free_step and follows:
            longest = min(longest, self.longest_step, advised)
        if longest < math.inf and self.t + longest + slack(self.t) < self.end:
            self.end = min(self.t + max(longest, slack(self.t)), self.end)
        self.dense = self.always_dense or min(self.stop, self.next_log) < target or self.is_watching()
        if self.is_refining():
            curved = self.irregular[LOG] or not self.began_at_hit or advised < 2 * (self.arrival - self.t)
            self.dense |= bool(self.latest < math.inf or self.log_jumps_at_hits or (self.free_step and curved))

    def needs_rows(self) -> bool:
        """Whether the log must look inside the step just taken after all."""
        return bool(self.is_refining() and self.free_step and (self.states_sag() or self.end < self.arrival))

    def end_first_instant(self, t: float) -> None:
        self.is_first_instant = 0

    def arrive(self) -> None:
        if self.end == self.arrival or self.end + slack(self.end) / 4 >= self.arrival:
            self.t, self.tick = self.arrival, self.target
        else:
            self.t = self.end
            self.tick = max(self.tick, min(int(self.end * self.tick_rate), self.target - 1))
        self.phase = self.first_phase
