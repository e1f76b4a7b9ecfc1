"""Whether a model's branches keep to one direction, as they must for it to have an inverse."""

import numpy as np

from twinloop.blocks.hysteresis.base import Hysteresis, drive_range
from twinloop.blocks.hysteresis.operators import BoucWen, PrandtlIshlinskii, bouc_wen
from twinloop.blocks.hysteresis.preisach import NeuralPreisach, is_monotone
from twinloop.blocks.hysteresis.rate_dependent import INPUT, KernelHysteresis
from twinloop.blocks.learned.network import TANH, forward
from twinloop.fields import Array

_LEVELS = np.linspace(0.0, 1.0, 17)
_BACKTRACK = 0.1  # Of the span. A fitted formula ripples more than a table, and the inverse's search steps over that.
_KERNEL_BACKTRACK = 0.3  # The centres also differ in rate and history.
_BINS, _MIN_IN_BIN = 6, 5


def turns_back(model: Hysteresis) -> bool:
    """Whether the output clearly falls and rises while the input moves one way. A table's inverse checks itself."""
    floor, ceiling = drive_range(model.lower, model.upper, model.effects)
    travels = (ceiling - floor) * _LEVELS
    if isinstance(model, PrandtlIshlinskii):
        return _turns(np.maximum(travels[:, None] - 2 * model.radii, 0.0) @ model.weights, _BACKTRACK)
    if isinstance(model, BoucWen):
        shape = model.a, model.beta, model.gamma, model.n
        states = np.array([bouc_wen(bouc_wen(0.0, -travels[-1], *shape), each, *shape) for each in travels])
        return _turns(model.slope * travels + model.weight * states, _BACKTRACK)
    if isinstance(model, NeuralPreisach):
        return not is_monotone(_everett_nodes(model), _BACKTRACK)
    if isinstance(model, KernelHysteresis) and len(model.coefficients) >= _BINS * _MIN_IN_BIN:
        return _turns(_mean_curve(model), _KERNEL_BACKTRACK)
    return False


def _turns(branch: Array, backtrack: float) -> bool:
    back = min((np.maximum.accumulate(each) - each).max() for each in (branch, -branch))
    return bool(back > backtrack * np.ptp(branch))


def _everett_nodes(model: NeuralPreisach) -> Array:
    values, units = np.zeros((len(_LEVELS), len(_LEVELS))), np.zeros(model.sizes.sum())
    for i, j in zip(*np.tril_indices(len(_LEVELS)), strict=True):
        units[:2] = 2 * _LEVELS[[i, j]] - 1
        values[i, j] = units[forward(model.weights, model.sizes, units, TANH)]
    return np.tril(values - 0.5 * np.add.outer(values.diagonal(), values.diagonal()))


def _mean_curve(model: KernelHysteresis) -> Array:
    """The mean output at the centres, in groups by their input."""
    from scipy.spatial.distance import cdist

    centres = model.centres.T
    outputs = np.exp(-0.5 * cdist(centres, centres, "sqeuclidean") / model.sigma**2) @ model.coefficients
    return np.array([outputs[group].mean() for group in np.array_split(centres[:, INPUT].argsort(), _BINS)])
