"""Limits, gaps, switches and friction."""

import math

from twinloop.block import Block
from twinloop.blocks.general.kernels import check_limits, clip
from twinloop.fields import Input, Output, Param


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
