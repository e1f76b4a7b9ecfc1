"""Writes the routines of one graph: which methods each of the engine's hooks calls, on which addresses."""

import enum
import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from twinloop.fields import Kind
from twinloop.graph import Port
from twinloop.solvers.engine import resolution
from twinloop.solvers.engine.averaging import Averager
from twinloop.solvers.engine.branches import Branches
from twinloop.solvers.engine.control import Control
from twinloop.solvers.engine.crossings import Guards, Watches
from twinloop.solvers.engine.inside import Inside
from twinloop.solvers.engine.log_rows import LogRows
from twinloop.solvers.engine.part import Part, fields_of
from twinloop.solvers.engine.presets import Preset
from twinloop.solvers.engine.previews import Previews
from twinloop.solvers.engine.resolution import Resolver
from twinloop.solvers.engine.scheduler import Scheduler
from twinloop.solvers.ir.interface import Interface, Signature, View
from twinloop.solvers.ir.steps import Address, Call, Linkage, Places, Result, Routine, Step
from twinloop.solvers.schedule.calls import element_of
from twinloop.solvers.schedule.constraints import OUT_OF_LINE, Constraints
from twinloop.solvers.schedule.layout import WORD, Layout, Place
from twinloop.solvers.schedule.plan import Plan

_OUT_OF_LINE = {
    *OUT_OF_LINE,
    "traverse",
    "observe",
    "outputs_again",
    "fit_step",
    "locate",
    "watch_until",
    "fall_back",
    "examine",
    "derivatives",
    "run",
    "resolve",
    "path_at",
    "retake",
    "refine_log",
    "preview",
    "enter_preview",
    "trace_preview",
}
_TRACES = {
    "trace_rates": [resolution.RATES],
    "trace_guards": [resolution.GUARDS],
    "trace_histories": [resolution.HISTORIES],
    "trace_scores": [resolution.SCORES],
    "trace_outputs": [resolution.LOG, resolution.WATCHES],
}


class Variant(enum.Enum):
    """The sets of entries that a model can link, each when first needed."""

    RUNNING = "the main loop"
    WITH_FALLBACK = "the main loop, with the integrator's fallback"
    UNATTENDED = "the main loop, for callers that have no Python"
    MEMBERS = "the main loop, for members whose log has fixed times"
    UNLOGGED_MEMBERS = "likewise with no log, so that nothing indexes the buffer freely and it can live in registers"
    PROBING = "outputs and rates at given states"

    __hash__ = object.__hash__  # An enum's own is slow, and every run looks one up.


class Pacer:
    """Stands for the run's clock, which is called like a Python block."""

    fields: Mapping[str, Any] = {}

    def wait(self, t: float) -> None:
        """Replaced by the clock's own."""


def _with_constants(step: Step, constants: Mapping[str, int]) -> Step:
    """A call of the engine with other values for some of its constants."""
    if not isinstance(step, Call) or not issubclass(step.interface.view.owner, Part):
        return step
    slots = zip(step.interface.view.slots, step.places, strict=True)
    return step._replace(places=tuple(Address(constants[s.name]) if s.name in constants else own for s, own in slots))


class Program(Constraints):
    """The routines of a plan."""

    def __init__(self, plan: Plan, layout: Layout) -> None:
        super().__init__(plan, layout)
        self.guard_owners = [node for node in plan.having("guard") for _ in range(math.prod(node.width))]
        self.openings = [
            (node, self._calls(node, "open"), self._calls(node, "close"))
            for node in plan.nodes
            if node.has("open") or node.has("close")
        ]
        self._hooks = self._graph_hooks()
        for hooks in (self._engine_hooks(), self._guard_hooks(), self._resolving_hooks(), *self._plant_hooks()):
            self._hooks |= {name: [*self._hooks.get(name, ()), *steps] for name, steps in hooks.items()}
        if plan.scopes:
            self._hooks = self._conditional(self._hooks)
        if plan.implicit_states:
            self._hooks |= self._constraint_hooks(self._hooks, self._absorb)
        self.stage_stride = WORD * layout.sizes["padded_states"] if plan.integrator.state_rows > 1 else 0
        self.starts = bool(self._hooks["start"])
        self.crowders = [
            (call.number, node) for call, node in self.calls if node and call.interface.method == "crowded"
        ]

    def linkage(self, variant: Variant) -> Linkage:
        """The routines of one variant."""
        hooks, fallback = dict(self._hooks), self.plan.integrator.fallback
        if variant is Variant.PROBING:
            hooks["probe_rows"] = [self._part(fallback, "rates_of_rows")] if fallback else []
            return self._linkage(hooks, ("derivatives", "outputs_again", *["probe_rows"] * bool(fallback)))
        if variant in (Variant.MEMBERS, Variant.UNLOGGED_MEMBERS):
            constants = {"log_may_refine": 0, "may_interpolate": int(variant is Variant.MEMBERS)}
            hooks = {name: [_with_constants(step, constants) for step in steps] for name, steps in hooks.items()}
        if variant is Variant.WITH_FALLBACK and fallback:
            hooks["fall_back"] = [self._part(fallback, "step")]
        return self._linkage(hooks, ("run_unattended" if variant is Variant.UNATTENDED else "run", "prepare", "start"))

    def _linkage(self, hooks: Mapping[str, list[Step]], entries: tuple[str, ...]) -> Linkage:
        routines: dict[str, Routine] = {}
        pending, signatures = list(entries), fields_of(Signature, *self.plan.parts)
        while pending:
            if (name := pending.pop()) not in routines:
                signature = signatures[name]
                steps = tuple(hooks.get(name, ()))
                absorb = self._absorb if name == "rates" and not self.plan.implicit_states else None
                routines[name] = Routine(
                    signature, steps, name not in _OUT_OF_LINE and (name != "rates" or self._is_small(steps)), absorb
                )
                pending += [hook for step in steps if isinstance(step, Call) for hook in step.interface.view.hooks]
                pending += ["compared"] * any(isinstance(step, Call) and step.traced for step in steps)
        engine, sizes = self.layout.engine, self.layout.sizes
        offsets = (engine[name].address.offset for name in ("rate", "not_finite", "budget", "failure", "callback"))
        return Linkage(routines, entries, Places(self.layout.size, sizes["lanes"], self.stage_stride, *offsets))

    @staticmethod
    def _is_small(steps: Collection[Step]) -> bool:
        """Whether a copy of the steps in each of a solver's stages is worth its compile time."""
        calls = [step for step in steps if isinstance(step, Call)]
        code = {function for call in calls for function in call.interface.fingerprints[0].functions}
        return (
            len(calls) == len(steps)
            and sum(len(function.__code__.co_code) for function in code) < 1500
            and all(call.interface.size < 3000 for call in calls)
            and (len(calls) <= 12 or len(code) <= 2)
        )

    def _graph_hooks(self) -> dict[str, list[Step]]:
        plan = self.plan
        sampled = [node for node in plan.nodes if node.block.sampled]
        flowing = (
            [node for node in plan.nodes if plan.is_continuous(node)]
            if plan.follows_time or plan.log_may_refine
            else []
        )
        deferred = {port.node for port in plan.averaged if not port.node.has("intake")}
        outputs = [*self._outputs(plan.nodes, at_hit=True), *self._checks()]
        derivatives = [*self._outputs(plan.needed_by_rates, at_hit=False), *self._derivatives()]
        pace = Interface(View(Pacer, ()), "wait", Signature((float,)), python=True)
        return {
            "prepare": [
                call._replace(gate=self.layout.stale[node].address)
                for node in plan.having("prepare")
                for call in self._calls(node, "prepare")
            ],
            "start": [*self._all("start"), *self._first_guesses()],
            "sense": [
                *([self._number(Call(pace, 0, (), ()), None)] if plan.paced else []),
                *self._all("sense", gated=True),
            ],
            "outputs": outputs,
            "outputs_again": outputs,
            "outputs_between_hits": [
                *self._outputs([node for node in plan.nodes if not plan.is_held(node)], at_hit=False)
            ],
            "updates": [
                *self._all("record", [*sampled, *plan.latches], gated=True),
                *self._all("update", [node for node in plan.nodes if node not in deferred], gated=True),
            ],
            "rates": derivatives,
            "derivatives": derivatives,
            "scores": [*self._all("record", plan.scorers)],
            "previewed_records": [*self._all("record", plan.previewed)],
            "histories": [*self._all("record", plan.historians)],
            "crowded": [call._replace(result=Result.ANY) for call in self._all("crowded")],
            "next_jump": [call._replace(result=Result.EARLIEST) for call in self._all("next_jump", flowing)],
            "max_step": [call._replace(result=Result.LEAST) for call in self._all("max_step", flowing)],
            "advised_step": [
                call._replace(result=Result.LEAST)
                for call in self._all("advised_step", [] if plan.fixed_step else flowing)
            ],
        }

    def _engine_hooks(self) -> dict[str, list[Step]]:
        integrator = self.plan.integrator
        parts: dict[str, tuple[type[Part], str]] = {
            "run": (Scheduler, "main_loop"),
            "run_unattended": (Control, "run_alone"),
            "traverse": (Inside, "walk"),
            "observe": (Inside, "interpolate"),
        }
        if self.layout.states:
            parts |= {"integrate": (integrator, "step"), "fit_step": (integrator, "fit")}
            parts |= {"examine": (integrator, "examine_step")}
            parts |= {"fall_back": (integrator, "ask_for_fallback")} if integrator.fallback else {}
        if self.plan.watched:
            parts |= {
                "is_watching": (Watches, "any_set"),
                "watch_met": (Watches, "any_met"),
                "compare_watches": (Watches, "compare"),
                "watch_until": (Watches, "first_met"),
            }
        if self.plan.previewed:
            parts |= {
                "preview": (Previews, "show_at"),
                "enter_preview": (Previews, "enter_stretch"),
                "trace_preview": (Previews, "show_in_stretch"),
                "end_preview": (Previews, "hide"),
            }
        self._absorb = self._part(integrator, "absorb")
        return {hook: [self._part(*method)] for hook, method in parts.items()}

    def _guard_hooks(self) -> dict[str, list[Step]]:
        if not self.guard_owners:
            return {}
        values, fired = (self.layout.engine[name].address for name in ("guard_values", "fired"))
        chatter = self._part(Guards, "chatter_limit")._replace(result=Result.LEAST)
        return {
            "guards": [
                call._replace(result=Result.STORE, target=values.plus(WORD * j))
                for j, call in enumerate(self._all("guard", gated=True))
            ],
            "resets": [call._replace(gate=fired.plus(WORD * j)) for j, call in enumerate(self._all("reset"))],
            "settle": [self._part(Guards, "reset_fallen")],
            "locate": [self._part(Guards, "shorten_step")] if self.plan.guarded else [],
            "nears_guard": [self._part(Guards, "may_fall")] if self.plan.guarded else [],
            "compare_guards": [self._part(Guards, "compare")],
            "max_step": [chatter] if self.plan.guarded else [],
        }

    def _resolving_hooks(self) -> dict[str, list[Step]]:
        plan = self.plan
        parts: dict[str, tuple[type[Part], str]] = {}
        if plan.resolves:
            parts = {
                "resolve": (Resolver, "next_stretch"),
                "path_at": (Resolver, "trace"),
                "compared": (Resolver, "note_comparison"),
            }
        if LogRows in plan.parts:
            parts |= {
                "refine_log": (LogRows, "add_rows"),
                "states_sag": (LogRows, "any_state_sags"),
                "sag": (plan.integrator, "sag"),
            }
        hooks: dict[str, list[Step]] = {hook: [self._part(*method)] for hook, method in parts.items()}
        if plan.finds_branches:
            hooks["retake"] = [self._part(Branches, "must_retake")]
            hooks["next_jump"] = [self._part(Branches, "next_edge")._replace(result=Result.EARLIEST)]
        for hook, audiences in _TRACES.items():
            methods = dict.fromkeys(each for audience in audiences for each in plan.needs[audience].branching)
            ordered = sorted(methods, key=lambda each: plan.interfaces.block_signature(each[0]))
            hooks[hook] = [call for each in ordered for call in self._calls(*each, traced=True)]
        return hooks

    def _plant_hooks(self) -> Iterator[dict[str, list[Step]]]:
        """What sampled blocks give before their first instant, and how plants take in inputs that are not held."""
        if self.plan.presets:
            yield {"sense": [*self._presets()], "updates": [self._part(Scheduler, "end_first_instant")]}
        for node in dict.fromkeys(port.node for port in self.plan.averaged):
            averagers = {port: own for port, own in self.layout.averagers.items() if port.node is node}
            means = {port.name: own["mean"] for port, own in averagers.items()}
            ready = next(iter(averagers.values()))["ready"].address
            step = self._calls(node, "intake" if node.has("intake") else "update", means)
            begin = [call._replace(gate=self._due(node)) for call in self._averaging(averagers, "begin_period")]
            yield {
                "sense": [*self._averaging(averagers, "end_period"), *(call._replace(gate=ready) for call in step)],
                "updates": [*self._governed(begin, owner=node)],
                "histories": [*self._averaging(averagers, "gather")],
            }

    def _averaging(self, averagers: Mapping[Port, Mapping[str, Place]], method: str) -> Iterator[Call]:
        for port, own in averagers.items():
            due = self._due(port.node)
            assert due
            places = {**own, "signal": self.layout.places[port], "due": Place(due, (), own["ready"].dtype)}
            for element in range(port.size):
                cells = {name: Place(element_of(each, (), element), (), each.dtype) for name, each in places.items()}
                yield self._part(Averager, method, cells)

    def _presets(self) -> Iterator[Call]:
        engine = self.layout.engine
        for node in self.plan.presets:
            absent = {
                name: self.layout.places[Port(node, name)]._replace(
                    address=engine["zero_inputs" if node.fields[name].finite else "missing_inputs"].address
                )
                for name in node.sources
            }
            outputs = [self.layout.places[Port(node, name)] for name in node.names(Kind.OUTPUT)]
            checks = [
                self._part(Preset, "keep_finite", {"values": place._replace(shape=(math.prod(place.shape),))})
                for place in outputs
                if place.dtype == float
            ]
            for call in (*self._calls(node, "output", absent), *checks):
                yield call._replace(gate=engine["is_first_instant"].address)
