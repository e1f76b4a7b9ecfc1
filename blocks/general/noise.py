"""Seeded noise. Each draw follows from the seed, the block's path and the sample's number, and from nothing else."""

import math
from typing import Self

import numpy as np

from twinloop import units
from twinloop.block import Block
from twinloop.blocks.kernels.scalars import check_sampled
from twinloop.fields import Input, Option, Output, Param, Random
from twinloop.randomness import normal, uniform

_UNIFORM_WIDTH = math.sqrt(12.0)


class _HeldNoise(Block):
    elementwise = True
    draws_by_time = True
    unit: Option[str] = Option(
        "", doc="unit of the output; left out, that of the input, a quantity or the port it feeds"
    )
    distribution: Option[str] = Option("normal", choices=("normal", "uniform"))
    u: float = Input("{unit}", default=0.0, doc="a signal to sample and add the noise to")
    y: float = Output("{unit}")
    key: np.uint64 = Random()

    def check(self) -> None:
        check_sampled(self.sampled)

    def silenced(self, name: str) -> Self:
        """The block with one parameter at zero, in the same shape and unit."""
        zero, unit = 0.0 * getattr(self, name), self.given_units.get(name)
        return self.replace(**{name: units.registry().Quantity(zero, unit) if unit else zero})

    def draw(self, t: float) -> float:
        """This sample's draw, of mean 0 and variance 1."""
        sample = int((t - self.first_hit) / self.period + 0.5)
        if self.distribution == "uniform":
            return _UNIFORM_WIDTH * (uniform(self.key, sample) - 0.5)
        return normal(self.key, sample)


class Noise(_HeldNoise):
    """y = u + mean + std·w, with w drawn afresh at each sample, t = 0 included. With `u` wired it is a noisy sensor."""

    std: Param[float] = Param(1.0, "1*{unit}", bounds=(0.0, math.inf), doc="standard deviation of each sample")
    mean: Param[float] = Param(0.0, "1*{unit}")

    def ideal(self) -> Self:
        """The block without its noise."""
        return self.silenced("std")

    def output(self, t: float) -> None:
        self.y = self.u + self.mean + self.std * self.draw(t)


class WhiteNoise(_HeldNoise):
    """y = u + √(intensity/period)·w: held white noise whose effect on a slower plant does not depend on the period."""

    intensity: Param[float] = Param(
        1.0,
        "{unit}*{unit}*s",
        bounds=(0.0, math.inf),
        doc="q in the autocorrelation q·δ; the two-sided spectral density",
    )

    def ideal(self) -> Self:
        """The block without its noise."""
        return self.silenced("intensity")

    def output(self, t: float) -> None:
        self.y = self.u + math.sqrt(self.intensity / self.period) * self.draw(t)
