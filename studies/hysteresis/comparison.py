"""Ranking hysteresis models by their free-run error on data that they were not fitted to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from twinloop.blocks.hysteresis.base import Hysteresis
from twinloop.errors import ModelError, suggest
from twinloop.fields import Array
from twinloop.studies.hysteresis.fitting import BASELINES, MODELS, Identification, Unsuited, check_options, options_of
from twinloop.studies.hysteresis.prediction import replay, response
from twinloop.studies.hysteresis.records import Record, Records, as_records, counted, hold_out

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from twinloop.results.reports import Report

_HEADER = ("model", "RMSE", "mean error", "max error")


@dataclass(frozen=True, eq=False)
class Score:
    """How one model did on the test records. Errors are absolute, in the unit of the output."""

    block: Hysteresis
    prediction: Array
    rmse: float
    mean_error: float
    max_error: float
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, block: Hysteresis, records: Records) -> "Score":
        """Run the block freely over the records."""
        runs = [(replay(block, record), record) for record in as_records(records)]
        prediction = np.concatenate([response(run, record) for run, record in runs])
        errors = np.abs(prediction - counted(as_records(records), "y"))
        warnings = tuple(dict.fromkeys(warning for run, _ in runs for warning in run.warnings))
        return cls(
            block, prediction, float(np.sqrt(np.mean(errors**2))), float(errors.mean()), float(errors.max()), warnings
        )


class Comparison:
    """Fitted models and their scores by name, the lowest RMSE first."""

    def __init__(self, scores: Mapping[str, Score], test: Records, skipped: Mapping[str, str] | None = None) -> None:
        self.scores = dict(sorted(scores.items(), key=lambda entry: entry[1].rmse))
        self.test: list[Record] = as_records(test)
        self.skipped = dict(skipped or {})
        """Why each model that is missing could not be fitted."""

    @property
    def best(self) -> Hysteresis:
        """The block with the lowest RMSE."""
        return next(iter(self.scores.values())).block

    def __getitem__(self, model: str) -> Score:
        if model not in self.scores:
            raise ModelError(self.skipped.get(model) or f"{model!r} was not compared. {suggest(model, self.scores)}")
        return self.scores[model]

    def __repr__(self) -> str:
        lines = ["{:<22}{:>12}{:>12}{:>12}".format(*_HEADER)]
        lines += ["{:<22}{:>12.4g}{:>12.4g}{:>12.4g}".format(*row) for row in self._rows()]
        return "\n".join(lines + self.notes())

    def notes(self) -> list[str]:
        """What the runs warned of, and which models were left out."""
        warned: dict[str, list[str]] = {}
        for model, score in self.scores.items():
            for warning in score.warnings:
                warned.setdefault(warning, []).append(model)
        notes = [f"On the test data ({', '.join(models)}): {warning}" for warning, models in warned.items()]
        return notes + [f"{model} was left out. {why}" for model, why in self.skipped.items()]

    def plot_loops(self) -> "Figure":
        """Each model's loops over the measured ones."""
        from twinloop.studies.hysteresis.plots import plot_loops

        return plot_loops(self)

    def plot_residuals(self) -> "Figure":
        """Each model's error at every test sample, on one scale."""
        from twinloop.studies.hysteresis.plots import plot_residuals

        return plot_residuals(self)

    def plot_densities(self) -> "Figure":
        """The Preisach density of each model that has one."""
        from twinloop.studies.hysteresis.plots import plot_densities

        return plot_densities({model: score.block for model, score in self.scores.items() if model not in BASELINES})

    @cached_property
    def figures(self) -> dict[str, "Figure"]:
        """All the plots that apply, by name."""
        from twinloop.studies.hysteresis.plots import has_density

        figures = {"loops": self.plot_loops(), "residuals": self.plot_residuals()}
        if any(has_density(score.block) for model, score in self.scores.items() if model not in BASELINES):
            figures["densities"] = self.plot_densities()
        return figures

    def report(self) -> "Report":
        """The ranking and the plots as one HTML page."""
        from twinloop.results.reports import Report

        unit = self.test[0].units["y"] or "the unit of the output"
        report = Report("Hysteresis models").text(f"Errors in free run on held-out data, in {unit}.")
        report.table(_HEADER, self._rows())
        for note in self.notes():
            report.warning(note)
        for figure in self.figures.values():
            report.figure(figure)
        return report

    def _rows(self) -> list[tuple[str, float, float, float]]:
        return [(model, score.rmse, score.mean_error, score.max_error) for model, score in self.scores.items()]


def compare_hysteresis(
    train: Records,
    test: Records | None = None,
    models: Sequence[str] = MODELS,
    *,
    initial: str | ArrayLike | None = None,
    dynamics: str = "auto",
    seed: int = 0,
    progress: Callable[[float], None] | None = None,
    **options: Any,
) -> Comparison:
    """Fit each model and the two baselines to `train`, and rank them by their free-run error on `test`.

    Without `test`, every fourth of many records is held out, or else the last 30% of each. An option goes to every
    model that has it. `progress` is told the share of the models done.
    """
    train, test = hold_out(as_records(train)) if test is None else (train, as_records(test))
    wanted = [models] if isinstance(models, str) else models
    known = {model: options_of(model) for model in (*wanted, *BASELINES)}
    check_options(wanted, options)
    options["seed"] = seed
    identification = Identification(train, initial, dynamics)
    scores: dict[str, Score] = {}
    skipped: dict[str, str] = {}
    for done, (model, names) in enumerate(known.items()):
        if progress:
            progress(done / len(known))
        if model in BASELINES and skipped and not scores:
            raise Unsuited(next(iter(skipped.values())))
        own = {name: value for name, value in options.items() if name in names and model not in BASELINES}
        try:
            scores[model] = Score.of(identification.fit(model, **own), test)
        except Unsuited as reason:
            skipped[model] = str(reason)
    return Comparison(scores, test, skipped)
