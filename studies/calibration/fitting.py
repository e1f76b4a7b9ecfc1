"""Least squares from measurements to parameters."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from twinloop import units
from twinloop.errors import ModelError, suggest
from twinloop.fields import Array
from twinloop.studies.calibration import identifiability
from twinloop.studies.calibration.experiments import series_of
from twinloop.studies.calibration.fits import Fit, Source
from twinloop.studies.calibration.noise import Errors, errors_of
from twinloop.studies.calibration.problem import Problem, predictors_for, space_of, split
from twinloop.studies.calibration.scales import rescaled
from twinloop.studies.data.experiments import Experiment, Free, Model
from twinloop.studies.data.predictions import Predictions
from twinloop.studies.data.series import Prediction
from twinloop.studies.optimise.least_squares import Optimum, descend, jacobian, other_starts

MOST_STARTS = 1000
_LARGEST_JACOBIAN = 250_000_000
_SCOUTING_STEPS = 25
_REWEIGHTINGS = 3
_RESCALINGS = 6
_NOISE_FLOOR = 1e-3
"""Of an output's spread. Below it, the error of finite differences would pass for information about a ridge."""


def calibrate(
    model: Model,
    fitted: Sequence[Experiment],
    held: Sequence[Experiment],
    free: Free,
    seed: int,
    progress: Callable[[float], None],
    *,
    start: Mapping[str, Any] | None = None,
    noise: Mapping[str, Any] | None = None,
    starts: int = 4,
    steps: int = 200,
    solver: Any = None,
) -> Fit:
    """What `twinloop.fit` does for a scenario or a function."""
    if not (1 <= starts <= MOST_STARTS and steps >= 1):
        raise ModelError(f"starts must be 1 to {MOST_STARTS:,} and steps at least 1, not {starts!r} and {steps!r}.")
    options = {"solver": solver, "seed": seed}
    predictors = predictors_for(model, fitted, options)
    problem = Problem(predictors, space := space_of(predictors, free, start or {}))
    _check_size(len(problem.measured), space.size)
    unseen = Problem(predictors_for(model, held, options), space, problem.units) if held else None
    first = np.ones(space.size)
    problem.check(first)
    sse_initial = float(np.square(problem.residuals(first[None])).sum())

    outputs = errors_of(problem.series)
    known = _known_noise(noise or {}, outputs)
    best = _optimise(problem, outputs, known, starts, steps, seed, lambda done: progress(done / (starts + 1)))
    if unseen:
        unseen.space = problem.space
    errors, ridges, near = _uncertainty(problem, outputs, best.x)
    return Fit(
        space=problem.space,
        x=best.x,
        start=space.natural(first),
        fitted=_compared(problem, best.x),
        held_out=_compared(unseen, best.x) if unseen else Predictions(),
        sse_initial=sse_initial,
        standard_errors=errors,
        unidentified=ridges,
        near_bounds=near,
        converged=best.converged,
        model_warnings=problem.check(best.x),
        source=Source(model, fitted, held, options),
    )


def simulated(given: Fit | Model, experiments: Sequence[Experiment], solver: Any) -> Predictions:
    """What `twinloop.predict` does for a scenario, a function, or a fit of either."""
    fit = given if isinstance(given, Fit) else None
    source = given.source if isinstance(given, Fit) else Source(given, (), (), {"solver": None, "seed": 0})
    if source is None:
        raise ModelError("A fit from a file has no model. Predict with scenario.with_params(fit.params).")
    unknowns, values = (fit.space.unknowns, fit.space.values(fit.x[None])) if fit else ((), {})
    wanted = {each.output.partition("[")[0]: each.unit for each in fit.fitted} if fit else {}
    found, warnings = [], list[str]()
    for predictor in predictors_for(
        source.model, experiments, {**source.options, **({"solver": solver} if solver else {})}
    ):
        for path in predictor.experiment.measured:
            wanted.setdefault(path, predictor.unit_of(path))
        experiment, run = predictor.prepare(unknowns, wanted)
        for path, rows in run(values, 1, True).items():
            parts = series_of(experiment, path, wanted[path])
            found += [Prediction(**vars(series), predicted=rows[0, picks]) for series, picks in parts]
        warnings += predictor.warnings
    return Predictions(found, warnings)


def _check_size(values: int, unknowns: int) -> None:
    if values <= unknowns:
        raise ModelError(
            f"There are {unknowns} free values and only {values} measured ones, and a fit needs more data than "
            "parameters. Measure more, or free fewer."
        )
    if values * unknowns > _LARGEST_JACOBIAN:
        raise ModelError(
            f"{values:,} measured values times {unknowns} free ones exceed the limit of {_LARGEST_JACOBIAN:,}. "
            "Fit a thinned record."
        )


def _known_noise(noise: Mapping[str, Any], outputs: Sequence[Errors]) -> dict[str, float]:
    by_name, known = {each.output: each for each in outputs}, {}
    for name, given in noise.items():
        if name not in by_name:
            raise ModelError(f"noise= names {name!r}, which is not measured. {suggest(name, by_name)}")
        value, unit = units.split(given)
        known[name] = float(value) * units.conversion(unit, by_name[name].unit)[0]
        if not 0 < known[name] < math.inf:
            raise ModelError(f"The noise of {name} must be above 0, not {given!r}.")
    return known


def _deviations(outputs: Sequence[Errors], residuals: Array) -> Array:
    return np.array([max(np.sqrt(np.mean(residuals[each.rows] ** 2)), 1e-12 * each.spread) for each in outputs])


def _optimise(
    problem: Problem,
    outputs: Sequence[Errors],
    known: Mapping[str, float],
    starts: int,
    steps: int,
    seed: int,
    progress: Callable[[float], None],
) -> Optimum:
    """The least squares, in the problem's space, which is replaced by one with better steps if need be."""
    counts = [each.count for each in outputs]
    spreads = np.repeat([each.spread for each in outputs], counts)
    deviations = np.array([known.get(each.output, each.spread) for each in outputs])

    def weighted(x: Array) -> Array:
        return np.asarray(problem.residuals(x) / np.repeat(deviations, counts))

    x = np.ones(problem.space.size)
    problem.space = space = rescaled(problem, x, spreads) or problem.space
    if others := other_starts(weighted, space, starts - 1, seed):
        scouts = []
        for each in (x, *others):
            scouts.append(descend(weighted, space, each, min(steps, _SCOUTING_STEPS)))
            progress(len(scouts))
        # Along a ridge every end is as good, and the user's own start says most about where to be.
        lowest = min(each.cost for each in scouts) * (1 + 1 / len(problem.measured))
        x = next(each.x for each in scouts if each.cost <= lowest)
    best = descend(weighted, space, x, steps)
    for _ in range(_RESCALINGS):
        if not (better := rescaled(problem, best.x, spreads)):
            break
        problem.space = space = better
        best = descend(weighted, space, np.ones(space.size), steps)
    for _ in range(_REWEIGHTINGS if len(outputs) > 1 else 0):
        found = _deviations(outputs, problem.residuals(best.x[None])[0])
        found = np.array([known.get(each.output, value) for each, value in zip(outputs, found, strict=True)])
        if np.ptp(np.log(found / deviations)) < 0.05:
            break
        deviations = found
        best = descend(weighted, space, best.x, steps)
    progress(starts + 1)
    return best


def _uncertainty(
    problem: Problem, outputs: Sequence[Errors], x: Array
) -> tuple[dict[str, float], list[identifiability.Ridge], dict[str, str]]:
    """Linearised standard errors, widened as for a mean where residuals are correlated; ridges; bounds in reach."""
    space, counts = problem.space, [each.count for each in outputs]
    residuals = problem.residuals(x[None])[0]
    derivatives = jacobian(problem.residuals, space, x, residuals, central=True)
    deviations = _deviations(outputs, residuals) * math.sqrt(len(residuals) / (len(residuals) - space.size))
    widened = deviations * np.sqrt([each.correlation_time(residuals) for each in outputs])
    floored = np.maximum(deviations, [_NOISE_FLOOR * each.spread for each in outputs])
    ridges = identifiability.ridges(derivatives / np.repeat(floored, counts)[:, None], space, x)
    white = derivatives / np.repeat(widened, counts)[:, None]
    variances = np.diag(identifiability.covariance(white, 1e3 * identifiability.ranges(space, x)))
    errors = dict(zip(space.names, (np.sqrt(variances) * space.derivatives(x)).tolist(), strict=True))
    errors |= {name: math.inf for ridge in ridges for name in ridge.direction}
    return errors, ridges, identifiability.near_bounds(white, space, x, np.array(list(errors.values())))


def _compared(problem: Problem, x: Array) -> Predictions:
    predicted = split(problem.series, problem.predict(x[None])[0])
    return Predictions(
        Prediction(**vars(series), predicted=each) for series, each in zip(problem.series, predicted, strict=True)
    )
