"""The order in which outputs are computed, and where algebraic loops are cut."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from twinloop.errors import ModelError, listing
from twinloop.fields import Kind
from twinloop.graph import Node, Port
from twinloop.solvers.ir.graphs import components
from twinloop.solvers.schedule.feedthrough import Flow

MOST_UNKNOWNS = 2000


class Loop(NamedTuple):
    """An algebraic loop: `nodes` run in order on guesses for the `torn` outputs, until those come out as guessed."""

    ports: tuple[Port, ...]
    torn: tuple[Port, ...]
    nodes: tuple[Node, ...]

    def __str__(self) -> str:
        return " → ".join(str(port) for port in (*self.ports, self.ports[0]) if not port.node.hidden)


def wiring_order(nodes: Iterable[Node]) -> list[Node]:
    """Nodes along their wires, so that a chain of blocks lies in order in memory."""
    groups = components(nodes, lambda node: [source.node for source in node.sources.values()])
    return [node for group in groups for node in group]


class Ordering:
    """`sequence` has each node once, or more often where its outputs must be computed at different points."""

    def __init__(
        self, nodes: Sequence[Node], flows: Mapping[Node, Flow], block_signature: Callable[[Node], int]
    ) -> None:
        self._flows = flows
        level: dict[Node, int] = {}
        ranked: list[tuple[int, int, list[Node | Loop]]] = []
        for group in components(nodes, self._feeders):
            depth = 1 + max((level.get(feeder, 0) for node in group for feeder in self._feeders(node)), default=0)
            level |= dict.fromkeys(group, depth)
            if len(group) == 1 and group[0] not in self._feeders(group[0]):
                ranked.append((depth, block_signature(group[0]), [group[0]]))
            else:
                ranked.append((depth, -1, self._untangle(group)))
        # Within a level, nodes of one block_signature go together, to share a loop.
        self.sequence = [item for _, _, items in sorted(ranked, key=lambda entry: entry[:2]) for item in items]
        self.loops = [item for item in self.sequence if isinstance(item, Loop)]

    def _sources(self, port: Port) -> list[Port]:
        """The outputs that must be computed before this one."""
        sources = port.node.sources
        found = [sources[name] for name in self._flows[port.node].depends[port.name] if name in sources]
        return [x for x in found if x.name not in self._flows[x.node].copies and x.field.kind is not Kind.STATE]

    def _written(self, node: Node) -> list[Port]:
        return [Port(node, name) for name in self._flows[node].depends]

    def _feeders(self, node: Node) -> list[Node]:
        return [source.node for port in self._written(node) for source in self._sources(port)]

    def _untangle(self, group: list[Node]) -> list[Node | Loop]:
        """Order the ports of blocks that feed each other."""
        ports = dict.fromkeys(port for node in group for port in self._written(node))

        def inside(port: Port) -> list[Port]:
            return [source for source in self._sources(port) if source in ports]

        items: list[Node | Loop] = []
        final: set[Port] = set()
        for component in components(ports, inside):
            port = component[0]
            if len(component) > 1 or port in inside(port):
                items.append(self._tear(component))
                final.update(component)
            elif port not in final:
                items.append(port.node)
                final.update([each for each in self._written(port.node) if final.issuperset(inside(each))])
        return items

    def _tear(self, ports: list[Port]) -> Loop:
        uncut, torn = set(ports), []

        def inside(port: Port) -> list[Port]:
            return [source for source in self._sources(port) if source in uncut]

        while cycles := [each for each in components(ports, inside) if len(each) > 1 or each[0] in inside(each[0])]:
            for cycle in cycles:
                smooth = [port for port in cycle if port.field.dtype == float and port.field.kind is Kind.OUTPUT]
                if not smooth:
                    raise ModelError(
                        f"The algebraic loop {Loop(tuple(cycle), (), ())} has only logical or integer signals. "
                        "Put a Delay in it."
                    )
                torn.append(
                    min(smooth, key=lambda port: (not port.field.guess, port.size, -len(inside(port)), str(port)))
                )
                uncut.remove(torn[-1])
        order = tuple(component[0] for component in components(ports, inside))
        if sum(port.size for port in torn) > MOST_UNKNOWNS:
            raise ModelError(
                f"The algebraic loop through {listing(map(str, torn))} has over {MOST_UNKNOWNS} unknowns. "
                "Put a Delay or a Lag in it."
            )
        nodes = [port.node for port in order]
        return Loop(
            order,
            tuple(torn),
            tuple(node for node, after in zip(nodes, [*nodes[1:], None], strict=True) if node is not after),
        )
