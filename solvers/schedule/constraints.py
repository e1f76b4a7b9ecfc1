"""The routines of a graph with algebraic unknowns or mass matrices."""

import math
from collections.abc import Iterator, Mapping

from twinloop.graph import Port
from twinloop.solvers.engine.consistency import Consistency
from twinloop.solvers.engine.elimination import MassMatrix
from twinloop.solvers.engine.index_reduction import IndexReduction
from twinloop.solvers.engine.part import Part
from twinloop.solvers.engine.roots import Roots
from twinloop.solvers.engine.unknowns import IndexAnalysis
from twinloop.solvers.ir.steps import Call, Result, Step
from twinloop.solvers.schedule.calls import element_of
from twinloop.solvers.schedule.conditions import ConditionalCalls
from twinloop.solvers.schedule.layout import Place

_METHODS: dict[str, tuple[type[Part], str]] = {
    "solve_rates": (Consistency, "rates_of_row"),
    "project": (Consistency, "project_once"),
    "find_structure": (IndexAnalysis, "classify"),
    "differentiate_along": (IndexReduction, "along"),
    "reduce_residuals": (IndexReduction, "reduce"),
    "find_residuals": (Roots, "residuals_at_point"),
    "solve_quickly": (Roots, "broyden"),
    "solve_surely": (Roots, "newton"),
}
OUT_OF_LINE = {*_METHODS, "equations", "equations_at_hit", "restart"}


class Constraints(ConditionalCalls):
    """Wraps the routines that the graph would have as ordinary differential equations."""

    def _constraint_hooks(self, hooks: Mapping[str, list[Step]], absorb: Call) -> dict[str, list[Step]]:
        plan = self.plan
        separate = [*self._masses("separate")]
        derivatives = [step for step in hooks["derivatives"] if isinstance(step, Call) and step.rates]
        feeders = plan.shapes.feeding(plan.having("derivative"), "derivative")
        trials = [*self._outputs(feeders, at_hit=True, trial=True)]
        outputs = [self._part(Consistency, "restart_here"), *hooks["outputs"]]
        own: dict[str, list[Step]] = {hook: [self._part(*method)] for hook, method in _METHODS.items()}
        return own | {
            "equations": [*hooks["derivatives"], *separate],
            "equations_at_hit": [*self._governed(trials), *derivatives, *separate],
            "reduce_masses": [call._replace(result=Result.ANY) for call in self._masses("reduce")],
            "follow_unknowns": [*self._masses("follow")],
            "take_rate": [absorb],
            "restart": [self._part(plan.consistency, "make_consistent")],
            "rates": [self._part(Consistency, "hand_on_rates")],
            "derivatives": [self._part(plan.consistency, "fill_rates")],
            "outputs": outputs,
            "outputs_again": outputs,
            "outputs_between_hits": [self._part(plan.consistency, "complete"), *hooks["outputs_between_hits"]],
        }

    def _masses(self, method: str) -> Iterator[Call]:
        layout = self.layout
        for (port, element), own in layout.masses.items():
            node, shape = port.node, port.node.shapes[port.name]
            offset = element_of(layout.places[port], shape, element).offset - layout.engine["x"].address.offset
            places = {
                name: Place(layout.engine[whole].address.plus(offset), own["sides"].shape, layout.engine[whole].dtype)
                for name, whole in (("own_rates", "rate"), ("own_shift", "shift"), ("is_free", "is_algebraic"))
            }
            mass, mass_shape = layout.places[Port(node, port.field.mass)], node.shapes[port.field.mass]
            places["mass"] = Place(element_of(mass, mass_shape, element), (math.prod(mass_shape),), mass.dtype)
            yield self._part(MassMatrix, method, {**own, **places})
