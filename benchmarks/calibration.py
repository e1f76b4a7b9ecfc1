"""Effective samples for each CPU second, against pymcmcstat and emcee. Needs: pip install pymcmcstat emcee."""

from harness import SHARED, pin_to_one_core, report

pin_to_one_core()

import contextlib
import sys
import time
import warnings

import emcee
import numpy as np
import scipy
from arviz_stats.base import array_stats

import twinloop as tl
from twinloop.blocks import Playback, SmaBendingActuator
from twinloop.scenarios.sma_calibration import GUESSES, SAMPLED
from twinloop.studies.calibration import Experiment

scipy.pi, scipy.sin, scipy.cos = np.pi, np.sin, np.cos  # pymcmcstat's plots import these, which SciPy has dropped.
sys.path.insert(0, str(SHARED / "baselines"))

import hem_numpy
from pymcmcstat.MCMC import MCMC
from pymcmcstat.procedures.ErrorVarianceEstimator import ErrorVarianceEstimator

# Its own gamma draw stores an array in a scalar, which NumPy now refuses. NumPy's draw is also faster.
ErrorVarianceEstimator.gammar = lambda self, m, n, a, b: np.random.gamma(a, b)
BASELINE_NAMES = ("OFFSET", "PRESTRAIN", "COOLING", "HEATING", "EI", "LATENT")


def timed(sampler):
    """The least effective sample size of chains by chain, step and parameter, and the CPU seconds they took."""
    began = time.process_time()
    chains = sampler()
    seconds = time.process_time() - began
    kept = chains[:, chains.shape[1] // 4 :]
    return min(array_stats.ess(kept[..., k]) for k in range(kept.shape[2])), seconds


def ours(fit, iterations, seed=0, **options):
    with warnings.catch_warnings(action="ignore"):
        posterior = tl.sample_posterior(fit, iterations, seed=seed, **options)
    return np.stack([posterior.traces[name] for name in fit.params], axis=-1)


def pymcmcstat(residuals, fit, bounds, covariance, iterations, prior_weight, seed=0):
    """Its DRAM from the same optimum and covariance. Parameters are relative, since it adds a fixed ε to that."""
    best, count = np.array(list(fit.params.values())), len(fit.fitted[0].time)
    variance = fit.sse / (count - len(best))
    sampler = MCMC(rngseed=seed)
    sampler.data.add_data_set(np.arange(count), np.zeros(count))
    for k, (low, high) in enumerate(bounds):
        sampler.parameters.add_model_parameter(
            f"p{k}", theta0=1.0, prior_mu=0.0, minimum=low / best[k], maximum=high / best[k]
        )
    sampler.model_settings.define_model_settings(
        sos_function=lambda q, data: np.square(residuals(q * best)).sum(),
        sigma2=variance,
        S20=variance,
        N0=prior_weight,
    )
    sampler.simulation_options.define_simulation_options(
        nsimu=iterations, method="dram", updatesigma=True, qcov=covariance, waitbar=False, verbosity=0
    )
    with contextlib.redirect_stdout(None), warnings.catch_warnings(action="ignore"):
        sampler.run_simulation()
    return sampler.simulation_results.results["chain"][None]


def linearised(residuals, fit):
    """The Jacobian in relative parameters, and the covariance that it gives."""
    best = np.array(list(fit.params.values()))
    slopes = np.column_stack(
        [(residuals(best * (1 + h)) - residuals(best * (1 - h))) / 2e-3 for h in 1e-3 * np.eye(len(best))]
    )
    return best, slopes, fit.sse / (len(slopes) - len(best)) * np.linalg.inv(slopes.T @ slopes)


def cheap_model():
    data = tl.read(SHARED / "data/monod/monod.csv", time="x")["y"]
    x, y, bounds = data.time, data.values, [(1e-3, 10.0), (1e-3, 500.0)]

    def monod(x, top=0.1, half=100.0):
        return top * x / (half + x)

    def residuals(q):
        return y - monod(x, *q)

    fit = tl.fit(monod, {"y": data}, dict(zip(("top", "half"), bounds, strict=True)))
    best, _, covariance = linearised(residuals, fit)
    prior = 4 * fit.sse / 5

    def log_density(q):
        if not (bounds[0][0] < q[0] < bounds[0][1] and bounds[1][0] < q[1] < bounds[1][1]):
            return -np.inf
        return -(len(y) + 4) / 2 * np.log(prior + np.square(residuals(q)).sum())

    def ensemble(seed):
        np.random.seed(seed)
        sampler = emcee.EnsembleSampler(32, 2, log_density)
        sampler.run_mcmc(best * (1 + 0.05 * np.random.randn(32, 2)), 2500)
        return sampler.get_chain().swapaxes(0, 1)

    contenders = {
        "twinloop": lambda seed: ours(fit, 30_000, seed, noise_prior_weight=4, errors="white"),
        "pymcmcstat": lambda seed: pymcmcstat(residuals, fit, bounds, covariance, 10_000, 4, seed),
        "emcee": ensemble,
    }
    totals = {name: np.zeros(2) for name in contenders}
    for seed in range(3):
        for name, sampler in contenders.items():
            totals[name] += timed(lambda: sampler(seed))  # noqa: B023
    rates = {name: effective / seconds for name, (effective, seconds) in totals.items()}
    for peer in ("pymcmcstat", "emcee"):
        measured = f"{rates['twinloop'] / rates[peer]:.1f}x ({rates['twinloop']:.0f} against {rates[peer]:.0f})"
        report(f"Effective samples a second, Monod as a Python function, against {peer}", measured, "2x")


def hem():
    gold = tl.read(SHARED / "models/hem_gold.csv")
    voltage, angle = gold["voltage"], gold["angle"]
    noisy = angle.values + np.random.default_rng(0).normal(0, 0.5, len(angle))
    supply = tl.Signal(voltage.time, voltage.values, "V", held=True)
    record = Experiment({"arm.angle": tl.Signal(angle.time, noisy, "deg")}, inputs={"arm.voltage": supply})
    bounds = [GUESSES[path][1:] for path in SAMPLED]
    fit = tl.fit(
        tl.Scenario(arm=SmaBendingActuator(period=0.1)), record, dict(zip(SAMPLED, bounds, strict=True)), starts=1
    )
    effective, seconds = timed(lambda: ours(fit, 6000, errors="white"))
    calls = [0]

    def baseline(q):
        calls[0] += 1
        vars(hem_numpy).update(zip(BASELINE_NAMES, q, strict=True))
        return noisy - hem_numpy.simulate(voltage.values, 0.1, 1.85)

    def quick(q):
        rig = tl.Scenario(supply=Playback.of(supply), arm=fit.scenario["arm"]).connect("supply", "arm.voltage")
        return noisy - tl.simulate(rig, 140.0, params=dict(zip(SAMPLED, q, strict=True)))["arm.angle"].to("deg").values

    best, slopes, covariance = linearised(quick, fit)
    began = time.process_time()
    pymcmcstat(baseline, fit, bounds, covariance, 8, 1)
    each_call = (time.process_time() - began) / calls[0]

    def stand_in(q):
        """A real chain would take hours. This posterior is exactly Gaussian, which can only help the peer."""
        calls[0] += 1
        return fit.fitted[0].residuals + slopes @ (q / best - 1)

    calls[0] = 0
    theirs = timed(lambda: pymcmcstat(stand_in, fit, bounds, covariance, 15_000, 1))[0] / (calls[0] * each_call)
    report(
        "Effective samples a second, six HEM parameters, against pymcmcstat on the NumPy HEM",
        f"{effective / seconds / theirs:.0f}x ({effective / seconds:.1f} against {theirs:.3f}, extrapolated from the "
        "time of 8 iterations and its mixing on the linearised model)",
        "100x",
    )


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ("cheap", "hem"):
        {"cheap": cheap_model, "hem": hem}[chosen]()
