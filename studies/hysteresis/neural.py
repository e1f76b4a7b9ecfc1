"""Training the network of an ANN-Preisach model."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from twinloop.blocks.hysteresis.preisach import NeuralPreisach
from twinloop.fields import Array
from twinloop.studies.hysteresis.densities import smoothed_problem
from twinloop.studies.hysteresis.records import Record
from twinloop.studies.learning.marquardt import levenberg_marquardt
from twinloop.studies.learning.networks import backpropagate, layer_values, random_weights

_CLOSE_ENOUGH = 0.02  # Of the table's held-out error.


class _Grid:
    """The points at which a network is run to give the nodes of an Everett table: those nodes, then the diagonal."""

    def __init__(self, cells: int) -> None:
        levels = np.linspace(-1.0, 1.0, cells + 1)
        self.i, self.j = np.tril_indices(cells + 1, -1)
        self.points = np.column_stack([np.append(levels[self.i], levels), np.append(levels[self.j], levels)])

    def everett(self, values: Array) -> Array:
        """The nodes, from the network's values or their derivatives at the points."""
        diagonal = values[len(self.i) :]
        return np.asarray(values[: len(self.i)] - 0.5 * (diagonal[self.i] + diagonal[self.j]))


def sampled_table(model: NeuralPreisach, cells: int = 48) -> Array:
    """The model's Everett function at the nodes of a grid."""
    grid, table = _Grid(cells), np.zeros((cells + 1, cells + 1))
    table[grid.i, grid.j] = model.scale * grid.everett(layer_values(model.weights, model.sizes, grid.points)[:, -1])
    return table


def fit_neural(
    settings: dict[str, Any],
    records: Sequence[Record],
    *,
    hidden: Sequence[int] = (15, 5),
    cells: int = 32,
    smoothing: float | None = None,
    epochs: int = 300,
    starts: int = 3,
    seed: int = 0,
) -> NeuralPreisach:
    """Fit the network's values at the nodes of a grid to the records, so an epoch costs the same however long they are."""
    _, problem, _, penalty, error = smoothed_problem(settings, records, cells, smoothing)
    root, target = problem.square_root(penalty)
    sizes, grid = [2, *hidden, 1], _Grid(cells)
    points, everett = grid.points, grid.everett

    # Scaled so that the cost is a sum over nodes, which suits the damping that training starts with.
    root, target = root * np.sqrt(len(root)), target * np.sqrt(len(root))
    goal = _CLOSE_ENOUGH * error * len(root) if smoothing is None else 0.0

    def residuals(weights: Array) -> Array:
        return root @ everett(layer_values(weights, sizes, points)[:, -1]) - target

    def jacobians(weights: Array) -> Iterator[tuple[Array, Array]]:
        units = layer_values(weights, sizes, points)
        yield root @ everett(units[:, -1]) - target, root @ everett(backpropagate(weights, sizes, units)[0])

    descents = []
    for start in random_weights(sizes, starts, seed):
        descents.append(levenberg_marquardt(residuals, jacobians, start, epochs=epochs, goal=goal))
        if descents[-1].error <= goal:
            break
    weights = min(descents, key=lambda descent: descent.error).weights
    offsets = problem.offsets(everett(layer_values(weights, sizes, points)[:, -1]), settings["effects"])
    return NeuralPreisach(sizes=sizes, weights=weights, scale=problem.span, **settings | offsets)
