"""`Sketch`: a loop's controller and its rig's guard, as a program that runs by itself on an Arduino."""

import contextlib
import math
import os
from collections.abc import Collection, Mapping
from typing import Any

from twinloop.checking import check
from twinloop.errors import ModelError, suggest
from twinloop.fields import Kind
from twinloop.hil.boards.emulators import VirtualUno
from twinloop.hil.boards.firmware import Firmware, constants
from twinloop.hil.boards.guard_settings import Cause, GuardSettings, Request, check_rig
from twinloop.hil.boards.lines import BOOT_TIME, HALT, seconds_on_line
from twinloop.hil.boards.placement import Placement
from twinloop.hil.boards.recording import Recorder, SketchLine
from twinloop.hil.drivers.arduino import LEVELS
from twinloop.hil.rigs.rig import Rig
from twinloop.hil.virtual.rig import VirtualRig
from twinloop.results.run import Run
from twinloop.scenario import Scenario

_REPORT_WITHOUT_NUMBERS = 18
_LINE_SHARE, _MIN_LOG_PERIOD = 0.8, 0.005
_MAX_TUNABLE = 255
_TRIAL_REPORTS = 30


class Sketch(Firmware):
    """The blocks of a loop that compute its rig's command, with that rig's sensors, output and limits.

    `setpoints` names sources that stay on the computer, which then sends their values. Without any, the board starts
    as soon as it has power, unless `autostart` is false. `log` names more of the blocks' outputs to report. The other
    options are those of `export_c`.
    """

    def __init__(
        self,
        scenario: Scenario,
        rig: Rig | str | os.PathLike[str],
        *,
        setpoints: Collection[str] = (),
        log: Collection[str] = (),
        autostart: bool = True,
        **options: Any,
    ) -> None:
        rig = rig if isinstance(rig, Rig) else Rig.load(rig)
        check_rig(rig)
        self.placement = placed = Placement(scenario, check(scenario), rig, _listed(setpoints), _listed(log))
        super().__init__(placed.board, "avr", options, placed.places)
        self.rig, self.autostart = placed.rig, bool(autostart) and not placed.sent
        self.guard = GuardSettings(self.rig, self.period, placed.feedback, placed.limits)
        self.counts = len(self.rig.sensors), len(placed.sent), len(placed.board.outputs)
        """Of the readings, the setpoints and the outputs in a report."""
        report_time = seconds_on_line(_REPORT_WITHOUT_NUMBERS + 4 * sum(self.counts))
        self.steps_in_report = math.ceil(round(max(report_time / _LINE_SHARE, _MIN_LOG_PERIOD) / self.period, 6))
        self.log_period = self.steps_in_report * self.period
        self._choose_tunable()
        slowest = max(scenario[name].period if scenario[name].sampled else self.period for name in placed.on_board)
        own = constants(SETPOINT_COUNT=self.counts[1], OUTPUT_COUNT=self.counts[2], AUTOSTART=self.autostart)
        settings = [*self.guard.lines(slowest, self.steps_in_report), *own, f'#define HALT "{HALT.decode()}"']
        self._complete(settings, "standalone/standalone.ino", "standalone/guard.h", "twinloop_pwm/uno.h")
        self._recorder: Recorder | None = None

    def record(
        self,
        until: float,
        *,
        on: str | VirtualRig | VirtualUno | None = None,
        changes: Mapping[Any, Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> Run:
        """Start the board afresh, log it as a run, and stop it. The options are those of `twinloop.simulate`.

        `on` is a serial port, by default the rig's; or a virtual rig, to which an emulated Uno is then wired.
        `changes` has the parameters to set at each time, such as {5.0: {"pid.kp": 2.0}}.
        """
        with contextlib.ExitStack() as stack:
            if isinstance(on, VirtualRig):
                on = stack.enter_context(VirtualUno(self, on))
            port = on.port if isinstance(on, VirtualUno) else str(on or self.guard.driver.port)
            self._recorder = recorder = Recorder(self, port, changes or {}, options.get("seed", 0))
            stack.callback(setattr, self, "_recorder", None)
            return recorder.run(until, physical=not isinstance(on, VirtualUno), **options)

    def set(self, path: str, value: Any) -> None:
        """Change a parameter while `record` runs, from any thread. The command ramps, and the change is logged."""
        if (recorder := self._recorder) is None:
            raise ModelError("The board is not being recorded. Use changes=, or set it while record() runs.")
        recorder.set(path, value)

    def refuse_fixed(self, path: str) -> None:
        """Refuse a parameter that the board cannot change."""
        if path not in self.tunable:
            raise ModelError(
                f"The board cannot change {path}: it only takes single numbers that are not frozen. "
                f"{suggest(path, self.tunable)}"
            )

    def _choose_tunable(self) -> None:
        nodes, exported = self.placement.graph.nodes, self.export.parameters
        for name in self.placement.on_board:
            for path in (f"{name}.{each}" for each in nodes[name].names(Kind.PARAM) if not nodes[name].shape(each)):
                if path in exported and len(self.tunable) < _MAX_TUNABLE:
                    self.tunable[path] = exported[path]

    def _trial(self, uno: VirtualUno) -> float | None:
        longest, setpoints = 0.0, self.placement.setpoints(0)
        with contextlib.closing(SketchLine(self, uno.port)) as line:
            line.setpoints = setpoints.at(0.0)
            self._move_sensors(uno, 0)
            report = line.order(Request.START)
            for count in range(_TRIAL_REPORTS):
                if report is None or report.cause == Cause.HUNG:
                    return math.inf
                longest = max(longest, report.step_time)
                if report.cause == Cause.LATE:
                    return max(longest, math.nextafter(self.period, math.inf))
                if report.cause != Cause.RUNNING or uno.time > BOOT_TIME:
                    break
                self._move_sensors(uno, count)
                line.feed()
                report = line.next_report()
        return longest or None

    def _move_sensors(self, uno: VirtualUno, count: int) -> None:
        """To the middle of their ranges, give or take a level: a board's arithmetic is quicker on zeros."""
        for sensor in sorted(self.rig.sensors.values(), key=lambda each: bool(each.over)):
            raw = (sum(sensor.span) / 2 - sensor.offset) / sensor.gain
            if sensor.over:
                raw *= uno.levels.setdefault(sensor.over, round(LEVELS / 2 / max(abs(raw), 1)))
            level = raw if sensor.over else LEVELS / 2 if sensor.tare else raw / self.rig.channel(sensor).step
            uno.levels[sensor.channel] = min(max(round(level) + count % 2, 0), LEVELS - 2)


def _listed(names: Collection[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
