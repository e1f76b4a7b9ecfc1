"""Heating a spring by pulses, and reading its resistance while they flow."""

import math
from typing import Self

import numpy as np

from twinloop.block import Block
from twinloop.fields import Input, Memory, Option, Output, Param, Random, Workspace
from twinloop.randomness import normal
from twinloop.ticks import reached

PWM_PERIOD = 0.01
SWITCHED_PERIOD = 1e-4
_MIN_STEPS = 10
_READING_NOISE = 0.03


class PwmCurrentDriver(Block):
    """duty = (command/peak)², within 0 and 1, for a command that is an rms current in amperes.

    Averaged, the period is one PWM cycle and current = peak·√duty. Switched, a cycle is `steps` periods, and current
    is `peak` during the first round(steps·duty) of them and then 0; the command is read as each cycle begins, and
    the load needs the same period.
    """

    period = PWM_PERIOD
    peak: Param[float] = Param(0.3, "A", positive=True, doc="the current during a pulse")
    switched: Option[bool] = Option(False)
    frequency: Param[float] = Param(1 / PWM_PERIOD, "Hz", positive=True, doc="of the pulses, if switched")
    command: float = Input("A")
    current: float = Output("A")
    duty: float = Output("1")
    step: int = Memory(0, bounds=(0, None))
    held_duty: float = Memory()

    def check(self) -> None:
        steps = 1.0 / (self.frequency * self.period)
        if self.switched and (round(steps) < _MIN_STEPS or not math.isclose(steps, round(steps))):
            raise ValueError(
                f"a switched cycle must be a whole number of periods, at least {_MIN_STEPS}, not {steps:g}. "
                f"Give this block and its load period={0.01 / self.frequency:g}."
            )

    @property
    def steps(self) -> int:
        """The periods in one cycle."""
        return int(1.0 / (self.frequency * self.period) + 0.5) if self.switched else 1

    def output(self, t: float) -> None:
        rms = 0.0 if self.command < 0.0 else self.peak if self.command > self.peak else self.command
        self.duty = self.held_duty if self.step else (rms / self.peak) ** 2
        if self.switched:
            self.current = self.peak if self.step + 0.5 <= self.steps * self.duty else 0.0
        else:
            self.current = rms

    def update(self, t: float) -> None:
        self.held_duty = self.duty
        self.step = self.step + 1 if self.step + 1 < self.steps else 0


class ResistanceMeter(Block):
    """reading = resistance + noise·w in ohms, once for each PWM cycle, with w a fresh normal draw.

    Resistance can only be read from a pulse. After a cycle without one, the last reading is held and `valid` is 0.
    The reading at t = 0 is valid.
    """

    period = PWM_PERIOD
    noise: Param[float] = Param(_READING_NOISE, "ohm", bounds=(0.0, math.inf), doc="standard deviation")
    resistance: float = Input("ohm")
    current: float = Input("A", doc="as each cycle begins")
    reading: float = Output("ohm")
    valid: float = Output("1")
    pulsed: bool = Memory(True)
    held: float = Memory(0.0, "ohm")
    cycle: int = Memory(0, bounds=(0, None))
    key: np.uint64 = Random()

    def ideal(self) -> Self:
        """The block without its noise."""
        return self.replace(noise=0.0)

    def output(self, t: float) -> None:
        self.reading = self.resistance + self.noise * normal(self.key, self.cycle) if self.pulsed else self.held
        self.valid = 1.0 if self.pulsed else 0.0

    def update(self, t: float) -> None:
        self.pulsed, self.held = self.current > 0.0, self.reading
        self.cycle += 1


class ResistanceFilter(Block):
    """Finds the cold resistance R₀, and then gives change = R̂ − R₀ in ohms, from a random-walk Kalman filter.

    Start-up waits for `settling` seconds, and takes the mean of `readings` readings as `baseline`. Until then `ready`
    and `change` are 0, and the current must stay low. From R̂ = R₀ and P = noise²/readings, each reading m does

        P ← P + drift²,    K = P/(P + noise²),    R̂ ← R̂ + K·(m − R̂),    P ← (1 − K)·P

    A reading that is not finite, or not `valid`, only does the first of those.
    """

    period = PWM_PERIOD
    settling: Param[float] = Param(25.0, "s", bounds=(0.0, math.inf))
    readings: Param[int] = Param(500, positive=True)
    noise: Param[float] = Param(_READING_NOISE, "ohm", positive=True, doc="standard deviation of a reading")
    drift: Param[float] = Param(1e-3, "ohm", positive=True, doc="standard deviation of the true change in a period")
    reading: float = Input("ohm")
    valid: float = Input("1", default=1.0)
    change: float = Output("ohm")
    baseline: float = Output("ohm")
    ready: float = Output("1")
    count: int = Memory(0, bounds=(0, None))
    mean: float = Memory(0.0, "ohm")
    estimate: float = Memory(0.0, "ohm", doc="R̂ − R₀")
    variance: float = Memory(0.0, "ohm**2")
    next_count: int = Workspace(dtype=int)
    next_variance: float = Workspace()

    def output(self, t: float) -> None:
        seen = self.valid > 0.0 and math.isfinite(self.reading)
        count, mean, estimate = self.count, self.mean, self.estimate
        if count < self.readings:
            variance = self.noise**2 / self.readings
            if seen:
                mean += (self.reading - mean) / (count + 1)
                count += 1 if reached(t, self.settling) else 0
        else:
            variance = self.variance + self.drift**2
            if seen:
                gain = variance / (variance + self.noise**2)
                estimate += gain * (self.reading - mean - estimate)
                variance *= 1.0 - gain
        self.change, self.baseline, self.ready = estimate, mean, 1.0 if count >= self.readings else 0.0
        self.next_count, self.next_variance = count, variance

    def update(self, t: float) -> None:
        self.count, self.variance = self.next_count, self.next_variance
        self.mean, self.estimate = self.baseline, self.change
