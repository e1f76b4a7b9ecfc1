"""What a checked graph needs from the engine: clocks, the order of outputs, and what differs between lanes."""

import functools
from collections.abc import Collection, Iterable
from fractions import Fraction
from itertools import chain
from typing import NamedTuple

from twinloop.block import Timing
from twinloop.errors import ModelError, listing
from twinloop.fields import Kind
from twinloop.governors import ENABLES, governors_of, is_triggered, role_of, sets_outputs
from twinloop.graph import Graph, Node, Port
from twinloop.solvers.engine.branches import Branches
from twinloop.solvers.engine.consistency import Consistency
from twinloop.solvers.engine.crossings import Guards, Watches
from twinloop.solvers.engine.index_reduction import IndexReduction
from twinloop.solvers.engine.inside import Inside
from twinloop.solvers.engine.integrator import Integrator
from twinloop.solvers.engine.log_rows import LogRows
from twinloop.solvers.engine.part import Part
from twinloop.solvers.engine.presets import Presets
from twinloop.solvers.engine.previews import Previews
from twinloop.solvers.engine.radau import RadauIIA
from twinloop.solvers.engine.relaxation import Relaxation
from twinloop.solvers.engine.resolution import AUDIENCES, GUARDS, HISTORIES, LOG, RATES, SCORES, WATCHES, Resolver
from twinloop.solvers.engine.roots import Roots
from twinloop.solvers.engine.scheduler import Scheduler
from twinloop.solvers.engine.scopes import Scopes
from twinloop.solvers.engine.unknowns import IndexAnalysis
from twinloop.solvers.ir.graphs import reachable
from twinloop.solvers.schedule.block_interfaces import Interfaces
from twinloop.solvers.schedule.feedthrough import TIME, flow_of, operations_of
from twinloop.solvers.schedule.ordering import MOST_UNKNOWNS, Ordering, wiring_order
from twinloop.solvers.schedule.signal_shapes import Needs, Shape, SignalShapes, is_held, records_inside_steps


class Mode(NamedTuple):
    """The choices that change the code, besides the graph itself."""

    integrator: type[Integrator]
    compiled: bool = True
    paced: bool = False
    watched: bool = False
    step: Fraction | None = None


class Plan:
    """Facts about a graph that the layout and the program share."""

    def __init__(self, graph: Graph, mode: Mode) -> None:
        self.integrator, self.compiled, self.paced, self.watched, step = mode
        self.fixed_step = mode.integrator.fixed_step
        self.interfaces = Interfaces(compiled=mode.compiled)
        self.nodes = wiring_order(graph.nodes.values())
        self.flows = {node: flow_of(node, self.interfaces) for node in self.nodes}
        ordering = Ordering(self.nodes, self.flows, self.interfaces.block_signature)
        self.sequence, self.loops = ordering.sequence, ordering.loops
        governors = dict.fromkeys(node.governor for node in self.nodes if node.governor)
        self.scopes = {node: k for k, node in enumerate(sorted(governors, key=lambda x: len([*governors_of(x)])))}
        """The number of each governor's scope, the outer ones first."""
        timings = dict.fromkeys(x.block.timing for x in self.nodes if x.block.timing and not is_triggered(x))
        self.clocks: dict[Timing, int] = {timing: index for index, timing in enumerate(timings)}
        self.steps_between_hits = step is not None and Timing(step, Fraction(0)) not in timings
        self._by_signature = sorted(self.nodes, key=self.interfaces.block_signature)
        self._readers: dict[Node, list[Port]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for name, source in node.sources.items():
                self._readers[source.node].append(Port(node, name))
        self.has_states = any(node.names(Kind.STATE) for node in self.nodes)
        self.implicit_states = _implicit_states(self.nodes)
        """The algebraic unknowns, and the states with a mass matrix."""
        self.shapes = shapes = SignalShapes(self.sequence, self.flows, self.interfaces)
        self.averaged = [port for node in self.nodes for port in self._unheld_inputs(node)]
        """The inputs of sampled plants that change within their periods."""
        recorders = list(filter(records_inside_steps, self.having("record")))
        self.latches = [node for node in self.having("record") if not (node.block.sampled or node in recorders)]
        """The nodes that record as each step begins."""
        self.scorers = [node for node in recorders if self._is_passive(node)]
        self.historians = [node for node in recorders if node not in self.scorers]
        self.previewed = [node for node in recorders if self._is_previewed(node)]
        """The recorders whose outputs would lag inside a step."""
        self.monitored = {
            HISTORIES: [*shapes.read_by(self.historians, "record"), *filter(shapes.of, self.averaged)],
            SCORES: shapes.read_by(dict.fromkeys([*self.scorers, *self.previewed]), "record"),
        }
        self.guarded = [node for node in self.having("guard") if not node.block.sampled and self._may_cross(node)]
        self.held_within_steps = holds = [
            node
            for node in filter(_is_ever_held, self.nodes)
            if node.names(Kind.STATE) or any(shapes.of(Port(node, name)) for name in node.names(Kind.OUTPUT))
        ]
        """The nodes that change within a step, and whose last outputs are kept when they are disabled."""
        self.looks_inside = bool(self.implicit_states or recorders or self.guarded or self.averaged or holds)
        self.follows_time = self.has_states or self.looks_inside or bool(self.scopes or self.latches) or not self.clocks
        """Whether anything happens between hits."""
        self.needed_by_rates = self._needed_by_rates()
        self.needs = self._needs()
        self.finds_branches = bool(self.needs[RATES].branching)
        self.resolves_records = any(self.needs[each].irregular for each in self.monitored)
        self.presets = [node for node in self.nodes if _needs_preset(node)]

    def _unheld_inputs(self, node: Node) -> list[Port]:
        ports = [Port(node, name) for name in node.sources if node.fields[name].averaged]
        timing = None if is_triggered(node) else node.block.timing
        return [port for port in ports if timing and not self.shapes.is_held_for(port, timing, settable=self.watched)]

    def _may_cross(self, node: Node) -> bool:
        """Whether a guard can fall within a step. A governor's cannot if its input only jumps."""
        return node not in self.scopes or bool(self.shapes.of(Port(node, "u")))

    def _is_passive(self, recorder: Node) -> bool:
        """Whether its record can change nothing but the log."""
        others = self._downstream([recorder], feedthrough=False) - {recorder}
        acts = any(node.names(Kind.STATE, Kind.MEMORY) or node.block.python for node in others)
        return not (_steers(recorder) or acts)

    def _is_previewed(self, recorder: Node) -> bool:
        """Whether it is a score whose record can be undone. Other recorders follow their inputs inside a step."""
        if _steers(recorder) or recorder.block.python or recorder.has("open") or recorder.names(Kind.RING):
            return False
        return not any(self.flows[recorder].depends.values()) or recorder in self.scorers

    def _needs(self) -> dict[int, Needs]:
        """What each audience's signals need. A fixed step is the resolution that its user asked for, events aside."""
        shapes, nothing = self.shapes, Needs(Shape.CONSTANT, ())
        outputs = [Port(node, name) for node in self.nodes for name in node.names(Kind.OUTPUT, Kind.STATE)]
        needs = dict.fromkeys(range(AUDIENCES), nothing)
        needs[GUARDS] = shapes.needs_of_methods(self.guarded, "guard")
        needs[WATCHES] = shapes.needs_of_signals(outputs) if self.watched else nothing
        if not self.fixed_step:
            needs[RATES] = shapes.needs_of_methods(self.having("derivative"), "derivative")
            needs[LOG] = shapes.needs_of_signals(outputs)
            needs |= {audience: shapes.needs_of_signals(ports) for audience, ports in self.monitored.items()}
        return needs

    @functools.cached_property
    def log_may_refine(self) -> bool:
        """Whether a signal can do anything between sample instants that rows at those instants would not show."""
        outputs = [Port(node, name) for node in self.nodes for name in node.names(Kind.OUTPUT)]
        free = [node for node in self.nodes if self.is_continuous(node) and not node.block.jumps_only_at_samples]
        jumps = self.watched or self.guarded or any(node.has("next_jump") for node in free)
        moves = self.needs[LOG].shape or self.steps_between_hits or self.shapes.jumps_at_hits(outputs)
        return bool(jumps or moves)

    @property
    def rates_follow_time(self) -> bool:
        """Whether a derivative reads the time, itself or through other blocks."""
        own = any(
            TIME in operations_of(node, "derivative", self.interfaces).operands for node in self.having("derivative")
        )
        return own or any(self.flows[node].uses_time for node in self.needed_by_rates)

    @property
    def resolves(self) -> bool:
        """Whether anything asks for stretches."""
        return bool(self.guarded or self.watched or any(each.shape for each in self.needs.values()))

    @functools.cached_property
    def parts(self) -> list[type[Part]]:
        """The parts of the engine that the graph needs."""
        optional = [
            self.integrator.fallback,
            self.having("guard") and Guards,
            self.watched and Watches,
            self.resolves and Resolver,
            self.finds_branches and Branches,
            self.needs[LOG].shape and LogRows,
            self.previewed and Previews,
            self.presets and Presets,
            *((self.consistency, Roots, IndexReduction, IndexAnalysis) if self.implicit_states else ()),
            self.scopes and Scopes,
        ]
        return [Scheduler, Inside, self.integrator, *(part for part in optional if isinstance(part, type))]

    @functools.cached_property
    def sampled_loops(self) -> set[Node]:
        """The nodes that wires join to a sampled block, in either direction."""
        return reachable(
            (node for node in self.nodes if node.block.sampled),
            lambda node: [port.node for port in (*self._readers[node], *node.sources.values())],
        )

    @property
    def consistency(self) -> type[Consistency]:
        """The part that solves for algebraic unknowns."""
        return Relaxation if self.integrator.fallback is RadauIIA else Consistency

    @functools.cached_property
    def iterated(self) -> set[Node]:
        """The nodes that a solver of algebraic equations runs on its guesses."""
        shown = [
            port.node
            for port in self.implicit_states
            if port.node.has("output") and port.name in self.interfaces.mentioned(port.node, "output")
        ]
        states = set(self.implicit_states)
        shown += [node for node in self.nodes if not states.isdisjoint(node.sources.values())]
        return self._downstream(shown, feedthrough=True).union(*(loop.nodes for loop in self.loops))

    def having(self, method: str) -> list[Node]:
        """The nodes that define a method, with each block signature together."""
        return [node for node in self._by_signature if node.has(method)]

    is_held = staticmethod(is_held)

    def is_continuous(self, node: Node) -> bool:
        """Whether a node does anything between its hits."""
        return not self.is_held(node) or bool(node.names(Kind.STATE))

    def _downstream(self, start: Iterable[Node], *, feedthrough: bool) -> set[Node]:
        def passes(reader: Port) -> bool:
            depends = self.flows[reader.node].depends.values()
            return not self.is_held(reader.node) and any(reader.name in each for each in depends)

        return reachable(start, lambda node: [x.node for x in self._readers[node] if not feedthrough or passes(x)])

    def _needed_by_rates(self) -> set[Node]:
        """The nodes whose outputs change within a step and reach a derivative."""
        held = set(filter(self.is_held, self.nodes))
        timed = [node for node in self.nodes if node not in held and (node.block.sampled or self.flows[node].uses_time)]
        # A wire may leave from the state of a block that holds its outputs.
        stateful = [node for node in self.nodes if node.names(Kind.STATE)]
        changing = self._downstream([*timed, *stateful], feedthrough=True) - held

        def computing(node: Node, names: Iterable[str]) -> list[Node]:
            ports = [node.sources.get(name) or Port(node, name) for name in names]
            flows = [(port, self.flows[port.node]) for port in ports if port.node in changing]
            return [port.node for port, flow in flows if port.name in flow.depends.keys() - flow.copies]

        read = [computing(node, self.interfaces.mentioned(node, "derivative")) for node in self.having("derivative")]
        return reachable(chain(*read), lambda x: computing(x, chain(*self.flows[x].depends.values())))

    def varying(self, varied: Collection[Port]) -> set[Port]:
        """The fields that need a copy in each lane, if members differ in `varied` and in their random streams."""
        origins = [port.node for port in varied] + [node for node in self.nodes if node.names(Kind.RANDOM)]
        kinds = (Kind.OUTPUT, Kind.STATE, Kind.MEMORY, Kind.DERIVED, Kind.WORKSPACE, Kind.RANDOM)
        return {
            *varied,
            *(Port(node, name) for node in self._downstream(origins, feedthrough=False) for name in node.names(*kinds)),
        }

    def obstacle_to_lanes(self, varied: Collection[Port]) -> str:
        """Why members that differ in `varied` cannot share their steps, or "" if they can."""
        if self.loops or self.implicit_states or self.watched or self.paced or not self.compiled:
            return "it has algebraic equations, a process or a clock, or is not compiled"
        if (self.has_states and not self.fixed_step) or self.resolves_records:
            return "each member chooses its own steps"
        if self.scopes:
            return "it has a conditional scenario"
        varying, origins = self.varying(varied), {port.node for port in varied}
        for node in self.nodes:
            if node.block.python or node.has("open") or node.has("guard") or node.has("crowded"):
                return f"{node.name} has a guard, a ring or ordinary Python"
            for method in ("next_jump", "max_step", "advised_step") if self.follows_time else ():
                for name in self.interfaces.mentioned(node, method) & node.fields.keys() if node.has(method) else ():
                    follows_parameters = (
                        node.fields[name].kind is Kind.DERIVED and node not in origins and not node.names(Kind.RANDOM)
                    )
                    if node.sources.get(name, Port(node, name)) in varying and not follows_parameters:
                        return f"the steps that {node.name} asks for differ between members"
        return ""


def _steers(node: Node) -> bool:
    return any(map(node.has, ("next_jump", "max_step", "advised_step", "guard", "derivative", "crowded")))


def _implicit_states(nodes: Iterable[Node]) -> list[Port]:
    states = (Port(node, name) for node in nodes for name in node.names(Kind.STATE))
    found = [port for port in states if port.size and (port.field.algebraic or port.field.mass)]
    if sum(port.size for port in found) > MOST_UNKNOWNS:
        raise ModelError(
            f"{listing(map(str, found))} come to over {MOST_UNKNOWNS:,} algebraic unknowns and states with a mass "
            "matrix. Solve some of them in derivative()."
        )
    return found


def _is_ever_held(node: Node) -> bool:
    """Whether a scenario that is disabled keeps its outputs from the end of the last step."""
    return any(role_of(each) == ENABLES and not sets_outputs(each) for each in governors_of(node))


def _needs_preset(node: Node) -> bool:
    """Whether its first sample instant is later, and its `output` can be called before it with no effect."""
    late = node.block.timing and node.block.timing.first_hit and is_held(node) and node.has("output")
    return bool(late and not (node.block.python or node.has("open") or node.names(Kind.RANDOM) or node.governor))
