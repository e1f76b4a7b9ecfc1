"""A model run through one experiment, at the times when it was measured."""

import abc
import dataclasses
import functools
import inspect
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from twinloop import units
from twinloop.block import quantity
from twinloop.checking import check
from twinloop.errors import ModelError, SimulationError, suggest
from twinloop.fields import Array, Kind
from twinloop.graph import Port
from twinloop.scenario import Scenario
from twinloop.signals import Signal
from twinloop.studies.calibration.experiments import Experiment, Model
from twinloop.studies.calibration.space import Unknown, bounded

Runner = Callable[[Mapping[str, Array], int, bool], dict[str, Array]]
"""From rows of unknowns, their number, and whether to raise on failure, to a flat row of each measured signal."""

_STATES = (Kind.STATE, Kind.MEMORY)
_FREEABLE = (Kind.PARAM, Kind.TABLE, *_STATES)
_FAILURES = (SimulationError, ValueError, ArithmeticError)
_WORTH_A_THREAD = 1e-3
"""Seconds for one simulation, below which handing it over costs more than it gains."""


class Predictor(abc.ABC):
    """What scenarios and plain functions have in common."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment

    @abc.abstractmethod
    def has(self, path: str) -> bool:
        """Whether an unknown of this path would act on the model."""

    @abc.abstractmethod
    def unknown(self, path: str, bounds: Any, start: Any, owner: str) -> Unknown:
        """A checked unknown. Bounds or a start that are None come from the model."""

    @abc.abstractmethod
    def _runner(self, unknowns: Sequence[Unknown], wanted: Mapping[str, str]) -> Runner: ...

    def unit_of(self, path: str) -> str:
        """The unit of a measured signal."""
        return self.experiment.measured[path].unit

    def prepare(self, unknowns: Sequence[Unknown], wanted: Mapping[str, str]) -> tuple[Experiment, Runner]:
        """The experiment with its measurements in the `wanted` units, and what predicts them."""
        experiment, measured = self.experiment, {}
        own = [each for each in unknowns if each.owner in ("", experiment.name) and self.has(each.path)]
        for each in own:
            if each.path in experiment.params or each.path in experiment.initial:
                raise ModelError(f"{each.path} is free, but {experiment.name} also sets it. Keep one of the two.")
        for path, signal in experiment.measured.items():
            scale, shift = self._conversion(path, self.unit_of(path), wanted[path])
            measured[path] = Signal(signal.time, signal.values * scale + shift, wanted[path])
        run = self._runner(own, wanted)

        def transformed(values: Mapping[str, Array], count: int, strict: bool) -> dict[str, Array]:
            found = run(values, count, strict)
            for path, transform in experiment.transform.items():
                shape = measured[path].values.shape
                for row in found[path]:
                    if np.isfinite(row).all():
                        row[:] = np.ravel(transform(row.reshape(shape)))
            return found

        return dataclasses.replace(experiment, measured=measured), transformed if experiment.transform else run

    def _conversion(self, path: str, source: str, target: str) -> tuple[float, float]:
        try:
            return units.conversion(source, target)
        except ModelError as error:
            raise ModelError(
                f"Cannot compare {path} with its measurement in {self.experiment.name}: {str(error).rstrip('.')}. "
                "Correct the measurement's unit, or name another output."
            ) from None

    def _check_shape(self, path: str, shape: tuple[int, ...]) -> None:
        if shape != (measured := self.experiment.measured[path].values.shape):
            raise ModelError(
                f"The model gives {path} the shape {shape}, but {self.experiment.name} measured {measured}. "
                "Fill the elements that were not measured with NaN."
            )


class FunctionPredictor(Predictor):
    """function(time, **parameters) returns an array, or a mapping of arrays by output."""

    def __init__(self, function: Callable[..., Any], experiment: Experiment) -> None:
        super().__init__(experiment)
        if experiment.inputs or experiment.initial:
            raise ModelError(f"A function has no inputs or states. Pass it those of {experiment.name} in params=.")
        self._function = function
        self._arguments = dict(list(inspect.signature(function).parameters.items())[1:])

    def has(self, path: str) -> bool:
        return path in self._arguments or any(each.kind is each.VAR_KEYWORD for each in self._arguments.values())

    def unknown(self, path: str, bounds: Any, start: Any, owner: str) -> Unknown:
        if not self.has(path):
            raise ModelError(f"The function has no parameter {path!r}. {suggest(path, self._arguments)}")
        if start is None:
            if path not in self._arguments or (start := self._arguments[path].default) is inspect.Parameter.empty:
                raise ModelError(f"{path} needs a first guess. Give it in start=.")
        return bounded(path, "", start, *((-math.inf, math.inf) if bounds is None else bounds), owner=owner)

    def _runner(self, unknowns: Sequence[Unknown], wanted: Mapping[str, str]) -> Runner:
        measured, keys, names = self.experiment.measured, [u.path for u in unknowns], [u.name for u in unknowns]
        first = next(iter(measured.values())).time
        if any(not np.array_equal(each.time, first) for each in measured.values()):
            raise ModelError("A function's outputs must be measured at the same times. Mark missing values with NaN.")
        call = functools.partial(self._function, first, **self.experiment.params)
        sizes = {path: signal.values.size for path, signal in measured.items()}
        conversions = {path: self._conversion(path, self.unit_of(path), wanted[path]) for path in measured}
        conversions = {path: each for path, each in conversions.items() if each != (1.0, 0.0)}

        def run(values: Mapping[str, Array], count: int, strict: bool) -> dict[str, Array]:
            found = {path: np.empty((count, size)) for path, size in sizes.items()}
            columns = [values[name].tolist() if values[name].ndim == 1 else values[name] for name in names]
            for k, row in enumerate(zip(*columns, strict=True)):
                try:
                    result = call(**dict(zip(keys, row, strict=True)))
                except () if strict else _FAILURES:
                    result = np.array(np.nan)
                if strict:
                    self._check_result(result)
                for path, rows in found.items():
                    rows[k] = (result if type(result) is np.ndarray else _part(result, path)).ravel()
            for path, (scale, shift) in conversions.items():
                found[path] = found[path] * scale + shift
            return found

        return run

    def _check_result(self, result: Any) -> None:
        measured = self.experiment.measured
        if not (result.keys() >= measured.keys() if isinstance(result, Mapping) else len(measured) == 1):
            raise ModelError(f"The function must return a dict with the measured outputs {', '.join(measured)}.")
        for path in measured:
            self._check_shape(path, _part(result, path).shape)


def _part(result: Any, path: str) -> Array:
    return np.asarray(result[path] if isinstance(result, Mapping) else result)


class ScenarioPredictor(Predictor):
    """Every trial runs with the same seed, so that noise inside the scenario does not roughen the cost."""

    def __init__(self, scenario: Scenario, experiment: Experiment, options: Mapping[str, Any]) -> None:
        super().__init__(experiment)
        self._options = options
        self._scenario = _with_inputs(scenario.with_params(experiment.params), experiment.inputs)
        self._graph = check(self._scenario)
        self._outputs = {
            path: self._graph.find(path, (Kind.OUTPUT, *_STATES), "compare measurements with")
            for path in experiment.measured
        }
        for path, signal in experiment.measured.items():
            self._check_shape(path, (len(signal), *self._outputs[path].shape))
            if signal.time[0] < 0:
                raise ModelError(
                    f"{path} in {experiment.name} begins at {signal.time[0]:g} s, and a simulation at 0. "
                    "Shift its times, as aligned() does for the columns of a file."
                )

    def has(self, path: str) -> bool:
        block, _, name = path.rpartition(".")
        return block in self._graph.nodes and name in self._graph.nodes[block].fields

    def unit_of(self, path: str) -> str:
        return super().unit_of(path) or self._outputs[path].unit

    def unknown(self, path: str, bounds: Any, start: Any, owner: str) -> Unknown:
        port = self._graph.find(path, _FREEABLE, "fit")
        field, initial = port.field, port.field.kind in _STATES
        if field.dtype.kind != "f" or field.derive or port.name in ("period", "first_hit"):
            raise ModelError(f"Cannot fit {path}: it does not vary continuously. Compare fits at a few values of it.")
        present = self._initial_value(port) if initial else getattr(port.node.block, port.name)
        start = present if start is None else _number(port, start)
        low, high = field.bounds if bounds is None else (_number(port, each) for each in bounds)
        floor = max(field.bounds[0], 0.0) if field.positive else field.bounds[0]
        return bounded(
            path,
            port.unit,
            start if np.ndim(start) else np.full(np.shape(present), start),
            np.maximum(low, floor),
            np.minimum(high, field.bounds[1]),
            positive=field.positive,
            initial=initial,
            owner=owner,
        )

    def _initial_value(self, port: Port) -> Any:
        from twinloop.solvers.simulation import Simulation

        with Simulation(self._scenario, inputs=(), initial=self.experiment.initial, log=[], **self._options) as begun:
            return begun[str(port)]

    def _runner(self, unknowns: Sequence[Unknown], wanted: Mapping[str, str]) -> Runner:
        from twinloop.solvers.simulation import simulate

        experiment = self.experiment
        times = np.unique(np.concatenate([each.time for each in experiment.measured.values()]))
        readers = [
            (path, str(port), np.searchsorted(times, experiment.measured[path].time), port.unit or self.unit_of(path))
            for path, port in self._outputs.items()
        ]
        conversions = {path: self._conversion(path, unit, wanted[path]) for path, _, _, unit in readers}
        options = {**self._options, "log": list({name for _, name, _, _ in readers}), "log_times": times}
        serial = self._scenario.processes or any(
            each.python or hasattr(each, "open") for each in self._scenario.blocks.values()
        )
        slow = False

        def run(values: Mapping[str, Array], count: int, strict: bool) -> dict[str, Array]:
            nonlocal slow
            found = {path: np.full((count, each.values.size), np.nan) for path, each in experiment.measured.items()}

            def member(k: int) -> None:
                params = {each.path: values[each.name][k] for each in unknowns if not each.initial}
                initial = {each.path: values[each.name][k] for each in unknowns if each.initial}
                try:
                    result = simulate(
                        self._scenario, times[-1], params=params, initial={**experiment.initial, **initial}, **options
                    )
                except () if strict else _FAILURES:
                    return
                for path, name, rows, _ in readers:
                    scale, shift = conversions[path]
                    found[path][k] = result[name].values[rows].ravel() * scale + shift

            if slow and count > 1 and not serial:
                list(_pool().map(member, range(count)))
            else:
                began = time.thread_time()
                for k in range(count):
                    member(k)
                slow = count == 1 and time.thread_time() - began > _WORTH_A_THREAD or slow
            return found

        return run


def _number(port: Port, value: Any) -> Any:
    return quantity(port.field, value, str(port), port.unit)[0]


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count())


def _with_inputs(scenario: Scenario, inputs: Mapping[str, Signal]) -> Scenario:
    from twinloop.blocks import Playback

    for port, signal in inputs.items():
        known = ~np.isnan(signal.values.reshape(len(signal), -1)).any(axis=1)
        name = "recorded_" + port.replace(".", "_")
        scenario.disconnect(port)
        scenario.add(
            **{name: Playback.of(Signal(signal.time[known], signal.values[known], signal.unit, held=signal.held))}
        )
        scenario.connect(name, port)
    return scenario


def predictor_for(model: Model | None, experiment: Experiment, options: Mapping[str, Any]) -> Predictor:
    """The predictor that suits a model."""
    if isinstance(model, Scenario):
        return ScenarioPredictor(model, experiment, options)
    if not callable(model):
        raise ModelError(f"The model of {experiment.name} must be a Scenario or a function, not {model!r:.60}.")
    return FunctionPredictor(model, experiment)
