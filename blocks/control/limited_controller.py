"""A linear controller that does not wind up."""

import math

from twinloop.block import Block
from twinloop.blocks.kernels.algebra import dot
from twinloop.blocks.kernels.scalars import check_limits, clip
from twinloop.fields import Array, Input, Memory, Option, Output, Param, Workspace, added


class LimitedController(Block):
    """command = clip(v), v = C·x + D·e + feedforward, and x ← A·x + B·e + tracking·(command − v).

    e = setpoint − measurement, and x = 0 at t = 0. The matrices are for its period, as plain numbers from `input_unit`
    to `unit`. While the command is limited, x follows A − tracking·C, which should be stable.
    """

    A: Param[Array] = Param(shape=("n", "n"))
    B: Param[Array] = Param(shape="n")
    C: Param[Array] = Param(shape="n")
    D: Param[float] = Param(0.0)
    tracking: Param[Array] = Param(shape="n")
    lower: Param[float] = Param(-math.inf, "{unit}")
    upper: Param[float] = Param(math.inf, "{unit}")
    input_unit: Option[str] = Option("", doc="unit of the measurement; left out, that of its wire")
    unit: Option[str] = Option("", doc="unit of the command; left out, that of a limit or of the port it feeds")
    measurement: float = Input("{input_unit}")
    setpoint: float = Input("{input_unit}")
    feedforward: float = added(Input("{unit}", default=0.0))
    command: float = Output("{unit}")
    x: Array = Memory(0.0, shape="n")
    following: Array = Workspace(shape="n")

    def check(self) -> None:
        check_limits(self.lower, self.upper)

    def wanted(self) -> float:
        """v."""
        return dot(self.C, self.x) + self.D * (self.setpoint - self.measurement) + self.feedforward

    def output(self, t: float) -> None:
        self.command = clip(self.wanted(), self.lower, self.upper)

    def update(self, t: float) -> None:
        error, cut = self.setpoint - self.measurement, self.command - self.wanted()
        for row in range(len(self.x)):
            self.following[row] = dot(self.A[row], self.x) + self.B[row] * error + self.tracking[row] * cut
        for row in range(len(self.x)):
            self.x[row] = self.following[row]
