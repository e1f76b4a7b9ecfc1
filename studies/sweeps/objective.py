"""`Objective`: the mean or worst cost of some settings, over the same draws each time."""

import dataclasses
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from twinloop.errors import ModelError, suggest
from twinloop.fields import Array
from twinloop.studies.ensemble.config import FEW_LANES, MOST_LANES, SweepConfig
from twinloop.studies.ensemble.draws import Choices, Draws
from twinloop.studies.ensemble.ensemble import Ensemble
from twinloop.studies.ensemble.workers import pool_for
from twinloop.studies.sweeps.costs import FAILED, Cost, costs_of
from twinloop.studies.sweeps.results import Scores

Settings = Mapping[str, np.ndarray]
"""A row for each candidate."""

_REDUCTIONS: dict[str, Callable[..., Any]] = {"mean": np.mean, "worst": np.max}


class Objective(AbstractContextManager["Objective"]):
    """It holds the study's workers until it is left."""

    def __init__(
        self,
        config: SweepConfig,
        drawn: tuple[Draws, Choices],
        present: Settings,
        cost: Cost,
        over: str,
        workers: int | None,
        client: Any,
    ) -> None:
        if over not in _REDUCTIONS:
            raise ModelError(f"over cannot be {over!r}. {suggest(over, _REDUCTIONS)}")
        (self._plants, choices), self._cost, self._reduce = drawn, cost, _REDUCTIONS[over]
        if twice := sorted(present.keys() & self._plants.values.keys()):
            raise ModelError(f"{twice[0]} is both tuned and varied. Leave it out of vary=.")
        config = dataclasses.replace(config, most_lanes=MOST_LANES) if len(self._plants) > FEW_LANES else config
        ensemble = Ensemble(config, [*self._plants.values, *present], choices)
        ensemble.prepare(ensemble.checked(self._draws(present, paired=False)))
        self._pool = pool_for(ensemble, workers, client)
        self.tried = 0
        self.cause = ""
        """Why a member last failed."""

    def __call__(self, settings: Settings, paired: bool = False, rtol: float = 0.0) -> Array:
        """At least FAILED where a member failed. `paired` and `rtol` are as in `Draws`."""
        count = len(self._plants)
        batch = self._pool.run_all(self._draws(settings, paired=paired, rtol=rtol))
        self.cause = next(iter(batch.failures.values()), self.cause)
        costs = costs_of(self._cost, Scores(batch.final, self._pool.ensemble.kept.inner), batch.failures)
        costs = costs.reshape(-1, count, 1 + paired).swapaxes(1, 2).reshape(-1, count)
        failures = np.mean(~np.isfinite(costs), axis=1)
        self.tried += len(costs)
        reduced: Array = self._reduce(np.where(np.isfinite(costs), costs, 0.0), axis=1)
        reduced[failures > 0] = FAILED * (1 + failures[failures > 0])  # Fewer failures rank better.
        return reduced

    def __exit__(self, *raised: Any) -> None:
        self._pool.__exit__(*raised)

    def _draws(self, settings: Settings, *, paired: bool, rtol: float = 0.0) -> Draws:
        """Partners lie side by side."""
        pairs = np.arange(len(next(iter(settings.values())))).reshape(-1, 1, 1 + paired)
        rows, plants = (each.ravel() for each in np.broadcast_arrays(pairs, np.arange(len(self._plants))[:, None]))
        repeated = self._plants[plants]
        values = repeated.values | {path: each[rows] for path, each in settings.items()}
        return Draws(values, repeated.noise, paired=paired, rtol=rtol)
