"""`worst_case`: a search for the draw with the highest cost."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from twinloop.errors import ModelError, listing
from twinloop.fields import Array
from twinloop.results.run import Run
from twinloop.scenario import Scenario
from twinloop.solvers.engine.solvers import Solver
from twinloop.studies.ensemble.config import Measure, SweepConfig
from twinloop.studies.ensemble.draws import encode
from twinloop.studies.ensemble.ensemble import Ensemble
from twinloop.studies.ensemble.workers import pool_for
from twinloop.studies.optimise.search import Accuracy, minimise, usual_candidates
from twinloop.studies.sweeps.costs import FAILED, Cost, costs_of
from twinloop.studies.sweeps.ranges import Ranges, first_row
from twinloop.studies.sweeps.results import Scores
from twinloop.studies.sweeps.study import Study
from twinloop.studies.sweeps.sweeping import sweep
from twinloop.studies.sweeps.uncertainty import Uncertainty
from twinloop.ticks import seconds

_TAIL = 0.00135
"""The probability beyond three standard deviations of a normal distribution."""


@dataclasses.dataclass(frozen=True, eq=False)
class WorstCase:
    """The worst draw that was found. A search can miss a narrow peak, so the true worst is at least this bad."""

    values: dict[str, Any]
    cost: float
    """Infinite if the run fails."""
    failure: str
    candidates: int
    study: Study
    """Of this one member."""
    converged: bool = True
    """False if the cost was still rising when the candidates ran out."""

    def rerun(self, **options: Any) -> Run:
        """The worst case alone, with every output logged."""
        return self.study.rerun(0, **options)


def worst_case(
    scenario: Scenario,
    until: Any,
    *,
    vary: Any,
    cost: Cost,
    candidates: int | None = None,
    solver: Solver | None = None,
    params: Mapping[str, Any] | None = None,
    initial: Mapping[str, Any] | None = None,
    measure: Measure | None = None,
    seed: int = 0,
    workers: int | None = None,
    client: Any = None,
    progress: Callable[[int], None] | None = None,
) -> WorstCase:
    """Search the distributions in `vary` for the highest `cost`, with the same noise throughout.

    A side on which a distribution has no end is cut where a normal one is at three standard deviations. A tuple
    (low, high) is a range, within which each element of an array varies on its own.
    """
    config = SweepConfig(scenario, seconds(until), solver, params or {}, initial or {}, seed, measure=measure)
    limits = {path: each for path, each in vary.items() if isinstance(each, tuple)} if isinstance(vary, Mapping) else {}
    ranges = Ranges(config, {}, limits, "search")
    uncertainty = Uncertainty(config, {path: vary[path] for path in vary if path not in limits} if limits else vary)
    if uncertainty.lists or uncertainty.joint or not limits:
        uncertainty.require_factors("A search for the worst case")
    ends = [np.reshape(quantile(np.array([0.0, 1.0])), (2, -1)) for quantile in uncertainty.factors.values()]
    cuts = np.reshape([np.where(np.isfinite(each).all(axis=1), 0.0, _TAIL) for each in ends], (-1, 2))

    def values_at(points: Array) -> dict[str, Any]:
        of_factors, of_ranges = np.split(points, [len(cuts)], axis=1)
        return uncertainty.at(cuts[:, 0] + of_factors * (1 - cuts.sum(axis=1))) | ranges.at(of_ranges)

    size, tried = len(cuts) + len(ranges.start), 0
    budget = usual_candidates(size, 500) if candidates is None else candidates
    extremes, choices = encode(config, 2 * size, values_at(0.5 + np.vstack([np.eye(size), -np.eye(size)]) / 2), 0)
    if choices:
        raise ModelError(f"Cannot search over {listing(choices)}, which shapes the model. Sweep a list of its values.")
    ensemble = Ensemble(config, extremes.values, {})
    ensemble.prepare(ensemble.checked(extremes))
    with pool_for(ensemble, workers, client) as pool:

        def goodness(points: Array, accuracy: Accuracy) -> Array:
            nonlocal tried
            draws, _ = encode(config, len(points), values_at(points), 0)
            batch = pool.run_all(dataclasses.replace(ensemble.checked(draws), **accuracy._asdict()))
            tried += len(points)
            if progress:
                progress(min(tried, budget))
            scores = Scores(batch.final, ensemble.kept.inner)
            return -np.nan_to_num(costs_of(cost, scores, batch.failures), nan=FAILED, posinf=FAILED, neginf=-FAILED)

        found = minimise(goodness, np.full(size, 0.5), budget, seed, corners=True)
    options: dict[str, Any] = {"solver": solver, "params": params, "initial": initial, "measure": measure, "seed": seed}
    study = sweep(scenario, until, vary=values_at(found.point[np.newaxis]), workers=1, **options)
    values = first_row(study.draws)
    worst = -found.cost if -found.cost < FAILED else math.inf
    return WorstCase(values, worst, study.failures.get(0, ""), found.tried, study, found.converged)
