"""One number for each member, from its scores."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import numpy as np

from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.studies.sweeps.results import Scores

Cost: TypeAlias = str | Callable[[Mapping[str, Array]], Any]
"""A score's path, or a function of all the scores that gives one number for each member."""

FAILED = 1e300
"""Stands for a failure in a search: worse than any cost, and still finite."""


def costs_of(cost: Cost, scores: Scores, failed: Collection[int]) -> Array:
    """One number for each member; NaN for those that failed."""
    count = len(next(iter(scores.values())))
    with np.errstate(invalid="ignore"):
        costs = np.array(scores[cost] if isinstance(cost, str) else cost(scores), float)
    if costs.shape != (count,):
        raise ModelError(
            f"The cost of {count} members has shape {costs.shape}, but must be one number for each. "
            "Give a function that reduces it, such as lambda final: final['rms.y'].max(axis=1)."
        )
    costs[list(failed)] = math.nan
    return costs
