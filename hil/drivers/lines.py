"""Any serial sensor that prints lines of numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from twinloop.hil.driver import Channel, DeviceError, Driver

_NUMBER = re.compile(rb"(?<![\w.])(?:[-+] *)?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|(?:nan|inf)\b)", re.IGNORECASE)
_LONGEST_LINE = 4096
_CHUNK = 65_536


@dataclass(kw_only=True)
class SerialLines(Driver):
    """Inputs `1`, `2`, ... are the numbers in the newest line, with labels and units skipped.

    A line with another count of numbers than `columns`, such as a banner or a damaged line, is no reading.
    """

    port: str
    baud: int
    columns: int = 1
    decimal_comma: bool = False

    def check(self) -> None:
        self.require_positive("baud", "columns")

    def channel(self, name: str, output: bool) -> Channel:
        if output or not name.isdecimal() or not 1 <= int(name) <= self.columns:
            raise ValueError(f'It only has inputs, "1" to "{self.columns}", as set by columns.')
        return Channel()

    def open(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        import serial

        self._columns = [int(name) - 1 for name in inputs]
        self._partial, self._in_step = b"", False
        self._serial: Any = None
        self._serial = serial.serial_for_url(self.port, self.baud, timeout=0, exclusive=True)

    def read(self) -> Sequence[float | None]:
        while chunk := self._serial.read(_CHUNK):
            self._partial = (self._partial + chunk)[-_CHUNK:]
            if len(chunk) < _LONGEST_LINE // 2:
                break
        *lines, self._partial = re.split(rb"[\r\n]", self._partial)
        if len(self._partial) > _LONGEST_LINE:
            raise DeviceError("it sends no line ends. Check the baud rate")
        if lines and not self._in_step:  # The port may have opened in the middle of a number.
            lines, self._in_step = lines[1:], True
        for line in reversed(lines):
            numbers = _NUMBER.findall(line.replace(b",", b".") if self.decimal_comma else line)
            if len(numbers) == self.columns:
                return [float(numbers[column].replace(b" ", b"")) for column in self._columns]
        return [None] * len(self._columns)

    def write(self, values: Sequence[float]) -> None:
        raise DeviceError("it has no outputs")

    def close(self) -> None:
        if self._serial is not None:
            self._serial.close()
