"""The hysteresis models by name, and what their fits share."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from twinloop.blocks.hysteresis import KrasnoselskiiPokrovskii, PrandtlIshlinskii, Preisach, ShirleyPreisach
from twinloop.blocks.hysteresis.base import Hysteresis
from twinloop.errors import ModelError, listing, suggest
from twinloop.studies.data.recordings import Recording
from twinloop.studies.hysteresis.bases import Basis, plays, table_nodes
from twinloop.studies.hysteresis.classical import fit_bouc_wen, fit_prandtl
from twinloop.studies.hysteresis.densities import fit_density, fit_memoryless, smoothed_problem
from twinloop.studies.hysteresis.kernels import fit_kernels
from twinloop.studies.hysteresis.neural import fit_neural
from twinloop.studies.hysteresis.records import (
    Setup,
    check_varied,
    common_period,
    counted,
    distinct_branches,
    initial_settings,
    shortened,
)
from twinloop.studies.hysteresis.series import with_delay, with_effects, with_filter, with_initial_state

_COARSE_CELLS, _DECIDING_CELLS = 10, 24
_CHOSEN_IF_NONE = ("cells", "smoothing", "gamma", "sigma", "landmarks")
_FEWEST_DYNAMIC_ROWS = 200
_FILTER_EVIDENCE = 0.8**2  # A filter is kept if it cuts the held-out error by a fifth.


class Unsuited(ModelError):
    """The records cannot fix this model, though they may fix another."""


class _Method(NamedTuple):
    fit: Callable[..., Hysteresis]
    branches: int
    """The fewest distinct branches that fix the model."""
    surroundings: str = "dynamic"
    """The property of `Fitter` that gives its setup."""


_METHODS = {
    "preisach": _Method(partial(fit_density, Preisach), 4),
    "shirley": _Method(partial(fit_density, ShirleyPreisach), 4),
    "ann": _Method(fit_neural, 4),
    "kp": _Method(partial(fit_density, KrasnoselskiiPokrovskii), 4),
    "prandtl-ishlinskii": _Method(fit_prandtl, 2),
    "bouc-wen": _Method(fit_bouc_wen, 2),
    "lssvm": _Method(fit_kernels, 2, "timed"),
    "lssvm-feedback": _Method(partial(fit_kernels, feedback=True), 2, "timed"),
    "memoryless": _Method(fit_memoryless, 0, "static"),
    "linear": _Method(partial(fit_prandtl, operators=1), 0, "linear"),
}
MODELS = tuple(_METHODS)
BASELINES = ("memoryless", "linear")


def options_of(model: str) -> list[str]:
    """The names of a model's own options."""
    if model not in _METHODS:
        raise ModelError(f"There is no hysteresis model {model!r}. {suggest(model, MODELS)}")
    parameters = inspect.signature(_METHODS[model].fit).parameters.values()
    return [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]


def check_options(models: Sequence[str], options: Mapping[str, Any]) -> None:
    """Refuse an option that none of the models has, and a value of the wrong kind."""
    known = sorted({name for model in models for name in options_of(model)})
    for name, value in options.items():
        if name not in known:
            raise ModelError(f"There is no option {name!r} for {listing(models)}. {suggest(name, known)}")
        if name in ("validation", "turning_point", "feedback") or (value is None and name in _CHOSEN_IF_NONE):
            continue
        kind, wanted = (Real, "a number") if name in ("smoothing", "gamma", "sigma") else (Integral, "a whole number")
        listed = isinstance(value, list | tuple)
        valid = all(isinstance(each, kind) and 0 <= float(each) < np.inf for each in (value if listed else [value]))
        if not valid or listed != (name == "hidden"):
            wanted = "a list of layer sizes, such as [15, 5]" if name == "hidden" else f"{wanted}, at least 0"
            raise ModelError(f"The option {name} is {value!r:.60}, but must be {wanted}.")


class Fitter:
    """Training records, and what the models fitted to them share, each part found once and only if it is needed."""

    def __init__(self, records: Sequence[Recording], initial: str | ArrayLike | None, dynamics: str) -> None:
        self._given, self._initial, self._dynamics = records, initial, dynamics
        check_varied(self._given)
        self._period = common_period(self._given)
        self._clocked = bool(self._period) or not any(each.experiment.timed for each in self._given)
        if dynamics in ("delay", "filter") and not self._clocked:
            raise ModelError(f"A {dynamics} needs records that are sampled evenly and at one rate. Give them period=.")
        self.branches = distinct_branches(self._given)

    def fit(self, model: str, **options: Any) -> Hysteresis:
        """One model, fitted to the records."""
        method = _METHODS[model]
        # A stated smoothing is the user's own assumption about the minor loops that the records lack.
        needed = min(method.branches, 2) if options.get("smoothing") is not None else method.branches
        if self.branches < needed:
            simpler = ", or fit 'prandtl-ishlinskii' or 'bouc-wen', which one loop fixes" if self.branches >= 2 else ""
            raise Unsuited(
                f"There are too few reversals to fix the {model} model: it needs {needed} branches that start from "
                f"different inputs, and the records have {self.branches}. Recording loops of several sizes{simpler}."
            )
        return method.fit(getattr(self, method.surroundings), **options)

    @cached_property
    def _plain(self) -> dict[str, Any]:
        u, first = counted(self._given, "u"), self._given[0]
        extras = [counted(self._given, name) for name in first.input_ports.names[1:]]
        return {
            "lower": u.min(),
            "upper": u.max(),
            "input_unit": first.input_ports.units[0],
            "output_unit": first.output_ports.units[0],
            "extras": first.input_ports.names[1:],
            "extra_units": first.input_ports.units[1:],
            "effects": np.reshape([[each.min(), each.max(), 0.0, 0.0, 0.0] for each in extras], (-1, 5)),
        } | ({"period": self._period} if self._period else {})

    @cached_property
    def records(self) -> list[Recording]:
        """The records, each with an initial state."""
        initial, records = self._initial, self._given
        if initial is None and any(record.initial is None for record in records):
            initial = with_initial_state(self._coarse(self._plain), table_nodes, shortened(records)).initial
        return [dataclasses.replace(each, initial=initial) if each.initial is None else each for each in records]

    @cached_property
    def _started(self) -> dict[str, Any]:
        return self._plain | initial_settings(self.records[0].initial)

    @cached_property
    def timed(self) -> Setup:
        """For a model that learns rate and further inputs for itself."""
        if not self._period:
            raise Unsuited("A rate-dependent model needs records sampled evenly and at one rate. Give them period=.")
        return Setup(self._started, self.records, {})

    @cached_property
    def static(self) -> Setup:
        """For a model with no filter."""
        settings = self._started
        if settings["extras"]:
            found = with_effects(self._coarse(settings), table_nodes, shortened(self.records))
            settings = settings | {"effects": found.effects}
        return Setup(settings, self.records, {})

    @cached_property
    def dynamic(self) -> Setup:
        """For a rate-independent model, with a filter if one is asked for or earns its place."""
        if not self._may_filter:
            return self.static
        found = self._filtered(self._coarse(self.static.settings), table_nodes)
        if self._dynamics != "auto":
            return found
        sample, trials = shortened(self.records), [found, self.static]
        if sum(map(len, sample)) < sum(map(len, self.records)):
            trials = [Setup(each.settings, sample, {}) for each in trials]
        errors = [smoothed_problem(each, _DECIDING_CELLS, None).error for each in trials]
        return found if errors[0] < _FILTER_EVIDENCE * errors[1] else self.static

    @cached_property
    def linear(self) -> Setup:
        """For a gain in series with its own best filter."""
        if not self._may_filter:
            return self.static
        return self._filtered(PrandtlIshlinskii(radii=[0.0], weights=[0.0], **self.static.settings), plays)

    @property
    def _may_filter(self) -> bool:
        if self._dynamics == "auto":
            return self._clocked and max(map(len, self._given)) >= _FEWEST_DYNAMIC_ROWS
        return self._dynamics != "none"

    def _filtered(self, block: Hysteresis, basis: Basis) -> Setup:
        sample: Sequence[Recording] = shortened(self.records)
        block = (with_delay if self._dynamics == "delay" else with_filter)(block, basis, sample)
        block = with_effects(block, basis, sample) if block.extras else block
        found = {name: getattr(block, name) for name in ("delay", "numerator", "denominator", "effects")}
        return Setup(self.static.settings | found | {"period": self._period or 1.0}, self.records, {})

    @staticmethod
    def _coarse(settings: dict[str, Any]) -> Preisach:
        return Preisach(table=np.zeros((_COARSE_CELLS + 1, _COARSE_CELLS + 1)), **settings)
