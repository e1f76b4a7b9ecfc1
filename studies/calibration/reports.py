"""Fits and posteriors in words and tables, as plain text and as HTML."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from twinloop.results.reports import Report
from twinloop.results.tables import format_value

if TYPE_CHECKING:
    from twinloop.studies.calibration.fits import Fit
    from twinloop.studies.calibration.limits import Limits
    from twinloop.studies.calibration.posteriors import Posterior

Table = tuple[Sequence[str], list[Sequence[Any]]]


def _values_table(fit: "Fit") -> Table:
    space = fit.space
    columns = zip(space.names, space.natural(fit.x), space.natural(0 * fit.x + 1), space.least, space.most, strict=True)
    rows: list[Sequence[Any]] = [
        (name, value, _rounded(fit.standard_errors[name]), *rest, unit)
        for (name, value, *rest), unit in zip(columns, space.units, strict=True)
    ]
    return ("unknown", "value", "standard error", "start", "low", "high", "unit"), rows


def _errors_table(fit: "Fit") -> Table:
    rows: list[Sequence[Any]] = [
        (each.experiment, role, each.output, len(each.time), _rounded(each.rms), each.unit)
        for role, group in (("fitted", fit.fitted), ("held out", fit.held_out))
        for each in group
    ]
    return ("experiment", "data", "output", "samples", "rms error", "unit"), rows


def _posterior_table(posterior: "Posterior") -> Table:
    rows: list[Sequence[Any]] = [
        (
            name,
            chains.mean(),
            _rounded(chains.std()),
            *posterior.interval(name),
            posterior.units[name],
            round(posterior.rhat[name], 3),
            round(posterior.ess[name]),
        )
        for name, chains in posterior.chains.items()
    ]
    return ("unknown", "mean", "deviation", "2.5%", "97.5%", "unit", "R-hat", "effective samples"), rows


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _about_sampling(posterior: "Posterior") -> str:
    errors = ", ".join(
        f"{'autoregressive' if each.autoregressive else 'independent'} for {each.output}"
        for each in posterior.noise_models
    )
    held = [each.name for each in posterior.space.unknowns if (each.low == each.high).all()]
    ridges, sampled = posterior.fit.unidentified if posterior.fit else (), set(posterior.space.names)
    shared = {name for each in ridges if not each.direction.keys() <= sampled for name in each.direction}
    tied = sorted(shared & sampled)
    return (
        f"{posterior.iterations:,} iterations in {posterior.chain_count} chains, of which "
        f"{posterior.acceptance:.0%} moved. Errors are {errors}."
        + (f" The intervals take these as known: {', '.join(held)}." if held else "")
        + (f" If those are wrong, so are the intervals of {', '.join(tied)}, which depend on them." if tied else "")
    )


def _text(table: Table) -> str:
    cells = [[format_value(cell) for cell in row] for row in (table[0], *table[1])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def fit_text(fit: "Fit") -> str:
    """A fit for the terminal."""
    return "\n\n".join([_text(_values_table(fit)), _text(_errors_table(fit)), *fit.warnings])


def posterior_text(posterior: "Posterior") -> str:
    """A posterior for the terminal."""
    return "\n\n".join([_about_sampling(posterior), _text(_posterior_table(posterior)), *posterior.warnings])


def fit_report(fit: "Fit") -> Report:
    """A page about a fit."""
    return _with_fit(Report("Calibration"), fit)


def _with_fit(report: Report, fit: "Fit") -> Report:
    report.heading("Least squares")
    for warning in fit.warnings:
        report.warning(warning)
    report.text(f"The sum of squared errors fell from {fit.sse_initial:.6g} to {fit.sse:.6g}.")
    report.table(*_values_table(fit)).table(*_errors_table(fit))
    if not fit.held_out:
        report.text("No data were held out, so these errors say nothing about how well the model predicts.")
    return report.figure(fit.plot(), "The model in free run, and its residuals.")


def posterior_report(posterior: "Posterior", limits: Sequence["Limits"]) -> Report:
    """A page about a posterior, its fit and its limits."""
    from twinloop.studies.calibration.plots import plot_limits, plot_pairs

    report = Report("Calibration")
    for warning in posterior.warnings:
        report.warning(warning)
    if posterior.fit:
        _with_fit(report, posterior.fit)
    report.heading("Posterior").text(_about_sampling(posterior)).table(*_posterior_table(posterior))
    report.figure(posterior.plot(), "Chains, with the warm-up shaded, and their kernel densities.")
    if posterior.space.size > 1:
        report.figure(plot_pairs(posterior), "Samples in pairs.")
    if limits:
        report.heading("Limits").text(
            "Prediction limits hold the model's output, given the uncertainty of its parameters. "
            "Observation limits add the errors, and so should hold the measurements."
        )
        if failures := max(each.failures for each in limits):
            report.warning(f"{failures} draws failed to simulate, and are left out of the limits.")
        report.table(
            ("experiment", "output", "coverage", "observation width", "prediction width", "unit"),
            [
                (e.experiment, e.output, *map(_rounded, (e.coverage, e.width, e.prediction_width)), e.unit)
                for e in limits
            ],
        )
        report.figure(plot_limits(limits), "Prediction and observation limits.")
    return report
