"""`Experiment`: what was done to a rig, and what was measured."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from twinloop.errors import ModelError, suggest
from twinloop.fields import Array
from twinloop.scenario import Scenario
from twinloop.signals import Signal, lined_up
from twinloop.ticks import exact_seconds

Model: TypeAlias = Scenario | Callable[..., Any]
Free: TypeAlias = Mapping[str, tuple[Any, Any] | None] | Sequence[str]
Channels: TypeAlias = Signal | ArrayLike | Mapping[str, Signal | ArrayLike]
Columns: TypeAlias = str | Sequence[str] | Mapping[str, str | int]

_SHORTEST_LOG = 20
"""An input of fewer rows is a schedule, whose first and last values stand for all time."""


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Experiment:
    """The outputs `measured` in one run of a rig, and the `inputs` that drove it.

    Each is a dict by name, which for a scenario is the port's path, or else one value, named "y" or "u". A value is a
    `Signal`, or an array with a row every `period` seconds; an input may be a constant. NaN marks a missing value.
    """

    measured: Mapping[str, Signal]
    inputs: Mapping[str, Signal]
    """In a scenario, each replaces whatever feeds its port. A `held` one plays in steps; `hold_inputs` holds all."""
    period: float | None
    """Seconds between the rows of arrays, and between the samples that a black-box model takes of signals."""
    params: Mapping[str, Any]
    """Known settings of this run, such as its load."""
    initial: Mapping[str, Any]
    free: Free
    """Unknowns of this run alone, such as an initial state."""
    transform: Mapping[str, Callable[[Array], Array]]
    """What was done to a measured signal afterwards, such as zeroing it, to be done to the model's too."""
    model: Model | None
    """This run's own scenario, if it is not the common one."""
    name: str
    timed: bool
    """False if the times are only row numbers."""

    def __init__(
        self,
        measured: Channels,
        *,
        inputs: Channels | None = None,
        hold_inputs: bool = False,
        period: float | str | None = None,
        params: Mapping[str, Any] | None = None,
        initial: Mapping[str, Any] | None = None,
        free: Free = (),
        transform: Mapping[str, Callable[[Array], Array]] | None = None,
        model: Model | None = None,
        name: str = "",
        timed: bool = True,
    ) -> None:
        where, step = name or "the experiment", None if period is None else float(exact_seconds(period))
        if step is not None and step <= 0:
            raise ModelError(f"The period of {where} is {period}, but must be above 0.")
        outputs = dict(measured) if isinstance(measured, Mapping) else {"y": measured}
        drives = dict(inputs) if isinstance(inputs, Mapping) else {} if inputs is None else {"u": inputs}
        if not outputs:
            raise ModelError(f"There are no measurements in {where}. Give them as {{'block.output': signal}}.")
        known = {"params": params, "initial": initial, "transform": transform}
        for key, given in known.items():
            if not isinstance(given, Mapping | None):
                raise ModelError(f"{key}= of {where} must be a dict by path, not {given!r:.60}.")
        if stray := (transform or {}).keys() - outputs.keys():
            raise ModelError(f"There is a transform for {min(stray)} in {where}, which does not measure it.")
        sides, from_arrays = _as_signals(outputs, drives, step or 1.0, where)
        for port, each in sides[1].items() if hold_inputs else ():
            sides[1][port] = Signal(each.time, each.values, each.unit, held=True, origin=each.origin)
        vars(self).update(
            {key: given or {} for key, given in known.items()},
            measured=sides[0],
            inputs=sides[1],
            period=step,
            free=free,
            model=model,
            name=name,
            timed=timed and not (from_arrays and step is None),
        )

    @classmethod
    def of(cls, source: Any, measured: Columns, *, inputs: Columns = (), **options: Any) -> Self:
        """From the columns of a run, of a file that `twinloop.read` returned, or of a table.

        Name the columns, or map new names to them: {"arm.angle": "Angle"}. A file's time starts at its first row if
        there are inputs; without, it is the scenario's time, and rows before 0 are left out.
        """
        from twinloop.results.measured import Measurements

        wanted = [_by_name(measured), _by_name(inputs)]
        if isinstance(source, Measurements):
            options.setdefault("name", source.path.name)
            for name, key in (*wanted[0].items(), *wanted[1].items()):
                if (
                    name in source.names
                    and isinstance(key, str)
                    and "." in key
                    and not key.startswith(tuple(source.names))
                ):
                    raise ModelError(f"{name!r} is the column, so it goes second: {{{key!r}: {name!r}}}.")
        if not isinstance(source, Measurements):
            sides = [{name: _column(source, key) for name, key in side.items()} for side in wanted]
        elif all(source.timed(key) for side in wanted for key in side.values()):
            start = min(source.start(key) for side in wanted for key in side.values())
            sides = _from_zero(*({name: source[key].shifted(-start) for name, key in side.items()} for side in wanted))
        else:
            step = float(exact_seconds(options.get("period") or 1.0))
            sides = [
                {name: _evenly(source.values(key), step, source.unit(key)) for name, key in side.items()}
                for side in wanted
            ]
            options["timed"] = options.get("period") is not None
        return cls(sides[0], inputs=sides[1], **options)

    def __len__(self) -> int:
        return len(next(iter(self.measured.values())))

    def __getitem__(self, rows: slice) -> Self:
        """The experiment over some rows of its first measured signal. See `between`."""
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise ModelError("Cut an experiment by a range of rows, such as experiment[100:500].")
        time = next(iter(self.measured.values())).time[rows]
        if not len(time):
            raise ModelError(f"There are no rows from {rows.start} to {rows.stop} in {self!r}.")
        return self.between(time[0], time[-1])

    def between(self, start: float = -math.inf, stop: float = math.inf) -> Self:
        """The experiment with only the measurements in a span of seconds. Earlier inputs still set a model's state."""
        return self._with({path: each.between(start, stop) for path, each in self.measured.items()})

    def split(self, holdout: float) -> tuple[Self, Self]:
        """The beginning of each measured signal, and its last share `holdout`."""
        if not (isinstance(holdout, float) and 0 < holdout < 1):
            raise ModelError(f"holdout is the share of a record to leave unfitted, between 0 and 1, not {holdout!r}.")
        parts: tuple[dict[str, Signal], dict[str, Signal]] = {}, {}
        for path, each in self.measured.items():
            cut = min(round((1 - holdout) * len(each)), len(each) - 1)
            for part, rows in zip(parts, (slice(cut), slice(cut, None)), strict=True):
                part[path] = Signal(each.time[rows], each.values[rows], each.unit, held=each.held)
        return self._with(parts[0]), self._with(parts[1])

    def __repr__(self) -> str:
        drives = f" from {', '.join(self.inputs)}" if self.inputs else ""
        return f"<{self.name or 'Experiment'}: {len(self)} rows of {', '.join(self.measured)}{drives}>"

    def _with(self, measured: Mapping[str, Signal]) -> Self:
        if self.transform:
            raise ModelError(f"{self!r} has a transform, which needs its whole record. Use test=, not holdout=.")
        return dataclasses.replace(self, measured=measured)


Experiments: TypeAlias = Experiment | Mapping[str, Signal] | Iterable[Experiment | Mapping[str, Signal]]


def as_experiments(given: Experiments, stem: str) -> list[Experiment]:
    """A list of experiments, each with a name of its own, and measured only while its inputs were logged."""
    listed: list[Any] = list(given) if isinstance(given, Iterable) and not isinstance(given, Mapping) else [given]
    if not all(isinstance(each, Experiment | Mapping) for each in listed):
        raise ModelError(
            f"Give measurements as an Experiment, a list of them, or {{'block.output': signal}}, not {given!r:.60}. "
            "Experiment.of takes the columns of a run or a file."
        )
    experiments: dict[str, Experiment] = {}
    for k, each in enumerate(listed, 1):
        name = getattr(each, "name", "") or (f"{stem} {k}" if len(listed) > 1 else stem)
        if name in experiments:
            raise ModelError(f"Two experiments are named {name!r}. Rename one.")
        experiments[name] = Experiment(each, name=name) if isinstance(each, Mapping) else _named(each, name)
    return [_while_logged(each) for each in experiments.values()]


def _while_logged(experiment: Experiment) -> Experiment:
    """Without the measurements that lie over a step outside an input's log, where nobody knows what drove the rig."""
    begin, end = -math.inf, math.inf
    for each in experiment.inputs.values():
        time = each.time[~np.isnan(each.values.reshape(len(each), -1)).any(axis=1)]
        if len(time) >= _SHORTEST_LOG:
            step = 1.001 * (time[-1] - time[0]) / (len(time) - 1)
            begin, end = max(begin, time[0] - step), min(end, math.inf if each.held else time[-1] + step)
    measured = dict(experiment.measured)
    outside = {path: (each.time < begin) | (each.time > end) for path, each in measured.items()}
    if not any(rows.any() for rows in outside.values()):
        return experiment
    for path, each in experiment.measured.items():
        if outside[path].all():
            raise ModelError(f"The inputs and outputs of {experiment.name} share no times. Put them on one clock.")
        if path in experiment.transform:  # Which needs every row.
            values = each.values.astype(float)
            values[outside[path]] = np.nan
            measured[path] = Signal(each.time, values, each.unit, held=each.held, origin=each.origin)
        else:
            measured[path] = each.between(begin, end)
    return dataclasses.replace(experiment, measured=measured)


def _named(experiment: Experiment, name: str) -> Experiment:
    named = copy.copy(experiment)  # Which spares checking every sample again.
    vars(named)["name"] = name
    return named


def _as_signals(
    outputs: Mapping[str, Any], inputs: Mapping[str, Any], step: float, where: str
) -> tuple[list[dict[str, Signal]], bool]:
    """Both sides as checked signals, and whether they came from arrays."""
    sides: list[dict[str, Signal]] = [{}, {}]
    lengths, any_signal = {}, False
    for side, given in zip(sides, (outputs, inputs), strict=True):
        for name, value in given.items():
            what = f"{name} in {where}"
            if isinstance(value, Signal):
                side[name], any_signal = value, True
            elif (rows := _numbers(value, what)).ndim:
                side[name], lengths[name] = _evenly(rows, step), len(rows)
            elif given is inputs:
                side[name] = Signal([0.0], [rows], held=True)
            else:
                raise ModelError(f"{what} is one number, where a Signal or an array of samples is needed.")
            _check_signal(side[name], what)
    if lengths and any_signal:
        raise ModelError(f"{next(iter(lengths))} in {where} has no times. Give all as Signals, or all as arrays.")
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {count}" for name, count in lengths.items())
        raise ModelError(f"The arrays of {where} need the same number of rows, but {counts}.")
    roles = dict(zip(("the output", "the input"), sides, strict=True))
    joint = lined_up({f"{role} {name}": each for role, side in roles.items() for name, each in side.items()})
    return [{name: joint[f"{role} {name}"] for name in side} for role, side in roles.items()], bool(lengths)


def _numbers(value: Any, what: str) -> Array:
    try:
        return np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise ModelError(f"{what} must be a Signal or an array of numbers, not {value!r:.60}.") from None


def _evenly(rows: Array, step: float, unit: str = "") -> Signal:
    return Signal(step * np.arange(len(rows)), rows, unit)


def _check_signal(signal: Signal, what: str) -> None:
    if signal.values.dtype.kind not in "biuf" or np.isinf(signal.values).any() or not np.isfinite(signal.time).all():
        raise ModelError(f"{what} must hold finite numbers at finite times. Mark a missing value with NaN.")
    if np.isnan(signal.values).all():
        raise ModelError(f"{what} has no values.")
    if (back := np.flatnonzero(np.diff(signal.time) < 0)).size:
        row = back[0] + 1
        raise ModelError(
            f"The time of {what} goes backwards at row {row}, counted from 0: "
            f"{signal.time[row]:g} s follows {signal.time[row - 1]:g} s. Sort or split the record."
        )


def _by_name(columns: Columns) -> dict[str, Any]:
    if isinstance(columns, Mapping):
        return dict(columns)
    return {name: name for name in ([columns] if isinstance(columns, str) else columns)}


def _column(source: Any, key: Any) -> Any:
    try:
        return source[key]
    except ModelError:
        raise
    except KeyError:
        raise ModelError(f"There is no column {key!r}. {suggest(key, map(str, source))}") from None
    except (TypeError, ValueError, IndexError):
        raise ModelError(f"Give a run, what twinloop.read returns, or a table, not {source!r:.60}.") from None


def _from_zero(outputs: dict[str, Signal], inputs: dict[str, Signal]) -> list[dict[str, Signal]]:
    begin = min(each.time[0] for each in (*outputs.values(), *inputs.values())) if inputs else 0.0
    return [
        {
            name: Signal(each.time - begin, each.values, each.unit, held=each.held).between(0)
            for name, each in side.items()
        }
        for side in (outputs, inputs)
    ]
