"""`Control`: all that a driver sets and reads, be it a simulation, an ensemble, a predicting block or a GPU thread."""

from collections.abc import Callable

from twinloop.fields import Array
from twinloop.solvers.engine.part import Cell, Hook, Integers, Part, Setting

# Where the scheduler is. It can return to its driver in any phase, and resumes there.
ARRIVING, SETTLING, LEAVING, STEPPING, STEPPED, INSIDE = range(6)

# Why it returned. With ATTENTION, the integrator needs something done in Python.
OK, STOPPED, CROSSED, BUSY, CROWDED, ATTENTION, NOT_FINITE, RESET_LOOP, STEP_FAILED = range(9)
# These never reach a driver.
SUSPECT = -1
"""The step is taken, and stands if the integrator's `examine` agrees."""
REJECTED = -2
"""The step is undone, and the integrator wants to try it again."""
NEAR_GUARD = -3
"""A guard may fall within the step just taken."""

_STEPS_IN_A_ROUND = 2**14


class Control(Part):
    """It comes first in every buffer. Times are floats in seconds, and ticks are integers."""

    phase: int = Cell(int)
    budget: int = Cell(int, saved=False)
    """Steps left before returning BUSY."""
    tick: int = Cell(int)
    """The last tick at or before the present."""
    horizon: int = Cell(int)
    """No step goes past this tick."""
    stop: int = Cell(int)
    """Return at this tick. Inside a step that is done by interpolation, so that it changes nothing."""
    cut: int = Cell(int)
    """Asks to end the present step at `stop`, because something is about to change."""
    log_final: int = Setting(int)
    """Asks to log at `stop`."""
    event_count: int = Cell(int, saved=False)
    t: float = Cell(float)
    watched_until: float = Cell(float)
    """The present, while the phase is INSIDE a step."""
    longest_step: float = Setting(float)
    longest_stretch: float = Setting(float)
    """These two follow from the length of the run, so that no lone bump wider than 1/1,000 of it is missed."""
    callback: int = Cell(int, saved=False)
    """The address of the function that runs Python blocks."""
    failure: Integers = Cell(int, 3)
    """1 + the number of the first call that raised, its exception, and the time."""
    not_finite: Array = Cell(float, "lanes")
    """NaN in each lane that has had an output that was not finite."""

    run: Callable[[], int] = Hook(returns=int)
    prepare: Callable[[], None] = Hook()
    start: Callable[[], None] = Hook()
    run_unattended: Callable[[int, int, float], int] = Hook(int, int, float, returns=int)

    def run_alone(self, horizon: int, spare_steps: int, steps_per_tick: float) -> int:
        """Run to a tick with no Python at hand. Only STOPPED means that it got there."""
        self.horizon = self.stop = max(horizon, self.tick)
        self.phase = min(self.phase, SETTLING)  # The driver may have set inputs.
        left, status = spare_steps + int((self.horizon - self.tick) * steps_per_tick), BUSY
        while status == BUSY and left > 0 and self.failure[0] == 0:
            self.budget = min(left, _STEPS_IN_A_ROUND)
            left -= self.budget
            status = self.run()
        return status if self.failure[0] == 0 else NOT_FINITE


WORD_OF = {name: word for word, name in enumerate(Control.fields) if word <= list(Control.fields).index("failure")}
"""The place of each field up to `failure`, which is the same in every buffer."""
