"""Streaming a run to HDF5 at constant memory. docs/results.md describes the format."""

import math
import weakref
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import DTypeLike, NDArray

from twinloop.fields import Array, Shape
from twinloop.results.files import PathLike, writing
from twinloop.results.hdf5 import create_file, storable, write_value
from twinloop.results.ordered_file import OrderedFile
from twinloop.results.run import Event, Setup

INCOMPLETE = "incomplete: the run was killed, or is still going"
SETUP_TABLES = ("blocks", "wires", "params", "initial", "units")
_EVENT = np.dtype([("time", float), *((name, h5py.string_dtype()) for name in Event._fields[1:])])
_CHUNK_BYTES = 2**16
_CHANNEL_CHUNK_BYTES = 2**22


class Column(NamedTuple):
    """One logged signal: `shape` is that of a single sample."""

    path: str
    shape: Shape
    dtype: DTypeLike
    unit: str
    held: bool


def group_of(path: str) -> str:
    """Where a signal lies in the file. A slash in its name would start another group."""
    return "signals/" + storable(path).replace("%", "%25").replace("/", "%2F")


class RunWriter:
    """Appends to a new file, where rows survive a kill once flushed. A channel's signals share their times."""

    def __init__(
        self, path: PathLike, setup: Setup, channels: Sequence[Sequence[Column]], *, overwrite: bool = False
    ) -> None:
        self.path = Path(path).expanduser().absolute()
        with create_file(path, "run", overwrite=overwrite) as file:
            _lay_out(file, setup, channels)
        with writing(path):
            self._disk = OrderedFile(self.path)
            # Without a chunk cache, which each dataset would have to itself, memory stays flat.
            self._file = h5py.File(self._disk, "r+", rdcc_nbytes=0)
        self._close = weakref.finalize(self, _close, self._file, self._disk)
        self._times = [_Growing(self._file, f"times/{index}") for index in range(len(channels))]
        self._values = [
            {column.path: _Growing(self._file, f"{group_of(column.path)}/values") for column in channel}
            for channel in channels
        ]
        self._events = self._file["events"]
        self._rows = self._file["rows"]

    def append(self, channel: int, time: Array, values: Mapping[str, NDArray[Any]]) -> None:
        """Add rows to every signal of one channel."""
        if not len(time):
            return
        with self._writing():
            for path, dataset in self._values[channel].items():
                dataset.append(values[path], len(time))
            self._times[channel].append(time, len(time))

    def append_events(self, events: Iterable[Event]) -> None:
        """Add events."""
        if rows := [(time, *map(storable, texts)) for time, *texts in events]:
            with self._writing():
                self._events.resize((len(self._events) + len(rows),))
                self._events[-len(rows) :] = np.array(rows, _EVENT)

    def flush(self) -> None:
        """Make all rows so far safe from a kill."""
        with self._writing():
            self._file.flush()
            # The counts follow the data, so that a kill at any moment leaves them true.
            self._rows[:] = [*(time.rows for time in self._times), len(self._events)]
            self._file.flush()

    def finish(
        self,
        *,
        final: Mapping[str, Any],
        duration: float,
        wall_time: float,
        status: str = "complete",
        warnings: Sequence[str] = (),
    ) -> None:
        """Record how the run ended, and close the file."""
        datasets = [*self._times, *(dataset for channel in self._values for dataset in channel.values())]
        with self._writing():
            try:
                self.flush()
                write_value(self._file, "final", final)
                write_value(self._file, "warnings", list(warnings))
                write_value(self._file, "checksums", {dataset.name: dataset.checksum for dataset in datasets})
                self._file.attrs.update(duration=float(duration), wall_time=float(wall_time))
                self._file.flush()
                self._file.attrs["status"] = storable(status)
            finally:
                self._close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with writing(self.path):
            try:
                yield
            finally:
                if self._disk.failure:
                    raise self._disk.failure


def _close(file: h5py.File, disk: OrderedFile) -> None:
    with disk:
        file.close()


class _Growing:
    """A dataset that is only appended to. It uses h5py's low level, which takes a fifth of the time for each call."""

    def __init__(self, file: h5py.File, name: str) -> None:
        self.name, self.rows, self.checksum = name, 0, 0
        self._id = h5py.h5d.open(file.id, name.encode())
        self._dtype, self._shape = self._id.dtype, self._id.shape[1:]

    def append(self, values: NDArray[Any], rows: int) -> None:
        block = np.ascontiguousarray(values, self._dtype).reshape(rows, *self._shape)
        self._id.set_extent((self.rows + rows, *self._shape))
        if block.size:
            space = self._id.get_space()
            space.select_hyperslab((self.rows, *(0 for _ in self._shape)), block.shape)
            self._id.write(h5py.h5s.create_simple(block.shape), space, block)
            self.checksum = zlib.crc32(block.data, self.checksum)
        self.rows += rows


def _lay_out(file: h5py.File, setup: Setup, channels: Sequence[Sequence[Column]]) -> None:
    """Create every dataset now, so that a kill never meets a change in the file's structure."""
    file.attrs.update(status=INCOMPLETE, solver=storable(setup.solver))
    for name in SETUP_TABLES:
        write_value(file, name, getattr(setup, name))
    write_value(file, "seed", setup.seed)
    write_value(file, "member", setup.member)
    described = [[each._replace(dtype=np.dtype(each.dtype).str)._asdict() for each in channel] for channel in channels]
    write_value(file, "channels", described)
    file.create_dataset("events", (0,), _EVENT, maxshape=(None,), chunks=(256,))
    file.create_dataset("rows", data=np.zeros(len(channels) + 1, np.int64))
    file.create_group("signals")
    for index, channel in enumerate(channels):
        chunk_bytes = min(_CHUNK_BYTES, max(_CHANNEL_CHUNK_BYTES // (len(channel) + 1), 2**10))
        time = _create_column(file, f"times/{index}", Column("", (), float, "s", False), chunk_bytes)
        for column in channel:
            group = file.create_group(group_of(column.path))
            group["time"] = time
            _create_column(group, "values", column, chunk_bytes).attrs["held"] = bool(column.held)


def _create_column(group: h5py.Group, name: str, column: Column, chunk_bytes: int) -> h5py.Dataset:
    sample = tuple(max(size, 1) for size in column.shape)
    dataset = group.create_dataset(
        name,
        (0, *column.shape),
        column.dtype,
        maxshape=(None, *sample),
        chunks=(max(chunk_bytes // (8 * math.prod(sample)), 1), *sample),
    )
    dataset.attrs["unit"] = storable(column.unit)
    return dataset
