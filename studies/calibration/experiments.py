"""What was done to a rig, and what was measured."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.results.tables import element_names
from twinloop.scenario import Scenario
from twinloop.signals import Signal

Model: TypeAlias = Scenario | Callable[..., Any]
Free: TypeAlias = Mapping[str, tuple[Any, Any] | None] | Sequence[str]


@dataclass(frozen=True, eq=False)
class Experiment:
    """The signals `measured` in one run of a rig, by the path of the output that should match each."""

    measured: Mapping[str, Signal]
    inputs: Mapping[str, Signal] = field(default_factory=dict)
    """Recorded signals to play into input ports, in place of whatever feeds them. A `held` one plays in steps."""
    params: Mapping[str, Any] = field(default_factory=dict)
    """Known settings of this run, such as its load."""
    initial: Mapping[str, Any] = field(default_factory=dict)
    free: Free = ()
    """Unknowns of this run alone, such as an initial state."""
    transform: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)
    """What was done to a measured signal afterwards, such as zeroing it, to be done to the model's too."""
    model: Model | None = None
    """This run's own scenario, if it is not the common one."""
    name: str = ""


Experiments: TypeAlias = Experiment | Mapping[str, Signal] | Iterable[Experiment | Mapping[str, Signal]]


@dataclass(frozen=True, eq=False)
class Series:
    """One measured scalar signal of one experiment, without its missing values."""

    experiment: str
    output: str
    unit: str
    time: Array
    measured: Array


def as_experiments(given: Experiments, stem: str) -> list[Experiment]:
    """A list of experiments, each with a name of its own."""
    if not isinstance(given, Experiment | Iterable) or isinstance(given, str):
        raise ModelError(f"Give measurements as {{'block.output': signal}} or as Experiments, not {given!r:.60}.")
    listed = [given] if isinstance(given, Experiment | Mapping) else list(given)
    experiments: dict[str, Experiment] = {}
    for k, each in enumerate(listed, 1):
        each = each if isinstance(each, Experiment) else Experiment(each)
        name = each.name or (f"{stem} {k}" if len(listed) > 1 else stem)
        if not isinstance(each.measured, Mapping) or not each.measured:
            raise ModelError(f"{name} has no measurements. Give them as {{'block.output': signal}}.")
        for path, signal in (*each.measured.items(), *each.inputs.items()):
            _check_signal(signal, f"{path} in {name}")
        if stray := each.transform.keys() - each.measured.keys():
            raise ModelError(f"{name} has a transform for {min(stray)}, which it does not measure.")
        if name in experiments:
            raise ModelError(f"Two experiments are named {name!r}. Rename one.")
        experiments[name] = dataclasses.replace(each, name=name)
    return list(experiments.values())


def _check_signal(signal: Signal, where: str) -> None:
    if not isinstance(signal, Signal):
        raise ModelError(f"{where} must be a Signal, such as Signal(time, values, 'mm'), not {signal!r:.60}.")
    if signal.values.dtype.kind not in "biuf" or np.isinf(signal.values).any() or not np.isfinite(signal.time).all():
        raise ModelError(f"{where} must hold finite numbers at finite times. Mark a missing value with NaN.")
    if np.isnan(signal.values).all():
        raise ModelError(f"{where} has no values.")
    if (back := np.flatnonzero(np.diff(signal.time) < 0)).size:
        row = back[0] + 1
        raise ModelError(
            f"The time of {where} goes backwards at row {row}, counted from 0: "
            f"{signal.time[row]:g} s follows {signal.time[row - 1]:g} s. Sort or split the record."
        )


def series_of(experiment: Experiment, path: str, unit: str) -> list[tuple[Series, Any]]:
    """A series for each element of a measured signal, with its place among the signal's flattened values."""
    signal = experiment.measured[path]
    values = signal.values.astype(float).reshape(len(signal), -1)
    found = []
    for k, name in enumerate(element_names(path, signal.values.shape[1:])):
        if (rows := np.flatnonzero(~np.isnan(values[:, k]))).size:
            series = Series(experiment.name, name, unit, signal.time[rows], values[rows, k])
            found.append((series, slice(None) if rows.size == values.size else rows * values.shape[1] + k))
    return found


def hold_out(experiment: Experiment, share: float) -> tuple[Experiment, Experiment]:
    """An experiment's beginning, and the last `share` of each of its signals."""
    if not 0 < share < 1:
        raise ModelError(f"holdout is the share of each record to leave unfitted, between 0 and 1, not {share!r}.")
    if experiment.transform:
        raise ModelError(f"{experiment.name} has a transform, which needs its whole record. Use test=, not holdout=.")
    parts: tuple[dict[str, Signal], dict[str, Signal]] = {}, {}
    for path, signal in experiment.measured.items():
        cut = min(round((1 - share) * len(signal)), len(signal) - 1)
        for part, rows in zip(parts, (slice(cut), slice(cut, None)), strict=True):
            part[path] = Signal(signal.time[rows], signal.values[rows], signal.unit)
    return dataclasses.replace(experiment, measured=parts[0]), dataclasses.replace(experiment, measured=parts[1])
