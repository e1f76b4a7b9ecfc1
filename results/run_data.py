"""The data of a run, which files, tables and plots are made from."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from twinloop.elements import span_of, split_index
from twinloop.errors import ModelError, suggest
from twinloop.signals import Signal

T = TypeVar("T")


class UnknownPathError(ModelError, KeyError):
    """A path that a result does not hold."""

    __str__ = Exception.__str__


def part_of(whole: Any, path: str, leading: int = 0) -> Any:
    """What the index that ends a path picks from a signal, or from an array after its `leading` axes."""
    if isinstance(whole, Signal):
        return Signal(whole.time, part_of(whole.values, path, 1), whole.unit, held=whole.held, origin=whole.origin)
    index = split_index(path)[1]
    span_of(path, index, np.shape(whole)[leading:])
    return whole[(slice(None),) * leading + index]


class Paths(Mapping[str, T]):
    """Values by path, each fetched on first use. A misspelt path gets the nearest as a suggestion.

    A block's name stands for its only path, or its only one among `main`, and an input in `wires` for its source.
    """

    def __init__(
        self,
        what: str,
        names: Collection[str],
        fetch: Callable[[str], T],
        wires: Mapping[str, str] | None = None,
        part: Callable[[T, str], T] | None = None,
        main: Collection[str] = (),
    ) -> None:
        """`part` takes a value and a path with an index, where elements can be named."""
        self._what, self._names, self._fetch, self._wires, self._part = what, names, fetch, wires or {}, part
        self._main = main
        self._fetched: dict[str, T] = {}

    def __getitem__(self, path: str) -> T:
        if not isinstance(path, str):
            raise UnknownPathError(f"Name each {self._what} by its path, not {path!r:.60}. {suggest('', self._names)}")
        if path not in self._fetched:
            if path not in self._names:
                if self._wires.get(path) in self._names:
                    return self[self._wires[path]]
                if self._part and "[" in path:
                    return self._part(self[split_index(path)[0]], path)
                inside = [name for name in self._names if name.rpartition(".")[0] == path]
                if len(meant := [name for name in inside if name in self._main] or inside) == 1:
                    return self[meant[0]]
                raise UnknownPathError(f"There is no {self._what} {path!r}. {suggest(path, inside or self._names)}")
            self._fetched[path] = self._fetch(path)
        return self._fetched[path]

    def __contains__(self, path: object) -> bool:
        return path in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[Any, ...]:
        values = dict(self)
        return Paths, (self._what, values, values.__getitem__, None, self._part, set(self._main))

    def __repr__(self) -> str:
        return repr(dict(self))


class Event(NamedTuple):
    """Something that happened at an instant. `kind` is "reset", "chatter", "set" or "note"."""

    time: float
    source: str
    kind: str
    text: str = ""


@dataclass(frozen=True)
class Setup:
    """What was simulated: enough to tell two runs apart, and to repeat one."""

    blocks: Mapping[str, str]
    """The class of each block."""
    wires: Mapping[str, str]
    """The output that fed each input."""
    params: Mapping[str, Any]
    """Every parameter, option and table at the start, by path."""
    initial: Mapping[str, Any]
    """The states that the caller set at the start."""
    units: Mapping[str, str]
    """The unit of every path."""
    solver: str
    seed: int
    member: int = 0
    start: float = 0.0
    """The time at which the run began."""


@dataclass(frozen=True, eq=False, repr=False)
class RunData:
    """All of a `Run` but its ways to save and plot itself."""

    signals: Mapping[str, Signal]
    final: Mapping[str, Any]
    """Every output, state and memory at the end, logged or not."""
    events: Sequence[Event]
    setup: Setup
    duration: float
    """The time at which it ended: its simulated seconds, if it began at 0."""
    wall_time: float
    """Seconds that it took, without compiling."""
    status: str = "complete"
    """"complete", or why the run ended early."""
    warnings: Sequence[str] = ()

    def __getitem__(self, path: str) -> Signal:
        if not isinstance(path, str):
            raise UnknownPathError(f"A run is indexed by path, not by {path!r:.60}. {suggest('', self.signals)}")
        if path not in self.signals and self.setup.wires.get(path) in self.signals:
            source, unit = self.signals[self.setup.wires[path]], self.setup.units.get(path, "")
            return source.to(unit) if source.unit and unit else source
        if path not in self.signals and "[" in path:
            signal: Signal = part_of(self[split_index(path)[0]], path)
            return signal
        return self.signals[path]

    def __contains__(self, path: str) -> bool:
        return path in self.signals

    def __iter__(self) -> Iterator[str]:
        return iter(self.signals)

    def __repr__(self) -> str:
        return f"<Run: {self.duration:g} s, {len(self.signals)} signals, {len(self.events)} events, {self.status}>"

    @property
    def params(self) -> Mapping[str, Any]:
        """Every parameter, option and table at the start, by path."""
        return self.setup.params

    @property
    def realtime_factor(self) -> float:
        """Simulated seconds for each second of computing."""
        return (self.duration - self.setup.start) / self.wall_time if self.wall_time else float("inf")
