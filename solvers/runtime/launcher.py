"""`Launcher`: runs many copies of one machine from start to finish, where no Python attends to any of them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from twinloop.fields import Kind
from twinloop.graph import Port
from twinloop.solvers.engine.control import CROWDED, STOPPED
from twinloop.solvers.engine.log import Log
from twinloop.solvers.runtime.machine import Machine
from twinloop.solvers.runtime.recorder import Channels, Recorder
from twinloop.solvers.schedule.layout import WORD, Place

Stores = Mapping[int, np.ndarray]
Poll = Callable[[], None]

_SPARE_STEPS = 2**20
_MOST_RING_BYTES = 2**26
_NEVER = 2**62


class Launched(NamedTuple):
    """Members are the first axis."""

    sound: np.ndarray
    """Which reached the end. The others failed, turned stiff or took too many steps, and need a machine each."""
    results: dict[Port, np.ndarray]
    traces: dict[str, np.ndarray]


class Launcher:
    """The machine has its settings and horizon but is not started. Its copies differ in `varied`."""

    def __init__(
        self, machine: Machine, varied: Collection[Port], results: Collection[Port], channels: Channels | None
    ) -> None:
        model = machine.model
        self._machine, self._channels, self._places = machine, channels, model.layout.places
        before = [port for port in varied if port.field.kind not in (Kind.STATE, Kind.MEMORY)]
        after = [port for port in varied if port not in before]
        self._varied, self._results = [*before, *after], list(results)
        self._before_start, self._after_start = self._words_of(before), self._words_of(after)
        self._result_words = self._words_of(results)
        self._rings = [header for port in model.rings for header in machine.headers(port)]
        self._private = list(self._rings)
        """The headers of the arrays of which each member has its own."""
        log = Log(machine)
        if channels:
            assert channels.ticks is not None
            Recorder(machine, channels)
            self._private.append(model.layout.engine["rows"].address.offset)
            log.rows, log.cursor_end[0] = np.zeros((len(channels.ticks) - 1) * channels.widths[0]), _NEVER
        log.log_final, log.stop = 1, log.horizon
        self._stores: Stores = machine.stores.copy()
        hits = sum(log.horizon / period for period, _ in model.timings)
        self._most_steps = math.ceil(4 * hits + _SPARE_STEPS)

    def run(self, values: Mapping[Port, np.ndarray], count: int, poll: Poll = lambda: None) -> Launched:
        """Run `count` members, given each varied field's values."""
        given = [_as_words(values[port], self._places[port]) for port in self._varied]
        inputs = _joined(given or [np.empty((0, count), np.int64)], axis=0)
        batches, first = [], 0
        while first < count:
            stores = self._stores
            own_bytes = sum(stores[header].nbytes for header in self._private)
            members = slice(first, first + self._batch_size(own_bytes))
            results, logs = self._launch(inputs[:, members], stores, poll)
            if 0 < self._ring_bytes(stores) < _MOST_RING_BYTES and (results[0] == CROWDED).any():
                # A member cannot enlarge its rings, so these start again with larger ones.
                self._stores = {**stores, **{header: np.tile(stores[header], (4, 1)) for header in self._rings}}
            else:
                batches.append((results, logs))
                first = members.stop
        results, logs = _joined([each for each, _ in batches], axis=1), _joined([each for _, each in batches], axis=0)
        found, row = {}, 1
        for port in self._results:
            place = self._places[port]
            found[port] = _from_words(results[row : (row := row + len(place.words))], place)
        traces = {}
        for path, logged in self._channels.signals.items() if self._channels else ():
            flat = logged.values(logs.reshape(-1, self._channels.widths[0]))  # type: ignore[union-attr]
            traces[path] = flat.reshape(count, -1, *flat.shape[1:])
        return Launched(results[0] == STOPPED, found, traces)

    def _batch_size(self, own_bytes: int) -> int:
        """How many members to launch at once, if each has arrays of so many bytes."""
        raise NotImplementedError

    def _launch(self, inputs: np.ndarray, stores: Stores, poll: Poll) -> tuple[np.ndarray, np.ndarray]:
        """The status and result words, like `inputs` with a column for each member, and a row of log for each."""
        raise NotImplementedError

    def _template(self, stores: Stores, addresses: Mapping[int, int]) -> np.ndarray:
        """The machine's words, with its arrays at these addresses."""
        words = self._machine.bytes.view(np.int64).copy()
        for header, address in addresses.items():
            words[header // WORD :][: 1 + stores[header].ndim] = address, *stores[header].shape
        return words

    def _ring_bytes(self, stores: Stores) -> int:
        return sum(stores[header].nbytes for header in self._rings)

    def _words_of(self, ports: Collection[Port]) -> tuple[int, ...]:
        return tuple(word for port in ports for word in self._places[port].words)


def _joined(parts: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """For a million members, a needless copy takes as long as a thousand steps on a GPU."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def _as_words(values: np.ndarray, place: Place) -> np.ndarray:
    """A row for each word of the field, and a column for each member."""
    raw = np.ascontiguousarray(values, place.dtype).reshape(len(values), -1).view(np.uint8)
    return (np.pad(raw, ((0, 0), (0, -place.nbytes % WORD))) if place.nbytes % WORD else raw).view(np.int64).T


def _from_words(words: np.ndarray, place: Place) -> np.ndarray:
    raw = np.ascontiguousarray(words.T).view(np.uint8)[:, : place.nbytes]
    return raw.view(place.dtype).reshape(len(raw), *place.shape)
