"""Limits, gaps, relays, rounding and modulation."""

import math

import numpy as np

from twinloop.block import Block
from twinloop.blocks.general.forms import TwoForms
from twinloop.blocks.general.logic import Switching
from twinloop.blocks.general.quartics import LAST_NODE, Tracing, bend_at, slope_at, summit, value_at
from twinloop.blocks.kernels.scalars import INSTANT, TINY, check_limits, clip, cycles, later
from twinloop.fields import Input, Memory, Option, Output, Param, from_start
from twinloop.precision import by_precision
from twinloop.ticks import reached

_NEGLIGIBLE = 1e-9
_APPROACH = 0.75
_SHORTEST_TELLING = 100 * INSTANT  # In a shorter step, curvature is lost in rounding.


class Saturation(Block):
    """y = u, held within lower and upper."""

    elementwise = True
    lower: Param[float] = Param(-math.inf, "{x}")
    upper: Param[float] = Param(math.inf, "{x}")
    u: float = Input("{x}")
    y: float = Output("{x}")

    def check(self) -> None:
        check_limits(self.lower, self.upper)

    def output(self, t: float) -> None:
        self.y = clip(self.u, self.lower, self.upper)


class DeadZone(Block):
    """y = 0 while u is within lower and upper, and otherwise how far u is past the nearer one."""

    elementwise = True
    lower: Param[float] = Param(-0.5, "{x}")
    upper: Param[float] = Param(0.5, "{x}")
    u: float = Input("{x}")
    y: float = Output("1*{x}")

    def check(self) -> None:
        check_limits(self.lower, self.upper)

    def output(self, t: float) -> None:
        self.y = self.u - clip(self.u, self.lower, self.upper)


class Backlash(Tracing):
    """y stays put until u is width/2 away, and is then dragged along. y(0) is the nearest it can be to `initial`."""

    elementwise = True
    width: Param[float] = Param(1.0, "1*{x}", bounds=(0.0, math.inf))
    initial: Param[float] = Param(0.0, "{x}")
    u: float = Input("{x}")
    y: float = Output("{x}")
    position: float = Memory(0.0, "{x}")
    until_turn: float = Memory(0.0, "s", doc="when u is expected to turn back, or 0")

    def start(self) -> None:
        self.position = self.initial

    def dragged(self, u: float) -> float:
        """Where an input leaves the output."""
        return clip(self.position, u - 0.5 * self.width, u + 0.5 * self.width)

    def output(self, t: float) -> None:
        self.y = self.dragged(self.u)

    def record(self, t: float, node: int) -> None:
        if self.sampled or node == 0:
            self.position = self.dragged(self.u)
        if node < LAST_NODE:
            self.gather(t, node, self.u)
            return
        path = self.traced(self.u)
        top, bottom = summit(path, 1.0, 0.0, 1.0), summit(path, -1.0, 0.0, 1.0)
        for share in (min(top, bottom), max(top, bottom)):
            self.position = self.dragged(value_at(path, share))
        self.position = self.dragged(self.u)
        # Within a step the output would follow u back from a turn, so steps are made to end at the turns.
        slope, bend = slope_at(path, 1.0), bend_at(path, 1.0)
        turning = slope * bend < 0.0 and slope * slope > _NEGLIGIBLE * (self.width + abs(self.u)) * abs(bend)
        if t - self.step_began > _SHORTEST_TELLING:
            self.until_turn = -slope / bend * (t - self.step_began) if turning else 0.0
        else:
            self.until_turn = self.until_turn if self.until_turn > _SHORTEST_TELLING else 0.0

    def max_step(self, t: float) -> float:
        return self.until_turn if self.until_turn > 0.0 else math.inf


class RateLimit(Block):
    """y follows u, from y(0) = initial, but rises no faster than `rising` and falls no faster than `falling`."""

    elementwise = True
    rising: Param[float] = Param(1.0, "{x}/s", positive=True)
    falling: Param[float] = Param(math.inf, "{x}/s", positive=True, doc="a positive rate; left out, the same as rising")
    initial: Param[float] = Param(0.0, "{x}")
    u: float = Input("{x}")
    y: float = Output("{x}")
    level: float = Memory(0.0, "{x}")
    level_time: float = from_start(Memory(0.0, "s"))
    last_input: float = Memory(0.0, "{x}")
    input_rate: float = Memory(0.0, "{x}/s")
    until_outrun: float = Memory(0.0, "s", optional=True, doc="when u is expected to outrun the limit, or 0")

    def start(self) -> None:
        self.level = self.initial

    def fall_rate(self) -> float:
        """The limit on falling."""
        return self.falling if self.falling < math.inf else self.rising

    def limited(self, t: float) -> float:
        """The output at `t`, from where it was last recorded."""
        elapsed = max(t - self.level_time, 0.0)
        return clip(self.u, self.level - self.fall_rate() * elapsed, self.level + self.rising * elapsed)

    def output(self, t: float) -> None:
        self.y = self.limited(t)

    def time_to_outrun(self, rate: float, acceleration: float, elapsed: float) -> float:
        """From the input's mean rate over the time just `elapsed`. It is 0 if that moment is not worth a step."""
        limit = self.rising if acceleration > 0.0 else -self.fall_rate()
        left = limit - (rate + acceleration * elapsed / 2)
        matters = left * acceleration > 0.0 and left * left > _NEGLIGIBLE * abs(acceleration) * max(
            abs(self.u), abs(rate) * elapsed
        )
        return left / acceleration if matters and elapsed > _SHORTEST_TELLING else 0.0

    def record(self, t: float, node: int) -> None:
        if node > 0:
            elapsed = max(t - self.level_time, TINY)
            rate = (self.u - self.last_input) / elapsed
            if node == LAST_NODE:
                self.until_outrun = self.time_to_outrun(rate, (rate - self.input_rate) / elapsed, elapsed)
            self.input_rate = rate
        self.level, self.level_time, self.last_input = self.limited(t), t, self.u

    def max_step(self, t: float) -> float:
        # Steps close in on the corners where the output is expected to catch up, or to be left behind.
        gap = self.u - self.limited(t)
        closing = self.rising - self.input_rate if gap > 0.0 else self.fall_rate() + self.input_rate
        chasing = not self.sampled and closing > 0.0 and abs(gap) > _NEGLIGIBLE * max(abs(self.u), closing)
        until_corner = abs(gap) / closing if chasing else self.until_outrun if gap == 0.0 else 0.0
        return _APPROACH * until_corner if until_corner > 0.0 else math.inf


class Relay(Switching):
    """y turns to `on` when u rises above `upper`, and to `off` when it falls below `lower`. Between, it starts off."""

    lower: Param[float] = Param(0.0, "{x}")
    upper: Param[float] = Param(0.0, "{x}")
    on: Param[float] = Param(1.0, "{unit}")
    off: Param[float] = Param(0.0, "{unit}")
    initially_on: Param[bool] = Param(False, dtype=bool)
    unit: Option[str] = Option("", doc="unit of the output; left out, that of a quantity or of the port it feeds")
    u: float = Input("{x}")
    y: float = Output("{unit}")

    def check(self) -> None:
        check_limits(self.lower, self.upper)

    def start(self) -> None:
        self.mode = 1.0 if self.initially_on else 0.0

    def decide(self) -> float:
        return 1.0 if self.u > self.upper else 0.0 if self.u < self.lower else self.mode

    def margin(self) -> float:
        return self.u - self.lower if self.mode > 0.0 else self.upper - self.u

    def output(self, t: float) -> None:
        self.y = self.on if self.present(t) > 0.0 else self.off


class Quantiser(TwoForms):
    """y = u as a whole number of steps: the nearest, with halves going up, or the one below.

    With a period this is a `SampledQuantiser`, as in a converter. Without, every change of level is located.
    """

    elementwise = True
    step: Param[float] = Param(1.0, "1*{x}", positive=True)
    rounding: Option[str] = Option("nearest", choices=("nearest", "down"))
    u: float = Input("{x}")
    y: float = Output("{x}")

    def ideal(self) -> Block:
        """A block that passes u on unrounded, at the same sample instants and in the same unit."""
        timing = self.timing._asdict() if self.timing else {}
        return Saturation(upper=f"inf {self.given_units.get('step', '')}", **timing)

    def steps(self) -> float:
        """A number whose floor is the level. It forgives rounding, so that 0.3 is three steps of 0.1."""
        ratio = self.u / self.step
        return ratio + by_precision(1e-15, 2.5e-7) * abs(ratio) + (0.5 if self.rounding == "nearest" else 0.0)

    def decide(self) -> float:
        """The level."""
        return float(np.floor(self.steps()))


class SampledQuantiser(Quantiser):
    """A `Quantiser` with a period."""

    def output(self, t: float) -> None:
        self.y = self.step * self.decide()


class ContinuousQuantiser(Quantiser, Switching):
    """A `Quantiser` with no period."""

    def margin(self) -> float:
        return min(self.steps() - self.mode, self.mode + 1.0 - self.steps() - TINY)

    def output(self, t: float) -> None:
        self.y = self.step * self.present(t)


Quantiser.forms = ContinuousQuantiser, SampledQuantiser


class PWM(Block):
    """y = high for the first share u of each cycle, and then low. u is read as each cycle begins, from t = 0."""

    between_jumps = "constant"
    records_at_start = True
    elementwise = True
    frequency: Param[float] = Param(1000.0, "Hz", positive=True)
    high: Param[float] = Param(1.0, "{unit}")
    low: Param[float] = Param(0.0, "{unit}")
    unit: Option[str] = Option("", doc="unit of the output; left out, that of a quantity or of the port it feeds")
    u: float = Input("1", doc="duty, held within 0 and 1")
    y: float = Output("{unit}")
    cycle: float = Memory(-1.0)
    duty: float = Memory()

    def cycle_at(self, t: float) -> float:
        """The number of the present cycle."""
        return cycles(t, 0.0, 1.0 / self.frequency)

    def output(self, t: float) -> None:
        cycle = self.cycle_at(t)
        duty = self.duty if cycle == self.cycle else self.u
        self.y = self.low if duty < 1.0 and reached(t, (cycle + duty) / self.frequency) else self.high

    def record(self, t: float, node: int) -> None:
        if node == 0 and self.cycle_at(t) != self.cycle:
            self.cycle, self.duty = self.cycle_at(t), clip(self.u, 0.0, 1.0)

    def next_jump(self, t: float) -> float:
        cycle = self.cycle_at(t)
        if cycle != self.cycle:  # Exported C records after the step, so it takes a short one.
            return t + INSTANT
        return min(later(t, (cycle + self.duty) / self.frequency), (cycle + 1.0) / self.frequency)
