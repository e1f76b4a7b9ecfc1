"""Saving and loading whole runs. A large file is read only as its signals are asked for."""

import functools
import math
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from twinloop.elements import split_index
from twinloop.errors import FileError
from twinloop.results.files import PathLike, staged
from twinloop.results.hdf5 import check_ending, read_file, read_value
from twinloop.results.run_data import Event, Paths, RunData, Setup, part_of
from twinloop.results.run_writer import INCOMPLETE, SETUP_TABLES, TIME, Column, RunWriter, checksum_of, group_of
from twinloop.signals import Signal

__all__ = ["Column", "RunWriter", "channels_of", "pieces", "read_run", "save_run", "signals_of", "value_pieces"]

READ_AT_ONCE_BYTES = 2**25
_PIECE_NUMBERS = 2**20
_PIECE_NUMBERS_EACH = 2**12


class Sliceable(NamedTuple):
    """A signal as arrays or datasets, of which only the first `rows` count."""

    time: Any
    values: Any
    rows: int
    extremes: Any = None
    """Its channel's, if the file has them."""
    first_column: int = 0
    """Where its first element is among those."""


def save_run(run: RunData, path: PathLike, *, overwrite: bool = False) -> Path:
    """Write a run to one HDF5 file."""
    check_ending(path)
    channels = channels_of(run)
    with staged(path, overwrite=overwrite) as scratch:
        writer = RunWriter(scratch, run.setup, channels)
        try:
            for index, channel in enumerate(channels):
                for piece in pieces(run, [column.path for column in channel]):
                    time = piece[channel[0].path].time
                    writer.append(index, time, {name: signal.values for name, signal in piece.items()})
            writer.append_events(run.events)
        finally:
            writer.finish(
                final=run.final,
                duration=run.duration,
                wall_time=run.wall_time,
                status=run.status,
                warnings=run.warnings,
            )
    return Path(path).expanduser()


def read_run(path: PathLike) -> RunData:
    """The run in a file, as far as it was flushed."""
    with read_file(path, "run") as file:
        stored = _Stored(Path(path).expanduser().absolute(), file)
        tables = {name: read_value(file, name) for name in SETUP_TABLES}
        tables["params"] = _by_path("parameter", tables["params"])
        setup = Setup(
            **tables,
            solver=file.attrs["solver"],
            seed=read_value(file, "seed"),
            member=read_value(file, "member"),
            start=read_value(file, "start") if "start" in file else 0.0,
        )
        signals: Paths[Signal] = stored
        events: Sequence[Event] = _StoredEvents(stored)
        if file.id.get_filesize() <= READ_AT_ONCE_BYTES:
            signals = _by_path("logged signal", {name: stored.read(file, name) for name in stored})
            events = stored.read_events(file)
        if stored.closed:
            final, warnings = read_value(file, "final"), read_value(file, "warnings")
            duration, wall_time = float(file.attrs["duration"]), float(file.attrs["wall_time"])
            stored.verify("ending", checksum_of([(duration, file.attrs["status"]), (wall_time, setup.solver)]))
        else:
            final, warnings, wall_time = {}, [], math.nan
            ends = [file[f"times/{index}"][rows - 1] for index, rows in enumerate(stored.rows) if rows]
            duration = float(max(ends, default=0.0))
        final = _by_path("final value", final, main=set(stored))
        return RunData(signals, final, events, setup, duration, wall_time, str(file.attrs["status"]), warnings)


def channels_of(run: RunData) -> list[list[Column]]:
    """A run's signals, grouped by the times that they share. Reads nothing from a file."""
    if isinstance(run.signals, _Stored):
        return [channel for channel in run.signals.channels if channel]
    groups: list[tuple[NDArray[Any], list[Column]]] = []
    for path, signal in run.signals.items():
        column = Column(path, signal.values.shape[1:], signal.values.dtype, signal.unit, signal.held)
        for time, channel in groups:
            if time is signal.time or np.array_equal(time, signal.time):
                channel.append(column)
                break
        else:
            groups.append((signal.time, [column]))
    return [channel for _, channel in groups]


def pieces(run: RunData, paths: Sequence[str]) -> Iterator[dict[str, Signal]]:
    """Signals that share their times, a few megabytes at a time and in order, however long the run is."""
    if isinstance(run.signals, _Stored):
        wholes = {path: path if path in run.signals else split_index(path)[0] for path in paths}
        for piece in run.signals.pieces(list(dict.fromkeys(wholes.values()))):
            yield {x: piece[x] if x == whole else part_of(piece[whole], x) for x, whole in wholes.items()}
        return
    signals = {path: run[path] for path in paths}
    step = _piece_rows([signal.values.shape[1:] for signal in signals.values()])
    for start in range(0, len(signals[paths[0]]), step):
        rows = slice(start, start + step)
        yield {
            path: Signal(signal.time[rows], signal.values[rows], signal.unit, held=signal.held)
            for path, signal in signals.items()
        }


def value_pieces(run: RunData) -> Iterator[tuple[str, NDArray[Any]]]:
    """The values of one signal after another, with their path, a few megabytes at a time."""
    if isinstance(run.signals, _Stored):
        yield from run.signals.value_pieces()
    else:
        yield from ((path, signal.values) for path, signal in run.signals.items())


def signals_of(run: RunData, paths: Sequence[str] = ()) -> dict[str, Signal]:
    """Some signals, or else all, by their full paths. A large file is opened only once for them."""
    known = Paths("logged signal", run.signals, str, run.setup.wires, _with_index)
    chosen = dict.fromkeys(known[path] for path in paths or known)
    if isinstance(run.signals, _Stored):
        with run.signals.reopened() as file:
            return {path: run.signals.read(file, path) if path in run else run[path] for path in chosen}
    return {path: run[path] for path in chosen}


@contextmanager
def sliceable(run: RunData, path: str) -> Iterator[Sliceable]:
    """A signal of which any part can be read alone. No checksum covers a part."""
    if isinstance(run.signals, _Stored):
        with run.signals.reopened() as file:
            yield run.signals.sliceable(file, path)
    else:
        signal = run.signals[path]
        yield Sliceable(signal.time, signal.values, len(signal))


def _with_index(whole: str, path: str) -> str:
    return whole + path.removeprefix(split_index(path)[0])


def _piece_rows(shapes: Sequence[tuple[int, ...]]) -> int:
    numbers = max(_PIECE_NUMBERS, _PIECE_NUMBERS_EACH * len(shapes))
    return max(numbers // max(sum(map(math.prod, shapes)), 1), 1)


def _by_path(what: str, values: dict[str, Any], main: Collection[str] = ()) -> Paths[Any]:
    return Paths(what, values, values.__getitem__, part=part_of, main=main)


class _Stored(Paths[Signal]):
    """The signals that a file held when it was loaded. The file is open only while one is being read."""

    def __init__(self, path: Path, file: h5py.File) -> None:
        self._path, self._id = path, file.attrs["id"]
        self.channels = [[Column(**each) for each in channel] for channel in read_value(file, "channels")]
        *self.rows, self.event_count = file["rows"][()].tolist()
        self.closed = file.attrs["status"] != INCOMPLETE
        self._checksums = read_value(file, "checksums") if self.closed else {}
        self._places = {each.path: (index, each) for index, channel in enumerate(self.channels) for each in channel}
        self._columns = {f"{group_of(path)}/values": column for path, (_, column) in self._places.items()}
        self._times: dict[int, NDArray[Any]] = {}
        super().__init__("logged signal", self._places, self._reread)

    def __repr__(self) -> str:
        return f"<{len(self)} signals in {self._path}>"

    @contextmanager
    def reopened(self) -> Iterator[h5py.File]:
        with read_file(self._path) as file:
            if file.attrs.get("id") != self._id:
                raise FileError(f"{self._path} was overwritten after this run was loaded, so its signals are gone.")
            yield file

    def read(self, file: h5py.File, path: str) -> Signal:
        channel, column = self._places[path]
        rows = self.rows[channel]
        if channel not in self._times:
            (self._times[channel],) = self._blocks(file, f"times/{channel}", rows, rows + 1)
        (values,) = self._blocks(file, f"{group_of(path)}/values", rows, rows + 1)
        return Signal(self._times[channel], values, column.unit, held=column.held)

    def sliceable(self, file: h5py.File, path: str) -> Sliceable:
        channel, column = self._places[path]
        earlier = self.channels[channel][: self.channels[channel].index(column)]
        time, values = file[f"times/{channel}"], file[f"{group_of(path)}/values"]
        first_column = 1 + sum(math.prod(each.shape) for each in earlier)
        return Sliceable(time, values, self.rows[channel], file.get(f"extremes/{channel}"), first_column)

    def read_events(self, file: h5py.File) -> list[Event]:
        rows = file["events"][: self.event_count].tolist()
        events = [Event(time, *(text.decode() for text in texts)) for time, *texts in rows]
        self.verify("events", checksum_of(events))
        return events

    def verify(self, name: str, checksum: int) -> None:
        if checksum != self._checksums.get(name, checksum):
            raise ValueError(f"the checksum of {name} is wrong")

    def value_pieces(self) -> Iterator[tuple[str, NDArray[Any]]]:
        with self.reopened() as file:
            for name, column in self._columns.items():
                rows = self.rows[self._places[column.path][0]]
                for block in self._blocks(file, name, rows, _piece_rows([column.shape])):
                    yield column.path, block

    def pieces(self, paths: Sequence[str]) -> Iterator[dict[str, Signal]]:
        channel, columns = self._places[paths[0]][0], [self._places[path][1] for path in paths]
        step = _piece_rows([column.shape for column in columns])
        names = [f"times/{channel}", *(f"{group_of(path)}/values" for path in paths)]
        with self.reopened() as file:
            for time, *blocks in zip(
                *(self._blocks(file, name, self.rows[channel], step) for name in names), strict=True
            ):
                if len(time):
                    yield {
                        column.path: Signal(time, values, column.unit, held=column.held)
                        for column, values in zip(columns, blocks, strict=True)
                    }

    def _reread(self, path: str) -> Signal:
        with self.reopened() as file:
            return self.read(file, path)

    def _blocks(self, file: h5py.File, name: str, rows: int, step: int) -> Iterator[NDArray[Any]]:
        # h5py's low level takes a third of the time for each dataset.
        dataset, column, checksum = h5py.h5d.open(file.id, name.encode()), self._columns.get(name, TIME), 0
        in_file = dataset.get_space()
        length, *shape = in_file.shape
        if not 0 <= rows <= length or tuple(shape) != tuple(column.shape):
            raise ValueError(f"{name} is not as it was written")
        for start in range(0, max(rows, 1), step):
            block = np.zeros((min(step, rows - start), *shape), column.dtype)
            if block.size:
                in_file.select_hyperslab((start, *(0 for _ in shape)), block.shape)
                dataset.read(h5py.h5s.create_simple(block.shape), in_file, block)
                checksum = zlib.crc32(block.data, checksum)
            yield block
        self.verify(name, checksum)


class _StoredEvents(Sequence[Event]):
    """The events in a large file, read on first use."""

    def __init__(self, stored: _Stored) -> None:
        self._stored = stored

    @functools.cached_property
    def _events(self) -> list[Event]:
        if not len(self):
            return []
        with self._stored.reopened() as file:
            return self._stored.read_events(file)

    def __len__(self) -> int:
        return int(self._stored.event_count)

    def __getitem__(self, index: Any) -> Any:
        return self._events[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._events == list(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self._events,)

    def __repr__(self) -> str:
        return repr(self._events)
