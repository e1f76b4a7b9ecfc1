"""A study as one HTML page: whether it meets its specification, and where and why it does not."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from twinloop.errors import SimulationError
from twinloop.results.reports import Report
from twinloop.studies.sweeps import plots
from twinloop.studies.sweeps.indices import Indices
from twinloop.studies.sweeps.margins import Margin
from twinloop.studies.sweeps.plots import MOST_PANELS, Units, elements, shown
from twinloop.studies.sweeps.results import StudyResults
from twinloop.studies.sweeps.specs import Limits, Spec

_MOST_LISTED = 20
_MOST_SENSITIVITIES = 3
_SPREAD = ("unit", "minimum", "5%", "median", "95%", "maximum")


def study_report(
    study: StudyResults,
    *,
    title: str = "Robustness study",
    spec: Spec | None = None,
    scores: Sequence[str] = (),
    sensitivity: Indices | None = None,
    margins: Sequence[Margin] = (),
    units: Units = None,
) -> Report:
    """The page, to which more can be added. It shows `scores`; by default, those limited, or else those that vary."""
    limits = study.limits(spec)
    chosen = [study.final.full_name(path) for path in scores] or list(limits) or varying_scores(study)
    report = Report(title)
    _summary(report, study, spec, units)
    if chosen:
        report.heading("Scores").table(["score", *_SPREAD], _spreads(study, study.scores, chosen, units))
        report.figure(
            plots.plot_histograms(study, *chosen, spec=spec, units=units),
            "The scores of all members that ran to the end.",
        )
    if study.stored_traces and not study.failed.all():
        covered = study.members - len(study.failures)
        caption = f"Percentiles at each time, over the {covered:,} members that ran to the end."
        report.heading("Envelopes").figure(plots.plot_envelopes(study, units=units), caption)
    if study.draws:
        _draws(report, study, spec, units)
    if sensitivity:
        _sensitivity(report, sensitivity, chosen)
    if margins:
        _margins(report, margins, units)
    _failing(report, study, spec, units)
    return report


def study_html(study: StudyResults) -> str:
    """The tables that a notebook shows: the outcome, then the spread of the scores and of what was varied."""
    report = Report("")
    if not study.finished.all():
        return report.text(repr(study)).fragment()
    _summary(report, study, None, None)
    numeric = [path for path in study.draws if study.draws[path].dtype.kind in "iuf"][:MOST_PANELS]
    scores = list(study.spec) or varying_scores(study)
    for name, table, paths in (("score", study.scores, scores), ("varied", study.draws, numeric)):
        if paths:
            report.table([name, *_SPREAD], _spreads(study, table, paths, None))
    return report.fragment()


def varying_scores(study: StudyResults) -> list[str]:
    """The first few scores that are not the same in all members."""
    sound = study.finished & ~study.failed
    varying = [path for path, values in study.scores.items() if np.any(values[sound] != values[sound][:1])]
    return varying[:MOST_PANELS]


def _summary(report: Report, study: StudyResults, spec: Spec | None, units: Units) -> None:
    limits, description = study.limits(spec), study.description
    solver, settings = description.solver
    report.facts(
        {
            "Pass rate" if limits else "Ran to the end": str(study.pass_rate(spec)),
            "Members": f"{study.members:,}, of {description.until:g} s each",
            "Failed to run": f"{len(study.failures):,}",
            "Solver": f"{solver}, step {settings['step']}" if "step" in settings else solver,
            "Seed": str(description.seed),
            "Computed in": f"{study.wall_time:.3g} s",
        }
    )
    for text, members in study.warnings.items():
        report.warning(f"In {len(members):,} members, the first being {members[0]}: {text}.")
    if limits:
        rows = []
        for path, limit in limits.items():
            ends, unit = shown(np.array(limit), study.units.get(path, ""), units)
            rows.append([path, Limits(*ends).describe(unit), int((~limit.met_by(study.scores[path])).sum())])
        report.heading("Specification").table(["score", "limit", "members that miss it"], rows)


def _spreads(
    study: StudyResults, table: Mapping[str, np.ndarray], paths: Sequence[str], units: Units
) -> list[list[Any]]:
    rows = []
    for path in paths:
        for name, raw in elements(path, table[path])[:MOST_PANELS]:
            values, unit = shown(raw[~np.isnan(raw)].astype(float), study.units.get(path, ""), units)
            method: Any = "linear" if np.isfinite(values).all() else "nearest"
            spread = np.percentile(values, (0, 5, 50, 95, 100), method=method) if len(values) else [math.nan] * 5
            rows.append([name, unit, *map(_short, spread)])
    return rows


def _draws(report: Report, study: StudyResults, spec: Spec | None, units: Units) -> None:
    report.heading("What was varied")
    draws = study.draws
    if numeric := [path for path in draws if draws[path].dtype.kind in "iuf"]:
        report.table(["path", *_SPREAD], _spreads(study, draws, numeric, units))
    for path in (path for path in draws if path not in numeric):
        report.text(f"{path}: {'; '.join(map(str, np.unique(draws[path])[:_MOST_LISTED]))}")
    if not study.passed(spec).all():
        caption = "Where it fails: the pass rate along each varied path, over all the others, with 95% intervals."
        report.figure(plots.plot_pass_rates(study, spec=spec, units=units), caption)


def _sensitivity(report: Report, sensitivity: Indices, chosen: Sequence[str]) -> None:
    scores = sensitivity.study.scores
    plain = [path for path in chosen if path in scores and scores[path].ndim == 1][:_MOST_SENSITIVITIES]
    report.heading("Sensitivity")
    caption = f"{sensitivity.method} indices from {sensitivity.study.members:,} further members, with 95% intervals."
    try:
        if plain:
            report.figure(plots.plot_sensitivity(sensitivity, plain), caption)
        else:
            report.text("Indices need a score that is one number, and none of those shown is.")
    except SimulationError as error:
        report.warning(str(error))


def _margins(report: Report, margins: Sequence[Margin], units: Units) -> None:
    rows = []
    for name, own_unit, start, end, values in margins:
        (*converted, limit), unit = shown(np.append(values, end), own_unit, units)
        spread = np.percentile(converted, (0, 5, 50, 95, 100), method="nearest")
        cells = [_short(each) if np.isfinite(each) else f"beyond {limit:.4g}" for each in spread]
        rows.append([name, unit, *cells, int(abs(values - start).argmin()), int((values == start).sum())])
    report.heading("Margins").text("The value at which each member first fails, found by simulating it.")
    report.table(["margin", *_SPREAD, "closest member", "fail as they are"], rows)


def _failing(report: Report, study: StudyResults, spec: Spec | None, units: Units) -> None:
    limits, failing = study.limits(spec), np.flatnonzero(~study.passed(spec))
    report.heading("Failing members")
    if not len(failing):
        report.text("There are none.")
        return
    # A miss is measured against the score's own spread, so that different units can be ranked together.
    misses = np.where(study.failed, math.inf, 0.0)
    for path, (low, high) in limits.items():
        values = study.scores[path].reshape(study.members, -1)
        spread = np.ptp(np.percentile(finite, (5, 95))) if (finite := values[np.isfinite(values)]).size else 0.0
        with np.errstate(invalid="ignore", over="ignore"):
            misses = np.fmax(misses, np.maximum(values - high, low - values).max(axis=1) / (spread or 1.0))
    worst = failing[np.argsort(-misses[failing], kind="stable")[:_MOST_LISTED]]
    listed = f"these are the {len(worst)} worst" if len(worst) < len(failing) else "the worst comes first"
    report.text(f"{len(failing):,} members fail; {listed}. Any member reruns alone by its number.")
    for table, paths in ((study.scores, list(limits)), (study.draws, list(study.draws)[:MOST_PANELS])):
        columns: dict[str, Any] = {}
        for path in paths:
            values, unit = shown(table[path][worst], study.units.get(path, ""), units)
            name = re.sub(r"[._]", "\\g<0>\N{ZERO WIDTH SPACE}", path) + (f" [{unit}]" if unit not in ("", "1") else "")
            columns[name] = [_short(each) for each in values]
        if columns:
            report.table(["member", *columns], zip(worst.tolist(), *columns.values(), strict=True))
    if study.failures:
        report.table(["member", "why it did not run to the end"], list(study.failures.items())[:_MOST_LISTED])


def _short(value: Any) -> Any:
    """Numbers become text, so that the headings of a wide table may wrap."""
    if isinstance(value, float):
        return None if math.isnan(value) else f"{value:.4g}"
    return str(value) if isinstance(value, str) else value
