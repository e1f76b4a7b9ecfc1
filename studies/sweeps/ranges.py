"""`Ranges`: parameters between limits, as the unit cube that a search works in."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from twinloop import units
from twinloop.errors import ModelError
from twinloop.fields import Array, Kind
from twinloop.graph import Port
from twinloop.results.tables import element_names, format_value
from twinloop.studies.ensemble.config import SweepConfig, is_structural, target
from twinloop.studies.sweeps.specs import in_unit


def present_value(config: SweepConfig, structure: Mapping[str, Any], path: str, verb: str) -> tuple[Port, np.ndarray]:
    """The parameter at a path, or the element of one, and its value in a study."""
    scenario, model, changed = config.built(structure)
    port, index = target(model.graph, path)
    if is_structural(scenario, path) or port.field.kind is not Kind.PARAM:
        raise ModelError(f"Cannot {verb} {path}: it is not a parameter, such as pid.kp, lqr.gain or lqr.gain[0].")
    return port, np.asarray(np.asarray(getattr(changed.get(port.node, port.node.block), port.name))[index])


def first_row(values: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """One candidate's values, with numbers as plain ones."""
    return {path: each[0] if each.ndim > 1 else each[0].item() for path, each in values.items()}


class _Range(NamedTuple):
    axes: slice
    low: Array
    high: Array
    logarithmic: np.ndarray


class Ranges:
    """Each element of an array has an axis. A positive range of a decade or more is searched in its logarithm."""

    def __init__(self, config: SweepConfig, structure: Mapping[str, Any], limits: Mapping[str, Any], verb: str) -> None:
        self.present: dict[str, np.ndarray] = {}
        """The scenario's own values, as one row."""
        self.names: list[str] = []
        self._ranges: dict[str, _Range] = {}
        self._units: dict[str, tuple[str, str]] = {}
        start: list[float] = []
        for path, ends in limits.items():
            port, present = present_value(config, structure, path, verb)
            low, high = _ends(path, port, ends, present.shape)
            found = _Range(slice(len(start), len(start) + low.size), low, high, (low > 0) & (10 * low <= high))
            self.present[path], self._ranges[path] = present[np.newaxis], found
            self._units[path] = units.split(_flat(ends[1])[0])[1], port.unit
            self.names += element_names(path, present.shape)
            values = np.array([low, np.clip(present.ravel(), low, high), high])
            first, middle, last = np.log(values, out=values, where=found.logarithmic)
            start += np.clip((middle - first) / (last - first), 0, 1).tolist()
        self.start = np.array(start)

    def at(self, points: Array) -> dict[str, np.ndarray]:
        """The values at points of the cube, one in each row."""
        values = {}
        for path, (axes, low, high, logarithmic) in self._ranges.items():
            share, present = points[:, axes], self.present[path]
            found = low + (high - low) * share
            if logarithmic.any():
                found = np.where(logarithmic, low * (high / np.where(logarithmic, low, high)) ** share, found)
            found = np.clip(found, low, high).reshape(len(points), *present.shape[1:])
            values[path] = found if present.dtype.kind == "f" else found.round().astype(present.dtype)
        return values

    def as_written(self, path: str, value: Any) -> str:
        """A value with its unit, which is that of its range."""
        given, own = self._units[path]
        scale, shift = units.conversion(given, own) if given else (1, 0)
        return f"{format_value((value - shift) / scale)} {given or own}".removesuffix(" 1").strip()


def _ends(path: str, port: Port, ends: Any, shape: tuple[int, ...]) -> tuple[Array, Array]:
    if not isinstance(ends, tuple | list) or len(ends) != 2:
        raise ModelError(f"The range of {path} is {ends!r:.60}. Give (low, high).")
    what = f"An end of the range of {path}"
    if wrong := [np.shape(end) for end in ends if np.shape(end) not in ((), shape)]:
        raise ModelError(f"{what} has shape {wrong[0]}. Give one number, or an array of shape {shape}.")
    low, high = (
        np.resize([in_unit(each, port.unit, what, port.nominal) for each in _flat(end)], math.prod(shape))
        for end in ends
    )
    if not (np.isfinite(high - low) & (low < high)).all():
        raise ModelError(f"The range of {path} is {ends!r:.60}. Give two finite numbers, the lower first.")
    port.field.check_bounds(np.array([low, high]), what, port.unit)
    return low, high


def _flat(values: Any) -> list[Any]:
    return [each for part in values for each in _flat(part)] if np.ndim(values) else [values]
