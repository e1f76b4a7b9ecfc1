"""`sample_posterior`: from a fit to the distribution of its unknowns."""

import math
import time
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

import numpy as np

from twinloop.errors import Interrupted, ModelError
from twinloop.results.claims import claimed
from twinloop.results.files import PathLike, check_free
from twinloop.studies.calibration.caveats import assumptions, poor_predictions
from twinloop.studies.calibration.density import NoiseModel, PosteriorDensity
from twinloop.studies.calibration.dram import Chains, advance
from twinloop.studies.calibration.fits import Fit
from twinloop.studies.calibration.noise import errors_of
from twinloop.studies.calibration.posteriors import Posterior, load_posterior
from twinloop.studies.calibration.problem import Problem, predictors_for
from twinloop.studies.calibration.tempering import Tempering, temperings
from twinloop.studies.optimise.threads import one_blas_thread

MOST_CHAINS = 1024
MOST_NUMBERS = 250_000_000
_FIRST_ITERATIONS, _ENOUGH_ITERATIONS = 4_000, 100_000
_FIRST_STEPS = 250
_CHAINS, _FEW_CHAINS = 16, 4
"""Sixteen fill a compiled model's vector lanes, and so often cost no more than four. Short runs have too few steps."""
_SECONDS_BETWEEN_SAVES = 10.0
_ERRORS = ("auto", "white", "ar1")


class ConvergenceWarning(UserWarning):
    """The chains are too short, or disagree, so their intervals cannot be trusted."""


@one_blas_thread()
def sample_posterior(
    fit: Fit,
    iterations: int | None = None,
    *,
    free: Collection[str] | None = None,
    priors: Mapping[str, Any] | None = None,
    errors: Literal["auto", "white", "ar1"] = "auto",
    noise_prior_weight: float = 0.01,
    chains: int | None = None,
    jumps: bool = True,
    seed: int = 0,
    out: PathLike | None = None,
    overwrite: bool = False,
    resume: Posterior | PathLike | None = None,
    progress: Callable[[float], None] | None = None,
) -> Posterior:
    """Sample the unknowns of a fit, or those of them named in `free`, by DRAM and independent jumps.

    The chains share the `iterations`. By default they take 4,000, and double that until they converge or pass 100,000.
    There are 16 `chains` by default, or 4 for under 4,000 iterations.
    Priors are uniform within the fit's bounds, times any in `priors`, such as scipy.stats.norm(2.0, 0.1). With
    `errors="auto"`, correlated residuals are taken for the model's error, and their likelihood is tempered. The prior
    of each other noise variance lies at the fit's, and is worth `noise_prior_weight` samples. Without `jumps`, the
    sampler is the published DRAM alone.

    The chains are saved to `out` as they grow. `resume` takes a posterior or its file, and goes on to `iterations` in
    all with that one's settings; a file is extended in place. Ctrl-C raises `Interrupted`, whose `.run` holds it.
    """
    if not isinstance(fit, Fit) or fit.source is None:
        raise ModelError(
            "sample_posterior needs the result of twinloop.fit. A fit from a file has no model: fit again."
        )
    if errors not in _ERRORS:
        raise ModelError(f"errors must be one of {', '.join(_ERRORS)}, not {errors!r}.")
    if not 0 < noise_prior_weight < math.inf:
        raise ModelError(f"noise_prior_weight must be above 0, not {noise_prior_weight!r}.")
    if resume is not None and not isinstance(resume, Posterior):
        out, overwrite, resume = out or resume, overwrite or out in (None, resume), load_posterior(resume)
    if out is not None:
        check_free(out, overwrite=overwrite)
    space = resume.space if resume else fit.space.centred(fit.x, [free] if isinstance(free, str) else free)
    if resume:
        chains = resume.chain_count
    elif chains is None:
        chains = _CHAINS if iterations is None or iterations >= _FIRST_ITERATIONS else _FEW_CHAINS
    steps = _steps(iterations, chains, space.size)
    problem = Problem(predictors_for(fit.source.model, fit.source.fitted, fit.source.options), space)
    noise = resume.noise_models if resume else _noise_models(fit, problem, errors, noise_prior_weight)
    if [(each.output, each.samples) for each in noise] != [
        (each.output, each.count) for each in errors_of(problem.series)
    ]:
        raise ModelError("The chains to resume were sampled from other data. Give the same fit as before.")
    density = PosteriorDensity(problem, noise, priors or {})
    target = density.target()
    notes = assumptions(fit, space, noise)

    with np.errstate(over="ignore", invalid="ignore", divide="ignore"), claimed(out):
        if resume:
            state = resume.state
            if not np.allclose(density(state.points[-1])[:, 0], state.notes[-1, :, 0], rtol=0, atol=0.01):
                raise ModelError("The chains to resume belong to another model, data or priors. Give those of before.")
        else:
            peak, covariance = density.peak()
            starts = density.scattered(peak, covariance, chains, seed)
            state = Chains.begin(density, starts, covariance, seed, jumps=jumps)
        state = state.resized(max(steps, state.steps))
        save_at = time.perf_counter() + _SECONDS_BETWEEN_SAVES

        def so_far() -> Posterior:
            nonlocal overwrite
            posterior = Posterior(space, state.resized(state.steps), noise, fit, tuple(notes))
            if out is not None:
                posterior.save(out, overwrite=overwrite)
                overwrite = True
            return posterior

        def after_block() -> None:
            nonlocal save_at
            if progress:
                progress(state.steps * chains)
            if out is not None and (began := time.perf_counter()) > save_at:
                so_far()
                save_at = time.perf_counter() + max(_SECONDS_BETWEEN_SAVES, 50 * (time.perf_counter() - began))

        try:
            advance(state, density, after_block, target)
            while iterations is None and state.steps * chains < _ENOUGH_ITERATIONS and not so_far().converged:
                state = state.resized(2 * state.steps)
                advance(state, density, after_block, target)
            notes += poor_predictions(Posterior(space, state, noise, fit), fit)
        except KeyboardInterrupt:
            stopped = Interrupted(f"Sampling stopped after {state.steps * chains:,} iterations.")
            stopped.run = so_far()
            raise stopped from None
        except Exception:
            so_far()
            raise
    posterior = so_far()
    for warning in posterior.convergence_warnings:
        warnings.warn(warning, ConvergenceWarning, stacklevel=3)
    return posterior


def _steps(iterations: int | None, chains: int, size: int) -> int:
    if not (isinstance(chains, int | np.integer) and 2 <= chains <= MOST_CHAINS):
        raise ModelError(f"chains must be 2 to {MOST_CHAINS:,}, since convergence is judged by comparing them.")
    if iterations is None:
        return max(math.ceil(_FIRST_ITERATIONS / chains), _FIRST_STEPS)
    if not 10 * chains <= iterations <= MOST_NUMBERS // (size + 2):
        raise ModelError(f"iterations must be {10 * chains} to {MOST_NUMBERS // (size + 2):,}, not {iterations!r}.")
    return math.ceil(iterations / chains)


def _noise_models(fit: Fit, problem: Problem, errors: str, prior_weight: float) -> list[NoiseModel]:
    outputs, residuals = errors_of(fit.fitted), np.concatenate([each.residuals for each in fit.fitted])
    unbiased = len(residuals) / (len(residuals) - fit.space.size)
    variances = [max(unbiased * np.mean(residuals[e.rows] ** 2), (1e-12 * e.spread) ** 2) for e in outputs]
    tempered = [Tempering(1.0, 1.0)] * len(outputs)
    if errors == "auto":
        tempered = temperings(problem, outputs, residuals, np.array(variances))
    return [
        NoiseModel(
            each.output,
            each.unit,
            each.count,
            errors == "ar1",
            prior_weight,
            float(variance),
            *tempering,
            each.white_variance(residuals) if each.correlation_time(residuals) > 1 else None,
        )
        for each, variance, tempering in zip(outputs, variances, tempered, strict=True)
    ]
