"""`Model`: a scenario made ready to run. It holds no state, so any number of runs and threads can share it."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from twinloop.block import TIMING
from twinloop.checking import check
from twinloop.errors import ModelError
from twinloop.fields import REQUIRED, SETTINGS, Kind
from twinloop.fingerprint import Watches
from twinloop.graph import Graph, Node, Port, whole_of
from twinloop.scenario import Scenario
from twinloop.solvers.engine.crossings import Guards
from twinloop.solvers.engine.log_rows import LogRows
from twinloop.solvers.engine.monitors import monitors_of
from twinloop.solvers.engine.presets import Presets
from twinloop.solvers.engine.resolution import AUDIENCES, GUARDS, HISTORIES, RATES, SCORES, Resolver
from twinloop.solvers.engine.scheduler import Scheduler
from twinloop.solvers.engine.scopes import Scopes
from twinloop.solvers.engine.solvers import Auto, Solver
from twinloop.solvers.engine.unknowns import Unknowns
from twinloop.solvers.runtime.buffer import Buffer
from twinloop.solvers.runtime.preview_words import fill_previews, preview_word_count
from twinloop.solvers.schedule.conditions import fill_scopes, scope_word_count
from twinloop.solvers.schedule.layout import Layout
from twinloop.solvers.schedule.plan import Mode, Plan
from twinloop.solvers.schedule.program import Program, Variant
from twinloop.solvers.schedule.signal_shapes import Shape
from twinloop.ticks import LAST_TICK, NANOSECONDS, exact_seconds, resolution_for, seconds, ticks_per_second

T = TypeVar("T")

VARIABLE = (Kind.PARAM, Kind.STATE, Kind.MEMORY, Kind.INPUT)
_DEFAULT_SOLVER = Auto()
_MOST_MODELS = 16
_WATCHES = 64


def model_of(
    scenario: Scenario,
    solver: Solver | None = None,
    *,
    inputs: Collection[str] = (),
    compiled: bool = True,
    paced: bool = False,
    lanes: int = 1,
    varied: Collection[str] = (),
    until: Any = None,
) -> "Model":
    """The model of a scenario, built once and kept until the scenario or its blocks' code changes.

    A very long or short `until` changes the length of its ticks.
    With several `lanes`, each run holds that many ensemble members, which may differ in the paths in `varied`.
    """
    solver = solver or _DEFAULT_SOLVER
    if not (isinstance(solver, Solver) and hasattr(solver, "integrator")):
        raise ModelError(
            f"{solver!r:.60} is not a solver. Use Auto(), RK4(step=...), Dopri5() or Radau() from twinloop.solvers."
        )
    models = getattr(scenario, "compiled", {})
    resolution = resolution_for(until)
    key = (
        solver,
        resolution,
        tuple(inputs),
        compiled,
        paced,
        lanes,
        tuple(varied),
        bool(getattr(scenario, "processes", ())),
    )
    model: Model | None = models.get(key)
    if model is None or not model.watches.unchanged():
        if len(models) >= _MOST_MODELS:
            models.clear()
        mode = Mode(solver.integrator, compiled, paced, key[-1], solver.exact_step)
        model = models[key] = Model(check(scenario, inputs), solver, mode, lanes, varied, resolution)
    return model


def per_model(function: Callable[["Model"], T]) -> Callable[["Model"], T]:
    """Keep a function's result for as long as the model lives. The result must not refer to the model."""
    results: WeakKeyDictionary[Model, T] = WeakKeyDictionary()

    @functools.wraps(function)
    def kept(model: "Model") -> T:
        if (result := results.get(model)) is None:
            result = results[model] = function(model)
        return result

    return kept


class Model:
    """A graph with its layout, its routines, and the buffer that every run starts from."""

    def __init__(
        self,
        graph: Graph,
        solver: Solver,
        mode: Mode,
        lanes: int = 1,
        varied: Collection[str] = (),
        resolution: int = NANOSECONDS,
    ) -> None:
        self.graph, self.solver, self.lanes = graph, solver, lanes
        self.plan = plan = Plan(graph, mode)
        self.event_names: dict[Node, Port] = {
            port.node: port for port in graph.ports(Kind.MEMORY) if port.field.labels and port.node.has("guard")
        }
        """The memory in which some blocks name their events."""
        ports = [whole_of(graph.find_part(path, VARIABLE, "vary")) for path in varied]
        if lanes > 1 and (obstacle := plan.obstacle_to_lanes(ports)):
            raise ModelError(f"The scenario cannot run in lanes: {obstacle}.")
        times = {
            f"{node.name}.{name}": time
            for node in plan.nodes
            if node.block.timing
            for name, time in node.block.timing._asdict().items()
        }
        self.tick_rate = ticks_per_second(
            times | ({"the step": solver.exact_step} if solver.exact_step else {}), resolution
        )
        timings = [(self._ticks(period), self._ticks(first)) for period, first in plan.clocks]
        if solver.exact_step and plan.follows_time and (step := (self._ticks(solver.exact_step), 0)) not in timings:
            timings.append(step)
        self.timings = timings
        """The period and first hit of each clock, in ticks."""
        self.layout = Layout(
            plan.nodes,
            plan.flows,
            plan.interfaces.block_signature,
            plan.loops,
            plan.averaged,
            plan.parts,
            self._sizes(),
            plan.varying(ports) if lanes > 1 else (),
        )
        self.program = Program(plan, self.layout)
        self.stale_words = {node: place.word for node, place in self.layout.stale.items()}
        self.template = Buffer(self.layout)
        self.embedded: list[Any] = []
        """The machines whose code and tables the template points to."""
        self._fill_blocks()
        self._fill_engine()
        self._fill_resolution()
        self.rings = [port for port in self.layout.places if port.field.kind is Kind.RING]
        self.start_times = [port for port in self.layout.places if port.field.counts_from_start]
        self.streams = [port for port in self.layout.places if port.field.kind is Kind.RANDOM]
        self.calls_python = mode.compiled and any(owned.call.interface.python for owned in self.program.calls)
        self.watches = Watches()
        for machine in self.embedded:
            self.watches.extend(machine.model.watches)
        for interface in plan.interfaces.made.values():
            self.watches.read(functools.partial(getattr, interface.view.owner, interface.method))
            for found in interface.fingerprints:
                self.watches.extend(found.watches)
        self.budget = 16
        """Steps that take a few hundredths of a second, as last measured."""
        self._native: dict[Variant, Mapping[str, Callable[..., Any]]] = {}

    def _ticks(self, time: Any) -> int:
        return min(int(time * self.tick_rate), LAST_TICK - 1)

    def ticks(self, time: Any, what: str) -> int:
        """The tick nearest to a time in seconds; errors call it `what`."""
        value = time if type(time) is float else seconds(time)
        if 0.0 <= (ticks := value * self.tick_rate) < 1e15:
            return round(ticks)
        if not 0 <= ticks < LAST_TICK:
            raise ModelError(
                f"{what} is {value:g} s, but must be within 0 to {LAST_TICK / self.tick_rate:.3g} s, "
                "which is as far as its ticks can count. Give a Simulation until=, or use rounder periods."
            )
        return round(exact_seconds(time) * self.tick_rate)

    def _sizes(self) -> dict[str, int]:
        plan = self.plan
        guards = sum(math.prod(node.width) for node in plan.having("guard"))
        named = sum(port.size for port in self.event_names.values())
        sizes = {
            "lanes": self.lanes,
            "clocks": len(self.timings),
            "sampled_clocks": len(plan.clocks),
            "channels": len(plan.clocks) + 1,
            "free_step": int(not plan.fixed_step),
            "follows_time": int(plan.follows_time),
            "guards_are_plain": int(not (plan.needs[GUARDS].irregular or plan.needs[GUARDS].branching)),
            "always_dense": int(plan.looks_inside or plan.finds_branches),
            "keeps_scores": int(bool(plan.scorers)),
            "keeps_histories": int(bool(plan.historians or plan.averaged)),
            "may_shorten": int(bool(plan.clocks) and not (plan.rates_follow_time and plan.needs[RATES].irregular)),
            "is_constrained": int(bool(plan.implicit_states)),
            "scores_vary": int(bool(plan.monitored[SCORES])),
            "histories_vary": int(bool(plan.monitored[HISTORIES])),
            "resolves_records": int(plan.resolves_records),
            "may_interpolate": 1,
            "log_may_refine": int(plan.log_may_refine),
            "monitors": sum(port.size for ports in plan.monitored.values() for port in ports) * plan.resolves_records,
            "comparisons": guards + _WATCHES * plan.watched + max(each.comparisons for each in plan.needs.values()),
            "preset_words": max((Port(node, name).size for node in plan.presets for name in node.sources), default=0),
            "state_rows": plan.integrator.state_rows,
            "guards": guards,
            "named_guards": named,
            "most_unknowns": sum(port.size for port in plan.implicit_states),
            "scopes": len(plan.scopes),
            "scope_words": scope_word_count(plan),
        }
        return sizes | {"preview_words": preview_word_count(plan, sizes)}

    def _fill_blocks(self) -> None:
        buffer = self.template
        for port, place in self.layout.places.items():
            kind = port.field.kind
            if kind is Kind.TABLE:
                buffer.attach(place.address.offset, np.asarray(getattr(port.node.block, port.name), port.field.dtype))
            elif kind is Kind.PARAM:
                value = getattr(port.node.block, port.name)
                fills = np.size(value) == math.prod(place.shape)
                buffer.array(port)[...] = np.reshape(value, place.shape) if fills else value
            elif port.field.tells_loop:
                buffer.array(port)[...] = port.node in self.plan.iterated
            elif port.field.link:
                buffer.array(port)[...], machine = port.field.link(port.node.block)
                self.embedded.append(machine)
            elif kind in VARIABLE and port.name not in port.node.sources:
                buffer.array(port)[...] = 0 if port.field.default is REQUIRED else port.field.default
        for place in self.layout.stale.values():
            place.view(buffer.bytes)[...] = 1
        for loop, own in self.layout.loops.items():
            own["typical"].view(buffer.bytes)[...] = [
                port.field.typical for port in loop.torn for _ in range(port.size)
            ]

    def _fill_engine(self) -> None:
        scheduler, integrator = Scheduler(self.template), self.plan.integrator(self.template)
        scheduler.tick_rate, scheduler.is_first_instant = self.tick_rate, 1
        scheduler.longest_step, scheduler.longest_stretch = getattr(self.solver, "max_step", math.inf), math.inf
        scheduler.periods[:] = [period for period, _ in self.timings]
        scheduler.next_hit[:] = [first for _, first in self.timings]
        scheduler.next_log, scheduler.columns = LAST_TICK, np.array([-1])
        integrator.configure(self.solver)
        if self.lanes > 1 and self.layout.states:
            places = [self.layout.places[port] for port in self.layout.states]
            lanes = [
                np.repeat(range(each.lanes) if each.lanes > 1 else self.lanes, math.prod(each.shape)) for each in places
            ]
            integrator.lane_of[: integrator.states] = np.concatenate(lanes)
        for port in self.plan.implicit_states:
            first = self.layout.places[port].word - self.layout.engine["x"].word
            Unknowns(self.template).is_algebraic[first : first + port.size] = port.field.algebraic
        if self.plan.scopes:
            fill_scopes(Scopes(self.template), self.plan, self.layout, self.template.bytes)
        if Guards in self.plan.parts:
            guards = Guards(self.template)
            guards.chatter_step, guards.last_fired[:] = self.solver.chatter_step, -math.inf
            for node, port in self.event_names.items():
                guards.name_words[self.program.guard_owners.index(node) :][: port.size] = self.layout.places[port].words

    def _fill_resolution(self) -> None:
        plan, buffer = self.plan, self.template
        if plan.resolves:
            resolver = Resolver(buffer)
            resolver.irregular[:] = [plan.needs[audience].irregular for audience in range(AUDIENCES)]
            watched = {audience: ports for audience, ports in plan.monitored.items() if plan.resolves_records}
            tables = [monitors_of(self.layout.float_words(watched.get(each, ()))) for each in range(AUDIENCES)]
            resolver.first_monitor[1:] = np.cumsum([len(table) for table in tables])
            resolver.monitors[: resolver.first_monitor[-1]] = np.concatenate(tables)
        if plan.previewed:
            fill_previews(buffer, plan, self.layout)
        if LogRows in plan.parts:
            LogRows(buffer).lowest_states[:], LogRows(buffer).highest_states[:] = math.inf, -math.inf
        if plan.presets:
            Presets(buffer).missing_inputs[:] = math.nan
        for port, own in self.layout.averagers.items():
            own["squared"].view(buffer.bytes)[...] = port.field.averaged == "rms"

    @functools.cached_property
    def steps_in_a_run(self) -> float:
        """The fewest steps that a solver may choose. Of 500, no two stages are more than 1/1,000 of the run apart."""
        if self.plan.fixed_step or getattr(self.solver, "max_step", math.inf) < math.inf:
            return 0
        if self.plan.needs[RATES].shape is Shape.FREE:
            return 500
        if self.plan.clocks or not (self.plan.historians or self.plan.watched or self.plan.rates_follow_time):
            return 0
        return 200 if self.plan.needs[RATES].irregular or self.plan.historians else 100

    def event_text(self, node: Node, index: int) -> str:
        """The text of one of a block's named events."""
        labels = self.event_names[node].field.labels
        assert labels
        texts = labels(node.block)
        return texts[index] if index < len(texts) else str(index)

    @property
    def call_owners(self) -> list[str]:
        """The name of the block behind each call number, for errors."""
        return [node.name if node else "the engine" for _, node in self.program.calls]

    def native(self, variant: Variant) -> Mapping[str, Callable[..., Any]]:
        """A variant's entries as native functions, compiled now if need be."""
        if variant not in self._native:
            from twinloop.solvers.backends.llvm.link import LOCK, link

            with LOCK:
                self._native[variant] = link(self.program.linkage(variant), self.call_owners)
        return self._native[variant]

    @functools.cached_property
    def warning_flags(self) -> dict[str, Port]:
        """The memory behind each warning that a run can end with."""
        ports = [port for port in self.graph.ports(Kind.MEMORY) if port.field.warning]
        return {f"{port.node.name}: {port.field.warning}": port for port in ports}

    @functools.cached_property
    def settings(self) -> dict[str, Port]:
        """Every parameter, option and table by path."""
        return {
            str(port): port
            for port in self.graph.ports(*SETTINGS)
            if port.node.block.sampled or port.name not in TIMING
        }

    @functools.cached_property
    def results(self) -> dict[str, Port]:
        """Every output, state and memory by path."""
        ports = {str(port): port for port in self.graph.ports(Kind.OUTPUT, Kind.STATE, Kind.MEMORY)}
        aliases = {alias: ports[paths[0]] for alias, paths in self.graph.aliases.items() if paths[0] in ports}
        return _Results(ports | aliases, self.graph)


class _Results(dict[str, Port]):
    """It also gives their elements, without listing them."""

    def __init__(self, ports: Mapping[str, Port], graph: Graph) -> None:
        super().__init__(ports)
        self._graph = graph

    def __missing__(self, path: str) -> Port:
        return self._graph.find_part(path, (Kind.OUTPUT, Kind.STATE, Kind.MEMORY), "read")
