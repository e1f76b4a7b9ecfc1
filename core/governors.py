"""Conditional scenarios: which blocks an `Enable`, a `Reset` or a `Trigger` governs, and with which values."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from twinloop.block import Block, quantity
from twinloop.elements import Pick
from twinloop.errors import ModelError
from twinloop.fields import EventName, Input, Kind, Memory
from twinloop.graph import Graph, Node, Port

ENABLES, RESETS, TRIGGERS = range(3)
UNDECIDED, LOW, HIGH = range(3)


class Governor(Block):
    """Base of the blocks that decide when all the others of their scenario run. The engine reads its memory."""

    role: ClassVar[int]
    """Where a scenario has several, the lower governs the higher."""
    u: float = Input(doc="true while it is above 0")
    level: int = Memory(UNDECIDED, doc="0 until it has seen its input; then 1 for false and 2 for true")
    pulse: int = Memory(0, doc="1 from an edge until the engine has acted on it")
    event: float = EventName(lambda block: block._event_names())

    def _event_names(self) -> tuple[str, ...]:
        raise NotImplementedError


def assign_governors(nodes: Mapping[str, Node]) -> None:
    """Give each node its nearest governor, and each input that hands a state over that state's unit."""
    own: dict[str, list[Node]] = {}
    for node in sorted((each for each in nodes.values() if isinstance(each.block, Governor)), key=role_of):
        own.setdefault(_scenario_of(node.name), []).append(node)
    for node in nodes.values() if own else ():
        path, scenario = node.name, _scenario_of(node.name)
        found = own.get(scenario, [])
        found = found[: found.index(node)] if node in found else found
        while not found and "." in path:
            path = _scenario_of(path)
            found = own.get(_scenario_of(path), [])
        # An index is part of its wire, so it passes on an idle value like any other.
        node.governor = found[-1] if found and not isinstance(node.block, Pick) else None
    for node in nodes.values() if own else ():
        _check_member(node)
    for governor in (node for found in own.values() for node in found):
        _check_governor(governor, nodes.values())


def role_of(governor: Node) -> int:
    """ENABLES, RESETS or TRIGGERS."""
    assert isinstance(governor.block, Governor)
    return governor.block.role


def governors_of(node: Node) -> Iterator[Node]:
    """All that govern a node, from the nearest outwards."""
    while node.governor:
        yield (node := node.governor)


def is_triggered(node: Node) -> bool:
    """Whether it runs at a trigger's edges, whatever its period."""
    return node.governor is not None and role_of(node.governor) == TRIGGERS


def sets_outputs(governor: Node) -> bool:
    """Whether the outputs that it governs go to their idle values while it is off."""
    return getattr(governor.block, "outputs", "") == "reset"


def idle_values(governor: Node, nodes: Collection[Node]) -> dict[Port, Any]:
    """The outputs whose idle value is not 0."""
    found = {}
    for path, value in (getattr(governor.block, "idle", None) or {}).items():
        port = _member_field(governor, nodes, path, Kind.OUTPUT, "give an idle value to")
        found[port], unit = quantity(port.field, value, f"the idle value of {port}", port.unit)
        if (unit and not port.unit) or np.shape(found[port]) not in ((), port.shape):
            raise ModelError(f"The idle value of {port} is {value!r:.60}, which does not fit its unit or its shape.")
        port.field.check_bounds(found[port], f"The idle value of {port}", port.unit)
    return found


def handed_over(governor: Node, nodes: Collection[Node]) -> dict[Port, Port]:
    """The governor's input from which each of some states starts."""
    return {
        _member_field(governor, nodes, path, Kind.STATE, "hand over"): Port(governor, path.replace(".", "_"))
        for path in getattr(governor.block, "handover", ())
    }


def _scenario_of(path: str) -> str:
    return path.rpartition(".")[0]


def _member_field(governor: Node, nodes: Collection[Node], path: str, kind: Kind, purpose: str) -> Port:
    members = {node.name: node for node in nodes if governor in governors_of(node)}
    prefix = governor.name.removesuffix(governor.name.rpartition(".")[2])
    return Graph(members, {}).find(f"{prefix}{path}", (kind,), f"have {governor.name} {purpose}")


def _check_member(node: Node) -> None:
    if not (governor := node.governor):
        return
    refusal = f"{node.name} ({type(node.block).__name__}) cannot be governed by {governor.name}"
    if node.block.hardware or node.has("open"):
        raise ModelError(f"{refusal}: a device or another program cannot be paused. Move it out of that scenario.")
    if isinstance(node.block, Governor) and role_of(governor) == TRIGGERS:
        raise ModelError(f"{refusal}: a triggered scenario runs only at instants. Put it around the Trigger instead.")
    if isinstance(node.block, Governor) and _scenario_of(node.name) == _scenario_of(governor.name):
        if role_of(node) == role_of(governor):
            raise ModelError(f"{governor.name} and {node.name} do one job in one scenario. Join their inputs by Logic.")
        return
    is_implicit = any(field.algebraic or field.mass for field in node.fields.values())
    if is_implicit and (enables := [each for each in governors_of(node) if role_of(each) == ENABLES]):
        raise ModelError(
            f"{node.name} cannot be governed by {enables[0].name}: its algebraic unknowns or its mass matrix need "
            "their equations at all times. Move it out of that scenario, and switch its inputs."
        )
    follows_time = node.names(Kind.STATE) or (node.has("record") and not node.block.sampled)
    if is_triggered(node) and (follows_time or (node.names(Kind.RING) and node.has("next_jump"))):
        raise ModelError(f"{refusal}: it changes between the triggers. Use a discrete block, or an Enable.")
    if is_triggered(node) and getattr(node.block, "draws_by_time", False):
        raise ModelError(
            f"{refusal}: it draws once a period, so triggers would share draws. "
            "Move it out of that scenario, with a period shorter than the time between triggers."
        )


def _check_governor(governor: Node, nodes: Collection[Node]) -> None:
    if not any(node.governor is governor for node in nodes):
        raise ModelError(f"{governor.name} has no blocks to govern. Add it to the scenario that holds them.")
    source = governor.sources.get("u")
    while source and isinstance(source.node.block, Pick):
        source = source.node.sources["u"]
    is_inside = source and source.field.kind is Kind.OUTPUT and governor in governors_of(source.node)
    if is_inside and role_of(governor) != RESETS:
        raise ModelError(
            f"{governor.name} is driven by {source}, which runs only when {governor.name} lets it. "
            "Nest the governed blocks in a scenario of their own, and drive it from outside."
        )
    idle_values(governor, nodes)
    for state, port in handed_over(governor, nodes).items():
        if state.size != port.size:
            raise ModelError(f"{port} has {port.size} elements, but the state {state} has {state.size}.")
        governor.units[port.name] = state.unit
