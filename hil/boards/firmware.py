"""`Firmware`: what both kinds of sketch share. It binds an exported controller, checks that it fits, and saves it."""

import abc
import functools
import math
import os
import re
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from twinloop.errors import FileError, ModelError, suggest
from twinloop.hil.boards import toolchains
from twinloop.hil.boards.emulators import VirtualUno
from twinloop.hil.boards.lines import COMMAND_START, REPLY_START
from twinloop.hil.boards.parts import Part
from twinloop.hil.boards.toolchains import FLASH, RAM, SMALLER, firmware_file
from twinloop.hil.drivers.arduino import BAUD
from twinloop.results.files import check_free, write_text
from twinloop.solvers.backends.c.names import comment
from twinloop.solvers.backends.c.unit import STATUSES
from twinloop.solvers.export.exporting import Member, export_c

MAX_NUMBERS = 200
"""In each direction of the line."""
FASTER = "Give the blocks a longer period, or simplify them. A block that reads the time can cost several ms there."
_OPTIONS = ("step", "frozen", "double", "ring_rows", "initial", "seed")
_MIN_STACK = 200
_INTERRUPT_STACK = 40
"""What an interrupt may add to the deepest stack that the emulator has seen."""
_SHORT_PERIOD, _INLINED = 0.004, "__attribute__((flatten)) /* No calls within a step. */"
"""Below this period, flash is spent on speed."""
_FOLDER_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,62}(?<!\.)")


class Footprint(NamedTuple):
    """What a sketch takes of an Uno. A figure is None where the tools to measure it are missing."""

    period: float
    flash: int | None = None
    ram: int | None = None
    """With the stack, if it could be emulated."""
    step_time: float | None = None
    """The longest step of a short trial, in seconds."""

    def __str__(self) -> str:
        if self.flash is None:
            return "Its size and speed were not checked here. Uploading checks its size, and the board its speed."
        size = f"It takes {self.flash:,} of {FLASH:,} bytes of flash and {self.ram:,} of {RAM:,} of RAM"
        if self.step_time is None:
            return f"{size}. Its speed will only be checked on the board."
        return f"{size}, and a step takes up to {self.step_time * 1e3:.3g} ms of its {self.period * 1e3:g} ms."


def constants(**values: float) -> list[str]:
    """C definitions of some numbers."""
    return [f"#define {name} {literal(value)}" for name, value in values.items()]


def literal(value: float) -> str:
    """A number as C reads it: a float in single precision, or a whole number."""
    if isinstance(value, int):
        return str(int(value)) if value < 2**15 else f"{min(value, 2**32 - 2)}UL"
    if abs(value) > float(np.finfo(np.float32).max):
        return "INFINITY" if value > 0 else "(-INFINITY)"
    return f"({np.float32(value)!s}f)" if math.copysign(1, value) < 0 else f"{np.float32(value)!s}f"


def single(values: Iterable[float]) -> list[float]:
    """Numbers that a frame can hold: any beyond single precision become infinite."""
    return [each if not abs(each) > 3.4e38 else math.copysign(math.inf, each) for each in values]


def failure(status: int, block: int, blocks: Sequence[str]) -> str:
    """What a status of the controller means, given the number of its failed block."""
    where = f" in {blocks[block]}" if 0 <= block < len(blocks) else ""
    return f"the controller failed{where}: {list(STATUSES.values())[status]}"


class Firmware(abc.ABC):
    """`files` has the sketch's texts by name, and `period` the seconds between the controller's steps."""

    files: dict[str, str]

    def __init__(self, part: Part, target: str, options: Mapping[str, Any], places: Sequence[int] = ()) -> None:
        if unknown := options.keys() - set(_OPTIONS):
            raise ModelError(f"There is no option {min(unknown)!r}. {suggest(min(unknown), _OPTIONS)}")
        if (count := max(len(part.inputs), len(part.outputs))) > MAX_NUMBERS:
            raise ModelError(f"{count:,} numbers would go over the line in one step, and the limit is {MAX_NUMBERS}.")
        self.part, self.target, self._places = part, target, places or range(len(part.inputs))
        ports = {"inputs": [each.name for each in part.inputs], "outputs": [each.name for each in part.outputs]}
        with tempfile.TemporaryDirectory() as folder:
            self.export = export = export_c(part.scenario, folder, target=target, **ports, **options)  # type: ignore[arg-type]
            self.files = {each.name: each.read_text(encoding="utf-8") for each in (export.header, export.source)}
        self.period = export.period
        self.tunable: dict[str, Member] = {}

    @functools.cached_property
    def image(self) -> toolchains.Image:
        """The firmware for an Uno, if it fits."""
        if self.target != "avr":
            raise ModelError('This sketch is not for an Uno. Make it with target="avr".')
        with tempfile.TemporaryDirectory() as folder:
            image = toolchains.build_for_uno(self.files, Path(folder))
        _refuse_too_large("flash", len(image.flash), FLASH)
        _refuse_too_large("RAM", image.ram + _MIN_STACK, RAM)
        return image

    @functools.cached_property
    def footprint(self) -> Footprint:
        """Its size and speed on an Uno, as far as this computer can tell. One that does not fit is refused."""
        if self.target != "avr" or not toolchains.avr_tools():
            return Footprint(self.period)
        flash, ram = len(self.image.flash), self.image.ram
        if not VirtualUno.available():
            return Footprint(self.period, flash, ram)
        with VirtualUno(self) as uno:
            try:
                step_time = self._trial(uno)
            finally:  # A stack that has run into the variables explains any failure.
                ram += uno.stack + _INTERRUPT_STACK
                _refuse_too_large("RAM", ram, RAM)
        if step_time and step_time > self.period:
            took = f"{step_time * 1e3:.3g} ms" if step_time < math.inf else "far longer"
            raise ModelError(
                f"The controller is too slow for an Uno: its period is {self.period * 1e3:g} ms, "
                f"but a step takes {took}. {FASTER}"
            )
        return Footprint(self.period, flash, ram, step_time)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Footprint:
        """Write a folder that the Arduino IDE opens, once the controller is known to fit."""
        folder = Path(folder).expanduser()
        if not _FOLDER_NAME.fullmatch(name := folder.resolve().name):
            raise FileError(
                f"The Arduino IDE cannot open a sketch in a folder named {name!r:.80}. "
                "Use up to 63 plain letters, digits and underscores."
            )
        texts = {folder / file.replace("sketch.ino", f"{name}.ino"): text for file, text in self.files.items()}
        for path in texts:
            check_free(path, overwrite=overwrite)
        footprint = self.footprint
        for path, text in texts.items():
            write_text(path, text, overwrite=overwrite)
        return footprint

    @abc.abstractmethod
    def _trial(self, uno: VirtualUno) -> float | None:
        """The seconds of the longest of a few steps, if it took any."""

    def _complete(self, settings: Iterable[str], sketch: str, *headers: str) -> None:
        """Add the settings, the binding and the fixed files. `identity` then tells this sketch from others."""
        shared = {Path(each).name: firmware_file(each) for each in ("frames.h", "binding.h", *headers)}
        self.files |= {"sketch.ino": firmware_file(sketch), **shared, "binding.c": self._binding()}
        line = constants(BAUD_RATE=BAUD, COMMAND_START=COMMAND_START, REPLY_START=REPLY_START)
        lines = ["// Written by twinloop. Change the scenario or the rig, and export again.", "", *settings, *line]
        mark = zlib.crc32("\n".join([*self.files.values(), *lines]).encode(errors="backslashreplace"))
        self.identity = mark % 2**16
        self.files["settings.h"] = "\n".join([*lines, *constants(SKETCH_ID=self.identity, LATCH_MARK=mark), ""])

    def _binding(self) -> str:
        def note(path: str, unit: str) -> str:
            return comment(f"{path} [{unit}]" if unit else path)

        inputs, outputs = self.export.inputs, self.export.outputs
        lines = [
            *('#include "binding.h"', "", "#include <string.h>", "", '#include "controller.h"', ""),
            *("static controller_t state;", "", "uint8_t startController(void) { return controller_init(&state); }"),
            *("", "int16_t failedBlock(void) { return state.failed_block; }", ""),
            *[_INLINED] * (self.target == "avr" and self.period < _SHORT_PERIOD),
            "uint8_t stepController(const float *inputs, float *outputs) {",
            *("    controller_inputs_t in;", "    controller_outputs_t out;"),
            *(
                f"    in.{inputs[name].code} = inputs[{index}]; {note(path, unit)}"
                for index, (path, unit, name) in zip(self._places, self.part.inputs, strict=True)
            ),
            "    if (controller_step(&state, &in, &out)) return state.status;",
            *(
                f"    outputs[{index}] = out.{outputs[name].code}; {note(path, unit)}"
                for index, (path, unit, name) in enumerate(self.part.outputs)
            ),
            *("    return 0;", "}", "", "uint8_t setParameter(uint8_t index, const uint8_t *value) {"),
            *(
                f"    if (index == {index}) memcpy(&state.{each.code}, value, sizeof state.{each.code});"
                for index, each in enumerate(self.tunable.values())
            ),
            *("    return controller_prepare(&state);", "}", ""),
        ]
        return "\n".join(lines)


def _refuse_too_large(memory: str, needed: int, limit: int) -> None:
    if needed > limit:
        raise ModelError(
            f"The controller is too large for an Uno: it needs {needed:,} bytes of {memory}, and there are {limit:,}. "
            + SMALLER
        )
