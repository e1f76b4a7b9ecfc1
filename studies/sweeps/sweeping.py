"""`sweep`: many variants of one scenario in one call."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from twinloop.errors import Interrupted, ModelError
from twinloop.fields import Array
from twinloop.results.files import PathLike
from twinloop.scenario import Scenario
from twinloop.solvers.engine.solvers import RK4, Solver
from twinloop.studies.ensemble.batch import Batch
from twinloop.studies.ensemble.config import MOST_LANES, Measure, SweepConfig
from twinloop.studies.ensemble.draws import Draws, encode, member_count
from twinloop.studies.ensemble.ensemble import Ensemble
from twinloop.studies.ensemble.memory import check_fits
from twinloop.studies.ensemble.workers import pool_for
from twinloop.studies.sweeps.description import describe
from twinloop.studies.sweeps.specs import Spec, limits_of
from twinloop.studies.sweeps.study import Study
from twinloop.studies.sweeps.uncertainty import Uncertainty
from twinloop.ticks import seconds

_ROWS_WITHOUT_CLOCKS = 500
_MOST_ROWS = 10**8


def sweep(
    scenario: Scenario,
    until: Any,
    *,
    start: Any = 0.0,
    vary: Any = None,
    members: int | None = None,
    sampling: str = "latin",
    solver: Solver | None = None,
    params: Mapping[str, Any] | None = None,
    initial: Mapping[str, Any] | None = None,
    seed: int = 0,
    noise: Any = None,
    scores: Collection[str] | None = None,
    measure: Measure | None = None,
    spec: Spec | None = None,
    log: Collection[str] = (),
    log_period: Any = None,
    log_times: Any = None,
    workers: int | None = None,
    client: Any = None,
    device: str = "cpu",
    chunk: int | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Callable[[int], None] | None = None,
) -> Study:
    """Run one member for each draw of `vary`, from `start` to `until` seconds. docs/studies.md explains the options.

    On Ctrl-C, the Interrupted that it raises holds the members so far in `run`.
    """
    config = SweepConfig(
        scenario, seconds(until), solver, params or {}, initial or {}, seed, device=device, most_lanes=MOST_LANES
    )
    config = dataclasses.replace(
        config, start=seconds(start), scores=names(scores), measure=measure, log=names(log) or ()
    )
    config = dataclasses.replace(config, log_times=_trace_times(config, log_period, log_times))
    if resume and (out is None or overwrite):
        raise ModelError("resume=True continues the file that out= names, so it needs out= and no overwrite=.")
    chunk = None if chunk is None else member_count(chunk, "chunk")
    members = len(noise) if members is None and np.ndim(noise) == 1 else members
    draws, choices = encode(config, *Uncertainty(config, vary).draw(members, seed, sampling), noise)
    ensemble = Ensemble(config, draws.values, choices)
    draws = ensemble.checked(draws)
    ensemble.prepare(draws)
    study, results = _blank_study(ensemble, draws, spec, in_memory=out is None)
    began = time.perf_counter()
    with contextlib.ExitStack() as stack:
        pool, writer = stack.enter_context(pool_for(ensemble, workers, client)), None
        if out is not None:
            from twinloop.studies.sweeps.files import streaming

            writer = stack.enter_context(streaming(study, out, resume=resume, overwrite=overwrite))
        done, earlier = int(study.finished.sum()), study.wall_time
        try:
            for rows, batch in stack.enter_context(
                contextlib.closing(pool.run(draws, np.flatnonzero(~study.finished), chunk))
            ):
                results.put(rows, batch)
                study.wall_time = earlier + time.perf_counter() - began
                if writer:
                    writer.put(rows, batch, study.wall_time)
                study.finished[rows] = True
                done += len(rows)
                if progress:
                    progress(done)
        except KeyboardInterrupt:
            advice = "" if out is None else f" Continue {out} with resume=True."
            interrupted = Interrupted(f"Interrupted after {done:,} of {study.members:,} members.{advice}")
            interrupted.run = study
            raise interrupted from None
    study.failures = dict(sorted(study.failures.items()))
    study.warnings = {text: sorted(set(each)) for text, each in sorted(study.warnings.items())}
    try:
        study.limits(spec)  # Only the scores can show that a limit in degC is on a difference.
    except ModelError as error:
        error.run = study
        raise
    return study


def names(paths: Collection[str] | None) -> tuple[str, ...] | None:
    """One path or several."""
    return None if paths is None else (paths,) if isinstance(paths, str) else tuple(paths)


def _blank_study(ensemble: Ensemble, draws: Draws, spec: Spec | None, *, in_memory: bool) -> tuple[Study, Batch]:
    kept, count = ensemble.kept, len(draws)
    limits = limits_of({} if spec is None else spec, kept.final, kept)
    check_fits(count * kept.bytes_each(traces=False), "The scores", "Name those that you need in scores=.")
    check_fits(
        (count if in_memory else ensemble.lanes) * kept.bytes_each(),
        "The traces",
        f"{'Stream them to a file with out=, or thin' if in_memory else 'Thin'} them with log_period=.",
    )
    results = Batch.blank(kept if in_memory else kept._replace(traces={}), count)
    description, finished = describe(ensemble, limits), np.zeros(count, bool)
    study = Study(description, draws, results.final, results.traces, results.failures, results.warnings, finished)
    study.ensemble = ensemble
    return study, results


def _trace_times(config: SweepConfig, period: Any, times: Any) -> Array | None:
    """All members are logged at the same times: by default, at the scenario's shortest period."""
    if times is not None:
        if period is not None:
            raise ModelError("Give either log_period or log_times, not both.")
        given: Array = np.array(times, float)
        if given.size and given.max() > config.until:
            raise ModelError(f"log_times reach {given.max():g} s, which is after until, {config.until:g} s.")
        if given.size and given.min() < config.start:
            raise ModelError(f"log_times begin at {given.min():g} s, which is before start, {config.start:g} s.")
        return given
    if period is None and not config.log:
        return None
    length = config.until - config.start
    if period is None:
        periods = [block.period for block in config.scenario.blocks.values() if block.sampled]
        fixed = config.solver.step if isinstance(config.solver, RK4) else length / _ROWS_WITHOUT_CLOCKS or 1.0
        period = min(periods, default=fixed)
    step = seconds(period)
    if not step > 0 or not 0 <= length / step <= _MOST_ROWS:
        raise ModelError(f"log_period is {period!r}, but must give from 1 to {_MOST_ROWS:,} rows in {length:g} s.")
    return np.append(config.start + step * np.arange(math.ceil(length / step * (1 - 1e-12))), config.until)
