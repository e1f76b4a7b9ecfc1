"""Where every field lives in a run's one flat buffer. A wire is two fields at one address."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from twinloop.errors import ModelError
from twinloop.fields import Kind, Shape
from twinloop.graph import Element, Node, Port
from twinloop.solvers.engine.algebraic import LoopSolver
from twinloop.solvers.engine.averaging import Averager
from twinloop.solvers.engine.elimination import MassMatrix
from twinloop.solvers.engine.part import Declared, Part, fields_of
from twinloop.solvers.ir.interface import Storage
from twinloop.solvers.ir.steps import VECTOR, Address
from twinloop.solvers.schedule.feedthrough import Flow
from twinloop.solvers.schedule.ordering import Loop

WORD, CACHE_LINE = 8, 64
_BYTE = np.dtype(np.uint8)
_HEADER = np.dtype(np.int64)
UNSTORED = (Kind.OPTION, Kind.WIRED, Kind.INPUTS, Kind.OUTPUTS)


class Place(NamedTuple):
    """An array in the buffer. For a table, ring or store, it is the header: the address, then the sizes."""

    address: Address
    shape: Shape
    dtype: np.dtype[Any]
    lanes: int = 1
    """How many copies lie one after another."""

    @property
    def nbytes(self) -> int:
        """The bytes of all its lanes."""
        return self.lanes * math.prod(self.shape) * self.dtype.itemsize

    @property
    def word(self) -> int:
        """The index of its first word."""
        return self.address.offset // WORD

    @property
    def words(self) -> Sequence[int]:
        """The indices of all its words."""
        if self._is_scattered:
            lanes = (self.word + lane * self.address.lane_stride // WORD for lane in range(self.lanes))
            return [word for first in lanes for word in range(first, first + math.prod(self.shape))]
        return range(self.word, self.word + -(-self.nbytes // WORD))

    @property
    def full_shape(self) -> Shape:
        """Its shape, after an axis of lanes if it has several."""
        return (self.lanes, *self.shape) if self.lanes > 1 else self.shape

    def view(self, buffer: np.ndarray) -> np.ndarray:
        """The array itself, sharing the buffer's memory."""
        if self._is_scattered:
            strides = self.address.lane_stride, *np.empty(self.shape, self.dtype).strides
            return np.ndarray(self.full_shape, self.dtype, buffer, self.address.offset, strides)
        return np.ndarray(self.full_shape, self.dtype, buffer, self.address.offset)

    @property
    def _is_scattered(self) -> bool:
        """Whether it is a part of a field that has lanes."""
        return self.lanes > 1 and self.address.lane_stride * self.lanes > self.nbytes


class _Places(dict[Port, Place]):
    """An element's place follows from its field's."""

    def __missing__(self, port: Port) -> Place:
        if not isinstance(port, Element):
            raise KeyError(port)
        whole = self[port.whole]
        if math.prod(whole.shape) < port.whole.size:
            raise ModelError(f"All elements of {port.whole} have one value. Name it without an index.")
        return whole._replace(address=whole.address.plus(port.first * whole.dtype.itemsize), shape=port.shape)


class Layout:
    """Blocks of one signature are stored field by field in wiring order, so that loops over them vectorise.

    With lanes, a scalar's copies lie side by side, and an array is contiguous within each lane.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        flows: Mapping[Node, Flow],
        block_signature: Callable[[Node], int],
        loops: Sequence[Loop],
        averaged: Sequence[Port],
        parts: Sequence[type[Part]],
        sizes: dict[str, int],
        varying: Collection[Port],
    ) -> None:
        self.size = 0
        self.places: dict[Port, Place] = _Places()
        self.sizes = sizes
        self._varying = varying
        groups = [list(group) for _, group in itertools.groupby(sorted(nodes, key=block_signature), block_signature)]
        groups.sort(key=len, reverse=True)
        ports = [Port(node, name) for group in groups for name in group[0].fields for node in group]
        self.states = [port for port in ports if port.field.kind is Kind.STATE]
        sizes["states"] = sum(port.size * self._lanes(port) for port in self.states)
        # Long rows are whole vectors, since a store that straddles two cache lines costs twice as much.
        sizes["padded_states"] = _round_up(sizes["states"], VECTOR // WORD if sizes["states"] > 16 else 4)
        self.engine_fields = fields_of(Declared, *parts)
        self.engine = self._allocate_part(self.engine_fields, sizes | {"words": 0})
        offset = self.engine["x"].address.offset
        for port in self.states:
            self.places[port] = self._place(offset, port.shape, port.field.dtype, self._lanes(port), staged=True)
            offset += self.places[port].nbytes
        leaders = {group[0] for group in groups if len(group) * WORD >= CACHE_LINE}
        for port in ports:
            self.size = _round_up(self.size, VECTOR if port.node in leaders else WORD)
            if port.name in flows[port.node].copies:
                self.places[port] = self.places[Port(port.node, flows[port.node].copies[port.name])]
            elif port.field.kind not in (*UNSTORED, Kind.STATE) and port.name not in port.node.sources:
                self.places[port] = self._allocate_field(port)
        for port in ports:
            if port.name in port.node.sources:
                self.places[port] = self.places[port.node.sources[port.name]]
        self.stale = {node: self._allocate((), _HEADER) for node in nodes if node.has("prepare")}
        """Whether each node's `prepare` is due."""
        self.loops = {
            loop: self._allocate_part(fields_of(Declared, LoopSolver), {"size": sum(port.size for port in loop.torn)})
            for loop in loops
        }
        self.masses = {
            (port, element): self._allocate_mass(port)
            for port in self.states
            for element in range(math.prod(port.node.width) if port.field.mass and port.size else 0)
        }
        self.averagers = {port: self._allocate_averagers(port) for port in averaged}
        """The fields of the averager of each element of an input."""
        self.size = _round_up(self.size, CACHE_LINE)
        for name, field in self.engine_fields.items():
            if field.shape == ("words",):
                self.engine[name] = Place(Address(0), (self.size // WORD,), field.dtype)

    def float_words(self, ports: Iterable[Port]) -> list[Sequence[int]]:
        """The words of those fields that hold floats."""
        return [self.places[port].words for port in ports if self.places[port].dtype == float]

    def _allocate_mass(self, port: Port) -> dict[str, Place]:
        shapes = port.node.shapes
        own = {name: field for name, field in fields_of(Declared, MassMatrix).items() if field.saved}
        return self._allocate_part(
            own, {"size": math.prod(shapes[port.name]), "entries": math.prod(shapes[port.field.mass])}
        )

    def _allocate_averagers(self, port: Port) -> dict[str, Place]:
        varies = any(Port(port.node, name) in self._varying for name in port.node.fields)
        return {
            name: self._allocate(port.shape, field.dtype, self.sizes["lanes"] if varies else 1)
            for name, field in fields_of(Declared, Averager).items()
            if field.saved
        }

    def _lanes(self, port: Port) -> int:
        return self.sizes["lanes"] if port in self._varying else 1

    @staticmethod
    def _place(offset: int, shape: Shape, dtype: np.dtype[Any], lanes: int, *, staged: bool = False) -> Place:
        stride = math.prod(shape) * dtype.itemsize if lanes > 1 else 0
        return Place(Address(offset, stride, staged), shape, dtype, lanes)

    def _allocate(self, shape: Shape, dtype: np.dtype[Any], lanes: int = 1) -> Place:
        nbytes = lanes * math.prod(shape) * dtype.itemsize
        place = self._place(_round_up(self.size, CACHE_LINE if nbytes >= CACHE_LINE else WORD), shape, dtype, lanes)
        self.size = place.address.offset + nbytes
        return place

    def _allocate_field(self, port: Port) -> Place:
        node, kind = port.node, port.field.kind
        if kind is Kind.TABLE:
            return self._allocate((1 + len(node.shapes[port.name]),), _HEADER)
        if kind is Kind.RING:
            return self._allocate((*node.width, 3), _HEADER)
        shared = kind is Kind.PARAM and np.size(getattr(node.block, port.name)) <= math.prod(node.shapes[port.name])
        return self._allocate(node.shapes[port.name] if shared else port.shape, port.field.dtype, self._lanes(port))

    def _allocate_part(self, declared: Mapping[str, Declared], sizes: Mapping[str, int]) -> dict[str, Place]:
        return {name: self._allocate_declared(name, field, sizes) for name, field in declared.items()}

    def _allocate_declared(self, name: str, field: Declared, sizes: Mapping[str, int]) -> Place:
        if field.storage is Storage.CONSTANT:
            return Place(Address(sizes[name]), (), _BYTE)
        if field.storage is Storage.STORE:
            return self._allocate((1 + len(field.shape),), _HEADER)
        return self._allocate(
            tuple(sizes[each] if isinstance(each, str) else each for each in field.shape), field.dtype
        )


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
