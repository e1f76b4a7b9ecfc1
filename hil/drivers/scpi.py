"""Programmable supplies that speak SCPI, through PyVISA."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from twinloop.errors import ModelError, suggest
from twinloop.extras import require
from twinloop.hil.driver import Channel, DeviceError, Driver

INVALID = 9.9e37
_MOST_LATE_REPLIES = 20


@dataclass(kw_only=True)
class Scpi(Driver):
    """Outputs and inputs are the keys of `setters` and `queries`: `current` and `voltage`, unless those are changed."""

    resource: str
    """Such as "TCPIP::192.0.2.5::5025::SOCKET" or "ASRL/dev/ttyUSB0::INSTR"."""
    timeout: float = 0.5
    background: bool = True
    library: str = "@py"
    baud: int | None = None
    termination: str = "\n"
    setters: dict[str, str] = field(default_factory=lambda: {"current": "CURR {}", "voltage": "VOLT {}"})
    queries: dict[str, str] = field(default_factory=lambda: {"current": "MEAS:CURR?", "voltage": "MEAS:VOLT?"})
    setup: list[str] = field(default_factory=list)
    """Commands that are sent before the output goes on, such as a voltage limit."""
    on: str = "OUTP ON"
    off: str = "OUTP OFF"
    error_query: str = "SYST:ERR?"
    """Follows every command, and must be answered with 0 first. Empty for a supply that has none."""
    separator: str = ";:"
    """Joins commands in one message, which spares a TCP stall. The termination sends them one by one."""

    def check(self) -> None:
        self.require_positive("baud")
        for name, command in self.setters.items():
            if "{}" not in command:
                raise ModelError(f"the setter of {name} needs {{}} where the number goes, as in 'CURR {{}}'.")

    def channel(self, name: str, output: bool) -> Channel:
        if name not in (names := self.setters if output else self.queries):
            raise ValueError(suggest(name, names))
        return Channel()

    def open(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self._inputs, self._outputs, self._identity = inputs, outputs, ""
        self._supply: Any = None
        milliseconds = math.ceil(self.timeout * 1000)
        self._supply = (
            require("pyvisa", "scpi")
            .ResourceManager(self.library)
            .open_resource(
                self.resource,
                open_timeout=milliseconds,
                timeout=milliseconds,
                read_termination=self.termination,
                write_termination=self.termination,
                **({"baud_rate": self.baud} if self.baud else {}),
            )
        )
        # A serial port may still hold late replies, so the identity is the first answer that comes twice running.
        self._supply.write("*IDN?")
        last = self._supply.query("*IDN?")
        for _ in range(_MOST_LATE_REPLIES):
            if (reply := self._supply.read()) == last:
                self._identity = reply
                return
            last = reply
        raise DeviceError("it gives no steady answer to *IDN?")

    def arm(self, highest: Sequence[float]) -> None:
        self._command("*CLS" if self.error_query else "", *self.setup)
        self._command(self.on)

    def read(self) -> list[float]:
        values = [float(self._ask(self.queries[name])) for name in self._inputs]
        return [value if abs(value) < INVALID else math.nan for value in values]

    def write(self, values: Sequence[float]) -> None:
        self._command(*self._settings(values))

    def make_safe(self, values: Sequence[float]) -> None:
        # Each goes alone and awaits nothing: a supply drops the rest of a message after a command that it refuses.
        for command in filter(None, (self.off, *self._settings(values))):
            self._supply.write(command)
        self._supply.write("*IDN?")
        if not any(self._supply.read() == self._identity for _ in range(_MOST_LATE_REPLIES)):
            raise DeviceError("its replies are out of step")

    def close(self) -> None:
        if self._supply is not None:
            self._supply.close()

    def _settings(self, values: Sequence[float]) -> list[str]:
        pairs = zip(self._outputs, values, strict=True)
        return [self.setters[name].replace("{}", f"{value:.6f}") for name, value in pairs]

    def _command(self, *commands: str) -> None:
        message = self.separator.join(filter(None, (*commands, self.error_query)))
        if self.error_query:
            if (reply := self._ask(message)).split(",")[0].strip(" +\r") != "0":
                raise DeviceError(f"it answered {message!r} with {reply!r}")
        elif message:
            self._supply.write(message)

    def _ask(self, message: str) -> str:
        reply: str = self._supply.query(message)
        while reply == self._identity:  # Left over from a confirmation that came late.
            reply = self._supply.read()
        return reply
