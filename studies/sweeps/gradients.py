"""`gradient`: how a cost changes with parameters, from central differences between members that share their steps."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from twinloop.blocks.general import DeadTime
from twinloop.errors import ModelError, SimulationError
from twinloop.fields import Array
from twinloop.graph import Port
from twinloop.scenario import Scenario
from twinloop.solvers.engine.solvers import Solver
from twinloop.studies.ensemble.config import Measure, SweepConfig
from twinloop.studies.ensemble.draws import encode
from twinloop.studies.sweeps.costs import FAILED, Cost
from twinloop.studies.sweeps.objective import Objective
from twinloop.studies.sweeps.ranges import first_row, present_value
from twinloop.studies.sweeps.sweeping import names
from twinloop.studies.sweeps.uncertainty import Uncertainty
from twinloop.ticks import seconds

_STEP, _ONE_SIDED = 1e-4, 0.01
_SHRINK, _MOST_TRIES = 30.0, 8
_MOST_BEND, _NOISE, _CLEAR = 1e-3, 1e-6, 1e-5
"""The last two are changes of the cost, as shares of it."""
_SHORTEST_DELAY = 1e-5
"""As a share of the run. The solver takes two steps for each length of a dead time."""


class Gradient(NamedTuple):
    """A cost, and its derivative by each parameter, in that parameter's shape and per its unit."""

    cost: float
    derivatives: dict[str, Any]


def gradient(
    scenario: Scenario,
    until: Any,
    *,
    of: Collection[str],
    cost: Cost,
    over: str = "mean",
    vary: Any = None,
    members: int | None = None,
    sampling: str = "latin",
    solver: Solver | None = None,
    params: Mapping[str, Any] | None = None,
    initial: Mapping[str, Any] | None = None,
    measure: Measure | None = None,
    seed: int = 0,
    workers: int | None = None,
    client: Any = None,
) -> Gradient:
    """The derivatives of the mean or worst `cost` by the parameters in `of`, over the members of the same `sweep`."""
    config = SweepConfig(scenario, seconds(until), solver, params or {}, initial or {}, seed, measure=measure)
    count, values = Uncertainty(config, vary).draw(members if vary is not None else members or 1, seed, sampling)
    drawn = encode(config, count, values)
    structure = {path: each[0] for path, each in drawn[1].items()}
    found = {path: present_value(config, structure, path, "differentiate by") for path in names(of) or ()}
    if not found:
        raise ModelError("of= takes the paths of parameters, such as ['pid.kp', 'lqr.gain'].")
    if whole := [path for path, (_, value) in found.items() if value.dtype.kind != "f"]:
        raise ModelError(f"Cannot differentiate by {whole[0]}, which is a whole number. Sweep its values.")
    point = np.concatenate([value.ravel() for _, value in found.values()])
    limits = [(port.field.lower_limit, port.field.bounds[1]) for port, _ in found.values()]
    low, high = np.repeat(limits, [value.size for _, value in found.values()], axis=0).T
    ends = np.cumsum([value.size for _, value in found.values()])[:-1]

    def settings(points: Array) -> dict[str, Array]:
        parts = zip(found.items(), np.split(points, ends, axis=1), strict=True)
        return {path: part.reshape(len(points), *value.shape) for (path, (_, value)), part in parts}

    with Objective(config, drawn, settings(point[np.newaxis]), cost, over, workers, client) as objective:
        middle = float(objective(settings(point[np.newaxis]))[0])
        sizes = np.concatenate([_sizes(value.ravel()) for _, value in found.values()])
        least = np.concatenate([_least_steps(port, value.ravel(), config.until) for port, value in found.values()])
        slopes = _differences(lambda points: objective(settings(points), True), point, middle, sizes, least, low, high)
    if np.isnan(slopes).any():
        raise SimulationError(f"There is no gradient, as a member failed or had no finite cost. {objective.cause}")
    return Gradient(middle, first_row(settings(slopes[np.newaxis])))


def _differences(
    costs: Callable[[Array], Array], point: Array, middle: float, sizes: Array, least: Array, low: Array, high: Array
) -> Array:
    """Each step shrinks until the cost is straight over it. NaN where a member failed."""
    steps, slopes, pending = _STEP * sizes, np.full(len(point), math.nan), np.arange(len(point))
    steps[(point - steps <= low) | (point + steps >= high)] *= _ONE_SIDED
    steps = np.maximum(steps, least)
    for _ in range(_MOST_TRIES if middle < FAILED else 0):
        sides = point[pending, None] + steps[pending, None] * [-1, 1]
        sides = np.where((low[pending, None] < sides) & (sides < high[pending, None]), sides, point[pending, None])
        points = np.tile(point, (len(pending), 2, 1))
        points[range(len(pending)), :, pending] = sides
        below, above = costs(points.reshape(-1, len(point))).reshape(-1, 2).T
        rise, width, noise = above - below, np.ptp(sides, 1), _NOISE * abs(middle)
        found, earlier = np.where(np.maximum(below, above) < FAILED, rise / width, math.nan), slopes[pending]
        central = (sides != point[pending, None]).all(axis=1)
        bend = abs(above + below - 2 * middle) * central
        # A parameter at 0 gives no hint of its scale, and an odd cost shows no bend, so two steps must agree.
        guessed = sizes[pending] != abs(point[pending])
        agreed = abs(found - earlier) * width <= _MOST_BEND * abs(rise) + noise
        lost_in_noise = guessed & agreed & (abs(rise) < _CLEAR * abs(middle) * np.where(central, 1.0, _ONE_SIDED))
        slopes[pending] = np.where(lost_in_noise, earlier, found)
        too_long = np.isnan(found) | (bend > _MOST_BEND * abs(rise) + noise) | (guessed & ~agreed)
        if not len(pending := pending[too_long & (steps[pending] >= _SHRINK * least[pending])]):
            break
        steps[pending] /= _SHRINK
    return slopes


def _least_steps(port: Port, values: Array, until: float) -> Array:
    """A step from a dead time of 0 gives a very short one, which would hardly ever end."""
    is_delay = isinstance(port.node.block, DeadTime) and port.name == "delay" and not port.node.block.sampled
    return np.where(is_delay & (values == 0), _SHORTEST_DELAY * until, 0.0)


def _sizes(values: Array) -> Array:
    """An element that is 0, or nearly so beside the others, takes its scale from them."""
    largest = abs(values).max() or 1.0
    return np.where(abs(values) > _STEP * largest, abs(values), largest)
