"""The Python side of logging: which words go to which channel, and the memory that their rows fill."""

import itertools
import math
from array import array
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from twinloop.errors import ModelError, SimulationError, TwinloopError
from twinloop.fields import Array, Kind
from twinloop.graph import Port
from twinloop.results.run import Paths
from twinloop.signals import Signal
from twinloop.solvers.engine.log import Log
from twinloop.solvers.engine.monitors import monitors_of
from twinloop.solvers.engine.resolution import LOG
from twinloop.solvers.runtime.machine import Machine
from twinloop.solvers.runtime.model import Model, per_model
from twinloop.solvers.runtime.thinning import Thinner
from twinloop.solvers.schedule.layout import WORD, Place
from twinloop.ticks import LAST_TICK

READABLE = (Kind.OUTPUT, Kind.STATE, Kind.MEMORY, Kind.INPUT, Kind.PARAM, Kind.DERIVED)
_MOST_CHUNK_WORDS = 2**21
_FEWEST_ROWS, _SPARE_ROWS = 256, 3
_LARGEST_SHOWN_STATE = 100
_SURELY_FITS = 2**30
_MOST_REMEMBERED = 64
_CURSOR, _CURSOR_END, _FIRST_COLUMN = Log.cursor, Log.cursor_end, Log.first_column


class Logged(NamedTuple):
    """One signal's columns within its channel's rows."""

    port: Port
    place: Place
    channel: int
    first: int
    held: bool
    unit: str
    is_number: bool

    def values(self, rows: Array) -> np.ndarray:
        """Its values in some rows, as a view."""
        place = self.place
        if self.is_number:
            return rows[:, self.first]
        raw = rows[:, self.first :].view(np.uint8)[:, : place.nbytes]
        return raw.view(place.dtype).reshape(len(rows), *place.full_shape)


class Channels:
    """What is logged. A row is a time and some of the buffer's words; the choice never changes the compiled code."""

    def __init__(self, model: Model, log: Collection[str] | None, log_period: Any, log_times: Any) -> None:
        self.period = 0 if log_period is None else model.ticks(log_period, "log_period")
        if log_period is not None and not self.period:
            raise ModelError(f"log_period is {log_period!r}, but must be at least a nanosecond.")
        self.ticks = None if log_times is None else _log_ticks(model, log_times)
        if self.ticks is not None:
            if self.period:
                raise ModelError("Give either log_period or log_times, not both.")
            self.period = -1
        self.signals: dict[str, Logged] = {}
        words: list[list[int]] = [[] for _ in range(len(model.plan.clocks) + 1)]
        shapes = model.plan.shapes
        for path, port in _chosen(model, log).items():
            node, place = port.node, model.layout.places[port]
            held = model.plan.is_held(node) and port.field.kind in (Kind.OUTPUT, Kind.MEMORY)
            clock = model.plan.clocks[node.block.timing] if held and node.block.timing and not node.governor else -1
            channel = 1 + clock if clock >= 0 and model.timings[clock][0] >= self.period >= 0 else 0
            is_number = place.dtype == float and not place.full_shape
            held = held or place.dtype.kind != "f" or not (shapes.of(port) or self.period)
            self.signals[path] = Logged(port, place, channel, 1 + len(words[channel]), held, port.unit, is_number)
            words[channel] += place.words or [place.word]
        ports = [logged.port for logged in self.signals.values() if logged.channel == 0]
        self.refines = bool(ports and not self.period and model.plan.log_may_refine)
        """Whether channel 0 gets rows wherever its signals need them."""
        sampled = model.plan.sampled_loops
        self.samples_suffice = bool(sampled) and all(port.node in sampled or not shapes.of(port) for port in ports)
        lagging = {*model.plan.scorers} - {*model.plan.previewed}
        self._scores = [each for each in self.signals.values() if each.port.node in lagging and not each.held]
        self.thins = self.refines and bool(self.samples_suffice or self._scores)
        moving = [port for port in ports if self.refines and shapes.of(port) and port.node not in lagging]
        self.monitors = monitors_of(model.layout.float_words(moving))
        self.irregular, self.jumps_at_hits = shapes.needs_of_signals(moving).irregular, shapes.jumps_at_hits(moving)
        self.follows_scores = not {*model.plan.previewed}.isdisjoint(shapes.upstream(moving))
        self.irregular |= self.follows_scores and not self.samples_suffice  # A peak kinks, however plain its input.
        words[0] += [model.layout.engine["row_kind"].word] * self.thins
        self.widths = {channel: 1 + len(each) for channel, each in enumerate(words) if each}
        self.columns = np.array([word for each in words for word in (*each, -1)])
        self.first_columns = array("q", itertools.accumulate((len(each) + 1 for each in words[:-1]), initial=0))
        main = (
            [self.period] if self.period else [period for period, _ in model.timings[: len(model.plan.clocks) or None]]
        )
        periods = [main if self.period >= 0 else [], *([period] for period, _ in model.timings)]
        self.rows_per_tick = {channel: sum(1 / period for period in periods[channel]) for channel in self.widths}
        self.bytes_per_tick = WORD * sum(self.rows_per_tick[each] * width for each, width in self.widths.items())

    def thinner(self) -> Thinner:
        """For the rows of channel 0."""
        columns = [(each.values, each.held) for each in self.signals.values() if each.channel == 0]
        scores = [each.values for each in self._scores if each.port.field.kind is Kind.OUTPUT]
        return Thinner(columns if self.samples_suffice else [], scores)


def channels_of(model: Model, log: Collection[str] | str | None, log_period: Any, log_times: Any = None) -> Channels:
    """The channels for a choice of signals, made once for each model."""
    paths = None if log is None else (log,) if isinstance(log, str) else tuple(log)
    times = None if log_times is None else np.asarray(log_times, float)
    key, made = (paths, log_period, None if times is None else times.tobytes()), _made_channels(model)
    if key not in made:
        if len(made) > _MOST_REMEMBERED:
            made.clear()
        made[key] = Channels(model, paths, log_period, times)
    return made[key]


@per_model
def _made_channels(model: Model) -> dict[object, Channels]:
    return {}


def _log_ticks(model: Model, times: Array) -> np.ndarray:
    """The ticks, and after them one that never comes."""
    if times.ndim != 1 or not len(times):
        raise ModelError(f"log_times must be a list of seconds, but has shape {times.shape}.")
    for end in (times.min(), times.max()):
        model.ticks(float(end), "One of log_times")
    ticks = np.append(np.rint(times * model.tick_rate).astype(np.int64), LAST_TICK)
    if (steps := np.diff(ticks)).min() <= 0:
        raise ModelError(
            f"log_times must increase by at least a nanosecond, but do not after {times[np.argmax(steps <= 0)]:g} s."
        )
    return ticks


def _shown_ports(model: Model) -> set[Port]:
    """The outputs, and the states that stand in for one: those with a wire or a port, or of a block that has none."""
    graph = model.graph
    read = {str(source) for node in graph.nodes.values() for source in node.sources.values()}
    read |= {paths[0] for paths in graph.aliases.values()}
    states = (port for port in graph.ports(Kind.STATE) if str(port) in read or _is_only_shown_as_state(port))
    return {*graph.ports(Kind.OUTPUT), *states}


def _is_only_shown_as_state(port: Port) -> bool:
    return port.size <= _LARGEST_SHOWN_STATE and not port.node.names(Kind.OUTPUT)


def _chosen(model: Model, log: Collection[str] | None) -> dict[str, Port]:
    if log is None:
        shown = _shown_ports(model)
        return {path: port for path, port in model.results.items() if port in shown}
    chosen: dict[str, Port] = {}
    for path in log:
        if node := model.graph.nodes.get(path):
            chosen |= {f"{path}.{x}": Port(node, x) for x in node.names(Kind.OUTPUT) or node.names(Kind.STATE)}
        else:
            chosen[path] = model.graph.find_part(path, READABLE, "log")
    return chosen


class Recorder:
    """Gives a machine room for rows, and takes the rows that it has written."""

    def __init__(self, machine: Machine, channels: Channels) -> None:
        self._machine, self.channels = machine, channels
        self._taken: dict[int, int] = {}
        self._counts = dict.fromkeys(channels.widths, 0)
        self.chunks: dict[int, list[Array]] = {channel: [] for channel in channels.widths}
        self._thinner = channels.thinner() if channels.thins else None
        self._thinned_words = 0
        if channels.widths:
            self._configure()

    def _configure(self) -> None:
        machine, channels = self._machine, self.channels
        self._log = log = Log(machine)
        self._cursor, self._end = machine.integers(_CURSOR), machine.integers(_CURSOR_END)
        log.columns, machine.integers(_FIRST_COLUMN)[:] = channels.columns, channels.first_columns
        if channels.refines:
            log.log_refines, log.log_jumps_at_hits = 1, channels.jumps_at_hits
            log.samples_suffice = channels.samples_suffice
            log.log_monitors, log.irregular[LOG] = channels.monitors.copy(), channels.irregular
            log.log_follows_scores = channels.follows_scores
        if period := channels.period:
            log.log_period = period
        if period > 0:
            log.next_log = -(-machine.tick // period) * period
        elif channels.ticks is not None:
            log.log_ticks = channels.ticks
            log.log_index = index = int(channels.ticks.searchsorted(machine.tick))
            log.next_log = int(channels.ticks[index])
            self._counts = dict.fromkeys(channels.widths, len(channels.ticks))

    def check_fits(self, ticks: int) -> None:
        """Refuse a log that this machine's memory cannot hold."""
        if (needed := ticks * self.channels.bytes_per_tick) > _SURELY_FITS:
            _check_fits(needed, ModelError)

    def make_room(self) -> None:
        """If a channel is full, keep what was written and start a new chunk."""
        widths = self.channels.widths
        if self._taken or not widths:
            for channel in widths:
                if self._cursor[channel] >= self._end[channel]:
                    break
            else:
                return
            self.keep()
            self._compact()
        ticks = self._machine.ticks_left
        size = 0
        for channel, width in widths.items():
            expected = math.ceil(ticks * self.channels.rows_per_tick[channel])
            wanted = max(expected + expected // 8 + _FEWEST_ROWS, self._counts[channel])  # Some rows are unforeseen.
            rows = min(wanted, max(_MOST_CHUNK_WORDS // (width * len(widths)), 1))
            self._cursor[channel] = self._taken[channel] = size
            self._end[channel] = size + rows * width
            size += (rows + _SPARE_ROWS) * width
        self._log.rows = self._rows = np.empty(size)

    def is_bulky(self) -> bool:
        """Whether `chunks` holds enough to be worth writing out."""
        return sum(rows.size for chunks in self.chunks.values() for rows in chunks) > _MOST_CHUNK_WORDS // 4

    def thin(self) -> None:
        """Drop the needless rows from `chunks`."""
        if self._thinner and self.chunks[0]:
            self.chunks[0] = [self._thinner.thinned(np.concatenate(self.chunks[0]))]

    def _compact(self) -> None:
        """Thin a log that has doubled, and stop one that is about to fill the memory."""
        if (
            self.channels.refines
            and sum(rows.size for rows in self.chunks[0]) > 2 * self._thinned_words + _MOST_CHUNK_WORDS
        ):
            self.thin()
            self._thinned_words = sum(rows.size for rows in self.chunks[0])
            _check_fits(3 * WORD * self._thinned_words, SimulationError)

    def keep(self) -> None:
        """Move the rows written since last time to `chunks`."""
        widths = self.channels.widths
        for channel, start in self._taken.items():
            if (stop := self._cursor[channel]) > start:
                self._taken[channel] = stop
                self._counts[channel] += (stop - start) // widths[channel]
                self.chunks[channel].append(self._rows[start:stop].reshape(-1, widths[channel]))

    def withdraw(self) -> dict[int, list[Array]]:
        """`chunks` with a copy of the rows written since `keep`, which the machine will then write over."""
        chunks = {}
        for channel, start in self._taken.items():
            rows = self._rows[start : self._cursor[channel]].reshape(-1, self.channels.widths[channel])
            chunks[channel] = [*self.chunks[channel], rows.copy()]
            self._cursor[channel] = start
        return chunks


def _check_fits(needed: float, error: type[TwinloopError]) -> None:
    import psutil

    if needed > 0.7 * psutil.virtual_memory().total:
        raise error(
            f"The log would take {needed / 1e9:.3g} GB of memory. Stream it with out=, "
            "or narrow it with log= or log_period=."
        )


def signals_of(channels: Channels, chunks: dict[int, list[Array]]) -> Paths[Signal]:
    """The signals in some chunks, each gathered when first asked for."""
    times: dict[int, Array] = {}
    thinned: list[Array] = []

    def gather(path: str) -> Signal:
        logged = channels.signals[path]
        parts = chunks[logged.channel] or [np.empty((0, channels.widths[logged.channel]))]
        if channels.thins and logged.channel == 0:
            if not thinned:
                thinned.append(channels.thinner().thinned(np.concatenate(parts) if len(parts) > 1 else parts[0]))
            parts = thinned
        if len(parts) == 1:
            return Signal(parts[0][:, 0], logged.values(parts[0]), logged.unit, held=logged.held)
        if logged.channel not in times:
            times[logged.channel] = np.concatenate([rows[:, 0] for rows in parts])
        values = np.concatenate([logged.values(rows) for rows in parts])
        return Signal(times[logged.channel], values, logged.unit, held=logged.held)

    return Paths("logged signal", channels.signals, gather)
