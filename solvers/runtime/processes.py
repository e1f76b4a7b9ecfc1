"""SimPy as the outer scheduler: processes write seconds, SimPy counts ticks, and the compiled loop runs in between."""

import inspect
import itertools
import math
import traceback
import weakref
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from heapq import heappush
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
import simpy
from simpy.core import BoundClass
from simpy.events import NORMAL, EventPriority

from twinloop.errors import ModelError, SimulationError, TwinloopError, suggest
from twinloop.netlist import Process as ProcessFunction
from twinloop.solvers.engine.crossings import Watches
from twinloop.solvers.runtime.machine import Machine
from twinloop.solvers.runtime.overrides import checked
from twinloop.solvers.runtime.replay_log import ReplayLog
from twinloop.solvers.runtime.run_builder import RunBuilder
from twinloop.solvers.runtime.signal_access import SignalAccess
from twinloop.solvers.schedule.layout import WORD

_DIRECTIONS = {"rising": (1.0,), "falling": (-1.0,), "either": (1.0, -1.0)}
_MOST_EVENTS_AT_ONCE = 1_000_000


class _Watch(NamedTuple):
    """Met when sign·(value − level) ≥ 0. Then it triggers its event, or hands over to the watch in `then`."""

    word: int
    sign: float
    level: float
    is_integer: bool
    cell: Any
    number: int
    event: "weakref.ref[simpy.Event]"
    """Weak, so that a watch ends when nothing can wait for it any more, as after `timeout | crossing` timed out."""
    waiting: list[Any]
    """The event's callbacks. Nothing else may refer to a process that waits for it, which would then be collected."""
    then: "_Watch | None" = None


class Process(simpy.Process):
    """One that knows its place in the scenario."""

    prefix: str
    """What its paths are relative to."""
    path: str


class Environment(simpy.Environment):
    """What a process is given. `env[path]` reads a field of the running scenario, and assigning to it sets one."""

    if not TYPE_CHECKING:
        timeout = BoundClass(simpy.Timeout)  # SimPy binds only a class's own once and for all.

    def __init__(
        self,
        machine: Machine,
        access: SignalAccess,
        builder: RunBuilder,
        processes: Sequence[tuple[str, ProcessFunction]],
        replay_log: ReplayLog | None,
        *,
        acting: bool = True,
    ) -> None:
        super().__init__(machine.first_tick)
        self._replay_log, self._numbers, self._round = replay_log, itertools.count(), 0
        self.acting = acting
        """False while the processes only replay their log, and once others have taken their place."""
        self.stopped = False
        self._machine, self._access, self._builder = machine, access, builder
        self._tick_rate, self._ticks = machine.model.tick_rate, machine.model.ticks
        self._watches: list[_Watch] = []
        self._prefix = ""
        self._last_finished: deque[simpy.Event] = deque(maxlen=1)
        for self._prefix, function in processes:
            generator = function(self)
            if not inspect.isgenerator(generator):
                raise ModelError(
                    f"The process {getattr(function, '__name__', function)} never yields. Wait with: "
                    "yield env.timeout(...)."
                )
            self.process(generator)

    @property
    def now(self) -> float:
        """The present, in seconds."""
        return self._now / self._tick_rate

    def peek(self) -> float:
        """When the next event is due, in seconds; infinite if there is none."""
        return self.next_tick() / self._tick_rate

    def run(self, until: Any = None) -> NoReturn:
        """Refused, since it would move the processes' clock and leave the blocks behind."""
        raise ModelError("A process cannot run its environment. Wait with: yield env.timeout(...).")

    def schedule(self, event: simpy.Event, priority: EventPriority = NORMAL, delay: Any = 0) -> None:
        """As in SimPy, with the delay rounded to ticks so that no error adds up."""
        if not delay:
            heappush(self._queue, (self._now, priority, next(self._eid), event))
        elif delay != math.inf:
            heappush(self._queue, (self._now + self._ticks(delay, "The delay"), priority, next(self._eid), event))

    def process(self, generator: Generator[Any, Any, Any]) -> simpy.Process:
        """Start another process. Its paths are relative to the same scenario as its parent's."""
        started = Process(self, generator)
        started.prefix = prefix = getattr(self._active_proc, "prefix", self._prefix)
        started.path = prefix + started.name
        started.callbacks.append(self._last_finished.append)
        return started

    def __getitem__(self, path: str) -> Any:
        path, replay_log = getattr(self._active_proc, "prefix", "") + path, self._replay_log
        if replay_log is None:
            return self._access.read(path)
        replay_log.sign(f"{self._now} {path}")
        port, cell = self._access.port(path)
        if not self.acting:
            return replay_log.recall(self._machine.array(port))
        value = self._access.read(path)
        replay_log.keep(value if cell is not None else self._machine.array(port))
        return value

    def __setitem__(self, path: str, value: Any) -> None:
        active = self._active_proc
        path = getattr(active, "prefix", "") + path
        if self._replay_log:
            self._replay_log.sign(f"{self._now} {path} = {value.tolist() if isinstance(value, np.ndarray) else value}")
        if self.acting:
            self._access.write(path, value, getattr(active, "path", "process"))

    def note(self, text: str) -> None:
        """Add an event to the run."""
        if self.acting:
            self._builder.add(self.now, getattr(self._active_proc, "path", "process"), "note", str(text))

    def stop(self, reason: str = "stopped the run") -> None:
        """End the run, as complete, once the processes that are due at this instant have run."""
        self.note(reason)
        self.stopped = True

    def above(self, path: str, level: Any, *, index: int | None = None) -> simpy.Event:
        """An event for when a signal is at or above a level, which may be now. `index` picks a vector's element."""
        return self._await(path, level, index, (1.0,), from_near_side=False)

    def below(self, path: str, level: Any, *, index: int | None = None) -> simpy.Event:
        """An event for when a signal is at or below a level, which may be now."""
        return self._await(path, level, index, (-1.0,), from_near_side=False)

    def crossing(self, path: str, level: Any, direction: str = "either", *, index: int | None = None) -> simpy.Event:
        """An event for when a signal next reaches a level: "rising" to it, "falling" to it, or "either"."""
        if direction not in _DIRECTIONS:
            raise ModelError(f"A crossing cannot be {direction!r}. {suggest(direction, _DIRECTIONS)}")
        return self._await(path, level, index, _DIRECTIONS[direction], from_near_side=True)

    def next_tick(self) -> float:
        """When the next process is due."""
        return self._queue[0][0] if self._queue else math.inf

    def is_watching(self) -> bool:
        """Whether a process waits for a level."""
        return bool(self._watches)

    def serve(self, tick: int) -> float:
        """Run every process that is due at this tick, or whose level is met. Returns `next_tick`."""
        self._now, queue, watched, events = tick, self._queue, bool(self._watches), 0
        while (events := events + 1) <= _MOST_EVENTS_AT_ONCE:
            if queue and queue[0][0] <= tick:
                try:
                    self.step()
                except Exception as error:
                    raise self._explain(error) from error.__cause__ or error
                continue
            if self._watches and self.acting:
                watched = True
                if self._trigger_met():
                    continue
            if watched and self.acting:
                self.post_watches()
            return queue[0][0] if queue else math.inf
        raise SimulationError(
            f"Processes ran {_MOST_EVENTS_AT_ONCE:,} times at t = {self.now:.9g} s. "
            "One must be looping without a delay."
        )

    def post_watches(self) -> None:
        """Tell the compiled loop which levels to stop at."""
        Watches(self._machine).watches = np.array([watch[:4] for watch in self._watches], float).reshape(-1, 4)

    def saved(self) -> dict[str, np.ndarray]:
        """The fields of a snapshot from which `repeat` brings the same processes here."""
        assert self._replay_log
        due = sorted(entry[0] for entry in self._queue)
        return self._replay_log.fields() | {".awaited": np.array([self._replay_log.checksum, *due], np.int64)}

    def repeat(self, fields: Mapping[str, np.ndarray]) -> bool:
        """Run the processes up to a snapshot on what they saw then. Whether they did the same, and wait as they did."""
        assert self._replay_log
        try:
            wakings = np.reshape(self._replay_log.wakings, (-1, 3)).tolist()
            for (tick, self._round), met in itertools.groupby(wakings, lambda row: row[:2]):
                self._run_through(tick)
                self._wake({number: self._replay_log.recall(np.zeros(())) for _, _, number in met})
            self._run_through(int(fields[".tick"]))
        except (SimulationError, ValueError):
            return False
        return not self.stopped and np.array_equal(self.saved()[".awaited"], fields[".awaited"])

    def _run_through(self, tick: int) -> None:
        while self._queue and self._queue[0][0] <= tick:
            self.serve(int(self._queue[0][0]))
        self._now = tick

    def _await(
        self, path: str, level: Any, index: int | None, signs: Sequence[float], *, from_near_side: bool
    ) -> simpy.Event:
        port, _ = self._access.port(getattr(self._active_proc, "prefix", "") + path)
        place = self._machine.model.layout.places[port]
        if port.size > 1 and (index is None or not 0 <= index < port.size or place.dtype.itemsize != WORD):
            raise ModelError(
                f"{port} has {port.size} elements of {place.dtype}. Watch one float or integer, with index= from 0."
            )
        stated = isinstance(level, str) or hasattr(level, "units")
        value = checked(port, level, self._machine.array(port) if self.acting else None) if stated else level
        if not isinstance(value, int | float | np.number) or math.isnan(value):
            raise ModelError(f"The level to watch {port} for is {level!r:.60}, but must be a number.")
        if self._replay_log:
            self._replay_log.sign(f"{self._now} {port}[{index}] at {value} {signs} {from_near_side}")
        event, word, cell = self.event(), place.word + (index or 0), self._machine.cell(port, index or 0)
        for sign in signs:
            number, is_integer = next(self._numbers), place.dtype.kind != "f"
            watch = _Watch(word, sign, float(value), is_integer, cell, number, weakref.ref(event), event.callbacks)
            near = watch._replace(sign=-sign, level=math.nextafter(watch.level, -sign * math.inf), then=watch)
            self._watches.append(near if from_near_side else watch)
        return event

    def _trigger_met(self) -> bool:
        """Whether any watch was met."""
        self._access.settle()
        met = {}
        for watch in self._watches:
            value = watch.cell[0]
            if watch.sign * (value - watch.level) >= 0:
                met[watch.number] = float(value)
        self._round += 1
        if self._replay_log:
            for number, value in met.items():
                self._replay_log.wakings.extend((int(self._now), self._round, number))
                self._replay_log.keep(value)
        self._wake(met)
        return bool(met)

    def _wake(self, met: Mapping[int, float]) -> None:
        """Act on the watches that were met, given their values by number. Those whose event is over are dropped."""
        waiting = []
        for watch in self._watches:
            if (event := watch.event()) is None or event.triggered:
                continue
            if watch.number not in met:
                waiting.append(watch)
            elif watch.then:
                waiting.append(watch.then)
            else:
                event.succeed(int(met[watch.number]) if watch.is_integer else met[watch.number])
        self._watches = waiting

    def _explain(self, error: BaseException) -> SimulationError:
        original = error.__cause__ if type(error.__cause__) is type(error) and error.__cause__ else error
        if isinstance(original, SimulationError):
            return original
        libraries = (Path(simpy.__file__).parent, Path(__file__).parent, Path(inspect.getfile(TwinloopError)).parent)
        frames = [
            each for each in traceback.extract_tb(original.__traceback__) if Path(each.filename).parent not in libraries
        ]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        what = "stopped" if isinstance(original, TwinloopError) else f"raised {type(original).__name__}"
        name = getattr(self._active_proc or next(iter(self._last_finished), None), "path", "")
        return SimulationError(f"The process {name} {what}{place} at t = {self.now:.9g} s: {original}")


def repeated(
    fields: Mapping[str, np.ndarray],
    machine: Machine,
    access: SignalAccess,
    builder: RunBuilder,
    processes: Sequence[tuple[str, ProcessFunction]],
) -> Environment:
    """Processes as they were when a snapshot's fields were taken. The machine is left untouched."""
    environment = Environment(machine, access, builder, processes, ReplayLog.of(fields), acting=False)
    if not environment.repeat(fields):
        raise ModelError(
            "The processes did not repeat what they had done before the snapshot. They must be the same processes, "
            "and depend only on `env`: make any counter or seeded random generator inside the process."
        )
    environment.acting = True
    return environment
