"""Runs one model inside another's block, so that filters and controllers predict with the plant's own code.

The inner model's buffer lies in a workspace of the outer block, and its native entries are called by address. Only
that workspace holds addresses. What a block keeps in memory, a *state*, is the words that change as the plant runs.
"""

import ctypes
import functools
import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from twinloop.block import TIMING, Block
from twinloop.errors import ModelError, listing
from twinloop.fields import REQUIRED, Array, Field, Kind
from twinloop.graph import ports_of
from twinloop.scenario import Scenario
from twinloop.solvers.engine.control import STOPPED
from twinloop.solvers.engine.part import Integers as Integers
from twinloop.solvers.ir.foreign import CFunction
from twinloop.solvers.ir.graphs import reachable
from twinloop.solvers.ir.interface import Storage
from twinloop.solvers.runtime.ideals import idealised

if TYPE_CHECKING:
    from twinloop.graph import Port
    from twinloop.solvers.runtime.machine import Machine
    from twinloop.solvers.runtime.model import Model


MOST_STEPS_PER_HIT = 1000
_ALONE = "plant"
_RUN = CFunction(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_double)
_PREPARE = CFunction(None, ctypes.c_void_p)
_LINE = 8
# The header of a room: two addresses, then as floats the ticks in a second and the steps allowed in a tick.
_RUN_AT, _PREPARE_AT, _TICK_RATE, _STEPS_PER_TICK, _HEADER = range(5)
ROOM_ENTRIES = {"run_unattended": _RUN_AT, "prepare": _PREPARE_AT}
ROOM_IMAGE = _HEADER


@dataclass(frozen=True, repr=False)
class Embedding:
    """A plant, and the fields that a block drives, reads and estimates. It holds no address, so it can be pickled."""

    scenario: Scenario = field(compare=False)
    identity: tuple[Any, ...]
    prefix: str
    inputs: tuple[str, ...]
    estimated: tuple[str, ...] | None
    period: float
    ring_rows: int

    @classmethod
    def of(cls, plant: Any, inputs: Any, estimated: Any, period: float, ring_rows: int) -> "Embedding":
        """Without `inputs`, those that need a value; without `estimated`, the continuous states."""
        if not isinstance(plant, Block | Scenario):
            raise ModelError(f"plant must be a block or a Scenario, not {plant!r:.60}.")
        scenario, prefix = (
            (Scenario(**{_ALONE: plant}), f"{_ALONE}.") if isinstance(plant, Block) else (plant.copy(), "")
        )
        if inputs is None:
            inputs = [
                f"{name}.{port}".removeprefix(prefix)
                for name, block in scenario.blocks.items()
                for port, declared in ports_of(block, Kind.INPUT).items()
                if declared.default is REQUIRED and f"{name}.{port}" not in scenario.wires
            ]
        identity = tuple(tuple(each.items()) for each in (scenario.blocks, scenario.wires, scenario.exposed))
        chosen = None if estimated is None else names_of(estimated)
        return cls(idealised(scenario), identity, prefix, names_of(inputs), chosen, period, ring_rows)

    def __repr__(self) -> str:
        return f"<{listing(type(block).__name__ for block in self.scenario.blocks.values())}>"

    @property
    def map(self) -> "PlantMap":
        """Where everything is in the plant's buffer."""
        return _map_of(self)


def names_of(names: Any) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    found = tuple(names) if isinstance(names, tuple | list) else (names,)
    if not all(isinstance(name, str) for name in found) or len(set(found)) < len(found):
        raise ModelError(f"{names!r:.60} must be a field's name, or a list of different names.")
    return found


class PlantMap:
    """The words of a plant's buffer. After it come the rings, then one spare word for each element of an output."""

    def __init__(self, embedding: Embedding) -> None:
        from twinloop.solvers.schedule.layout import WORD

        self._embedding = embedding
        self.model = model = self._model()
        _refuse_unpredictable(model)
        self.inputs = {name: self.find(name, (Kind.INPUT,), "drive") for name in embedding.inputs}
        self.outputs = self._named(port for port in model.graph.ports(Kind.OUTPUT) if port.field.dtype == float)
        exposed = embedding.scenario.exposed.items()
        self.exposed = [name for name, (kind, _) in exposed if kind is Kind.OUTPUT and "." not in name]
        """The plant's own output ports, if it is a scenario."""
        self.estimated = self._named(model.layout.states)
        if embedding.estimated is not None:
            kinds = (Kind.STATE, Kind.MEMORY, Kind.PARAM)
            self.estimated = {name: self.find(name, kinds, "estimate") for name in embedding.estimated}
        self._refitted = {port.node for port in self.estimated.values() if port.field.kind is Kind.PARAM}
        rings, end = [], model.layout.size // WORD
        for port in model.rings:
            (columns,) = port.node.shapes[port.name]
            for header in self._words(port)[::3]:
                rings.append((header, end))
                end += embedding.ring_rows * columns
        self.rings = np.array(rings, np.int64).reshape(-1, 2)
        """Each ring's header and first word."""
        self.zero = end
        """A word that stays 0, and that the spare ones follow."""
        self.size = end + 1 + sum(port.size for port in self.outputs.values())
        changing = np.arange(self.size) >= model.layout.size // WORD
        cells = model.layout.engine_fields.items()
        places = [model.layout.engine[name] for name, each in cells if each.saved and each.storage is Storage.BUFFER]
        places += [
            place
            for own in (*model.layout.loops.values(), *model.layout.masses.values(), *model.layout.averagers.values())
            for place in own.values()
        ]
        places += [place for port, place in model.layout.places.items() if self._changes(port)]
        for place in places:
            changing[place.words] = True
        self.spans = np.flatnonzero(np.diff(changing, prepend=False, append=False)).reshape(-1, 2)
        """The first word of each stretch that a state holds, and the word after it."""
        self.state_size = int(changing.sum())

    def _model(self) -> "Model":
        from twinloop.solvers.engine.solvers import Dopri5
        from twinloop.solvers.runtime.model import model_of

        embedding = self._embedding
        paths = [embedding.prefix + name for name in embedding.inputs]
        return model_of(embedding.scenario, Dopri5(), inputs=paths)

    def _named(self, ports: Any) -> "dict[str, Port]":
        return {str(port).removeprefix(self._embedding.prefix): port for port in ports}

    def _changes(self, port: "Port") -> bool:
        kind = port.field.kind
        if kind is Kind.DERIVED:
            return port.node in self._refitted
        return kind in (Kind.INPUT, Kind.OUTPUT, Kind.STATE, Kind.MEMORY) or port in self.estimated.values()

    def _words(self, port: "Port") -> range:
        place = self.model.layout.places[port]
        return range(place.word, place.word + math.prod(place.shape))

    def find(self, name: str, kinds: Collection[Kind], purpose: str) -> "Port":
        """One of the plant's fields, which must hold real numbers."""
        graph, path = self.model.graph, self._embedding.prefix + name
        port = graph.find(path, kinds, purpose)
        if port.field.dtype != float or port.name in TIMING:
            raise ModelError(f"Cannot {purpose} {name}, which does not vary smoothly. Name another field.")
        if len(graph.aliases.get(path, ())) > 1:
            raise ModelError(f"Cannot {purpose} {name}, which stands for several ports. Feed them from one Gain.")
        return port

    def words(self, ports: "Collection[Port]") -> Integers:
        """The word of each element of the ports."""
        return np.array([word for port in ports for word in self._words(port)], np.int64)

    def feeds_through(self, ports: "Collection[Port]") -> bool:
        """Whether a driven input changes any of these outputs at once."""

        def sources(port: "Port") -> "list[Port]":
            return [port.node.sources[name] for name in inputs(port) if name in port.node.sources]

        def inputs(port: "Port") -> Collection[str]:
            return self.model.plan.flows[port.node].depends.get(port.name, ())

        return any(name in port.node.driven for port in reachable(ports, sources) for name in inputs(port))

    def linked(self) -> "tuple[Integers, Machine]":
        """A room with the plant at its start, and the machine that keeps the addresses in it valid."""
        from twinloop.solvers.runtime.machine import Machine
        from twinloop.solvers.schedule.layout import WORD
        from twinloop.solvers.schedule.program import Variant

        machine = Machine(model := self._model(), Variant.UNATTENDED)
        machine.start()
        for node in self._refitted:
            machine.mark_stale(model.graph.nodes[node.name])
        room = np.zeros(room_size(self.size), np.int64)
        for name, word in ROOM_ENTRIES.items():
            room[word] = ctypes.cast(machine.entries[name], ctypes.c_void_p).value or 0  # type: ignore[arg-type]
        hits = 1 / self._embedding.period + sum(1 / float(timing.period) for timing in model.plan.clocks)
        room.view(float)[[_TICK_RATE, _STEPS_PER_TICK]] = model.tick_rate, MOST_STEPS_PER_HIT * hits / model.tick_rate
        image = room[_HEADER:]
        image[: model.layout.size // WORD] = machine.bytes.view(np.int64)
        for header, first in self.rings:
            stored = machine.stores[header * WORD]
            rows = np.resize(stored, (self._embedding.ring_rows, stored.shape[1]))
            image[first : first + rows.size] = rows.view(np.int64).ravel()
            image[header + 1] = len(rows)
        return room, machine


_map_of = functools.lru_cache(maxsize=32)(PlantMap)


def _refuse_unpredictable(model: "Model") -> None:
    if model.plan.watched:
        raise ModelError("The plant has a process, which a prediction cannot rewind. Use a StateMachine.")
    for node in model.plan.nodes:
        refusal = f"Cannot predict with {node.name} ({type(node.block).__name__}), which"
        if node.block.python or node.has("open"):
            raise ModelError(f"{refusal} runs outside compiled code. Leave it out of the model, or fit a model to it.")
        if node.names(Kind.RANDOM) and not node.has("ideal"):
            raise ModelError(f"{refusal} is random. Give it a method ideal(self) that returns it without its noise.")


def room_size(words: int) -> int:
    """A room holds its header, the plant at its start, and the plant that runs, on a cache line."""
    return _HEADER + 2 * words + _LINE


def Room() -> Any:
    """The workspace in which a block runs the plant of its `embedding` option."""
    return Field(
        Kind.WORKSPACE,
        0,
        shape=lambda block: room_size(block.embedding.map.size),
        dtype=np.int64,
        link=lambda block: block.embedding.map.linked(),
    )


class Inner(NamedTuple):
    """The running plant, as compiled code sees it."""

    header: Integers
    words: Integers
    values: Array
    """The same memory as `words`."""
    spans: Integers


def enter(room: Integers, spans: Integers, rings: Integers) -> Inner:
    """The plant in a room, as it was left."""
    size = (len(room) - room_size(0)) // 2
    address = np.int64(room.ctypes.data)
    first = _HEADER + size + (-(address // 8 + _HEADER + size)) % _LINE
    words = room[first : first + size]
    for ring in range(len(rings)):
        words[rings[ring, 0]] = address + 8 * (first + rings[ring, 1])
    return Inner(room, words, words.view(np.float64), spans)


def copy(source: Any, target: Any) -> None:
    """Fill a vector from the beginning of another."""
    for k in range(len(target)):
        target[k] = source[k]


def rewind(inner: Inner) -> None:
    """Put the plant at its start. Its room must be entered again afterwards."""
    copy(inner.header[_HEADER:], inner.words)


def save(inner: Inner, state: Integers) -> None:
    """Keep the plant's present state."""
    at = 0
    for span in range(len(inner.spans)):
        first, end = inner.spans[span, 0], inner.spans[span, 1]
        copy(inner.words[first:end], state[at : at + end - first])
        at += end - first


def restore(inner: Inner, state: Integers) -> None:
    """Return the plant to a saved state."""
    at = 0
    for span in range(len(inner.spans)):
        first, end = inner.spans[span, 0], inner.spans[span, 1]
        copy(state[at : at + end - first], inner.words[first:end])
        at += end - first


def prepare(inner: Inner) -> None:
    """Bring derived values up to date with the estimated parameters."""
    _PREPARE(inner.header[_PREPARE_AT], inner.words)


def advance(inner: Inner, t: float) -> bool:
    """Run the plant to the time `t` with its inputs held, and compute its outputs. False if it could not."""
    rates = inner.header.view(np.float64)
    horizon = int(t * rates[_TICK_RATE] + 0.5)
    return bool(
        _RUN(inner.header[_RUN_AT], inner.words, horizon, MOST_STEPS_PER_HIT, rates[_STEPS_PER_TICK]) == STOPPED
    )
