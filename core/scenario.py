"""`Scenario`: named blocks, the wires between them, and the processes that act on them."""

import inspect
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Self

from twinloop.block import ELEMENT, Block, changed, with_whole_arrays
from twinloop.elements import Gather, Pick, piece_of, split_index
from twinloop.errors import ModelError, TwinloopError, listing, suggest
from twinloop.fields import REQUIRED, Kind
from twinloop.graph import Node, ports_of
from twinloop.netlist import Netlist, Process
from twinloop.wiring import checked_nodes


class Scenario(Netlist):
    """A graph of blocks. Another scenario nests in it like a block, by copy.

    Nesting is resolved at once, so `blocks` and `wires` hold full paths such as "rig.arm.angle".
    """

    def __init__(self, /, **blocks: "Block | Scenario") -> None:
        super().__init__()
        self.add(**blocks)

    def add(self, /, **blocks: "Block | Scenario") -> Self:
        """Add named blocks or scenarios."""
        for name, block in blocks.items():
            if not name.isidentifier():
                raise ModelError(f"{name!r} cannot name a block. Use letters, digits and underscores.")
            if name in self._blocks or name in self._nested or name in self._exposed:
                raise ModelError(f"The scenario already has {name!r}. Choose another name, or use replace().")
            self._place(name, block)
        return self

    def connect(self, source: str, *targets: str) -> Self:
        """Wire an output or a state to inputs. Any of them may end in an index or a slice, as in "arm.position[2]".

        A bare block name means its only output or `y`, or its only required input.
        """
        if not targets:
            raise ModelError(f"connect({source!r}) needs an input to connect it to.")
        if any(split_index(path)[1] for path in (source, *targets)):
            other = self.copy()
            other.connect(other._unindexed(source, Kind.OUTPUT), *(other._unindexed(x, Kind.INPUT) for x in targets))
            vars(self).update(vars(other))
            return self
        (output,) = self.ports(source, Kind.OUTPUT)
        inputs = [port for target in targets for port in self.ports(target, Kind.INPUT)]
        for port in inputs:
            if port in self._wires:
                raise ModelError(
                    f"Cannot connect {output} to {port}: it is already wired to {self._wires[port]}. "
                    "An input takes one wire; use a Sum to add signals."
                )
        self._wires.update(dict.fromkeys(inputs, output))
        self.compiled = {}
        return self

    def connect_by_name(self, *blocks: str) -> Self:
        """Wire each free input to the output of the same name on another block: among `blocks`, or else all."""
        names = blocks or [name for name in self._names() if "." not in name]
        if unknown := [name for name in names if name not in self._blocks and name not in self._nested]:
            raise ModelError(f"The scenario has no block {unknown[0]!r}. {suggest(unknown[0], self._names())}")
        givers: dict[str, list[str]] = {}
        for name in dict.fromkeys(names):
            for port in self._port_names(name, Kind.OUTPUT):
                givers.setdefault(port, []).append(name)
        wires = {}
        for name in names:
            for port in self._port_names(name, Kind.INPUT):
                found = [f"{giver}.{port}" for giver in givers.get(port, ()) if giver != name]
                if found and self._is_loose(target := f"{name}.{port}"):
                    if len(found) > 1:
                        raise ModelError(f"{target} could come from {listing(found)}. Connect it first.")
                    wires[target] = found[0]
        if not wires:
            raise ModelError(f"No free input among {listing(names)} is named like an output. Use connect().")
        for target, source in wires.items():
            self.connect(source, target)
        return self

    def disconnect(self, *targets: str) -> Self:
        """Remove the wires, if any, that feed some inputs."""
        other = self.copy() if any(split_index(target)[1] for target in targets) else self
        for port in [port for x in targets for port in other.ports(other._unindexed(x, Kind.INPUT), Kind.INPUT)]:
            self._wires.pop(port, None)
        self.compiled = {}
        return self

    def expose(self, /, **ports: str | Sequence[str]) -> Self:
        """Give the scenario ports of its own: each names one inner output, or one or more inner inputs."""
        for name, inner in ports.items():
            if name in self._exposed or name in self._blocks or name in self._nested or not name.isidentifier():
                raise ModelError(f"Cannot expose a port as {name!r}: the name is taken or not a plain word.")
            paths = [inner] if isinstance(inner, str) else list(inner)
            kind = self._kind(split_index(paths[0])[0]) if len(paths) == 1 else Kind.INPUT
            paths = [self._unindexed(path, kind) for path in paths]
            inputs = (f"{paths[0]}.{port}" for port in self._port_names(paths[0], Kind.INPUT))
            if kind is Kind.OUTPUT and (loose := [each for each in inputs if self._is_loose(each)]):
                raise ModelError(
                    f"Cannot tell which port of {paths[0]} to expose as {name!r}. Name it, such as {loose[0]!r}."
                )
            found = tuple(port for path in paths for port in self.ports(path, kind))
            if wired := [port for port in found if port in self._wires]:
                raise ModelError(f"Cannot expose {wired[0]}: it is already wired to {self._wires[wired[0]]}.")
            self._exposed[name] = (kind, found)
        self.compiled = {}
        return self

    def process(self, function: Process) -> Process:
        """Add a SimPy process: a generator function of the run's environment. Works as a decorator."""
        if not callable(function) or inspect.isgenerator(function):
            raise ModelError("process() takes the generator function itself, so that every run can start it afresh.")
        self._processes.append(("", function))
        return function

    def replace(self, /, **blocks: "Block | Scenario") -> "Scenario":
        """A new scenario with some blocks swapped. Wires stay on the ports of the same names."""
        other = self.copy()
        for name, block in blocks.items():
            owner, _, option = name.rpartition(".")
            if owner in self._blocks:  # A block may be another's option, as an alloy is.
                other._blocks[owner] = changed(other._blocks[owner], {option: block}, owner)
                continue
            if name not in self._blocks and name not in self._nested:
                raise ModelError(f"There is no block {name!r} to replace. {suggest(name, self._names())}")
            other._swap(name, block)
        return other

    def insert(self, wire: str, /, **blocks: "Block | Scenario") -> "Scenario":
        """A new scenario with blocks, such as faults, spliced in after an output or before an input."""
        other = self.copy().add(**blocks)
        if self._kind(wire) is Kind.OUTPUT:
            (source,) = self.ports(wire, Kind.OUTPUT)
            targets = [target for target, feeder in self._wires.items() if feeder == source]
        else:
            targets = list(self.ports(wire, Kind.INPUT))
            if targets[0] not in self._wires:
                raise ModelError(f"Cannot insert before {wire}: it has no wire. Connect it first.")
            source = self._wires[targets[0]]
        for name in blocks:
            other.connect(source, name)
            (source,) = other.ports(name, Kind.OUTPUT)
        other._wires.update(dict.fromkeys(targets, source))
        return other

    def with_params(self, params: Mapping[str, Any]) -> "Scenario":
        """A new scenario with settings changed by path, such as {"plant.stiffness": 80}."""
        other, grouped = self.copy(), self.by_block(params)
        # A generic block may take its units from the quantity that a plain number now replaces.
        stated = any(self._blocks[name].given_units.keys() & changes.keys() for name, changes in grouped.items())
        wired = self._wired_units() if stated else {}
        for name, changes in grouped.items():
            block = self._blocks[name]
            assumed = {field: wired.get(name, {}).get(field, unit) for field, unit in block.given_units.items()}
            other._blocks[name] = changed(block, changes, name, assumed)
        return other

    def by_block(self, values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """Values by path, regrouped by block and then by field."""
        if not hasattr(values, "items"):
            raise ModelError(f"Give values by path, such as {{'plant.mass': 2.0}}, not {values!r:.60}.")
        grouped: dict[str, dict[str, Any]] = {}
        for path, value in values.items():
            name, _, field = str(path).rpartition(".")
            if name not in self._blocks:
                hint = suggest(name, self._blocks) if name else "Write it as block.field."
                raise ModelError(f"{path!r} names no block's field. {hint}")
            grouped.setdefault(name, {})[field] = value
        if indexed := [name for name, changes in grouped.items() if any(map(ELEMENT.fullmatch, changes))]:
            wired = self._wired_units()
            for name in indexed:
                grouped[name] = with_whole_arrays(self._blocks[name], grouped[name], name, wired.get(name, {}))
        return grouped

    def copy(self) -> "Scenario":
        """A scenario with the same blocks, wires and processes, which can be extended on its own."""
        other = Scenario()
        other._blocks, other._wires, other._exposed = dict(self._blocks), dict(self._wires), dict(self._exposed)
        other._nested, other._processes = set(self._nested), list(self._processes)
        return other

    def nodes(self, inputs: Collection[str] = ()) -> dict[str, Node]:
        """Each block with its sources, shapes and units checked. `inputs` are the ports that the caller will set."""
        driven = {port for path in inputs for port in self.ports(path, Kind.INPUT)}
        wires = {target: self.ports(source, Kind.OUTPUT)[0] for target, source in self._wires.items()}
        return checked_nodes(self._blocks, wires, driven)

    def __getitem__(self, name: str) -> Block:
        if name not in self._blocks:
            owner, _, field = str(name).rpartition(".")
            hint = f"For a setting, write scenario[{owner!r}].{field}." if owner in self._blocks else ""
            raise ModelError(f"The scenario has no block {name!r}. {hint or suggest(name, self._blocks)}")
        return self._blocks[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"compiled": {}}

    def __repr__(self) -> str:
        return f"<Scenario: {listing(self._blocks)}>"

    def _repr_svg_(self) -> str | None:
        import twinloop  # Only the facade may reach the drawing code.

        try:
            return twinloop.diagram(self)
        except TwinloopError:  # A notebook then shows the text instead.
            return None

    def _wired_units(self) -> dict[str, dict[str, str]]:
        """The unit of each block's fields, if the wiring is complete enough to tell."""
        required = (
            f"{name}.{port}"
            for name, block in self._blocks.items()
            for port, field in ports_of(block, Kind.INPUT).items()
            if field.default is REQUIRED
        )
        try:
            nodes = self.nodes([path for path in required if path not in self._wires])
        except ModelError:
            return {}
        return {name: node.units for name, node in nodes.items()}

    def _unindexed(self, path: str, kind: Kind) -> str:
        """The port that stands for a path with an index, on a block that is added for it."""
        whole, index = split_index(path)
        if not index:
            return path
        ports = self.ports(whole, kind)
        name = re.sub(r"\W", "_", path[:-1].replace("-", "minus_") if kind is Kind.OUTPUT else f"{whole}_parts")
        other_end = self._wires.get(ports[0], "").removesuffix(".y")
        if kind is Kind.INPUT and isinstance(gather := self._blocks.get(other_end), Gather):
            self._blocks[other_end] = gather.with_piece(path)
            return f"{other_end}.{piece_of(path)}"
        while name in self._blocks or name in self._nested or name in self._exposed:
            if getattr(self._blocks.get(name), "path", "") == path and self._wires.get(f"{name}.u") == ports[0]:
                return f"{name}.y"
            name += "_"
        if kind is Kind.OUTPUT:
            self.add(**{name: Pick(path=path)}).connect(whole, name)
            return f"{name}.y"
        owner, _, port = ports[0].rpartition(".")
        gather = Gather(paths=[f"{whole}[0]"], mixed=not ports_of(self._blocks[owner], kind)[port].unit)
        self.add(**{name: gather.with_piece(path).replace(paths=[path])}).connect(name, whole)
        return f"{name}.{piece_of(path)}"
