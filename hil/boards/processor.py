"""`Processor`: an exported controller on a board, in its block's place in a simulation."""

import contextlib
import math
from typing import Any, ClassVar

import numpy as np

from twinloop.checking import check
from twinloop.errors import ModelError, SimulationError
from twinloop.fields import Array, Kind, Option, Output, Workspace
from twinloop.hil.boards.emulators import Emulator, HostBoard, VirtualUno
from twinloop.hil.boards.firmware import FASTER, Firmware, constants, failure, single
from twinloop.hil.boards.lines import BOOT_TIME, Line, seconds_on_line
from twinloop.hil.boards.parts import Part, crossing_paths
from twinloop.hil.driver import DeviceError
from twinloop.hil.ports import TypedPorts, in_order
from twinloop.hil.rigs.swapping import members, ports_by_name
from twinloop.hil.sessions import running
from twinloop.results.run import Run
from twinloop.scenario import Scenario
from twinloop.solvers.runtime import simulation

_START, _STEP = range(2)
_NOT_STARTED = 255
_FRAMES_WITHOUT_NUMBERS = 16
_PATIENCE = 2.0
_SLOW_STEPS = 10
"""This many steps that outlast the period end a run."""
_TRIAL_STEPS = 20


def _line(port: str, inputs: int, outputs: int, identity: int) -> Line:
    return Line(port, f"BB{inputs}f", f"BBhI{outputs}f", identity)


class OnBoard(TypedPorts):
    """Has the ports of the block that it replaces. At each sample the board takes the inputs, and takes one step."""

    python = True
    hardware: ClassVar[bool] = True
    port: Option[str] = Option("")
    identity: Option[int] = Option(0)
    counts: Option[tuple[int, ...]] = Option((0, 1), doc="the numbers in the inputs and in the outputs")
    block_names: Option[tuple[str, ...]] = Option(())
    board_step_time: float = Output("s", doc="how long the board took, by its own clock")
    numbers: Array = Workspace(shape=lambda block: max(block.counts))

    def open(self) -> None:
        self._line: Line | None = None
        self._line = line = _line(self.port, self.counts[0], self.counts[1], self.identity)
        self._stepped_at, self._slow_steps = -math.inf, 0
        if (reply := line.ask(BOOT_TIME, _START, *[0.0] * self.counts[0])) is None:
            raise line.unanswered()
        self._heed(reply, 0.0)

    def output(self, t: float) -> None:
        self.gather_inputs(self.numbers, self.numbers)
        if t > self._stepped_at:  # After a reset at this instant, outputs are asked for again.
            self._stepped_at = t
            self._exchange(single(self.numbers[: self.counts[0]].tolist()), t)
        self.board_step_time = self._reply[3] * 1e-6
        self.scatter_outputs(self._reply, self._reply, 4)

    def close(self) -> None:
        if self._line:
            self._line.close()

    def _exchange(self, inputs: list[float], t: float) -> None:
        assert self._line
        if (reply := self._line.ask(_PATIENCE + self.period, _STEP, *inputs)) is None:
            raise DeviceError(f"The board on {self.port} stopped answering at {t:g} s.")
        self._heed(reply, t)
        self._slow_steps = self._slow_steps + 1 if reply[3] * 1e-6 > self.period else 0
        if self._slow_steps >= _SLOW_STEPS:
            raise SimulationError(
                f"The controller is too slow for the board: its period is {self.period * 1e3:g} ms, "
                f"but at {t:g} s a step takes {reply[3] * 1e-3:.3g} ms. {FASTER}"
            )

    def _heed(self, reply: tuple[Any, ...], t: float) -> None:
        _, status, block, *_ = self._reply = reply
        if status == _NOT_STARTED:
            raise DeviceError(f"The board on {self.port} was reset at {t:g} s, and lost the controller's state.")
        if status:
            raise SimulationError(f"On the board at {t:g} s, {failure(status, block, self.block_names)}.")


class Processor(Firmware):
    """The sketch for processor in the loop, for one block or nested scenario of a loop.

    `target="any"` suits any other board that the Arduino IDE knows. The other options are those of `export_c`.
    """

    def __init__(self, scenario: Scenario, block: str, *, target: str = "avr", **options: Any) -> None:
        if target not in ("avr", "any"):
            raise ModelError(f'target cannot be {target!r}. Give "avr" for an Uno or a Nano, or "any".')
        graph, self.scenario, self.block = check(scenario), scenario, block
        inputs, outputs = (ports_by_name(scenario, graph, block, kind).values() for kind in (Kind.INPUT, Kind.OUTPUT))
        if not outputs:
            raise ModelError(f"{block} has no outputs, so there is nothing for a board to compute.")
        if any(prefix.startswith(f"{block}.") for prefix, _ in scenario.processes):
            raise ModelError(f"{block} has a process, which runs in Python and so not on a board. Use a StateMachine.")
        behind = {port: scenario.ports(f"{block}.{port.name}", Kind.INPUT) for port in inputs}
        self._inputs = in_order([port for port in inputs if behind[port][0] in scenario.wires])
        self._outputs = in_order(list(outputs))
        part = Part(scenario, members(scenario, block), [each for port in self._inputs for each in behind[port]])
        for port in self._inputs:
            part.take(f"{block}.{port.name}", port, behind[port])
        for port in self._outputs:
            for path in crossing_paths(whole := f"{block}.{port.name}", port):
                part.give(path, scenario.ports(whole, Kind.OUTPUT)[0], port.unit)
        super().__init__(part, target, options)
        self._counts = len(part.inputs), len(part.outputs)
        counts = constants(INPUT_COUNT=self._counts[0], OUTPUT_COUNT=self._counts[1], NOT_STARTED=_NOT_STARTED)
        self._complete(counts, "processor/processor.ino")

    def simulate(self, until: float, *, on: str | Emulator, real_time: bool = False, **options: Any) -> Run:
        """Run the loop in lock-step with the board, or paced by the wall clock.

        `on` is a serial port, "simavr" for an emulated Uno, or "host" for the same C on this computer. The options
        are those of `twinloop.simulate`, and in real time those of `twinloop.hil.simulate`.
        """
        needed = seconds_on_line(_FRAMES_WITHOUT_NUMBERS + 4 * sum(self._counts)) * options.get("rate_factor", 1.0)
        if real_time and needed > self.period:
            raise ModelError(
                f"The serial line needs {needed * 1e3:.3g} ms for each step, so it cannot hold a period of "
                f"{self.period * 1e3:g} ms in real time. Run in lock-step."
            )
        with contextlib.ExitStack() as stack:
            if on in ("simavr", "host"):
                on = stack.enter_context(VirtualUno(self) if on == "simavr" else HostBoard(self.files))
            proxy = OnBoard(
                input_list=self._inputs,
                output_list=self._outputs,
                port=on.port if isinstance(on, Emulator) else str(on),
                identity=self.identity,
                counts=self._counts,
                block_names=self.export.blocks,
                period=self.period,
            )
            loop = self.scenario.replace(**{self.block: proxy})
            return (
                running.simulate(loop, until, **options) if real_time else simulation.simulate(loop, until, **options)
            )

    def _trial(self, uno: VirtualUno) -> float:
        longest, random = 0.0, np.random.default_rng(0)
        with contextlib.closing(_line(uno.port, *self._counts, self.identity)) as line:
            for request in (_START, *[_STEP] * _TRIAL_STEPS):
                if (reply := line.ask(BOOT_TIME, request, *random.random(self._counts[0]))) is None:
                    return math.inf
                longest = max(longest, reply[3] * 1e-6 * (request == _STEP))
                if longest > self.period:
                    break
        return longest
