"""The blocks that a rig puts into a scenario."""

import contextvars
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from twinloop.block import Block
from twinloop.errors import ModelError
from twinloop.fields import Field, Input, Inputs, Option, Output, Outputs

RUNNING: contextvars.ContextVar[Any] = contextvars.ContextVar("RUNNING", default=None)
"""The clock of the session whose blocks are being opened."""


class Port(NamedTuple):
    """A port in plain values, which a log can store."""

    name: str
    unit: str = ""
    shape: tuple[int, ...] = ()
    dtype: str = "float64"


def input_ports(ports: Sequence[Port]) -> dict[str, Field]:
    """Inputs that may stay unwired."""
    return {name: Input(unit, shape=shape, dtype=dtype, default=0) for name, unit, shape, dtype in ports}


def output_ports(ports: Sequence[Port]) -> dict[str, Field]:
    """Outputs that may be NaN."""
    return {name: Output(unit, shape=shape, dtype=dtype, finite=False) for name, unit, shape, dtype in ports}


class Source(NamedTuple):
    """Where one number of a `Device` comes from: scale·reading + shift."""

    port: int
    element: int
    reading: int
    scale: float
    shift: float


class _Hardware(Block):
    python = True
    hardware: ClassVar[bool] = True

    def open(self) -> None:
        self._clock = RUNNING.get()
        if self._clock is None:
            raise ModelError("A scenario with devices only runs under their guard. Use twinloop.hil.simulate.")
        self._guard = self._clock.guard


class Device(_Hardware):
    """Has the ports of the block that it replaces. Outputs are the guard's last readings, or NaN with no sensor."""

    input_list: Option[tuple[Port, ...]] = Option(())
    output_list: Option[tuple[Port, ...]] = Option(())
    sources: Option[tuple[Source, ...]] = Option(())
    commands: tuple[Any, ...] = Inputs(lambda block: input_ports(block.input_list))
    readings: tuple[Any, ...] = Outputs(lambda block: output_ports(block.output_list))
    disarmed: float = Output(doc="1 while the guard holds the outputs safe")

    def open(self) -> None:
        _Hardware.open(self)
        blanks = [
            np.full(port.shape, np.nan if port.dtype == "float64" else 0, port.dtype) for port in self.output_list
        ]
        self._values = [blank if blank.ndim else blank.item() for blank in blanks]
        self._plain, self._others = [], []
        for port, element, reading, scale, shift in self.sources:
            entry = (port, self._guard.readings[reading], scale, shift)
            if blanks[port].ndim or blanks[port].dtype.kind != "f":
                self._others.append((*entry, blanks[port], element))
                self._values[port] = blanks[port]
            else:
                self._plain.append(entry)

    def output(self, t: float) -> None:
        values = self._values
        for port, reading, scale, shift in self._plain:
            values[port] = scale * reading.value + shift
        for _, reading, scale, shift, array, element in self._others:
            value = scale * reading.value + shift
            array.flat[element] = value if array.dtype.kind == "f" else round(value)
        self.readings = tuple(values)
        self.disarmed = 0.0 if self._guard.armed else 1.0


class GuardBlock(_Hardware):
    """Hands the commands to the guard, and puts in the log what was asked, what was applied, and how late."""

    command_list: Option[tuple[Port, ...]] = Option(())
    watch_list: Option[tuple[Port, ...]] = Option(())
    log_list: Option[tuple[Port, ...]] = Option(())
    commands: tuple[float, ...] = Inputs(lambda block: input_ports(block.command_list))
    watched: tuple[float, ...] = Inputs(lambda block: input_ports(block.watch_list))
    logged: tuple[float, ...] = Outputs(lambda block: output_ports(block.log_list))

    def open(self) -> None:
        _Hardware.open(self)
        self._pacer, self._watching = self._clock.pacer, bool(self.watch_list)
        self._extra = [each for each in self._guard.readings if "." not in each.path]
        self._pulsed = [each for each in self._guard.readings if each.pulsed]

    def output(self, t: float) -> None:
        commands = self.commands
        logged = (self._pacer.lateness, *commands, *self._guard.plan(t, commands))
        if self._extra or self._pulsed:
            logged += (*[each.value for each in self._extra], *[float(each.fresh) for each in self._pulsed])
        self.logged = logged

    def update(self, t: float) -> None:
        if self._watching:
            self._clock.watch(self.watched)
        self._guard.apply(t, self.commands)


class Residual(Block):
    """y = measured − modelled."""

    elementwise = True
    measured: float = Input("{x}")
    modelled: float = Input("{x}")
    y: float = Output("1*{x}", finite=False)

    def output(self, t: float) -> None:
        self.y = self.measured - self.modelled
