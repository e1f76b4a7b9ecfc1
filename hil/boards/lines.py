"""The computer's end of the serial line to an exported sketch."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from twinloop.hil.driver import DeviceError, in_words
from twinloop.hil.drivers.arduino import BAUD, Framing
from twinloop.hil.drivers.serial_ports import open_port

COMMAND_START, REPLY_START = 0xA6, 0x5B
HALT = b"twinHALT"
"""Stops any sketch that drives, whatever its identity. The board says it back."""
BOOT_TIME = 4.0
"""Opening the port resets an Uno, whose bootloader then keeps it for a while."""
_READ_TIME, _MAX_BYTES_IN_READ = 0.01, 4096
_READS_BEFORE_REPEAT, _MIN_READS = 25, 100
"""Reads are counted as well as seconds, since a computer that was held up has not been listening."""


def seconds_on_line(size: int) -> float:
    """How long some bytes take."""
    return 10 * size / BAUD


class Line:
    """Sends commands of one layout and receives replies of another. `number` is the newest command's."""

    def __init__(self, port: str, command_fields: str, reply_fields: str, identity: int) -> None:
        self._commands = Framing(COMMAND_START, command_fields, identity)
        self._replies = Framing(REPLY_START, reply_fields, identity)
        self.port, self.number, self._received = port, 0, bytearray()
        try:
            self._serial = open_port(port, BAUD, timeout=_READ_TIME, write_timeout=1.0)
        except (DeviceError, ValueError) as error:
            raise DeviceError(f"Cannot open the board: {error}.") from error

    def renumber(self) -> None:
        """Make the next command a new one, not a repeat. A board that has just started has the number 0."""
        self.number = self.number % 255 + 1

    def send(self, request: int, *fields: float | bytes) -> None:
        """Send a command with the present number."""
        with self._talking():
            self._serial.write(self._commands.pack(request, self.number, *fields))

    def receive(
        self,
        patience: float,
        wanted: Callable[[tuple[Any, ...]], bool] = lambda reply: True,
        repeat: Callable[[], None] = lambda: None,
    ) -> tuple[Any, ...] | None:
        """The next reply that is wanted, or None after `patience` seconds. `repeat` is called now and then."""
        deadline, reads = time.perf_counter() + patience, 0
        while reads < _MIN_READS or time.perf_counter() < deadline:
            with self._talking():
                self._received += self._serial.read(self._replies.size - len(self._received))
            if (reply := self._replies.take(self._received)) is not None and wanted(reply):
                return reply
            if (reads := reads + 1) % _READS_BEFORE_REPEAT == 0:
                repeat()
        return None

    def ask(self, patience: float, request: int, *fields: float | bytes) -> tuple[Any, ...] | None:
        """Send a new command until a reply bears its number."""
        self.renumber()
        self.send(request, *fields)
        return self.receive(patience, lambda reply: reply[0] == self.number, lambda: self.send(request, *fields))

    def unanswered(self) -> DeviceError:
        """The error for a board that never answered. It may be driving under another sketch, so it is halted first."""
        state = "It ran another, and has been stopped." if self._halt() else "If it is driving, switch it off."
        return DeviceError(
            f"The board on {self.port} does not run this sketch. {state} Upload the sketch again after any change to "
            "the scenario, the rig or the options, and check the port."
        )

    def close(self) -> None:
        """Close the port."""
        self._serial.close()

    def _halt(self) -> bool:
        heard = b""
        with contextlib.suppress(OSError):
            for reads in range(_MIN_READS):
                if reads % _READS_BEFORE_REPEAT == 0:
                    self._serial.write(HALT)
                if HALT in (heard := heard + self._serial.read(_MAX_BYTES_IN_READ)):
                    return True
        return False

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DeviceError(f"The line to the board on {self.port} failed: {in_words(error)}.") from error
