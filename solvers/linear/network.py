"""A scenario with its wires cut, so that each block can be called on its own at any values."""

import weakref
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from twinloop.fields import Array, Kind
from twinloop.fingerprint import is_stock
from twinloop.governors import ENABLES, HIGH, RESETS, governors_of, idle_values, role_of, sets_outputs
from twinloop.graph import Element, Graph, Node, Port, whole_of
from twinloop.solvers.engine.solvers import Dopri5
from twinloop.solvers.runtime.machine import Machine
from twinloop.solvers.runtime.model import Model
from twinloop.solvers.schedule.plan import Mode


def is_dead_time(node: Node) -> bool:
    """Whether a block is the library's fixed dead time, whose history no probe could stand in for."""
    output = getattr(type(node.block), "output", None)
    return getattr(output, "__qualname__", "") == "DeadTime.output" and is_stock(output)


def keeps_history(node: Node) -> bool:
    """Whether a block remembers more of its past than its states and its memory at hits."""
    return bool(node.names(Kind.RING)) or (node.has("record") and not node.block.sampled)


class _Indices(dict[Port, NDArray[np.intp]]):
    """It also gives those of elements, without listing them."""

    def __missing__(self, port: Port) -> NDArray[np.intp]:
        if not isinstance(port, Element):
            raise KeyError(port)
        return self[port.whole].ravel()[port.first :][: port.size].reshape(port.shape)


class Network:
    """One vector `z` of every state, memory, port and chosen parameter.

    For the wired inputs, z = wires @ z + shifts.
    """

    def __init__(self, graph: Graph, values: Mapping[str, Any], time: float, params: Collection[Port] = ()) -> None:
        self.graph, self.time = graph, time
        nodes = [node for node in graph.nodes.values() if not node.hidden]
        self.cut = {
            node: replace(node, sources={}, driven={*node.sources, *node.driven}, governor=None) for node in nodes
        }
        """Each node's twin without wires, which is the one in the machine."""
        model = Model(
            Graph({node.name: node for node in self.cut.values()}, {}),
            Dopri5(),
            Mode(Dopri5.integrator, compiled=False),
        )
        self.machine = Machine(model)
        self.machine.start()
        for port in graph.ports(Kind.STATE, Kind.MEMORY, Kind.INPUT):
            if str(port) in values:
                self.array(port)[...] = values[str(port)]
        for _, opens, closes in model.program.openings:
            for call in closes:
                weakref.finalize(self, self.machine.call_python, call.number)
            for call in opens:
                self.machine.call_python(call.number)
        ports = [port for port in graph.ports(Kind.STATE, Kind.MEMORY, Kind.INPUT, Kind.OUTPUT) if _varies(port)]
        self.indices = _Indices()
        self.owners: list[Port] = []
        for port in dict.fromkeys([*ports, *map(whole_of, params)]):
            array = self.array(port)
            self.indices[port] = len(self.owners) + np.arange(array.size).reshape(array.shape)
            self.owners += [port] * array.size
        self.z = np.zeros(len(self.owners))
        for port, index in self.indices.items():
            self.z[index] = values.get(str(port), self.array(port))
        self._held, governors = self.z.copy(), {node.governor for node in nodes if node.governor}
        inner_first = sorted(governors, key=lambda each: -len([*governors_of(each)]))
        self._idle = {port: value for each in inner_first for port, value in idle_values(each, nodes).items()}
        self.wires, self.shifts, self.wired = self._wiring()
        self.z[self.wired] = (self.wires @ self.z + self.shifts)[self.wired]

    def array(self, port: Port) -> NDArray[Any]:
        """A field's place in the machine."""
        return self.machine.array(Port(self.cut[port.node], port.name))

    def is_running(self, node: Node) -> bool:
        """Whether all that govern a node let it run. Nothing that rests has the edges which a trigger needs."""
        return all(
            role_of(each) == RESETS or (role_of(each) == ENABLES and self.array(Port(each, "level")) == HIGH)
            for each in governors_of(node)
        )

    def idle_output(self, port: Port) -> Any:
        """What an output gives while its block does not run."""
        for governor in reversed(list(governors_of(port.node))):
            if sets_outputs(governor) and not self.is_running(replace(port.node, governor=governor)):
                return self._idle.get(port, 0.0)
        return self._held[self.indices[port]]

    def label(self, index: int) -> str:
        """The path of one entry of `z`, with its index if the field is an array."""
        port = self.owners[index]
        return f"{port}[{index - self.indices[port].flat[0]}]" if self.indices[port].ndim else str(port)

    def kinds(self, *kinds: Kind) -> NDArray[np.bool_]:
        """Which entries of `z` belong to fields of the given kinds."""
        return np.array([port.field.kind in kinds for port in self.owners], bool)

    def _wiring(self) -> tuple[sparse.csr_array, Array, NDArray[np.bool_]]:
        size = len(self.z)
        sources, scales, shifts = np.arange(size), np.zeros(size), np.zeros(size)
        for port, index in self.indices.items():
            if source := port.node.sources.get(port.name):
                converter = source.node.block if source.node.hidden else None
                feeds = self.indices[source.node.sources["u"] if converter else source]
                sources[index] = feeds.reshape(index.shape) if feeds.size == index.size else feeds
                scales[index], shifts[index] = getattr(converter, "scale", 1.0), getattr(converter, "shift", 0.0)
        wires = sparse.csr_array((scales, (np.arange(size), sources)), (size, size))
        wires.eliminate_zeros()
        return wires, shifts, scales != 0


def _varies(port: Port) -> bool:
    node, kind = port.node, port.field.kind
    if kind is Kind.MEMORY:
        return node.block.sampled and port.field.dtype.kind == "f" and not keeps_history(node)
    return kind is not Kind.INPUT or port.name in node.sources or port.name in node.driven
