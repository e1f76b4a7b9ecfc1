"""Arithmetic on signals."""

from collections.abc import Callable

from twinloop.block import Block
from twinloop.fields import Field, Input, Inputs, Option, Output, Param


def numbered(count: int, port: Callable[[int], Field], stem: str = "u") -> dict[str, Field]:
    """Ports named u1, u2 and so on."""
    return {f"{stem}{k + 1}": port(k) for k in range(count)}


def _signs(text: str, allowed: str) -> tuple[float, ...]:
    if not text or set(text) - set(allowed):
        raise ValueError(f"{text!r} must be one {allowed[0]} or {allowed[1]} for each input, such as {allowed!r}.")
    return tuple(1.0 if sign == allowed[0] else -1.0 for sign in text)


class Sum(Block):
    """y = ±u1 ± u2 ± …, in the unit of u1. Temperatures are added in kelvin."""

    elementwise = True
    signs: Option[str] = Option("++", doc="one + or - for each input")
    weights: Option[tuple[float, ...]] = Option(None, derive=lambda block: _signs(block.signs, "+-"))
    u: tuple[float, ...] = Inputs(lambda block: numbered(len(block.signs), lambda _: Input("{x}", absolute=True)))
    y: float = Output("{x}")

    def output(self, t: float) -> None:
        total = self.weights[0] * self.u[0]
        for k in range(1, len(self.u)):
            total += self.weights[k] * self.u[k]
        self.y = total


class Gain(Block):
    """y = gain·u. A plain number keeps the unit; a quantity such as "2 W/K" changes it."""

    elementwise = True
    gain: Param[float] = Param(1.0, "{k}")
    u: float = Input("{x}", absolute=True)
    y: float = Output("{x}*{k}")

    def output(self, t: float) -> None:
        self.y = self.gain * self.u
