"""Plots of a study. `units` maps a unit to the one to show it in, such as {"rad": "deg"}."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from twinloop import units as unit_algebra
from twinloop.fields import Array
from twinloop.results.figures import COLOURS, label, legend, literal, new_figure
from twinloop.results.tables import element_names
from twinloop.studies.sweeps.indices import Indices
from twinloop.studies.sweeps.results import StudyResults
from twinloop.studies.sweeps.specs import Spec, pass_rate

Units = Mapping[str, str] | None

MOST_PANELS = 12
_BINS = 40
_BANDS = 10
_BLUE, _ORANGE = COLOURS[:2]


def shown(values: Any, unit: str, units: Units) -> tuple[Any, str]:
    """Values and their unit, as `units` asks to show them."""
    wanted = unit_algebra.preferred(unit, units or {})
    return unit_algebra.convert(values, unit, wanted), wanted


def elements(path: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Each element of an array that has members as its first axis, with its name."""
    return list(zip(element_names(path, values.shape[1:]), values.reshape(len(values), -1).T, strict=True))


def plot_envelopes(study: StudyResults, *paths: str, units: Units = None) -> Figure:
    """The median, the middle 90% and the extremes of logged signals, by default all of them."""
    bands: list[tuple[str, Array]] = []
    for path in paths or study.stored_traces:
        envelope = study.envelope(path, (0, 5, 50, 95, 100))
        values, unit = shown(envelope.values, envelope.unit, units)
        names = element_names(path, values.shape[2:])
        bands += zip(
            [label(name, unit) for name in names],
            np.moveaxis(values.reshape(5, len(study.time), -1), 2, 0),
            strict=True,
        )
    figure, panels = new_figure(min(len(bands), MOST_PANELS), sharex=True)
    for axes, (name, (minimum, low, median, high, maximum)) in zip(panels, bands, strict=False):
        axes.fill_between(study.time, minimum, maximum, color=_BLUE, alpha=0.15, linewidth=0, label="all members")
        axes.fill_between(study.time, low, high, color=_BLUE, alpha=0.35, linewidth=0, label="5% to 95%")
        axes.plot(study.time, median, color=_BLUE, linewidth=1.2, label="median")
        axes.set_ylabel(name, fontsize=9)
        axes.margins(x=0)
    legend(panels[0])
    panels[-1].set_xlabel("time [s]")
    return figure


def plot_histograms(study: StudyResults, *paths: str, spec: Spec | None = None, units: Units = None) -> Figure:
    """How scores are spread among the members that pass and those that do not, with their limits."""
    limits, passed = study.limits(spec), study.passed(spec)
    scores = [study.final.full_name(path) for path in paths] or list(limits)
    columns = [(path, *each) for path in scores for each in elements(path, study.scores[path])]
    figure, panels = _panels(len(columns))
    for axes, (path, name, raw) in zip(panels, columns, strict=False):
        values, unit = shown(raw, study.units.get(path, ""), units)
        finite = np.isfinite(values)
        edges = _edges(values[finite])
        parts = [values[finite & passed], values[finite & ~passed]]
        axes.hist(parts, edges, stacked=True, color=[_BLUE, _ORANGE], label=["pass", "" if passed.all() else "fail"])
        axes.set_xscale("linear" if np.allclose(np.diff(edges), edges[1] - edges[0], 1e-3, 0) else "log")
        for limit in filter(math.isfinite, limits.get(path, ())):
            axes.axvline(shown(limit, study.units.get(path, ""), units)[0], color="0.2", linestyle="--", label="limit")
        axes.set(xlabel=label(name, unit), ylabel="members")
    figure.legend(*_distinct_handles(panels[0]), loc="outside upper center", ncols=3, frameon=False, fontsize=9)
    return figure


def plot_pass_rates(study: StudyResults, *, spec: Spec | None = None, units: Units = None) -> Figure:
    """Where the study fails: the pass rate along each varied path, over all the others, with 95% intervals."""
    passed = study.passed(spec)
    columns = [(path, *each) for path, values in study.draws.items() for each in elements(path, values)]
    figure, panels = _panels(len(columns))
    for axes, (path, name, raw) in zip(panels, columns, strict=False):
        numeric = raw.dtype.kind in "iuf"
        values, unit = shown(raw, study.units.get(path, ""), units) if numeric else (raw, "")
        levels, band = np.unique(values, return_inverse=True)
        if numeric and len(levels) > _BANDS:
            band = np.searchsorted(np.quantile(values, np.arange(1, _BANDS) / _BANDS, method="lower"), values)
        groups = [band == each for each in np.unique(band)[: 2 * _BANDS]]
        places = [np.median(values[each]) if numeric else literal(str(values[each][0]))[:40] for each in groups]
        rate, low, high = 100 * np.array([pass_rate(passed[each])[:3] for each in groups]).T
        axes.errorbar(places, rate, [rate - low, high - rate], marker="o", linestyle="-" if numeric else "", capsize=2)
        axes.set(xlabel=label(name, unit), ylabel="pass rate [%]", ylim=(-4, 104))
        for text in () if numeric else axes.get_xticklabels():
            text.set(rotation=30, horizontalalignment="right")
    return figure


def plot_sensitivity(sensitivity: Indices, scores: Sequence[str]) -> Figure:
    """The indices of some scores, with their 95% intervals."""
    count = len(sensitivity.factors)
    figure, panels = new_figure(1, len(scores), sharey=True, size=(max(8, 2 + 3.6 * len(scores)), 1.8 + 0.4 * count))
    sobol = sensitivity.method == "Sobol"
    bars = {"total": "with interactions", "first": "alone"} if sobol else {"mu_star": "mean absolute effect"}
    for axes, score in zip(panels, scores, strict=True):
        indices, height = sensitivity.indices(score), 0.8 / len(bars)
        for offset, (column, name) in enumerate(bars.items()):
            places = np.arange(count) - 0.4 + height * (offset + 0.5)
            axes.barh(places, indices[column], height, xerr=indices[f"{column}_margin"], label=name, ecolor="0.3")
        unit = sensitivity.study.units.get(score, "")
        axes.set_xlabel(label(f"share of the variance of {score}") if sobol else label(f"effect on {score}", unit))
    panels[0].set_yticks(range(count), map(literal, sensitivity.factors))
    panels[0].invert_yaxis()
    panels[-1].legend(frameon=False, fontsize=9)
    return figure


def _panels(count: int) -> tuple[Figure, list[Any]]:
    count = min(max(count, 1), MOST_PANELS)
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure, panels = new_figure(rows, columns, size=(max(3.6 * columns, 7.2), 0.4 + 2.8 * rows))
    for spare in panels[count:]:
        spare.remove()
    return figure, panels[:count]


def _edges(values: Array) -> Array:
    """Scores that span decades, as those of a loop near instability do, get logarithmic bins."""
    low, high = np.clip((values.min(), values.max()) if len(values) else (0.0, 1.0), -1e150, 1e150)
    if 0 < 100 * low < high:
        return np.geomspace(low, high, _BINS + 1)
    margin = max(1e-6 * max(abs(low), abs(high)) - (high - low), 0.0) if low or high else 1.0
    return np.linspace(low - margin, high + margin, _BINS + 1)


def _distinct_handles(axes: Any) -> tuple[list[Any], list[str]]:
    handles, names = axes.get_legend_handles_labels()
    distinct = dict(zip(names, handles, strict=True))
    return list(distinct.values()), list(distinct)
