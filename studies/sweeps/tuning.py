"""`tune`: the controller parameters that do best on average, or at worst, over an ensemble."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from twinloop.errors import ModelError, SimulationError
from twinloop.fields import Array
from twinloop.results.tables import as_text
from twinloop.scenario import Scenario
from twinloop.solvers.engine.solvers import Solver
from twinloop.studies.ensemble.config import Measure, SweepConfig
from twinloop.studies.ensemble.draws import encode
from twinloop.studies.optimise.search import Accuracy, Found, minimise, usual_candidates
from twinloop.studies.sweeps.costs import FAILED, Cost
from twinloop.studies.sweeps.objective import Objective
from twinloop.studies.sweeps.ranges import Ranges, first_row
from twinloop.studies.sweeps.uncertainty import Uncertainty
from twinloop.ticks import seconds

_OTHER_NOISE = 2**40
_AT_END = 1e-3


class Tuning(NamedTuple):
    """The best parameters found, for `params=`. The costs are on the draws that they were tuned on."""

    params: dict[str, Any]
    cost: float
    initial_cost: float
    """Of the parameters that the scenario had; infinite if a member failed with them."""
    candidates: int
    warnings: tuple[str, ...] = ()
    """Whether the search failed to improve, had not converged, or ended at the end of a range."""
    converged: bool = True
    written: tuple[tuple[str, str], ...] = ()
    """Each path with its value as text, in the unit of its range."""

    def __str__(self) -> str:
        costs = f"The cost went from {self.initial_cost:.6g} to {self.cost:.6g} in {self.candidates:,} candidates."
        return "\n\n".join([costs, as_text((("parameter", "value"), [*self.written])), *self.warnings])


def tune(
    scenario: Scenario,
    until: Any,
    *,
    gains: Mapping[str, tuple[Any, Any]],
    cost: Cost,
    over: str = "mean",
    vary: Any = None,
    members: int | None = None,
    sampling: str = "latin",
    candidates: int | None = None,
    solver: Solver | None = None,
    params: Mapping[str, Any] | None = None,
    initial: Mapping[str, Any] | None = None,
    measure: Measure | None = None,
    seed: int = 0,
    workers: int | None = None,
    client: Any = None,
    progress: Callable[[int], None] | None = None,
) -> Tuning:
    """Search each of `gains` within its (low, high) for the least mean or worst `cost`.

    Every candidate meets the same draws and noise, and they are not those of `sweep` with this seed, so a sweep is a
    fair test of the result. Without `vary` or `members`, it tunes the nominal scenario. `candidates` is by default 300,
    or for five gains and more, up to 400 for each. Each element of an array is a gain.
    """
    if not isinstance(gains, Mapping) or not gains:
        raise ModelError("gains= takes a range for each parameter to tune, such as {'pid.kp': (0.1, 10)}.")
    config = SweepConfig(scenario, seconds(until), solver, params or {}, initial or {}, seed, measure=measure)
    count, values = Uncertainty(config, vary).draw(members if vary is not None else members or 1, [seed, 1], sampling)
    plants, choices = encode(config, count, values, _OTHER_NOISE + np.arange(count))
    ranges = Ranges(config, {path: each[0] for path, each in choices.items()}, gains, "tune")
    budget = usual_candidates(len(ranges.start), 300) if candidates is None else candidates
    with Objective(config, (plants, choices), ranges.present, cost, over, workers, client) as objective:

        def judge(points: Array, accuracy: Accuracy) -> Array:
            costs = objective(ranges.at(points), *accuracy)
            if progress:
                progress(min(objective.tried, budget))
            return costs

        before = float(objective(ranges.present)[0])
        found = minimise(judge, ranges.start, budget, seed)
    if found.cost >= FAILED:
        raise SimulationError(
            f"With every one of {found.tried} candidates, a member failed or had no finite cost. "
            f"{objective.cause or 'Check the cost.'} Widen the ranges in gains=, or narrow vary=."
        )
    best = first_row(ranges.at(found.point[np.newaxis]))
    warnings = _warnings(found, before, ranges.names)
    written = tuple((path, ranges.as_written(path, value)) for path, value in best.items())
    before = before if before < FAILED else math.inf
    return Tuning(best, found.cost, before, found.tried, warnings, found.converged, written)


def _warnings(found: Found, before: float, paths: list[str]) -> tuple[str, ...]:
    if found.cost >= before - 1e-12 * abs(before):
        return ("No candidate did better than the scenario's own values. Check that the cost depends on the gains.",)
    unfinished = f"The search had not converged after {found.tried} candidates. Raise candidates=, or narrow a range."
    return (
        *([] if found.converged else [unfinished]),
        *(
            f"{path} is at the {'upper' if share > 0.5 else 'lower'} end of its range, which may hold it."
            for path, share in zip(paths, found.point, strict=True)
            if min(share, 1 - share) < _AT_END
        ),
    )
