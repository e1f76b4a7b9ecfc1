"""The quartic through the five nodes of one solver step, in the share s of the step from 0 to 1."""

from typing import TypeAlias

from twinloop.block import Block
from twinloop.blocks.kernels.scalars import clip
from twinloop.fields import Memory

Quartic: TypeAlias = tuple[float, float, float, float, float]
LAST_NODE = 4
_LEVEL = 1e-12
_RINGING = 0.5


class Tracing(Block):
    """Base of the blocks that follow a signal through each step."""

    step_began: float = Memory(0.0, "s")
    node0: float = Memory()
    node1: float = Memory()
    node2: float = Memory()
    node3: float = Memory()

    def gather(self, t: float, node: int, value: float) -> None:
        """Keep the value at one of the first four nodes."""
        if node == 0:
            self.step_began, self.node0 = t, value
        elif node == 1:
            self.node1 = value
        elif node == 2:
            self.node2 = value
        elif node == 3:
            self.node3 = value

    def traced(self, last: float) -> Quartic:
        """The quartic through the gathered values and the last. Built from differences, so a constant is exact."""
        a, b, c, d = self.node1 - self.node0, self.node2 - self.node1, self.node3 - self.node2, last - self.node3
        second, third, fourth = b - a, (c - b) - (b - a), (d - c) - 2.0 * (c - b) + (b - a)
        return (
            self.node0,
            4.0 * a - 2.0 * second + third * (4.0 / 3.0) - fourth,
            8.0 * (second - third) + fourth * (22.0 / 3.0),
            third * (32.0 / 3.0) - 16.0 * fourth,
            fourth * (32.0 / 3.0),
        )


def value_at(c: Quartic, s: float) -> float:
    """The quartic's value."""
    return c[0] + s * (c[1] + s * (c[2] + s * (c[3] + s * c[4])))


def is_level(c: Quartic) -> bool:
    """Whether it is a constant."""
    return c[1] == 0.0 and c[2] == 0.0 and c[3] == 0.0 and c[4] == 0.0


def slope_at(c: Quartic, s: float) -> float:
    """Its first derivative by s."""
    return c[1] + s * (2.0 * c[2] + s * (3.0 * c[3] + s * 4.0 * c[4]))


def bend_at(c: Quartic, s: float) -> float:
    """Its second derivative by s."""
    return 2.0 * c[2] + s * (6.0 * c[3] + s * 12.0 * c[4])


def summit(c: Quartic, sign: float, low: float, high: float) -> float:
    """Where from `low` to `high` the quartic times `sign` is greatest, unless that is only its ringing at a kink."""
    sample, top, level = low, sign * value_at(c, low), False
    for node in range(1, LAST_NODE + 1):
        s = low + (high - low) * node / LAST_NODE
        value = sign * value_at(c, s)
        level = abs(value - top) <= _LEVEL * (abs(top) + abs(c[1])) or (level and value < top)
        if value > top:
            sample, top = s, value
    best = sample
    for _ in range(4):
        bend = bend_at(c, best)
        if sign * bend < 0.0:
            best = clip(best - slope_at(c, best) / bend, low, high)
    # Ringing is less than the nodes' fourth difference, or beside a plateau than their third.
    ringing = abs(c[4]) * (3.0 / 32.0) + (abs(c[3] + 2.0 * c[4]) * (3.0 / 32.0) if level else 0.0)
    return best if sign * value_at(c, best) - top > _RINGING * ringing else sample


def crossing(c: Quartic, level: float, low: float, high: float) -> float:
    """Where the quartic passes `level`, given that it is on different sides at `low` and `high`."""
    above = value_at(c, low) > level
    for _ in range(44):
        middle = 0.5 * (low + high)
        if (value_at(c, middle) > level) == above:
            low = middle
        else:
            high = middle
    return high
