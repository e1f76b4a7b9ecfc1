"""Signals that are functions of time. Each takes its unit from `unit`, from a quantity, or from the port that it feeds."""

import math

from twinloop.block import Block
from twinloop.blocks.general.kernels import later, sine_of_turns, step_for
from twinloop.fields import Derived, Option, Output, Param
from twinloop.ticks import reached


class Source(Block):
    """Base of the blocks that make a signal."""

    elementwise = True
    unit: Option[str] = Option("", doc="unit of the output; left out, that of a quantity or of the port it feeds")
    y: float = Output("{unit}")


class Constant(Source):
    """y = value."""

    value: Param[float] = Param(1.0, "{unit}")

    def output(self, t: float) -> None:
        self.y = self.value


class Step(Source):
    """y = before until `time`, and after from that instant on."""

    time: Param[float] = Param(0.0, "s")
    before: Param[float] = Param(0.0, "{unit}")
    after: Param[float] = Param(1.0, "{unit}")

    def output(self, t: float) -> None:
        self.y = self.after if reached(t, self.time) else self.before

    def next_jump(self, t: float) -> float:
        return later(t, self.time)


class Sine(Source):
    """y = offset + amplitude·sin(2π·frequency·t + phase)."""

    amplitude: Param[float] = Param(1.0, "1*{unit}")
    frequency: Param[float] = Param(1.0, "Hz", bounds=(0.0, math.inf))
    phase: Param[float] = Param(0.0, "rad")
    offset: Param[float] = Param(0.0, "{unit}")
    lead: float = Derived(doc="the phase in turns")

    def prepare(self) -> None:
        self.lead = self.phase / math.tau

    def output(self, t: float) -> None:
        self.y = self.offset + self.amplitude * sine_of_turns(self.frequency * t + self.lead)

    def advised_step(self, t: float) -> float:
        return step_for(self.frequency)
