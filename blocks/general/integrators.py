"""Integrators and the first-order lag."""

from typing import Self

from twinloop.block import Block
from twinloop.fields import Derived, Input, Output, Param, State


class Integrator(Block):
    """dy/dt = u, with y(0) = initial. For limits or a reset, use `LimitedIntegrator`."""

    elementwise = True
    initial: Param[float] = Param(0.0, "{x}*s")
    u: float = Input("{x}", absolute=True)
    y: float = Output("{x}*s")
    x: float = State(0.0, "{x}*s")

    def start(self) -> None:
        self.x = self.initial

    def output(self, t: float) -> None:
        self.y = self.x

    def derivative(self, t: float, rate: Self) -> None:
        rate.x = self.u


class Lag(Block):
    """time_constant·dy/dt = u − y, with y(0) = initial."""

    elementwise = True
    time_constant: Param[float] = Param(1.0, "s", positive=True)
    initial: Param[float] = Param(0.0, "{x}")
    u: float = Input("{x}")
    y: float = Output("{x}")
    x: float = State(0.0, "{x}")
    inverse_time: float = Derived("1/s")

    def prepare(self) -> None:
        self.inverse_time = 1.0 / self.time_constant

    def start(self) -> None:
        self.x = self.initial

    def output(self, t: float) -> None:
        self.y = self.x

    def derivative(self, t: float, rate: Self) -> None:
        rate.x = (self.u - self.x) * self.inverse_time
