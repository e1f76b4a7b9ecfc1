"""How a rig's values differ from one run to the next, as refitting each run alone shows."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.studies.calibration.fits import Fit
from twinloop.studies.calibration.noise import errors_of
from twinloop.studies.calibration.problem import Problem, predictors_for
from twinloop.studies.calibration.space import Space
from twinloop.studies.calibration.students import square_root
from twinloop.studies.optimise.least_squares import descend

_REWEIGHTINGS, _STEPS = 4, 25


class Variation(NamedTuple):
    """Where each run alone moves the common fit."""

    runs: Sequence[str]
    shifts: Array
    """A row for each run, in the coordinates of the posterior's space."""
    deviations: Mapping[str, float]
    """Of each output's errors, once every run has values of its own."""

    def drawn(self, count: int, random: np.random.Generator) -> Array:
        """Normal shifts with the runs' covariance, so that values which moved together still do."""
        apart = (self.shifts - self.shifts.mean(axis=0)) / math.sqrt(len(self.runs) - 1)
        return np.asarray(random.standard_normal((count, len(self.runs))) @ apart)


def variation_of(fit: Fit | None, space: Space, samples: Array, varying: Collection[str] | None) -> Variation:
    """Refit the values in `varying`, or else all of a space that starts at the fit, to each of its runs.

    They are held to the common fit by the posterior's `samples`, widened to what one run alone would say. Otherwise
    values that a run cannot tell apart would drift to where they suit it a little better, and no other run at all.
    """
    if fit is None or fit.source is None:
        raise ModelError("A posterior from a file has no model to refit. Call another_run() before saving it.")
    model, runs, _, options = fit.source
    if len(runs) < 2:
        raise ModelError("One run cannot show how runs differ. Fit two or more, from different days if you can.")
    owned = [each.name for each in space.unknowns if each.owner]
    moving = space.centred(np.ones(space.size), None if varying is None else [*varying, *owned])
    units = {each.output.partition("[")[0]: each.unit for each in fit.fitted}
    shifts, residuals = np.zeros((len(runs), space.size)), dict[str, list[Array]]()
    places = [space.names.index(name) for name in moving.names]
    if not np.ptp(samples, axis=0).all():
        raise ModelError("The chains have not moved yet. Sample for more iterations first.")
    holding = np.asarray(np.linalg.inv(square_root(len(runs) * np.atleast_2d(np.cov(samples[:, places].T)))))
    for shift, run in zip(shifts, runs, strict=True):
        problem = Problem(predictors_for(model, [run], options), moving, units)
        x = _refitted(problem, holding)
        shift[places] = x - 1
        left = problem.residuals(x[None])[0]
        for each in errors_of(problem.series):
            residuals.setdefault(each.output, []).append(left[each.rows])
    shifts[:, ~space.is_shared] = 0.0
    deviations = {output: math.sqrt(np.mean(np.concatenate(parts) ** 2)) for output, parts in residuals.items()}
    return Variation([each.name for each in runs], shifts, deviations)


def _refitted(problem: Problem, holding: Array) -> Array:
    space, outputs, x = problem.space, errors_of(problem.series), np.ones(problem.space.size)

    def weighted(rows: Array) -> Array:
        return np.hstack([problem.residuals(rows) / deviations, (rows - 1) @ holding])

    for _ in range(_REWEIGHTINGS):
        left = problem.residuals(x[None])[0]
        variances = [e.correlation_time(left) * np.mean(left[e.rows] ** 2) + (1e-12 * e.spread) ** 2 for e in outputs]
        deviations = np.repeat(np.sqrt(variances), [each.count for each in outputs])
        x = descend(weighted, space, x, _STEPS).x
    return x
