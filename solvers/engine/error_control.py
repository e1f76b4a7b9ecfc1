"""What integrators with error control share: tolerances, the step size, and the count of stiff steps."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from twinloop.fields import Array
from twinloop.solvers.engine.control import OK
from twinloop.solvers.engine.integrator import NOTHING, Integrator, System
from twinloop.solvers.engine.part import Cell, Hook, Setting

_FIRST_STEP = 1e-6
_MOST_ATOL, _SHARE_OF_VALUE, _SHARE_OF_PEAK = 1e-12, 10.0, 1e-4
"""The shares are in units of rtol."""
_REJECTIONS_BETWEEN_PROBES, _REJECTIONS_BETWEEN_REVIEWS = 8, 128
"""Powers of two, since vectors have no remainder."""
_CRAWL = 1e-7


class ErrorControl(Integrator):
    """Every state meets its own tolerance, however many others there are."""

    step_size: float = Cell(float)
    rtol: float = Setting(float)
    atol: float = Setting(float)
    state_atol: Array = Cell(float, "padded_states")
    """Each state's own absolute tolerance: `atol`, or less if the state is small, or more if its rate is noisy."""
    least_atol: Array = Cell(float, "padded_states")
    peak: Array = Cell(float, "padded_states")
    rejections: int = Cell(int)
    reviewed_at: float = Cell(float)
    crawling_step: float = Cell(float)
    """Above 0 while rejections come so thick that the run would never end. Shorter steps than this are in vain."""
    implicit: int = Cell(int)
    may_switch: int = Setting(int)
    switch_count: int = Cell(int)
    """Steps that the other kind of integrator would have suited better."""
    paired: int = Setting(int, saved=False)
    """Whether this member takes the same steps as its neighbour, so that their difference is free of their errors."""

    from_partner: Callable[[float], float] = Hook(float, returns=float)
    """In lanes, what the neighbour passes here. With no neighbour, infinity."""

    def worse_of_pair(self, error: float) -> float:
        other = self.from_partner(error) if self.paired else error
        return other if error < other < np.inf else error

    def update_atol(self) -> None:
        """A state that stays tiny keeps a small relative error, whatever lies beside it."""
        for j in range(self.states):
            size = abs(self.x[0, j])
            self.peak[j] = peak = max(self.peak[j], size)
            # Until a state has fallen back, it may be only the start of something far larger.
            floor = NOTHING if 2 * size >= peak else 1e-10 * NOTHING
            wanted = self.rtol * (_SHARE_OF_VALUE * size + _SHARE_OF_PEAK * peak) + floor
            self.state_atol[j] = max(min(wanted, self.atol), self.least_atol[j])

    def measures_noise(self) -> bool:
        """Count a rejected step. After every few, have `examine` leave the rounding noise of each rate in `rate`."""
        self.rejections += 1
        if self.rejections % _REJECTIONS_BETWEEN_REVIEWS == 0:
            step = _CRAWL * min(self.horizon / self.tick_rate - self.t, 100 * max(self.t, 1.0))
            self.crawling_step = step if self.t - self.reviewed_at < _REJECTIONS_BETWEEN_REVIEWS * step else 0.0
            self.reviewed_at = self.t
        return self.rejections % _REJECTIONS_BETWEEN_PROBES == 0 and self.examine() == OK

    def allow(self, j: int, noise: float) -> None:
        """No step, however short, gets below the rounding noise that it adds to a state."""
        if noise < np.inf:
            self.least_atol[j] = max(self.least_atol[j], min(noise, self.atol) if self.is_crawling() else noise)
            self.state_atol[j] = max(self.state_atol[j], self.least_atol[j])

    def is_crawling(self) -> bool:
        """Then every other probe looks for noise that is too coarse for nudges, and might be true jumps."""
        return self.end - self.t < self.crawling_step and self.rejections % (2 * _REJECTIONS_BETWEEN_PROBES) == 0

    def try_step(self, limit: float) -> float:
        """Set `end` for a step of about `step_size` that goes no further than `limit`, and return its length."""
        self.end = limit if self.t + 1.05 * self.step_size >= limit else self.t + self.step_size
        return self.end - self.t

    def shortest_step(self) -> float:
        return 1e-15 * max(self.t, 1e-9)

    def count_for_switch(self, suits_the_other: bool) -> None:
        self.switch_count = self.switch_count + 1 if suits_the_other else max(self.switch_count - 4, 0)

    def configure(self, solver: Any) -> None:
        self.step_size, self.rtol, self.atol = _FIRST_STEP, solver.rtol, solver.atol or _MOST_ATOL
        self.state_atol[:], self.least_atol[:] = solver.atol or NOTHING, solver.atol or 0.0
        self.implicit, self.may_switch = not solver.explicit, solver.explicit and solver.implicit

    def failed_trials(self, system: System) -> Iterable[tuple[float, Array]]:
        t, start = self.t, self.x_start[: self.states].copy()
        rate = np.nan_to_num(system.derivatives(t, start))
        return [(t + step, start + step * rate) for step in (0, *(max(t, 1e-9) * np.logspace(-16, -9, 8)))]
