"""Predictive control with a linear model."""

import math
from typing import Any

import numpy as np

from twinloop.blocks.control.estimation.kalman import LinearModel
from twinloop.blocks.control.predictive.active_set import solve
from twinloop.blocks.control.predictive.base import (
    FAILED,
    Predictive,
    check_sizes,
    permitted,
    setpoint_at,
    setpoint_port,
    status_of,
)
from twinloop.blocks.control.predictive.condensing import design_of
from twinloop.blocks.kernels.algebra import add_scaled, dot
from twinloop.fields import Array, Input, Inputs, Memory, Option, Output, Param, Table, Wired, Workspace


def _response(block: Any) -> Array:
    check_sizes(block)
    return design_of(block).response


class LinearMpc(LinearModel, Predictive):
    """Minimises Σ |y − setpoint|² + |x − x̄|² + |u − ū|² + |Δu|², each weighted, for x ← A·x + B·u, y = C·x + D·u.

    x̄ and ū are where the model rests at the setpoint, and LQR's cost stands for all that follows the horizon. Weights
    are numbers, diagonals or matrices. Wire `measurement` to use its own observer, or `state`. Either way it estimates
    constant disturbances, so no steady offset remains, and skips readings that are NaN. Unless D is 0, each reading is
    used from the next sample on. At t = 0 it takes x to be 0 and the last command to be `initial_command`.
    """

    output_weight: Table[Array] = Table(1.0)
    state_weight: Table[Array] = Table(0.0)
    input_weight: Table[Array] = Table(0.0)
    move_weight: Table[Array] = Table(0.1, doc="on Δu, the change in a period")
    offset_rate: Param[float] = Param(
        0.3, positive=True, bounds=(0.0, 1.0), doc="how quickly it learns disturbances; lower passes less noise"
    )
    input_offset: Param[Array] = Param(
        0.0, "{command_unit}", shape="input_count", doc="the command at the point where the model was linearised"
    )
    initial_command: Param[Array] = Param(
        math.inf, "{command_unit}", shape="input_count", doc="before the first sample; left out, `input_offset`"
    )
    output_offset: Param[Array] = Param(0.0, "{limit_unit}", shape="limit_count", doc="the output at that point")
    command_unit: Option[str] = Option("", doc="the unit in which the model takes u")
    unit: Option[str] = Option("", doc="the unit in which it gives y")

    limit_unit: Option[str] = Option(derive=lambda s: s.unit)
    limit_count: Option[int] = Option(derive=lambda s: s.output_count)
    response: Table[Array] = Table(derive=_response)
    gram: Table[Array] = Table(derive=lambda s: design_of(s).gram)
    observer: Table[Array] = Table(derive=lambda s: design_of(s).observer)
    largest_weight: Table[Array] = Table(derive=lambda s: np.array([design_of(s).largest_weight]))

    measurement: Array = Input("{limit_unit}", shape="limit_count", group="feedback", finite=False)
    state: Array = Input(shape="state_count", group="feedback", finite=False)
    by_state: bool = Wired("state")
    setpoints: tuple[Array] = Inputs(
        lambda s: {"setpoint": setpoint_port("setpoint", s.preview, (s.limit_count,), "{limit_unit}")}, flat=True
    )
    command: Array = Output("{command_unit}", shape="input_count")

    predicted: Array = Memory(shape=lambda s: 2 * s.state_count + s.limit_count, doc="x, and offsets of x and of y")
    started: bool = Memory(False)
    known: Array = Workspace(shape=lambda s: len(s.response))

    def prepare(self) -> None:
        self.lay_out_limits(self.largest_weight[0])

    def start(self) -> None:
        n = len(self.state_matrix)
        for i in range(n):
            self.predicted[n + i] = -dot(self.input_matrix[i], self.input_offset)
        for k in range(len(self.output_offset)):
            self.predicted[2 * n + k] = self.output_offset[k] - dot(self.feedthrough_matrix[k], self.input_offset)
        for k in range(len(self.last_command)):
            stated = math.isfinite(self.initial_command[k])
            self.last_command[k] = self.initial_command[k] if stated else self.input_offset[k]

    def take_state(self) -> None:
        """Correct θ's state and offsets by the `state` input."""
        n = len(self.state)
        for i in range(n):
            if math.isfinite(self.state[i]):
                self.known[i] = self.state[i]
                self.known[n + i] += self.started * self.offset_rate * (self.state[i] - self.predicted[i])

    def take_readings(self, command: Array) -> None:
        """Correct θ's state and offsets by the readings, which answer this command."""
        n = len(self.state_matrix)
        for k in range(len(self.measurement)):
            innovation = (
                self.measurement[k] - dot(self.output_matrix[k], self.predicted[:n]) - self.predicted[2 * n + k]
            )
            innovation -= dot(self.feedthrough_matrix[k], command)
            if math.isfinite(innovation):
                for i in range(len(self.predicted)):
                    self.known[i] += self.observer[i, k] * innovation

    def output(self, t: float) -> None:
        m, p, at = len(self.lower), len(self.output_lower), len(self.predicted)
        for i in range(at):
            self.known[i] = self.predicted[i]
        if self.by_state:
            self.take_state()
        elif not self.direct:  # Otherwise the readings answer this sample's command, and wait for `update`.
            self.take_readings(self.last_command)
        for k in range(m):
            self.known[at + k] = self.previous(k)
        for k in range(len(self.known) - at - m):
            self.known[at + m + k] = setpoint_at(self.setpoints[0], p, k // p + (not self.direct), k % p)
        problem = self.programme()
        self.row_free.fill(0.0)
        for k in range(len(self.known)):
            add_scaled(self.row_free, self.known[k], self.response[k])
        status = status_of(problem, solve(problem, self.gram, self.most_iterations))
        for k in range(m):
            wanted = math.nan if status == FAILED else self.row_values[k]
            self.command[k] = permitted(problem, m, k, wanted, self.previous(k))
        self.status = status

    def update(self, t: float) -> None:
        n = len(self.state)
        if self.direct and not self.by_state:
            self.take_readings(self.command)
        for i in range(len(self.predicted)):
            self.predicted[i] = self.known[i]
        for i in range(n):
            free = dot(self.state_matrix[i], self.known[:n]) + self.known[n + i]
            self.predicted[i] = free + dot(self.input_matrix[i], self.command)
        self.last_command, self.started = self.command, True
        self.remember()
