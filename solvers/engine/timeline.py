"""What the engine's parts share: the clocks, the present step, the states and the graph's outputs."""

from collections.abc import Callable

from twinloop.fields import Array
from twinloop.solvers.engine.control import Control
from twinloop.solvers.engine.part import Cell, Constant, Hook, Integers, Setting


class Timeline(Control):
    """The base of every part that works on the present step."""

    states: int = Constant()
    lanes: int = Constant()
    clocks: int = Constant()
    sampled_clocks: int = Constant()
    """The clocks of blocks come first; a fixed step is one more."""
    free_step: int = Constant()
    """Whether the step is the engine's to choose."""

    end: float = Cell(float)
    """The end of the present step; before it is taken, the latest that it may end."""
    span: float = Cell(float)
    """The length over which `polynomial` is defined."""
    arrival: float = Cell(float)
    latest: float = Cell(float)
    """No block sees a later time within the step, which keeps it on this side of a jump."""
    target: int = Cell(int)
    """The next hit or horizon, or a jump that falls on a tick. Its time is `arrival`."""
    tick_rate: float = Setting(float)
    periods: Integers = Setting(int, "clocks")
    due: Integers = Cell(int, "clocks")
    dense: int = Cell(int)
    """Whether anything will look inside the present step."""
    rejected: int = Cell(int, saved=False)
    """Whether the present step is being tried again."""

    words: Array = Cell(float, "words", saved=False)
    """The whole buffer."""
    x: Array = Cell(float, "state_rows", "padded_states")
    """Blocks read row 0, unless the integrator keeps a row for each stage."""
    rate: Array = Cell(float, "padded_states")
    x_start: Array = Cell(float, "padded_states")
    x_end: Array = Cell(float, "padded_states")
    polynomial: Array = Cell(float, 4, "padded_states")
    """Within a step, x = x_start + Σ polynomial[k]·θ^(k+1)."""

    observe: Callable[[float], None] = Hook(float)
    """Sets the states and outputs for a time within the step."""
    examine: Callable[[], int] = Hook(returns=int)
    """The integrator's `examine_step`, which is compiled apart so that it does not slow the ordinary steps."""
    crowded: Callable[[], bool] = Hook(returns=bool)
    outputs_again: Callable[[float], None] = Hook(float)
