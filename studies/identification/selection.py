"""Trying methods and lags on a plant's records, and keeping the model that does best in free run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from twinloop.blocks.identified.narx import Narx
from twinloop.blocks.identified.regressions import KINDS, Regression
from twinloop.errors import ModelError, suggest
from twinloop.fields import Array
from twinloop.studies.identification.immune import Blend, Winner
from twinloop.studies.identification.lags import Lags, Motion, Regressors, check_count
from twinloop.studies.identification.methods import LsSvm, Method, Neural
from twinloop.studies.identification.polynomials import Linear, Polynomial
from twinloop.studies.identification.problems import Problem
from twinloop.studies.identification.recordings import Recording
from twinloop.studies.identification.splits import Folds, Records, Split, Validation, alike, listed, partition

Methods: TypeAlias = str | Method | Sequence[str | Method]

METHODS: dict[str, type[Method]] = {kind.name: kind for kind in (Linear, Polynomial, Blend, Winner, LsSvm, Neural)}
USUAL_METHODS = ("linear", "polynomial", "blend")
USUAL_LAGS = (Lags(1, 1), Lags(2, 2), Lags(2, 2, form="integrating"), Lags(3, 3), Lags(5, 5), Lags(8, 8))
_CLEARLY_BETTER = 0.98
_EXACT = 1e-9
_DIRECT, _FAR_BETTER = Lags(2, 3, delay=0), 0.5
"""Tried last by default. A model that sees the present input can close an algebraic loop, so it must earn its place."""


class Trial(NamedTuple):
    """The best that one method did with one set of regressors."""

    method: str
    regressors: Regressors
    error: float
    """Free-run RMS error on the validation data over the outputs' deviations; infinite if every candidate diverged."""
    model: Narx | None


@dataclass(frozen=True)
class Identification:
    """The chosen model, and all that it was chosen from."""

    model: Narx
    """The best trial's model, refined in free run on the validation data too if its method can be."""
    best: Trial
    trials: Sequence[Trial]

    def __str__(self) -> str:
        return "\n".join(
            f"{'*' if trial is self.best else ' '} {trial.method:<10} "
            f"{f'{trial.error:.3g}' if trial.model else 'diverged':>9}  {trial.regressors}"
            for trial in self.trials
        )


def identify(
    train: Records,
    *,
    method: Methods = USUAL_METHODS,
    lags: Regressors | Sequence[Regressors] | None = None,
    validation: Validation = 0.25,
    limits: tuple[ArrayLike, ArrayLike] = (-math.inf, math.inf),
    seed: int = 0,
    progress: Callable[[float], object] | None = None,
) -> Identification:
    """Fit each method with each set of lags, and keep the model with the least free-run error on validation data.

    `validation` is the share held out from the end of each record, records of its own, or `Folds`. A later trial
    replaces an earlier one only if it is 2% better, so list the simpler first. `limits` are where the outputs
    saturate. `progress` is called with the share of the trials that is done.
    """
    check_count("The seed", seed, 0, 2**63)
    everything, splits = partition(train, validation)
    first, methods = everything[0], [_method(each) for each in listed(method, "method")]
    choices = _usual_lags(splits[0]) if lags is None else listed(lags, "lags")
    bounds, trials, best = _limits(limits, first.outputs.shape[1]), [], None
    for regressors in choices:
        if not hasattr(regressors, "combinations"):
            raise ModelError(f"lags holds {regressors!r:.60}. Give Lags(outputs, inputs), or a list of them.")
        problem = Problem(*splits[0], regressors, bounds)
        problems = [problem, *(Problem(*each, regressors, bounds, like=problem) for each in splits[1:])]
        for each in methods:
            errors, found = zip(*(_best_candidate(each, fold, seed) for fold in problems), strict=True)
            error = math.hypot(*errors) / math.sqrt(len(errors))
            trials.append(
                Trial(each.name, regressors, error, _block(each, problem, found, everything) if all(found) else None)
            )
            share = (
                _FAR_BETTER if regressors is _DIRECT and best and best[0].regressors is not _DIRECT else _CLEARLY_BETTER
            )
            if all(found) and (best is None or error + _EXACT < share * best[0].error):
                best = trials[-1], each, problem, found
            if progress:
                progress(len(trials) / len(choices) / len(methods))
    if best is None:
        raise ModelError("Every model diverged in free run. Try other lags, a lower degree, or the method 'blend'.")
    trial, chosen, problem, found = best
    refitted = [problem.refitted(each, chosen.refinement, everything, everything) for each in found]
    return Identification(_block(chosen, problem, refitted, everything), trial, trials)


def identify_inverse(
    train: Records,
    *,
    stride: int = 1,
    friction: float = 0.0,
    method: Methods = "blend",
    validation: Validation = 0.2,
    seed: int = 0,
    progress: Callable[[float], object] | None = None,
) -> Identification:
    """Learn the input that a plant needs from its output's value, speed and acceleration, for use as feedforward.

    Feed the model the reference `stride` samples ahead; `model.preview` is that time. A longer stride averages out
    encoder steps. `friction` is the speed over which dry friction builds up, or 0 for none.
    """
    motion = Motion(stride, friction)
    if not isinstance(validation, int | float | Folds):
        validation = [each.inverted(stride) for each in alike(validation)]
    records = [each.inverted(stride) for each in alike(train)]
    return identify(records, method=method, lags=motion, validation=validation, seed=seed, progress=progress)


def _usual_lags(split: Split) -> list[Lags]:
    """Those that the records have room for."""
    columns, shortest = split.train[0].table.shape[1], min(map(len, split.train + split.validation))
    return [each for each in (*USUAL_LAGS, _DIRECT) if each.outputs * columns <= min(shortest / 4, 40)] or [
        USUAL_LAGS[0]
    ]


def _method(given: str | Method) -> Method:
    if isinstance(given, Method):
        return given
    if not isinstance(given, str) or given not in METHODS:
        raise ModelError(f"There is no method {given!r}. {suggest(given, METHODS)}")
    return METHODS[given]()


def _limits(limits: tuple[ArrayLike, ArrayLike], outputs: int) -> Array:
    try:
        lower, upper = (np.broadcast_to(np.asarray(each, dtype=float), outputs) for each in limits)
        if (lower < upper).all():
            return np.array([lower, upper])
    except (TypeError, ValueError):
        pass
    raise ModelError(f"limits must be a lower and a higher value, each one number or {outputs}, not {limits!r:.60}.")


def _best_candidate(method: Method, problem: Problem, seed: int) -> tuple[float, Regression | None]:
    least, best = math.inf, None
    for candidate in method.candidates(problem, np.random.default_rng(seed)):
        if (error := problem.error(candidate)) < least and problem.stable(candidate):
            least, best = error, candidate
    return least, best


def _block(method: Method, problem: Problem, fits: Sequence[Regression], everything: Sequence[Recording]) -> Narx:
    record, regression = everything[0], fits[0]
    if len(fits) > 1:
        ranked = sorted(fits, key=lambda fit: problem.error(fit, everything))
        merged = method.merged(ranked, record.outputs.shape[1])
        regression = merged if problem.error(merged, everything) < math.inf else ranked[0]
    ports = {"input": record.input_ports, "output": record.output_ports}
    settings = {f"{side}_{name}": value for side, each in ports.items() for name, value in each._asdict().items()}
    settings |= problem.structure._asdict() | regression._asdict() | {"kind": KINDS[regression.kind]}
    lead = problem.regressors.stride if isinstance(problem.regressors, Motion) else 0
    return Narx(**settings, initial=record.outputs[0], preview=lead * record.period, period=record.period)
