"""`Problem`: records and regressors turned into rows to learn from, and a free-run score."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from twinloop.blocks.identified.recursion import Structure, depth_of, gather
from twinloop.blocks.identified.regressions import Regression
from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.solvers import compile_function
from twinloop.studies.identification.lags import Regressors, check_count
from twinloop.studies.identification.prediction import run_table
from twinloop.studies.identification.recordings import Recording
from twinloop.studies.learning.marquardt import levenberg_marquardt

MOST_REGRESSORS = 200
_MOST_ROWS = 100_000
_MOST_JACOBIAN_ENTRIES = 400_000
_NUDGE = 1e-7
_LEAST_GAIN = 0.005


@compile_function
def _gather_rows(structure: Structure, table: Array, rows: Any, sums: Array) -> None:
    for i in range(len(rows)):
        gather(structure, table, rows[i], sums[i])


class Problem:
    """What a method sees: standardised rows from the training records, and the error on the validation records."""

    def __init__(
        self,
        train: Sequence[Recording],
        validation: Sequence[Recording],
        regressors: Regressors,
        limits: Array,
        like: "Problem | None" = None,
    ) -> None:
        """A problem that is `like` another takes its standardisation, so that their maps can be averaged."""
        self.regressors = regressors
        self._train, self._validation = train, validation
        raw = _unscaled_structure(train[0], regressors, limits)
        self._depth, count = depth_of(raw), len(raw.widths)
        for role, records in (("training", train), ("validation", validation)):
            if (shortest := min(map(len, records))) <= self._depth + 1:
                raise ModelError(
                    f"A {role} record has {shortest} samples, too few for a model that looks {self._depth} back "
                    f"({regressors}). Record for longer, or use fewer lags."
                )
        rows = self._unscaled_rows(raw)
        if len(rows) <= count + 1:
            raise ModelError(
                f"The training data gives {len(rows)} rows, too few for {count} regressors ({regressors}). "
                "Record for longer, use fewer lags, or widen any limits."
            )
        self.structure: Structure = (
            like.structure if like else raw._replace(offsets=rows.mean(axis=0), scales=_deviations(rows))
        )
        self._rows = (rows - self.structure.offsets) / self.structure.scales
        self._spread = _deviations(np.vstack([each.outputs for each in train]))
        from_outputs = raw.taps[:, 1] >= train[0].inputs.shape[1]
        self.recurrent = bool(from_outputs.any())
        self.input_regressors = np.unique(raw.taps[~from_outputs, 0])

    def rows(self, most: int = _MOST_ROWS) -> tuple[Array, Array]:
        """The standardised regressors and targets of at most so many samples, spread over the training records."""
        check_count("rows", most, 10, _MOST_ROWS)
        rows, count = self._rows[_spread_out(len(self._rows), most)], len(self.structure.widths)
        return np.ascontiguousarray(rows[:, :count]), np.ascontiguousarray(rows[:, count:])

    def error(self, regression: Regression, records: Sequence[Recording] = ()) -> float:
        """The free-run RMS error over the outputs' deviations, by default in validation; infinite if it diverges."""
        return float(np.sqrt(np.mean(self._residuals(regression, records or self._validation) ** 2)))

    def stable(self, regression: Regression) -> bool:
        """Whether the model gets through the training records in free run."""
        return not self.recurrent or self.error(regression, self._train) < math.inf

    def refined(self, regression: Regression, epochs: int) -> Regression:
        """The weights moved to lower the free-run error on the training records, while validation improves too.

        A fit to one-step errors takes noise in the past outputs for signal, and is blind to slow drift.
        """
        return self.refitted(regression, epochs, self._train, self._validation)

    def refitted(
        self, regression: Regression, epochs: int, train: Sequence[Recording], validation: Sequence[Recording]
    ) -> Regression:
        """As `refined`, on any records. Of long ones only the beginning moves the weights."""
        share = _MOST_JACOBIAN_ENTRIES / len(regression.weights) / sum(each.outputs.size for each in train)
        beginnings = [each[: self._depth + math.ceil(share * len(each))] for each in train]

        def residuals(weights: Array, records: Sequence[Recording] = beginnings) -> Array:
            return self._residuals(regression._replace(weights=weights), records)

        def jacobians(weights: Array) -> Iterator[tuple[Array, Array]]:
            errors = residuals(weights)
            slopes = [(residuals(weights + nudge) - errors) / _NUDGE for nudge in _NUDGE * np.eye(len(weights))]
            yield errors, np.nan_to_num(np.array(slopes), posinf=0.0, copy=False).T

        def grade(weights: Array) -> float:
            """In steps, so that gains too small to matter do not keep the training going."""
            return float(np.floor(np.log(np.mean(residuals(weights, validation) ** 2) + 1e-24) / _LEAST_GAIN))

        if not (self.recurrent and epochs and np.isfinite(residuals(regression.weights)).all()):
            return regression
        training = levenberg_marquardt(
            residuals, jacobians, regression.weights, epochs=epochs, validation=grade, patience=6
        )
        return regression._replace(weights=training.weights)

    def _residuals(self, regression: Regression, records: Sequence[Recording]) -> Array:
        parts = []
        for record in records:
            measured = record.outputs[self._depth :]
            predicted = run_table(self.structure, regression, record.table, self._depth)
            parts.append((predicted - measured) if len(predicted) == len(measured) else np.full(measured.shape, np.inf))
        errors: Array = np.vstack(parts) / self._spread
        return errors.ravel()

    def _unscaled_rows(self, structure: Structure) -> Array:
        """Regressors, then what each output adds to its baseline."""
        parts, total, count = [], sum(map(len, self._train)), len(structure.widths)
        for record in self._train:
            rows = self._depth + _spread_out(len(record) - self._depth, math.ceil(_MOST_ROWS * len(record) / total))
            sums = np.empty((len(rows), len(structure.offsets)))
            _gather_rows(structure, record.table, rows, sums)
            outputs = record.outputs[rows]
            sums[:, count:] = outputs - sums[:, count:]
            # At a limit the output says only that the plant was beyond it.
            parts.append(sums[((outputs > structure.lower) & (outputs < structure.upper)).all(axis=1)])
        return np.vstack(parts)


def _unscaled_structure(record: Recording, regressors: Regressors, limits: Array) -> Structure:
    seen, baselines = regressors.combinations(record.inputs.shape[1], record.outputs.shape[1], record.period)
    if len(seen) > MOST_REGRESSORS:
        raise ModelError(f"{regressors} make {len(seen):,} regressors; the limit is {MOST_REGRESSORS}. Use fewer lags.")
    sums = seen + baselines
    taps = np.array([(i, each.column, lag) for i, each in enumerate(sums) for lag in each.gains], dtype=np.int64)
    gains = np.array([gain for each in sums for gain in each.gains.values()])
    widths = np.array([each.width for each in seen], dtype=float)
    return Structure(taps, gains, widths, np.zeros(len(sums)), np.ones(len(sums)), limits[0], limits[1])


def _spread_out(count: int, most: int) -> Any:
    """At most so many of `count` indices, by golden-ratio steps: a fixed stride could lock on to a periodic input."""
    if count <= most:
        return np.arange(count)
    return np.unique((np.arange(most) * ((math.sqrt(5) - 1) / 2) % 1.0 * count).astype(np.int64))


def _deviations(rows: Array) -> Array:
    """Each column's standard deviation, or 1 where it is constant but for rounding."""
    deviations = rows.std(axis=0)
    return np.where(deviations > 1e-12 * np.abs(rows).max(axis=0), deviations, 1.0)
