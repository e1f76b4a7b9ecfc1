"""Boards without hardware: real Uno firmware under simavr, and a sketch compiled for this computer."""

import contextlib
import struct
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, Self

from twinloop.errors import CompileError, ModelError
from twinloop.hil.boards import toolchains
from twinloop.hil.driver import DeviceError
from twinloop.hil.drivers.arduino import INPUTS
from twinloop.hil.pacer import LockStep
from twinloop.hil.virtual.protocol_lockstep import plug_in
from twinloop.hil.virtual.rig import VirtualRig

FREQUENCY = 16_000_000
_ORDER, _ANSWER = struct.Struct("=III"), struct.Struct("=QQdiIII")
_GO_ON, _HANG, _PRESS_RESET = range(3)
_MAX_BYTES = 1024


class Flashable(Protocol):
    """A `Sketch` or a `Processor`."""

    @property
    def image(self) -> toolchains.Image: ...


class Emulator:
    """A child process behind the serial `port`. It runs only while that is read, so a busy computer changes nothing."""

    stalled = gone = False

    def __init__(self, build: Callable[[Path], list[Path]]) -> None:
        self.closed, self._unsent = threading.Event(), bytearray()
        with contextlib.ExitStack() as stack:
            command = build(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            # In a session of its own it outlives Ctrl-C, and so can confirm that its output is off.
            self._process: Any = stack.enter_context(subprocess.Popen(command, start_new_session=True, **pipes))
            stack.callback(self._process.kill)
            self._resources = stack.pop_all()
        self.port = plug_in(self)

    def hear(self, chunk: bytes) -> bytes:
        """Keep bytes for the board; or if there are none, let it run a little, and return what it says."""
        self._unsent += chunk
        return b"" if chunk else self._advance()

    def close(self) -> None:
        """End the process."""
        self.closed.set()
        with contextlib.suppress(OSError):
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _advance(self) -> bytes:
        return self._exchange(_GO_ON, 0)[1]

    def _exchange(self, action: int, level: int) -> tuple[list[Any], bytes]:
        sent, self._unsent = self._unsent[:_MAX_BYTES], self._unsent[_MAX_BYTES:]
        try:
            self._process.stdin.write(_ORDER.pack(action, level, len(sent)) + sent)
            self._process.stdin.flush()
            *state, crashed, count = _ANSWER.unpack(self._process.stdout.read(_ANSWER.size))
        except (OSError, struct.error):
            crashed = True
        if crashed:
            raise DeviceError("the emulated board crashed")
        return state, self._process.stdout.read(count)


class HostBoard(Emulator):
    """This computer's processor in place of a board's."""

    def __init__(self, files: Mapping[str, str]) -> None:
        super().__init__(lambda folder: [toolchains.build_for_host(files, folder)])


class VirtualUno(Emulator):
    """A sketch's real firmware on an emulated ATmega328P, whose pins are wired to a virtual rig in lock-step.

    `time` is the seconds since power-up, and `time_high` those for which pin 9 has been high. `levels` holds the
    converter's level, 0 to 1023, for any input such as "a2" that is to ignore the rig.
    """

    def __init__(self, sketch: Flashable, bench: VirtualRig | None = None) -> None:
        if bench is not None and not (isinstance(bench, VirtualRig) and isinstance(bench.pacer, LockStep)):
            raise ModelError("An emulated Uno keeps its own time, so it needs a VirtualRig with lockstep=True.")
        image, program = sketch.image, toolchains.uno_emulator()
        if program is None:
            raise CompileError("Emulating an Uno needs a C compiler and simavr's library, as in libsimavr-dev.")

        def build(folder: Path) -> list[Path]:
            (folder / "image").write_bytes(image.flash)
            (folder / "uno").write_bytes(program)
            (folder / "uno").chmod(0o700)
            return [folder / "uno", folder / "image"]

        self.time = self.time_high = self.duty = 0.0
        self.stack = 0
        """The most bytes of stack so far."""
        self.levels: dict[str, int] = {}
        self._bench, self._level, self._action = bench, 0, _GO_ON
        self._terminals = next(iter(bench.far_ends.values())).terminals if bench else None
        super().__init__(build)

    @staticmethod
    def available() -> bool:
        """Whether this computer has avr-gcc, Arduino's core, a C compiler and simavr."""
        return bool(toolchains.avr_tools() and toolchains.uno_emulator())

    def run(self, seconds: float) -> None:
        """Let it run for a while with nobody listening."""
        end = self.time + seconds
        while self.time < end:
            self._advance()

    def hang(self) -> None:
        """Send the program into an endless loop."""
        self._action = _HANG

    def reset(self) -> None:
        """Press the reset button."""
        self._action = _PRESS_RESET

    def close(self) -> None:
        if self._terminals and not self.closed.is_set():
            self._terminals.make_safe()
        super().close()

    def _advance(self) -> bytes:
        action, self._action = self._action, _GO_ON
        (cycle, high, duty, converting, self.stack), said = self._exchange(action, self._level)
        if self._bench:
            self._bench.pacer.sleep(cycle / FREQUENCY - self.time)
        if self._terminals and duty != self.duty:
            self._terminals.drive("pwm", duty)
        self.time, self.time_high, self.duty = cycle / FREQUENCY, high / FREQUENCY, duty
        if converting >= 0:
            self._level = self._level_on(INPUTS[converting])
        return said

    def _level_on(self, name: str) -> int:
        if name in self.levels or not self._terminals:
            return self.levels.get(name, 0)
        volts = self._terminals.read(name)
        return round(volts / self._terminals.driver.channel(name, False).step) if volts == volts else 0
