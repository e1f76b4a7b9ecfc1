"""How far a loop's gain, its delay or any parameter can go before a member fails, found by simulating."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from twinloop.blocks.general import DeadTime, Gain, Peak
from twinloop.errors import ModelError
from twinloop.fields import Array, Kind
from twinloop.studies.ensemble.batch import Batch
from twinloop.studies.ensemble.config import SweepConfig
from twinloop.studies.ensemble.draws import Draws
from twinloop.studies.ensemble.ensemble import Ensemble
from twinloop.studies.ensemble.workers import pool_for
from twinloop.studies.sweeps.ranges import present_value
from twinloop.studies.sweeps.results import StudyResults
from twinloop.studies.sweeps.specs import Spec, in_unit

_PROBE = "margin_probe"
_WINDOWS = {"whole": (0.0, 1.0), "earlier": (0.5, 0.75), "last": (0.75, 1.0)}
_SWINGS = [f"{_PROBE}_{window}_{side}.y" for window in _WINDOWS for side in ("highest", "lowest")]
_DYING, _AT_REST = 0.99, 1e-6
_MOST_GAIN, _MOST_DELAY, _SHORTEST_DELAY = 1000.0, 0.1, 1e-3
"""The longest delay is a share of the run, and the shortest a share of that."""
_BELOW_SHORTEST = -0.5
"""The share of the way to which the search goes back if the shortest delay is already too long."""
_SCAN, _RESOLUTION = 40, 1e-5
_MOST_AT_ONCE, _MEMBERS_AT_ONCE = 8, 32


class Margin(NamedTuple):
    """For each member, the first value at which it fails."""

    name: str
    unit: str
    start: Array
    end: float
    values: Array
    """`start` for a member that fails as it is, and infinite for one that holds all the way to `end`."""

    def __repr__(self) -> str:
        found = self.values[np.isfinite(self.values)]
        text = f"{found.min():.4g} to {found.max():.4g} {self.unit}".removesuffix(" 1").strip() if len(found) else ""
        held = f"{len(self.values) - len(found):,} of {len(self.values):,} members hold to {self.end:.4g}"
        return f"<Margin of {self.name}: {f'first fails at {text}; ' * bool(text)}{held}>"


def margin_of(
    study: StudyResults, kinds: Mapping[str, str | None], to: Any, spec: Spec | None, workers: int | None, client: Any
) -> Margin:
    """See `Study.margin`."""
    if study.ensemble is None:
        raise ModelError("A study's file holds no code. Sweep the scenario again, and ask that study for its margin.")
    if len(given := [(kind, path) for kind, path in kinds.items() if path]) != 1:
        raise ModelError("Give one of gain= or delay= with the port at which to add it, or parameter= with its path.")
    ((kind, where),), config, choices, limits = given, study.ensemble.config, study.ensemble.choices, study.limits(spec)
    if kind == "parameter" and (not limits or to is None):
        missing = ["spec= for what must hold"] * (not limits) + ["to= for how far it may go"] * (to is None)
        raise ModelError(f"The margin of {where} needs {', and '.join(missing)}.")
    path = where if kind == "parameter" else f"{_PROBE}.{kind}"
    scenario = config.scenario if kind == "parameter" else _probed(config, kind, where, watching=not limits)
    structure = {name: each[0] for name, each in choices.items()}
    config = dataclasses.replace(config, scenario=scenario, scores=None, log=(), log_times=None)
    port, present = present_value(config, structure, path, "search")
    results = config.built(structure)[1].results
    config = dataclasses.replace(config, scores=[each for each in limits or _SWINGS if each in results])
    if present.ndim or present.dtype.kind != "f":
        raise ModelError(f"Cannot search {path}: it is not one real number, such as plant.mass or arm.weights[0].")
    usual = _MOST_GAIN if kind == "gain" else _MOST_DELAY * config.until
    end = usual if to is None else in_unit(to, port.unit, "to=", port.nominal)
    start = np.broadcast_to(study.encoded.values.get(path, 0.0 if kind == "delay" else present), study.members)
    if not math.isfinite(end) or (start == end).any():
        raise ModelError(f"to= is {to!r}, but must be a finite value other than the present one.")
    port.field.check_bounds(end, "to=", port.unit)

    def draws_at(members: np.ndarray, values: Array) -> Draws:
        drawn = study.encoded[members]
        return Draws(drawn.values | {path: values}, drawn.noise)

    everyone, ensemble = np.arange(study.members), Ensemble(config, {**study.encoded.values, path: None}, choices)
    ensemble.prepare(ensemble.checked(draws_at(everyone, np.full(study.members, end))))
    with pool_for(ensemble, workers, client) as pool:

        def fails(members: np.ndarray, shares: Array) -> np.ndarray:
            values = _between(start[members, None], end, shares, from_nothing=kind == "delay")
            batch = pool.run_all(draws_at(members.repeat(shares.shape[1]), values.ravel()))
            met = [each.met_by(batch.final[name]) for name, each in limits.items()]
            passed = np.all(met, axis=0) if limits else _dies_away(batch, where)
            passed[list(batch.failures)] = False
            return ~passed.reshape(shares.shape)

        shares = _first_failure(fails, study.members, from_nothing=kind == "delay")
    values = _between(start, end, np.minimum(shares, 1), from_nothing=kind == "delay")
    values = np.where(shares > 1, np.copysign(math.inf, end - start), values)
    return Margin(path if kind == "parameter" else f"the {kind} at {where}", port.unit or "", start, end, values)


def _probed(config: SweepConfig, kind: str, where: str, *, watching: bool) -> Any:
    """The scenario with a gain or a delay at a port, and perhaps with scores of that signal's swing."""
    scenario = config.scenario.insert(where, **{_PROBE: Gain(gain=1.0) if kind == "gain" else DeadTime()})
    source = scenario.wires[scenario.ports(_PROBE, Kind.INPUT)[0]]
    for window, (begin, end) in _WINDOWS.items() if watching else ():
        for side in ("highest", "lowest"):
            score = Peak(kind=side, begin=begin * config.until, end=end * config.until)
            scenario.add(**{(name := f"{_PROBE}_{window}_{side}"): score}).connect(source, f"{name}.u")
    return scenario


def _dies_away(batch: Batch, where: str) -> np.ndarray:
    extremes = np.array([batch.final[path].reshape(len(batch.final[path]), -1) for path in _SWINGS])
    with np.errstate(over="ignore", invalid="ignore"):
        whole, earlier, last = (extremes[::2] - extremes[1::2]).max(axis=2)
    if (whole == 0).all():
        raise ModelError(f"{where} never moves, so nothing shows whether it is stable. Give the loop a step to follow.")
    return np.asarray(last <= np.maximum(_DYING * earlier, _AT_REST * whole))


def _between(start: Array, end: float, shares: Array, *, from_nothing: bool) -> Array:
    """Evenly, or by equal factors where the ends are far apart. From nothing, that is at a share of minus infinity."""
    start = np.full_like(start, _SHORTEST_DELAY * end) if from_nothing else start
    by_factors = (start * end > 0) & ((abs(end) >= 10 * abs(start)) | (abs(start) >= 10 * abs(end)))
    ratio = np.divide(end, start, out=np.ones_like(start), where=by_factors)
    return np.where(by_factors, start * ratio**shares, start + (end - start) * shares)


def _first_failure(fails: Callable[[np.ndarray, Array], np.ndarray], count: int, *, from_nothing: bool) -> Array:
    """Each member's share of the way: a scan outwards, which runs little that diverges, and then a narrowing."""
    held, failed, members = np.full(count, -1.0), np.full(count, math.inf), np.arange(count)

    def attempt(members: np.ndarray, shares: Array) -> None:
        outcome = fails(members, shares)
        failed[members] = np.minimum(failed[members], np.where(outcome, shares, math.inf).min(axis=1))
        held[members] = np.maximum(held[members], np.where(shares < failed[members, None], shares, -1).max(axis=1))

    def at_once() -> int:
        return min(max(_MEMBERS_AT_ONCE // len(members), 1), _MOST_AT_ONCE)

    scan = np.linspace(0, 1, _SCAN + 1)
    while len(scan) and len(members := np.flatnonzero(failed > 1)):
        now, scan = np.split(scan, [at_once()])
        attempt(members, np.tile(now, (len(members), 1)))
    if from_nothing and len(members := np.flatnonzero(failed == 0)):
        as_they_are = fails(members, np.full((len(members), 1), -math.inf))[:, 0]
        failed[members[as_they_are]], held[members[~as_they_are]] = -math.inf, _BELOW_SHORTEST
    while len(members := np.flatnonzero((held > -1) & (failed <= 1) & (failed - held > _RESOLUTION))):
        steps = np.linspace(0, 1, at_once() + 2)[1:-1]
        attempt(members, held[members, None] + (failed - held)[members, None] * steps)
    return failed
