"""`Fit`: the result of least squares, and its file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.results.files import PathLike
from twinloop.scenario import Scenario
from twinloop.studies.calibration.experiments import Experiment, Model, Series
from twinloop.studies.calibration.identifiability import Ridge, at_bounds
from twinloop.studies.calibration.space import Space, Unknown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Comparison(Series):
    """A measured series beside the model's free run."""

    predicted: Array

    @property
    def residuals(self) -> Array:
        """Measured minus predicted."""
        return self.measured - self.predicted

    @property
    def rms(self) -> float:
        """The root mean square of the residuals; NaN if the simulation failed."""
        return float(np.sqrt(np.mean(self.residuals**2)))


class Source(NamedTuple):
    """What a fit was made from. It holds code, so it is never saved."""

    model: Model | None
    fitted: Sequence[Experiment]
    held_out: Sequence[Experiment]
    options: Mapping[str, Any]


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """Fitted values, how well they do, and what the data leave open. `print(fit)` shows it all."""

    space: Space
    x: Array
    fitted: Sequence[Comparison]
    held_out: Sequence[Comparison]
    sse_initial: float
    standard_errors: Mapping[str, float]
    """Linearised, for each free element; infinite for those in an unidentified combination."""
    unidentified: Sequence[Ridge]
    converged: bool
    model_warnings: Sequence[str]
    source: Source | None = None

    @property
    def values(self) -> dict[str, Any]:
        """Every fitted value in its field's unit. One of a single experiment is named "experiment:path"."""
        return self.space.point(self.x)

    @property
    def params(self) -> dict[str, Any]:
        """The parameters that all experiments share, ready for `simulate(params=)`."""
        return self.space.shared(self.values, initial=False)

    @property
    def initial(self) -> dict[str, Any]:
        """The initial states that all experiments share, ready for `simulate(initial=)`."""
        return self.space.shared(self.values, initial=True)

    @property
    def scenario(self) -> Scenario:
        """The scenario with its fitted parameters."""
        if self.source is None or not isinstance(self.source.model, Scenario):
            raise ModelError("This fit holds no scenario. Apply it to yours with scenario.with_params(fit.params).")
        model, values, changes = self.source.model, self.params, {}
        for each in self.space.unknowns:
            block, _, name = each.path.rpartition(".")
            if each.name in values and block in model.blocks:
                # A generic block may take its ports' units from the quantity that it was given.
                stated = name in model[block].given_units and not each.start.ndim
                changes[each.path] = f"{values[each.path]!r} {each.unit}" if stated else values[each.path]
        return model.with_params(changes)

    @property
    def sse(self) -> float:
        """The sum of squared residuals, each in the unit in which it was measured."""
        return float(sum(each.residuals @ each.residuals for each in self.fitted))

    @property
    def rms(self) -> dict[str, float]:
        """The root mean square residual of each output on the fitted data."""
        return _pooled_rms(self.fitted)

    @property
    def test_rms(self) -> dict[str, float]:
        """The same on the data that were held out."""
        return _pooled_rms(self.held_out)

    @property
    def at_bounds(self) -> dict[str, str]:
        """The elements that ended on their "lower" or "upper" bound."""
        return at_bounds(self.space, self.x)

    @property
    def warnings(self) -> list[str]:
        """Every reason not to take the values as they stand."""
        failed = dict.fromkeys(each.experiment for each in self.held_out if math.isnan(each.rms))
        return [
            *([] if self.converged else ["The descent ran out of steps. Raise steps=, or start from these values."]),
            *(f"{name} is stuck at its {side} bound." for name, side in self.at_bounds.items()),
            *map(str, self.unidentified),
            *self.model_warnings,
            *(f"The fitted model fails to simulate {name}." for name in failed),
        ]

    def save(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write everything but the model itself to an HDF5 file, which `twinloop.load` reads back."""
        from twinloop.results.hdf5 import create_file, write_value

        stored = {name: value for name, value in vars(self).items() if name != "source"} | {
            "space": [vars(each) for each in self.space.unknowns],
            "fitted": [vars(each) for each in self.fitted],
            "held_out": [vars(each) for each in self.held_out],
            "unidentified": [each.direction for each in self.unidentified],
        }
        with create_file(path, "fit", overwrite=overwrite) as file:
            write_value(file, "fit", stored)
            write_value(file, "values", self.values)
        return Path(path)

    def plot(self) -> "Figure":
        """Measured and predicted signals, with their residuals."""
        from twinloop.studies.calibration.plots import plot_fit

        return plot_fit(self)

    def report(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write an HTML page of the values, errors, warnings and plots."""
        from twinloop.studies.calibration.reports import fit_report

        return fit_report(self).save(path, overwrite=overwrite)

    def __repr__(self) -> str:
        from twinloop.studies.calibration.reports import fit_text

        return fit_text(self)


def _pooled_rms(comparisons: Sequence[Comparison]) -> dict[str, float]:
    pooled: dict[str, list[Array]] = {}
    for each in comparisons:
        pooled.setdefault(each.output, []).append(each.residuals)
    return {output: float(np.sqrt(np.mean(np.concatenate(parts) ** 2))) for output, parts in pooled.items()}


def load_fit(path: PathLike) -> Fit:
    """A saved fit. It has no model, so it cannot be sampled."""
    from twinloop.results.hdf5 import read_file, read_value

    with read_file(path, "fit") as file:
        stored = read_value(file, "fit")
        rebuilt = {
            "space": Space([Unknown(**each) for each in stored["space"]]),
            "fitted": [Comparison(**each) for each in stored["fitted"]],
            "held_out": [Comparison(**each) for each in stored["held_out"]],
            "unidentified": [Ridge(each) for each in stored["unidentified"]],
        }
        return Fit(**stored | rebuilt)
