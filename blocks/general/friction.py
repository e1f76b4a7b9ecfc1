"""Friction: as a smooth function of speed, and on a mass that truly sticks."""

import math
from typing import Self

from twinloop.block import Block
from twinloop.fields import Input, Memory, Option, Output, Param, State

_AT_LEAST_ZERO = (0.0, math.inf)


def _dry_friction(speed: float, coulomb: float, static: float, stribeck_speed: float) -> float:
    ratio = speed / stribeck_speed
    return coulomb + max(static - coulomb, 0.0) * math.exp(-ratio * ratio)


class Friction(Block):
    """y = (coulomb + (static − coulomb)·exp(−(u/stribeck_speed)²))·tanh(u/creep_speed) + viscous·u.

    u is a speed, linear or angular, and y has its sign, so subtract y from the driving force. A load under the
    friction creeps at less than `creep_speed`; `SlidingMass` stops dead.
    """

    elementwise = True
    coulomb: Param[float] = Param(1.0, "{unit}", bounds=_AT_LEAST_ZERO)
    static: Param[float] = Param(0.0, "{unit}", bounds=_AT_LEAST_ZERO, doc="breakaway force, if above coulomb")
    viscous: Param[float] = Param(0.0, "{unit}/{x}", bounds=_AT_LEAST_ZERO)
    stribeck_speed: Param[float] = Param(0.01, "{x}", positive=True)
    creep_speed: Param[float] = Param(1e-4, "{x}", positive=True)
    unit: Option[str] = Option("", doc="unit of the output; left out, that of a quantity or of the port it feeds")
    u: float = Input("{x}")
    y: float = Output("{unit}")

    def output(self, t: float) -> None:
        dry = _dry_friction(self.u, self.coulomb, self.static, self.stribeck_speed)
        self.y = dry * math.tanh(self.u / self.creep_speed) + self.viscous * self.u


class SlidingMass(Block):
    """mass·dv/dt = force − friction, as in `Friction`. At rest it sticks until |force| exceeds the static friction.

    It starts at rest at 0, unless `initial=` sets x or v.
    """

    elementwise = True
    mass: Param[float] = Param(1.0, "kg", positive=True)
    coulomb: Param[float] = Param(1.0, "N", bounds=_AT_LEAST_ZERO)
    static: Param[float] = Param(0.0, "N", bounds=_AT_LEAST_ZERO, doc="breakaway force, if above coulomb")
    viscous: Param[float] = Param(0.0, "N*s/m", bounds=_AT_LEAST_ZERO)
    stribeck_speed: Param[float] = Param(0.01, "m/s", positive=True)
    force: float = Input("N")
    position: float = Output("m")
    velocity: float = Output("m/s")
    x: float = State(0.0, "m")
    v: float = State(0.0, "m/s")
    direction: float = Memory(doc="1 or −1 while sliding, and 0 while stuck")

    def spare_grip(self) -> float:
        """How much more force it takes to break away."""
        return max(self.static, self.coulomb) - abs(self.force)

    def output(self, t: float) -> None:
        self.position, self.velocity = self.x, self.v

    def derivative(self, t: float, rate: Self) -> None:
        dry = self.direction * _dry_friction(self.v, self.coulomb, self.static, self.stribeck_speed)
        rate.x = self.v
        rate.v = (self.force - dry - self.viscous * self.v) / self.mass if self.direction != 0.0 else 0.0

    def guard(self, t: float) -> float:
        if self.direction != 0.0:
            return self.direction * self.v
        return self.spare_grip() if self.v == 0.0 else -1.0

    def reset(self, t: float) -> None:
        if self.direction == 0.0 and self.v != 0.0:
            self.direction = math.copysign(1.0, self.v)
        else:
            self.v = 0.0
            self.direction = math.copysign(1.0, self.force) if self.spare_grip() < 0.0 else 0.0
