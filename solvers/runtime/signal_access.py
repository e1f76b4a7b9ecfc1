"""Reads and writes a running machine's fields by path, for callers, processes and clocks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from twinloop.block import TIMING, Block, changed
from twinloop.elements import split_index
from twinloop.errors import ModelError
from twinloop.fields import SETTINGS, Kind
from twinloop.graph import Node, Port
from twinloop.solvers.runtime import overrides
from twinloop.solvers.runtime.machine import Machine
from twinloop.solvers.runtime.model import VARIABLE
from twinloop.solvers.runtime.recorder import READABLE
from twinloop.solvers.runtime.run_builder import RunBuilder


class _Target(NamedTuple):
    port: Port
    cell: Any
    """Its cell if it is one float that needs no check but its bounds, else None."""
    low: float
    high: float
    is_recorded: bool
    is_prepared: bool
    """Whether its block derives anything from it, or passes it on."""


class SignalAccess:
    """Changes take effect at the present instant: outputs are computed again before anything reads or logs them."""

    def __init__(self, machine: Machine, blocks: Mapping[Node, Block], builder: RunBuilder) -> None:
        self._machine, self._builder, self._collect = machine, builder, builder.collect
        self._readable: dict[str, tuple[Port, Any]] = {}
        self._writable: dict[str, list[_Target]] = {}
        self.running = False
        """Whether the machine is in the middle of a call, as it is when a clock waits."""
        self.unsettled = False
        self.start_from(blocks)

    def start_from(self, blocks: Mapping[Node, Block]) -> None:
        """Write the settings in which a run differs from its model, into a machine that is as the model made it."""
        self._blocks, self.running, self.unsettled = dict(blocks), False, False
        for node, block in blocks.items():
            overrides.write_settings(self._machine, node, node.block, block)

    def port(self, path: str) -> tuple[Port, Any]:
        """The field at a path, and its cell if it is one float, else None."""
        if path not in self._readable:
            port = self._machine.model.graph.find_part(path, READABLE, "read")
            self._readable[path] = port, self._cell(port)
        return self._readable[path]

    def read(self, path: str) -> Any:
        """A field's present value."""
        port, cell = self._readable.get(path) or self.port(path)
        if self.unsettled:
            self.settle()
        return cell[0] if cell is not None else overrides.read(self._machine.array(port))

    def settle(self) -> None:
        """Bring the outputs up to date with the changes made."""
        if self.unsettled and not self.running:
            self.unsettled = False
            self._machine.run_to(self._machine.tick, self._collect)

    def write(self, path: str, value: Any, source: str = "caller") -> None:
        """Set a parameter, a state, or an input that has no wire."""
        machine = self._machine
        for port, cell, low, high, is_recorded, is_prepared in self._writable.get(path) or self._targets(path):
            if cell is not None and type(value) is float and low < value < high:
                if not self.running and machine.reopen_instant(self._collect):
                    self.unsettled = True
                cell[0] = value
            else:
                self._write_checked(port, value, in_block=cell is None and port.field.kind is Kind.PARAM)
            if is_recorded:
                self._builder.add(machine.time, source, "set", f"{path} = {value}")
            if is_prepared:
                machine.prepare(port.node)

    def reread(self) -> None:
        """Take the parameters from the buffer, after it was restored."""
        for node in self._machine.model.plan.nodes:
            if _is_checked(node):
                names = [name for name in node.names(Kind.PARAM)[2:] if not node.fields[name].derive]
                values = {name: overrides.read(self._machine.array(Port(node, name))) for name in names}
                new = {name: each for name, each in values.items() if np.any(each != getattr(node.block, name))}
                self._blocks[node] = changed(node.block, new, node.name)

    def _write_checked(self, port: Port, value: Any, *, in_block: bool) -> None:
        number = overrides.checked(port, value)
        block = self._changed_block(port, number) if in_block else None
        if not self.running and self._machine.reopen_instant(self._collect):
            self.unsettled = True
        if block:
            overrides.write_settings(self._machine, port.node, self._blocks.get(port.node, port.node.block), block)
            self._blocks[port.node] = block
        else:
            self._machine.array(port)[...] = number

    def _cell(self, port: Port) -> Any:
        place = self._machine.layout.places[port]
        return self._machine.cell(port) if place.dtype == float and not place.shape else None

    def _targets(self, path: str) -> list[_Target]:
        graph, targets = self._machine.model.graph, []
        whole = split_index(path)[0]
        for each in graph.aliases.get(whole, (whole,)):
            port = graph.find_part(each + path[len(whole) :], VARIABLE, "set")
            field, node = overrides.settable(port), port.node
            if port.name in node.sources:
                raise ModelError(f"Cannot set {port}: it is wired to {node.sources[port.name]}.")
            checks_block = field.kind is Kind.PARAM and (_is_checked(node) or port.name in TIMING)
            cell, is_recorded = None if checks_block else self._cell(port), field.kind is not Kind.INPUT
            is_prepared = field.kind is Kind.PARAM and (node.has("prepare") or node.has("apply_parameters"))
            targets.append(_Target(port, cell, field.lower_limit, field.bounds[1], is_recorded, is_prepared))
        self._writable[path] = targets
        return targets

    def _changed_block(self, port: Port, value: Any) -> Block:
        node = port.node
        old = self._blocks.get(node, node.block)
        shape = np.shape(getattr(old, port.name))
        block = overrides.without_relinking(node, old, {port.name: np.broadcast_to(value, shape) if shape else value})
        if block is None:
            raise ModelError(
                f"Cannot set {port} to {value} during a run: it changes the model's structure or timing. "
                "Start a new run."
            )
        return block


def _is_checked(node: Node) -> bool:
    """Whether a change to one parameter can be wrong for, or alter, another setting."""
    derives = any(field.derive for field in node.fields.values() if field.kind in SETTINGS)
    return derives or type(node.block).check is not Block.check
