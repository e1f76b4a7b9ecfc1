"""Loops, residuals, Preisach densities and Everett surfaces."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from twinloop.block import Block
from twinloop.blocks.hysteresis import NeuralPreisach
from twinloop.blocks.hysteresis.base import drive_range
from twinloop.blocks.hysteresis.preisach import EverettModel, cell_weights
from twinloop.fields import Array
from twinloop.results.figures import COLOURS, label, literal, new_figure
from twinloop.results.plots import thinned
from twinloop.signals import Signal
from twinloop.studies.data.families import Candidate
from twinloop.studies.data.predictions import Predictions
from twinloop.studies.hysteresis.fitting import BASELINES
from twinloop.studies.hysteresis.neural import sampled_table

_MOST_POINTS = 20_000


def _panels(names: Mapping[str, Any], title: str, *, shared: bool) -> tuple[Figure, Iterator[tuple[Any, str, Any]]]:
    columns = len(names) if len(names) <= 3 else 2 if len(names) == 4 else 3 if len(names) <= 9 else 4
    figure, axes = new_figure(math.ceil(len(names) / columns), columns, title=title, sharex=shared, sharey=shared)
    for spare in axes[len(names) :]:
        spare.remove()
    for last in axes[len(names) - columns : len(names)]:
        last.tick_params(labelbottom=True)
    if shared:  # Laying out a dozen panels takes longer than drawing them.
        width, height = figure.get_size_inches()
        figure.set_layout_engine(None)
        figure.subplots_adjust(1.1 / width, 0.8 / height, 1 - 0.2 / width, 1 - 0.8 / height, 0.08, 0.28)
    return figure, ((panel, name, value) for panel, (name, value) in zip(axes, names.items(), strict=False))


def _joined(loops: Predictions, part: str) -> Array:
    """One attribute of every loop, thinned for drawing, with a gap between them."""
    stride = 1 + sum(len(each.time) for each in loops) // _MOST_POINTS
    return np.concatenate([np.append(getattr(each, part)[::stride], np.nan) for each in loops])


def plot_comparison(candidates: Mapping[str, Candidate[Block]], role: str = "held-out") -> dict[str, Figure]:
    """The loops and residuals of each model, and the densities of those that have one."""
    loops = {name: each.held_out for name, each in candidates.items()}
    figures = {"loops": plot_loops(loops, role), "residuals": plot_residuals(loops, role)}
    blocks = {name: each.block for name, each in candidates.items() if name not in BASELINES}
    densities = {name: block for name, block in blocks.items() if isinstance(block, EverettModel)}
    return figures | ({"densities": plot_densities(densities)} if densities else {})


def plot_loops(by_model: Mapping[str, Predictions], role: str = "held-out") -> Figure:
    """Output against input for each model, over the data's loops."""
    figure, panels = _panels(by_model, f"Loops in free run on {role} data", shared=True)
    for axes, name, loops in panels:
        first, drive = loops[0], _joined(loops, "drive")
        axes.plot(drive, _joined(loops, "measured"), color="0.78", linewidth=3.0, label="data")
        axes.plot(drive, _joined(loops, "predicted"), color=COLOURS[0], linewidth=0.6, label="model")
        axes.set_title(label(f"{name}: {loops.rms[first.output]:.3g} rms", first.unit), fontsize=11, y=1.0)
    figure.axes[0].legend(frameon=False)
    figure.supxlabel(label(first.input, first.input_unit))
    figure.supylabel(label(first.output, first.unit))
    return figure


def plot_residuals(by_model: Mapping[str, Predictions], role: str = "held-out") -> Figure:
    """Each model's residual at every sample, on one scale."""
    figure, panels = _panels(by_model, f"Residuals in free run on {role} data", shared=True)
    for axes, name, loops in panels:
        first, residuals = loops[0], np.concatenate([each.residuals for each in loops])
        shown = thinned(Signal(np.arange(len(residuals)), residuals), 500)
        axes.plot(shown.time, shown.values, color=COLOURS[0], linewidth=0.8)
        axes.set_title(label(f"{name}: at most {loops.max_error[first.output]:.3g}", first.unit), fontsize=11, y=1.0)
    figure.supxlabel("sample")
    figure.supylabel(label("data − model", first.unit))
    return figure


def _everett(block: Any) -> tuple[Array, Array]:
    """The levels of a model's grid, and its Everett table."""
    table = sampled_table(block) if isinstance(block, NeuralPreisach) else block.table
    return np.linspace(*drive_range(block.lower, block.upper, block.effects), len(table)), table


def plot_everett(models: Mapping[str, Any]) -> Figure:
    """The Everett surface of each model of the Preisach family: the output's drop as the input falls from α to β."""
    figure, panels = new_figure(1, len(models), title="Everett surfaces", subplot_kw={"projection": "3d"})
    for axes, (name, block) in zip(panels, models.items(), strict=True):
        levels, table = _everett(block)
        i, j = np.tril_indices(len(table))
        axes.plot_trisurf(levels[j], levels[i], table[i, j], cmap="viridis", linewidth=0, antialiased=False)
        axes.set(title=literal(name), xlabel=label("β", block.input_unit), ylabel=label("α", block.input_unit))
        axes.set_zlabel(label("drop", block.output_unit))
        axes.locator_params(nbins=4)
        axes.set_box_aspect(None, zoom=0.75)
    return figure


def plot_densities(models: Mapping[str, Any]) -> Figure:
    """The density of each model of the Preisach family. The reversible part, on the diagonal, is left out."""
    figure, panels = _panels(models, "Preisach densities", shared=False)
    for axes, name, block in panels:
        levels, table = _everett(block)
        density = np.tril(cell_weights(table), -1) / (levels[1] - levels[0]) ** 2
        peak = np.abs(density).max() or 1.0
        shown = np.where(np.tri(len(density), k=-1), density, np.nan)
        mesh = axes.pcolormesh(levels, levels, shown, cmap="RdBu_r", vmin=-peak, vmax=peak)
        unit = f"{block.output_unit or 'output'}/{block.input_unit or 'input'}²"
        figure.colorbar(mesh, ax=axes, label=label("density", unit))
        axes.set(
            title=literal(name), xlabel=label("off at β", block.input_unit), ylabel=label("on at α", block.input_unit)
        )
        axes.grid(False)
    return figure
