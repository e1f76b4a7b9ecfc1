"""Fits, predictions and posteriors, which are only looked at."""

from collections.abc import Mapping, Sequence

import numpy as np

from twinloop.studies.calibration.samples import Samples
from twinloop.studies.data.results import Result
from twinloop.studies.data.series import Loop, Prediction
from twinloop.units import difference
from twinloop.viewer.data.layers import Layer
from twinloop.viewer.data.traces import Trace
from twinloop.viewer.subjects.subject import Cloud, Column, Subject

_USUAL_SERIES = 2
_USUAL_UNKNOWNS = 3
_USUAL_CHAINS = 4


class Fitted(Subject):
    """The data, the model's free run and the residuals of each series, by its role such as "held out"."""

    kind = "fit"

    def __init__(self, name: str, by_role: Mapping[str, Sequence[Prediction]], result: Result | None = None) -> None:
        traces: dict[str, Trace] = {}
        self._usual: list[str] = []
        self._pairs: list[tuple[str, str]] = []
        roles = {role: group for role, group in by_role.items() if len(group)}
        for role, group in roles.items():
            for count, series in enumerate(group):
                own = "" if series.experiment in ("experiment", "test") else series.experiment
                stem = ", ".join(filter(None, (own, role if len(roles) > 1 else "")))
                found = _traces(f"{stem}: {series.output}" if stem else series.output, series)
                traces |= found
                if count < _USUAL_SERIES // len(roles):
                    measured, model, residual, *drive = found
                    self._usual += [measured, model, residual]
                    self._pairs += [(each, measured) for each in drive]
        times = [each.time[end] for group in roles.values() for each in group if len(each.time) for end in (0, -1)]
        extent = min(times, default=0.0), max(times, default=0.0)
        super().__init__(name, Layer(name, traces, extent, warnings=result.warnings if result else ()))
        if result:
            self.summary, self.tables = result.overview()

    def usual_signals(self) -> list[str]:
        return self._usual

    def usual_pairs(self) -> list[tuple[str, str]]:
        return self._pairs


def _traces(stem: str, series: Prediction) -> dict[str, Trace]:
    time, unit = series.time, series.unit
    traces = {
        f"{stem} measured": Trace.of_arrays(time, series.measured, unit, group=stem, dotted=True),
        f"{stem} model": Trace.of_arrays(time, series.predicted, unit, group=stem),
        f"{stem} residual": Trace.of_arrays(time, series.residuals, difference(unit), group=f"{stem} residual"),
    }
    if isinstance(series, Loop):
        traces[f"{stem} input"] = Trace.of_arrays(time, series.drive, series.input_unit, group=f"{stem} input")
    return traces


class Chains(Subject):
    """Each chain of a posterior against its steps, and the samples of one unknown against another."""

    kind = "posterior"
    axis = ("step", "")

    def __init__(self, name: str, posterior: Samples) -> None:
        units, steps = posterior.units, np.arange(len(posterior.state.points), dtype=float)
        traces = {
            f"{unknown}[{count}]": Trace.of_arrays(steps, chain, units[unknown], group=unknown)
            for unknown, chains in posterior.traces.items()
            for count, chain in enumerate(chains)
        }
        super().__init__(name, Layer(name, traces, (0.0, len(steps) - 1.0), warnings=posterior.notes))
        columns = {unknown: Column(chains.ravel(), units[unknown]) for unknown, chains in posterior.chains.items()}
        names = list(columns)
        chains = range(min(posterior.chain_count, _USUAL_CHAINS))
        self._usual = [f"{unknown}[{count}]" for unknown in names[:_USUAL_UNKNOWNS] for count in chains]
        self.cloud = Cloud(columns, (names[0], names[:2][-1]), np.zeros(len(columns[names[0]].values), bool))
        self.summary = f"{posterior.chain_count} chains; the first {posterior.warm_up:,} steps of each are warm-up."
        rows = [(key, *np.percentile(each.values, (50, 2.5, 97.5)), each.unit) for key, each in columns.items()]
        self.tables = [(("unknown", "median", "2.5%", "97.5%", "unit"), [*rows])]

    def usual_signals(self) -> list[str]:
        return self._usual
