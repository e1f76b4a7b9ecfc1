"""How each signal behaves within a step, and so which of the engine's mechanisms a graph must pay for."""

import enum
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from twinloop.block import Timing
from twinloop.fields import Kind
from twinloop.graph import Node, Port
from twinloop.solvers.schedule.block_interfaces import Interfaces
from twinloop.solvers.schedule.feedthrough import TIME, Flow, operations_of
from twinloop.solvers.schedule.ordering import Loop

_COMPARISONS_IN_A_METHOD = 24
_MOST_COMPARISONS = 4096


class Shape(enum.IntEnum):
    """Each includes those before it."""

    CONSTANT = 0
    """Between sample instants, announced jumps and events."""
    LINEAR = 1
    """In the states and in sources that advise their own step, so that the solver's steps resolve it."""
    POLYNOMIAL = 2
    FREE = 3
    """It may hold a lone bump or any frequency."""


class Needs(NamedTuple):
    """What it takes to resolve some methods' signals."""

    shape: Shape
    branching: tuple[tuple[Node, str], ...]
    """The methods, theirs or upstream, whose comparisons are to be watched."""

    @property
    def irregular(self) -> bool:
        """Whether the states' steps do not resolve them."""
        return self.shape > Shape.LINEAR

    @property
    def comparisons(self) -> int:
        """Room for the margins of those comparisons."""
        sizes = (
            sum(Port(node, name).size for name in node.names(Kind.OUTPUT, Kind.STATE)) for node, _ in self.branching
        )
        return min(sum(_COMPARISONS_IN_A_METHOD + 4 * size for size in sizes), _MOST_COMPARISONS)


def is_held(node: Node) -> bool:
    """Whether a node's outputs change only at its sample instants."""
    return node.block.sampled and node.block.holds_outputs


def records_inside_steps(node: Node) -> bool:
    """Whether a node's `record` needs more than the instants between steps."""
    return node.has("record") and not (node.block.sampled or _promise(node, "records_at_start", "record"))


def _promise(node: Node, name: str, method: str) -> Any:
    """What a block says of one of its methods, unless a subclass has since overridden it."""
    for kind in type(node.block).__mro__:
        if name in vars(kind):
            return getattr(node.block, name)
        if method in vars(kind):
            break
    return None


def _declared(node: Node, method: str) -> str:
    """What a block says of itself between its jumps."""
    return (method != "guard" and _promise(node, "between_jumps", method)) or ""


class SignalShapes:
    """Reads each method's operations, and follows them along the wires."""

    def __init__(self, sequence: Sequence[Node | Loop], flows: Mapping[Node, Flow], interfaces: Interfaces) -> None:
        self._flows, self._interfaces = flows, interfaces
        self._looped = {node for item in sequence if isinstance(item, Loop) for node in item.nodes}
        self._outputs: dict[Node, Shape] = {node: Shape.FREE for node in self._looped if not is_held(node)}
        for node in sequence:  # A node that comes several times is right at the last.
            if isinstance(node, Node) and node not in self._looped and not is_held(node):
                least = Shape.LINEAR if records_inside_steps(node) else Shape.CONSTANT
                self._outputs[node] = max(self._shape(node, "output"), least)

    def of(self, port: Port) -> Shape:
        """The shape of any field."""
        port = port.node.sources.get(port.name, port)
        state = port.node.fields[self._flows[port.node].copies.get(port.name, port.name)]
        if state.kind is Kind.STATE:
            return Shape.FREE if state.algebraic or state.mass else Shape.LINEAR
        computed = port.field.kind in (Kind.OUTPUT, Kind.WORKSPACE)
        return self._outputs.get(port.node, Shape.CONSTANT) if computed else Shape.CONSTANT

    def read_by(self, nodes: Iterable[Node], method: str) -> list[Port]:
        """The fields that some nodes' method reads, and that may change within a step."""
        ports = (
            Port(node, name)
            for node in nodes
            for name in node.names(Kind.INPUT, Kind.OUTPUT, Kind.STATE, Kind.WORKSPACE)
            if name in self._interfaces.mentioned(node, method)
        )
        return [port for port in ports if self.of(port)]

    def needs_of_signals(self, ports: Collection[Port]) -> Needs:
        """What it takes to resolve some fields."""
        methods = [(node, "output") for node in self.upstream(ports)]
        return Needs(max(map(self.of, ports), default=Shape.CONSTANT), self._to_watch(methods))

    def needs_of_methods(self, nodes: Collection[Node], method: str) -> Needs:
        """What it takes to resolve the results of some nodes' method."""
        ports = self.read_by(nodes, method)
        shape = max([*map(self.of, ports), *(self._shape(node, method) for node in nodes)], default=Shape.CONSTANT)
        methods = [*((node, "output") for node in self.upstream(ports)), *((node, method) for node in nodes)]
        return Needs(shape, self._to_watch(methods))

    def feeding(self, nodes: Iterable[Node], method: str) -> list[Node]:
        """The nodes whose outputs reach some nodes' method at once when all clocks strike."""
        names = ((node, name) for node in nodes for name in self._interfaces.mentioned(node, method))
        return self.upstream(itertools.starmap(Port, names), at_hit=True)

    def upstream(self, ports: Iterable[Port], *, at_hit: bool = False) -> list[Node]:
        """The nodes whose outputs reach some fields at once: between hits, only up to those that hold them."""
        pending = list(ports)
        found: dict[Node, None] = {}
        while pending:
            port = pending.pop()
            port = port.node.sources.get(port.name, port)
            node, flow = port.node, self._flows[port.node]
            if port.name in flow.depends and port.name not in flow.copies and node not in found:
                found[node] = None
                if at_hit or not is_held(node):
                    pending += [Port(node, name) for name in self._feedthrough(node)]
        return list(found)

    def jumps_at_hits(self, ports: Iterable[Port]) -> bool:
        """Whether any of these varies within a step and also takes a sampled signal straight through."""
        return any(node.block.sampled for node in self.upstream(port for port in ports if self.of(port)))

    def is_held_for(self, port: Port, timing: Timing, *, settable: bool) -> bool:
        """Whether an input only changes at a clock's instants. Parameters are `settable` if there are processes."""
        for node in self.upstream([port]):
            if node.governor and node.governor is not port.node.governor:
                return False
            if is_held(node) and (own := node.block.timing):
                if own.period % timing.period or (own.first_hit - timing.first_hit) % timing.period:
                    return False
            elif node.has("next_jump") or node.has("guard") or (settable and not self._feedthrough(node)):
                return False
        return not self.of(port)

    def _feedthrough(self, node: Node) -> list[str]:
        return list(dict.fromkeys(name for names in self._flows[node].depends.values() for name in names))

    def _among(self, node: Node, method: str, names: Iterable[str]) -> Shape:
        """The shape of some of a method's operands. What `output` itself writes adds nothing to it."""
        found = Shape.CONSTANT
        for name in names:
            if name == TIME:
                at_samples = method == "output" and node.block.jumps_only_at_samples
                found = max(found, Shape.CONSTANT if at_samples else Shape.LINEAR)
            elif name in node.fields and not (method == "output" and name in self._flows[node].depends):
                found = max(found, self.of(Port(node, name)))
        return found

    def _shape(self, node: Node, method: str) -> Shape:
        if not node.has(method) or (declared := _declared(node, method)) == "constant":
            return Shape.CONSTANT
        operations = operations_of(node, method, self._interfaces)
        shape = self._among(node, method, operations.operands)
        if declared == "linear":
            return shape
        if self._among(node, method, (*operations.curved, *operations.compared)):
            return Shape.FREE
        if any(all(self._among(node, method, factor) for factor in pair) for pair in operations.products):
            return max(shape, Shape.POLYNOMIAL)
        return shape

    def _to_watch(self, methods: Sequence[tuple[Node, str]]) -> tuple[tuple[Node, str], ...]:
        """Those that compare what varies. Sines count too if any method may shape another's output into pulses."""
        operations = {
            (node, method): operations_of(node, method, self._interfaces)
            for node, method in methods
            # An algebraic loop runs its blocks a varying number of times.
            if not (_declared(node, method) or (method == "output" and (is_held(node) or node in self._looped)))
        }
        shapes = any(
            self._among(*each, (*found.curved, *found.compared)) is Shape.FREE for each, found in operations.items()
        )
        return tuple(
            each
            for each, found in operations.items()
            if self._among(*each, (*found.compared, *(found.periodic if shapes else ())))
        )
