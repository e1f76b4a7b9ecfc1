"""Loops, residuals and Preisach densities."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.figure import Figure

from twinloop.blocks.hysteresis import NeuralPreisach
from twinloop.blocks.hysteresis.base import Hysteresis, drive_range
from twinloop.blocks.hysteresis.preisach import EverettModel, cell_weights
from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.results.figures import COLOURS, label, literal, new_figure
from twinloop.studies.hysteresis.neural import sampled_table
from twinloop.studies.hysteresis.records import counted

if TYPE_CHECKING:
    from twinloop.studies.hysteresis.comparison import Comparison

_MOST_POINTS = 20_000


def _panels(names: Mapping[str, Any], title: str, **options: Any) -> tuple[Figure, Iterator[tuple[Any, str, Any]]]:
    columns = len(names) if len(names) <= 3 else 2 if len(names) == 4 else 3 if len(names) <= 9 else 4
    figure, axes = new_figure(math.ceil(len(names) / columns), columns, title=title, **options)
    for spare in axes[len(names) :]:
        spare.remove()
    return figure, ((panel, literal(name), value) for panel, (name, value) in zip(axes, names.items(), strict=False))


def _by_record(comparison: "Comparison", values: Array) -> Array:
    """The values thinned for drawing, with a gap between records."""
    stride = 1 + len(values) // _MOST_POINTS
    parts = np.split(values, np.cumsum([len(record) for record in comparison.test])[:-1])
    return np.concatenate([np.append(part[::stride], np.nan) for part in parts])


def plot_loops(comparison: "Comparison") -> Figure:
    """Output against input for each model, over the test data."""
    u, y = (_by_record(comparison, counted(comparison.test, column)) for column in ("u", "y"))
    units = comparison.test[0].units
    figure, panels = _panels(comparison.scores, "Loops in free run on held-out data", sharex=True, sharey=True)
    for axes, name, score in panels:
        axes.plot(u, y, color="0.7", linewidth=2.0, label="data")
        axes.plot(u, _by_record(comparison, score.prediction), color=COLOURS[0], linewidth=0.8, label="model")
        axes.set_title(f"{name}: RMSE {score.rmse:.3g}")
    figure.axes[0].legend(frameon=False)
    figure.supxlabel(label("input", units["u"]))
    figure.supylabel(label("output", units["y"]))
    return figure


def plot_residuals(comparison: "Comparison") -> Figure:
    """Model minus data at each test sample."""
    y = counted(comparison.test, "y")
    rows = _by_record(comparison, np.arange(len(y), dtype=float))
    figure, panels = _panels(comparison.scores, "Errors in free run on held-out data", sharex=True, sharey=True)
    for axes, name, score in panels:
        axes.plot(rows, _by_record(comparison, score.prediction - y), color=COLOURS[0], linewidth=0.8)
        axes.set_title(f"{name}: at most {score.max_error:.3g}")
    figure.supxlabel("test sample")
    figure.supylabel(label("model − data", comparison.test[0].units["y"]))
    return figure


def has_density(block: Hysteresis) -> bool:
    """Whether the block is of the Preisach family."""
    return isinstance(block, EverettModel)


def plot_densities(models: Mapping[str, Any]) -> Figure:
    """The Preisach density of each model that has one. The reversible part, on the diagonal, is left out."""
    models = {name: block for name, block in models.items() if has_density(block)}
    if not models:
        raise ModelError("None of these models has a Preisach density. Fit 'preisach', 'shirley', 'kp' or 'ann'.")
    figure, panels = _panels(models, "Preisach densities, in output for each squared unit of input")
    for axes, name, block in panels:
        table = sampled_table(block) if isinstance(block, NeuralPreisach) else block.table
        levels = np.linspace(*drive_range(block.lower, block.upper, block.effects), len(table))
        density = np.tril(cell_weights(table), -1) / (levels[1] - levels[0]) ** 2
        peak = np.abs(density).max() or 1.0
        shown = np.where(np.tri(len(density), k=-1), density, np.nan)
        figure.colorbar(axes.pcolormesh(levels, levels, shown, cmap="RdBu_r", vmin=-peak, vmax=peak), ax=axes)
        axes.set(title=name, xlabel=label("off at β", block.input_unit), ylabel=label("on at α", block.input_unit))
        axes.grid(False)
    return figure
