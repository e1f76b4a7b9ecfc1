"""`Netlist`: a scenario's blocks and wires by their full paths, the ports that a path stands for, and nesting."""

from collections.abc import Callable, Generator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

from twinloop.block import Block
from twinloop.errors import ModelError, listing, suggest
from twinloop.fields import REQUIRED, Kind
from twinloop.graph import ports_of

Process: TypeAlias = Callable[[Any], Generator[Any, Any, Any]]

MAX_BLOCKS = 100_000
DEEPEST_NESTING = 32


class Netlist:
    """All of a `Scenario` but the ways in which users edit it."""

    def __init__(self) -> None:
        self._blocks: dict[str, Block] = {}
        self._wires: dict[str, str] = {}
        self._exposed: dict[str, tuple[Kind, tuple[str, ...]]] = {}
        self._nested: set[str] = set()
        self._processes: list[tuple[str, Process]] = []
        self.compiled: dict[Any, Any] = {}
        """What the solvers have built from this scenario; emptied whenever it changes."""

    @property
    def blocks(self) -> Mapping[str, Block]:
        """Every block by its path."""
        return MappingProxyType(self._blocks)

    @property
    def wires(self) -> Mapping[str, str]:
        """The output that feeds each wired input."""
        return MappingProxyType(self._wires)

    @property
    def exposed(self) -> Mapping[str, tuple[Kind, tuple[str, ...]]]:
        """The ports of this scenario and of those nested in it: their kind, and the block ports they stand for."""
        return MappingProxyType(self._exposed)

    @property
    def processes(self) -> Sequence[tuple[str, Process]]:
        """Each process, after the prefix of the nested scenario that it belongs to."""
        return tuple(self._processes)

    def ports(self, path: str, kind: Kind) -> tuple[str, ...]:
        """The full paths of the block ports that `path` stands for."""
        if not isinstance(path, str):
            raise ModelError(f"Name a port by a string such as 'plant.force', not by {path!r:.60}.")
        if path in self._blocks or path in self._nested:
            name, choices = path, self._port_names(path, kind)
            if path in self._blocks and len(choices) > 1:
                ports = ports_of(self._blocks[path], kind)
                main = [
                    port for port in choices if ports[port].default is REQUIRED or (kind, port) == (Kind.OUTPUT, "y")
                ]
                choices = main or choices
            if len(choices) != 1:
                advice = f"Name one of: {listing(f'{path}.{each}' for each in choices)}." if choices else ""
                raise ModelError(f"{path} has {len(choices) or 'no'} {kind.value}s. {advice}".strip())
            port = choices[0]
        else:
            name, _, port = path.rpartition(".")
        full = f"{name}.{port}" if name else port
        if full in self._exposed and self._exposed[full][0] is kind:
            return self._exposed[full][1]
        if name not in self._blocks and name not in self._nested:
            raise ModelError(f"The scenario has no block {name or port!r}. {suggest(name or port, self._names())}")
        field = self._blocks[name].fields.get(port) if name in self._blocks else None
        if port in self._port_names(name, kind) or (field and (field.kind, kind) == (Kind.STATE, Kind.OUTPUT)):
            return (full,)
        opposite = Kind.INPUT if kind is Kind.OUTPUT else Kind.OUTPUT
        if port in self._port_names(name, opposite):
            raise ModelError(
                f"{full} is an {opposite.value}, where an {kind.value} is needed. Wires run from output to input."
            )
        raise ModelError(f"{name} has no {kind.value} {port!r}. {suggest(port, self._port_names(name, kind))}")

    def _names(self) -> list[str]:
        return [*self._blocks, *sorted(self._nested)]

    def _port_names(self, name: str, kind: Kind) -> list[str]:
        if name in self._blocks:
            return list(ports_of(self._blocks[name], kind))
        paths = (path.rpartition(".") for path, (each, _) in self._exposed.items() if each is kind)
        return [port for owner, _, port in paths if owner == name]

    def _is_loose(self, path: str) -> bool:
        """Whether an input has no wire, and no exposed port that stands for it."""
        own = (paths for port, (_, paths) in self._exposed.items() if "." not in port)
        return not {*self._wires, *(each for paths in own for each in paths)}.issuperset(self.ports(path, Kind.INPUT))

    def _kind(self, path: str) -> Kind:
        name, _, port = path.rpartition(".")
        known = name in self._blocks or name in self._nested
        return Kind.INPUT if known and port in self._port_names(name, Kind.INPUT) else Kind.OUTPUT

    def _place(self, name: str, block: "Block | Netlist") -> None:
        if block is self:
            raise ModelError(f"{name} is the scenario itself, which cannot be nested in itself. Nest a copy().")
        if not isinstance(block, Block | Netlist):
            raise ModelError(f"{name} is not a block. {_how_to_make_a_block(block)}")
        if len(self._blocks) + (1 if isinstance(block, Block) else len(block._blocks)) > MAX_BLOCKS:
            raise ModelError(f"Adding {name} exceeds the limit of {MAX_BLOCKS:,} blocks. Use vector ports.")
        self.compiled = {}
        if isinstance(block, Block):
            self._blocks[name] = block
            return
        if any(inner.count(".") + 1 >= DEEPEST_NESTING for inner in block._nested):
            raise ModelError(f"Nesting {name} exceeds the limit of {DEEPEST_NESTING} levels.")
        prefix = f"{name}."
        self._nested |= {name, *(prefix + inner for inner in block._nested)}
        self._blocks |= {prefix + inner: each for inner, each in block._blocks.items()}
        self._wires |= {prefix + target: prefix + source for target, source in block._wires.items()}
        self._processes += [(prefix + inner, function) for inner, function in block._processes]
        for port, (kind, paths) in block._exposed.items():
            self._exposed[prefix + port] = (kind, tuple(prefix + path for path in paths))

    def _swap(self, name: str, block: "Block | Netlist") -> None:
        prefix = f"{name}."
        outer = {
            path: port
            for port, (_, paths) in self._exposed.items()
            if port.rpartition(".")[0] == name
            for path in paths
        }
        wires, exposed = self._wires, self._exposed
        inner = prefix if name in self._nested else "."  # A plain block's wire to itself is not its own.
        self._wires = {}
        self._exposed = {port: entry for port, entry in exposed.items() if not port.startswith(prefix)}
        self._blocks = {path: each for path, each in self._blocks.items() if not path.startswith(prefix)}
        self._nested = {path for path in self._nested if not f"{path}.".startswith(prefix)}
        self._processes = [entry for entry in self._processes if not entry[0].startswith(prefix)]
        if isinstance(block, Netlist):
            self._blocks.pop(name, None)
        self._place(name, block)

        def moved(path: str, kind: Kind) -> tuple[str, ...]:
            return self.ports(outer.get(path, path), kind) if path.startswith(prefix) else (path,)

        try:
            for target, source in wires.items():
                if target in outer or not (target.startswith(inner) and source.startswith(inner)):
                    self._wires |= dict.fromkeys(moved(target, Kind.INPUT), moved(source, Kind.OUTPUT)[0])
            for port, (kind, paths) in exposed.items():
                if not port.startswith(prefix):
                    self._exposed[port] = (kind, tuple(new for path in paths for new in moved(path, kind)))
        except ModelError as error:
            raise ModelError(f"The new {name} lacks a port that is wired: {error}") from None


def _how_to_make_a_block(given: object) -> str:
    if isinstance(given, type):
        return f"Call it: {given.__name__}(...)."
    if type(given).__module__.startswith("control."):
        return "Convert it with from_control(...) from twinloop.blocks."
    if callable(given):
        return "Wrap it in Function(function=...) from twinloop.blocks."
    return f"Give a Block or a Scenario in place of the {type(given).__name__}."
