"""Records a board that runs a `Sketch` as an ordinary run, paced by the board's reports."""

import collections
import contextlib
import gc
import math
import struct
import threading
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from twinloop import units
from twinloop.block import changed
from twinloop.errors import ModelError
from twinloop.fields import Kind
from twinloop.hil.boards.firmware import failure, single
from twinloop.hil.boards.guard_settings import Cause, Request
from twinloop.hil.boards.lines import BOOT_TIME, Line
from twinloop.hil.driver import DeviceError
from twinloop.hil.rigs.proxies import RUNNING
from twinloop.hil.rigs.swapping import GUARD, owner
from twinloop.hil.safety.endings import tell
from twinloop.hil.safety.guard import Tripped
from twinloop.hil.sessions.session import new_log_path
from twinloop.results.run import Run
from twinloop.results.tables import format_value
from twinloop.solvers.runtime import simulation as engine
from twinloop.solvers.runtime.overrides import checked
from twinloop.ticks import exact_seconds, seconds, slack

_PATIENCE = 1.0
_FEEDS_IN_WATCHDOG = 10
_FORMATS = {"float": "<f", "uint64_t": "<d", "bool": "<?", "int64_t": "<q", "int32_t": "<i"}
"""On an AVR, a double is held as the bits of a 64-bit integer."""


class Report(NamedTuple):
    """What the board sends. Once it has tripped, the values stay those of that step."""

    number: int
    cause: int
    culprit: int
    step: int
    step_time: float
    applied: float
    values: tuple[float, ...]
    """The readings, the setpoints and the outputs."""


class SketchLine(Line):
    """Every command carries the present `setpoints`."""

    def __init__(self, sketch: Any, port: str) -> None:
        super().__init__(port, f"BBB8s{sketch.counts[1]}f", f"BBBIIf{sum(sketch.counts)}f", sketch.identity)
        self.setpoints = [0.0] * sketch.counts[1]
        self._patience = _PATIENCE + 3 * sketch.log_period

    def order(self, request: Request, patience: float = BOOT_TIME) -> Report | None:
        """The first report after the board has taken a new command."""
        return _report(self.ask(patience + self._patience, request, 0, b"", *single(self.setpoints)))

    def feed(self, request: Request = Request.FEED, parameter: int = 0, value: bytes = b"") -> None:
        """Send a command with the present number, and do not wait."""
        self.send(request, parameter, value, *single(self.setpoints))

    def next_report(self) -> Report | None:
        """None if the board has gone silent."""
        return _report(self.receive(self._patience))


def _report(fields: tuple[Any, ...] | None) -> Report | None:
    return Report._make((*fields[:4], fields[4] * 1e-6, fields[5], fields[6:])) if fields else None


class Change(NamedTuple):
    """A checked value, in its parameter's unit."""

    path: str
    value: Any


class Recorder:
    """The clock of one recording: it starts the board, waits for each report, and stops the board at the end."""

    def __init__(self, sketch: Any, port: str, changes: Mapping[Any, Mapping[str, Any]], seed: int) -> None:
        self._sketch, self._port, self._placement = sketch, port, sketch.placement
        self._setpoints = self._placement.setpoints(seed)
        self._blocks = {name: node.block for name, node in self._placement.graph.nodes.items()}
        self._lock = threading.Lock()
        self._waiting: collections.deque[Change] = collections.deque()
        self._sending: Change | None = None
        if not isinstance(changes, Mapping) or not all(isinstance(each, Mapping) for each in changes.values()):
            raise ModelError("Give changes by time and then by path, such as {5.0: {'pid.kp': 2.0}}.")
        planned = [(seconds(when), *each) for when, values in changes.items() for each in values.items()]
        self._planned, blocks = collections.deque(sorted(planned, key=lambda each: each[0])), dict(self._blocks)
        for _, path, value in self._planned:  # A mistake must show before anything is energised.
            self._checked(path, value, blocks)
        self._line: SketchLine | None = None
        self._row, self._started, self._unconfirmed, self._feed_at = 0, False, "", 0.0
        self._failure: Tripped | None = None
        self._report: Report
        # The devices of the logging scenario fill these when they open.
        self.readings = [types.SimpleNamespace(value=math.nan) for _ in range(sum(sketch.counts) + 2)]
        self.postings: list[Any] = []
        self.lost: Any = [0.0]

    def run(self, until: float, physical: bool, **options: Any) -> Run:
        """The run, or `Tripped` with the rows so far."""
        if refused := options.keys() & {"params", "initial"}:
            raise ModelError(f"{min(refused)}= cannot reach the board. Export again, or use changes=.")
        if outside := [when for when, _, _ in self._planned if not 0 <= when <= seconds(until)]:
            raise ModelError(f"A change is planned at {outside[0]:g} s, outside the run. Move it, or leave it out.")
        sketch = self._sketch
        loop, paths = self._placement.logging(exact_seconds(sketch.period) * sketch.steps_in_report)
        if unnamed := physical and "out" not in options:
            options["out"] = new_log_path()
        with contextlib.ExitStack() as stack:
            self._line = line = stack.enter_context(contextlib.closing(SketchLine(sketch, self._port)))
            # Twice, since the first number may be the one that an earlier recording ended with.
            if line.order(Request.STOP) is None or line.order(Request.STOP) is None:
                raise line.unanswered()
            if physical:
                from wakepy import keep

                stack.enter_context(keep.running(on_fail="pass"))
            stack.callback(RUNNING.reset, RUNNING.set(self))
            try:
                run = engine.simulate(loop, until, clock=self, **({"log": paths} | options))
            except BaseException as error:
                if self._unconfirmed:
                    tell(self._unconfirmed)
                    error.add_note(self._unconfirmed)
                raise
            finally:
                if unnamed and self._started:
                    tell(f"The log is in {options['out']}")
        if tripped := self._failure or (Tripped(self._unconfirmed) if self._unconfirmed else None):
            tripped.run = run
            raise tripped
        return run

    def set(self, path: str, value: Any) -> None:
        """Queue a change, once it is known to be valid."""
        with self._lock:
            self._waiting += self._checked(path, value, self._blocks)

    def start(self, simulation: Any) -> None:
        """Get anything slow out of the way, and note the gains that the board starts with."""
        self._simulation = simulation
        units.registry()  # Loading Pint for a later `set` would outlast the board's watchdog, as might a collection.
        gc.freeze()
        values = [
            self._described(Change(path, getattr(self._blocks[owner(path)], path.rpartition(".")[2])))
            for path in self._sketch.tunable
        ]
        simulation.note(f"the board starts with {', '.join(values) or 'no tunable parameter'}", source=GUARD)

    def wait(self, t: float) -> None:
        """Return once the board has reported the row at `t`."""
        sketch = self._sketch
        if t < self._row * sketch.log_period - slack(t) - 1e-6 * sketch.period:
            return
        if self._failure:
            raise self._failure
        step, self._row = self._row * sketch.steps_in_report, self._row + 1
        try:
            while not self._started or (self._report.step < step and self._report.cause == Cause.RUNNING):
                self._listen()
        except DeviceError as error:
            raise Tripped(f"The recording ended at {t:g} s. {error}") from error
        report = self._report
        if report.cause != Cause.RUNNING:
            self._note_trip(report, t)
        elif report.step > step:
            self.lost[0] += 1
            return
        for reading, value in zip(self.readings, (*report.values, report.applied, report.step_time), strict=True):
            if value == value or not self._failure:
                reading.value = value
        if self._failure and not all(math.isfinite(each.value) for each in self.readings):
            raise self._failure  # The blocks that read this row would fail on it, and hide the cause.
        for posted, index, reading, scale, shift, whole in self.postings:
            value = scale * reading.value + shift
            posted[index] = round(value) if whole and math.isfinite(value) else value

    def stop(self) -> None:
        """Stop the board, and see that its output is off."""
        assert self._line
        gc.unfreeze()
        report = None
        with contextlib.suppress(DeviceError):
            report = self._line.order(Request.STOP, 0.0)
        if report is None or report.cause == Cause.RUNNING:
            self._unconfirmed = (
                f"{self._sketch.guard.path} MAY STILL BE LIVE: the board did not confirm that it has stopped. "
                "Check that its watchdog has cut it."
            )
        if self.lost[0]:
            self._simulation.note(f"{self.lost[0]:g} reports were lost", source=GUARD)
        self._simulation.note(f"closed. {self._unconfirmed or 'The outputs are safe.'}", source=GUARD)

    def _listen(self) -> None:
        """Take one report, and answer with the setpoints for the next."""
        sketch, line = self._sketch, self._line
        assert line
        if not self._started:
            line.setpoints = self._setpoints.at(0.0)
        report = line.next_report() if self._started else line.order(Request.START, 0.0)
        if report is None:
            raise DeviceError(f"The board on {self._port} stopped reporting.")
        if self._started and report.cause == Cause.RUNNING and report.step <= self._report.step:
            raise DeviceError(f"The board on {self._port} started again. Check its supply.")
        self._started, self._report = True, report
        if report.cause != Cause.RUNNING:
            return
        if self._sending and report.number == line.number:
            self._note_change(self._sending)
            self._sending = None
        ahead = float((report.step + sketch.steps_in_report) * exact_seconds(sketch.period))
        while self._planned and self._planned[0][0] <= ahead + slack(ahead):
            self.set(*self._planned.popleft()[1:])
        while self._waiting and not self._sending:
            change = self._waiting.popleft()
            if change.path in sketch.tunable:
                self._sending = change
                line.renumber()
            else:
                self._setpoints.simulation[change.path] = change.value
                self._note_change(change)
        before, line.setpoints = line.setpoints, self._setpoints.at(ahead)
        if self._sending:
            path, value = self._sending
            line.feed(Request.TUNE, list(sketch.tunable).index(path), _packed(sketch.tunable[path].type, value))
        elif line.setpoints != before or ahead >= self._feed_at:  # Each command takes time from a fast loop.
            self._feed_at = ahead + sketch.guard.driver.watchdog / _FEEDS_IN_WATCHDOG
            line.feed()

    def _checked(self, path: str, value: Any, blocks: dict[str, Any]) -> list[Change]:
        """The change, and those of any parameters that follow it. `blocks` then has the changed block."""
        sketch, port = self._sketch, self._placement.graph.find(path, [Kind.PARAM], "change")
        path, name, number = str(port), port.node.name, checked(port, value)
        before, after = blocks[name], changed(blocks[name], {port.name: number}, name)
        if name in self._placement.on_computer and port.name != "period":
            found = [Change(path, number)]
        else:
            sketch.refuse_fixed(path)
            fields = {each: each.rpartition(".")[2] for each in sketch.tunable if owner(each) == name}
            moved = [x for x, y in fields.items() if x == path or getattr(before, y) != getattr(after, y)]
            found = [Change(each, getattr(after, fields[each])) for each in moved]
        for each in found:
            if np.isfinite(each.value).all() and not np.isfinite(single(np.ravel(each.value))).all():
                raise ModelError(f"{self._described(each)} is too large for the board's single precision.")
        blocks[name] = after
        return found

    def _note_change(self, change: Change) -> None:
        self._simulation.note(self._described(change), source=GUARD)

    def _described(self, change: Change) -> str:
        unit = self._placement.graph.find(change.path, [Kind.PARAM], "note").unit
        return f"{change.path} = {format_value(change.value)} {'' if unit == '1' else unit}".strip()

    def _note_trip(self, report: Report, t: float) -> None:
        sketch, (sensors, setpoints, _) = self._sketch, self._sketch.counts
        if report.cause > Cause.CONTROLLER:
            cause = failure(report.cause - Cause.CONTROLLER, report.culprit, sketch.export.blocks)
        else:
            values = report.values
            cause = sketch.guard.explain(report.cause, report.culprit, values[:sensors], values[sensors + setpoints :])
        restarted = report.cause in (Cause.HUNG, Cause.WAS_RESET) or not report.number
        text = f"tripped at {t if restarted else report.step * sketch.period:g} s: {cause}. The outputs are safe."
        self._simulation.note(text, source=GUARD)
        self._failure = Tripped(f"The board {text}")
        if restarted:  # It has forgotten its last values.
            raise self._failure


def _packed(kind: str, value: Any) -> bytes:
    return struct.pack(_FORMATS[kind], *(single([value]) if kind == "float" else [value]))
