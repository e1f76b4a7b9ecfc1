import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import twinloop as tl
from twinloop.blocks import Noise, Quantiser, Ramp
from twinloop.studies.calibration import ConvergenceWarning, Experiment
from twinloop.studies.calibration.noise import Errors
from twinloop.studies.data.series import Series

X = np.linspace(0, 1, 200)
FREE = {"slope": (-50, 50), "offset": (-50, 50)}
short = pytest.mark.filterwarnings("ignore::twinloop.studies.calibration.ConvergenceWarning")


def line(x, slope=1.0, offset=1.0):
    return slope * x + offset


def noisy_line(seed, correlation=0.0):
    shocks = np.random.default_rng(seed).normal(0, 0.3, len(X))
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return {"y": tl.Signal(X, 2 * X + 0.5 + lfilter([1], [1, -correlation], shocks), "mm")}


@pytest.fixture(scope="module")
def fit():
    return tl.fit(line, noisy_line(0), FREE, test=noisy_line(1))


@pytest.fixture(scope="module")
def posterior(fit):
    return tl.sample_posterior(fit, 24_000, chains=8)


def test_monod_matches_quadrature(shared):
    data = tl.read(shared / "data/monod/monod.csv", time="x")
    free = {"top": (1e-3, 10), "half": (1e-3, 500)}
    fit = tl.fit(lambda x, top=0.1, half=100.0: top * x / (half + x), {"y": data["y"]}, free)
    assert (*fit.params.values(), fit.sse) == pytest.approx((0.14542, 49.053, 0.00081677), rel=1e-3)
    top, half = tl.sample_posterior(fit, 200_000, chains=32, noise_prior_weight=4, errors="white").samples.values()
    assert (top.mean(), half.mean(), np.median(half)) == pytest.approx((0.1556, 64.3, 57.3), rel=0.015)
    assert (top.std(), half.std()) == pytest.approx((0.0250, 35.3), rel=0.07)


def test_a_line_matches_students_t(posterior):
    exact = stats.linregress(X, noisy_line(0)["y"].values)
    expected = stats.t.interval(0.95, 198, exact.slope, exact.stderr)
    assert posterior.interval("slope") == pytest.approx(expected, abs=0.15 * exact.stderr)
    squares = posterior.fit.sse
    assert posterior.interval("noise(y)") == pytest.approx(
        np.sqrt(squares / stats.chi2.isf([0.025, 0.975], 198)), rel=0.005
    )
    assert posterior.converged and "correlation(y)" not in posterior.chains


def test_limits_match_the_textbook_and_cover_new_data(posterior):
    (limits,) = posterior.predict(draws=2000)
    deviation = np.sqrt(posterior.fit.sse / 198) * stats.t.ppf(0.975, 198)
    leverage = 1 / len(X) + (X - X.mean()) ** 2 / np.square(X - X.mean()).sum()
    assert limits.prediction_width == pytest.approx(2 * deviation * np.sqrt(leverage).mean(), rel=0.06)
    assert limits.width == pytest.approx(2 * deviation * np.sqrt(1 + leverage).mean(), rel=0.02)
    assert limits.experiment == "test" and 0.9 < limits.coverage < 0.99


def test_a_normal_prior_combines_by_precision(fit):
    error = fit.standard_errors["slope"]
    prior = stats.norm(fit.params["slope"] + 2 * error, error)
    slope = tl.sample_posterior(fit, 16_000, chains=16, priors={"slope": prior}).samples["slope"]
    assert (slope.mean() - fit.params["slope"], slope.std()) == pytest.approx((error, error / np.sqrt(2)), rel=0.08)


@short
@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_intervals_cover_the_truth(correlation):
    covered = []
    for seed in range(200):
        fit = tl.fit(line, noisy_line(seed, correlation), FREE, starts=1)
        posterior = tl.sample_posterior(fit, 1600, chains=16, seed=seed)
        covered.append(
            [low < truth < high for (low, high), truth in zip(map(posterior.interval, FREE), (2, 0.5), strict=True)]
        )
    assert all(0.90 <= share <= 0.99 for share in np.mean(covered, axis=0))


@short
def test_ignoring_correlation_makes_intervals_falsely_narrow():
    fit = tl.fit(line, noisy_line(3, 0.9), FREE)
    default, exact, white = (tl.sample_posterior(fit, 4000, chains=8, errors=each) for each in ("auto", "ar1", "white"))
    assert min(default.samples["slope"].std(), exact.samples["slope"].std()) > 3 * white.samples["slope"].std()
    low, high = exact.interval("correlation(y)")
    assert low < 0.9 < high


def test_whitening_is_the_exact_likelihood_at_uneven_times():
    time, residuals = np.array([0.0, 1, 2, 2.5, 5.5, 6.5]), np.array([0.3, -1, 0.4, 0.2, 2, 1])
    errors = Errors([Series("run", "y", "", time, residuals)] * 2, 0)
    white, log_determinant = errors.whiten(np.tile(residuals, (1, 2)), np.array([0.8]))
    exact = stats.multivariate_normal(cov=0.8 ** np.abs(time - time[:, None])).logpdf(residuals)
    assert stats.norm.logpdf(white).sum() + log_determinant == pytest.approx(2 * exact)


def test_short_chains_say_so(fit):
    with pytest.warns(ConvergenceWarning, match="effective samples"):
        posterior = tl.sample_posterior(fit, 400)
    assert not posterior.converged and "have not converged" in str(posterior)


@short
def test_an_interrupted_chain_keeps_its_samples_and_resumes_exactly(tmp_path):
    calls, stop_at = [0], [np.inf]

    def impatient(x, slope=1.0, offset=1.0):
        calls[0] += 1
        if calls[0] == stop_at[0]:
            raise KeyboardInterrupt
        return line(x, slope, offset)

    fit = tl.fit(impatient, noisy_line(0, 0.9), FREE)
    whole, path = tl.sample_posterior(fit, 2000), tmp_path / "chains.h5"
    stop_at[0] = calls[0] + 1500
    with pytest.raises(tl.Interrupted) as stopped:
        tl.sample_posterior(fit, 2000, out=path)
    assert 500 < stopped.value.run.iterations == tl.load(path).iterations < 1500
    resumed = tl.sample_posterior(fit, 2000, resume=path)
    for each in (resumed, tl.load(path)):
        assert all(np.array_equal(each.chains[name], whole.chains[name]) for name in whole.chains)
    with pytest.raises(tl.ModelError, match="another model, data or priors"):
        tl.sample_posterior(tl.fit(line, noisy_line(5, 0.9), FREE), 4000, resume=path)
    with pytest.raises(tl.FileError, match="exists"):
        tl.sample_posterior(fit, 2000, out=path)


@short
def test_failing_trials_are_rejected_and_a_subset_keeps_the_rest(fit):
    edge = fit.params["slope"] + 0.02

    def fragile(x, slope=1.0, offset=1.0):
        return line(x, slope, offset) * (1.0 if slope < edge else np.nan)

    refit = tl.fit(fragile, noisy_line(0), FREE)
    posterior = tl.sample_posterior(refit, 2000, free=["slope"])
    assert list(posterior.samples) == ["slope"] and edge - 0.005 < posterior.samples["slope"].max() < edge
    assert posterior.draw(3)["offset"].tolist() == [refit.params["offset"]] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"free": ["slop"]}, "Did you mean 'slope'"),
        ({"priors": {"slope": (0, 1)}}, "needs a logpdf"),
        ({"priors": {"slope": stats.uniform(100, 1)}}, "prior is zero"),
        ({"chains": 1}, "chains must be 2"),
        ({"iterations": 10**12}, "iterations must be"),
        ({"errors": "pink"}, "errors must be one of"),
    ],
)
def test_bad_settings_are_named(fit, options, message):
    with pytest.raises(tl.ModelError, match=message):
        tl.sample_posterior(fit, **options)


def test_export_and_prediction_from_a_file(posterior, tmp_path):
    assert np.array_equal(posterior.to_arviz()["posterior"]["slope"], posterior.chains["slope"])
    loaded = tl.load(posterior.save(tmp_path / "posterior.h5"))
    (limits,) = loaded.predict(Experiment(noisy_line(1), model=line))
    assert limits.coverage == posterior.predict()[0].coverage


@short
def test_by_default_the_chains_double_until_they_converge(fit, monkeypatch):
    assert tl.sample_posterior(fit).iterations == 4000
    monkeypatch.setattr("twinloop.studies.calibration.samples.FEWEST_EFFECTIVE", 2500)
    longer = tl.sample_posterior(fit)
    assert longer.converged and longer.iterations == 8000
    assert np.array_equal(longer.chains["slope"], tl.sample_posterior(fit, 8000).chains["slope"])
    monkeypatch.setattr("twinloop.studies.calibration.sampling._ENOUGH_ITERATIONS", 4000)
    assert not tl.sample_posterior(fit).converged


def test_jumps_make_a_nearly_gaussian_posterior_cheap(posterior):
    assert min(posterior.ess.values()) > 0.25 * posterior.iterations


@short
def test_a_sensor_is_fitted_without_its_noise_and_rounding_and_gets_the_noise_that_was_found():
    rig = tl.Scenario(
        ramp=Ramp(slope=1.0, unit="m"),
        sensor=Noise(std=0.005, period=0.01),
        converter=Quantiser(step=0.0001, period=0.01),
    )
    rig.connect("ramp", "sensor.u").connect("sensor", "converter")
    time = np.arange(200) * 0.01
    millimetres = 50 * time + np.random.default_rng(0).normal(0, 2, len(time))
    fit = tl.fit(rig, {"converter.y": tl.Signal(time, millimetres, "mm")}, {"ramp.slope": (0.01, 2)})
    assert fit.params["ramp.slope"] == pytest.approx(1e-3 * (time @ millimetres) / (time @ time), rel=1e-4)

    posterior = tl.sample_posterior(fit, 400)
    study = tl.sweep(rig, 0.0, vary=posterior.with_noise({"sensor.std": "converter.y"}), members=50)
    assert study.draws["sensor.std"].mean() == pytest.approx(2e-3, rel=0.1)
    pairs = set(zip(posterior.samples["ramp.slope"], (1e-3 * posterior.noise["converter.y"]).round(12), strict=True))
    assert set(zip(study.draws["ramp.slope"], study.draws["sensor.std"].round(12), strict=True)) <= pairs
    with pytest.raises(tl.ModelError, match=r"no noise of 'converter.x'. Did you mean 'converter.y'"):
        posterior.with_noise({"sensor.std": "converter.x"})


@pytest.mark.parametrize("name", ["ramp", "ramp.y"])
def test_a_recorded_input_that_names_a_source_is_pointed_to_what_it_feeds(name):
    rig = tl.Scenario(ramp=Ramp(), sensor=Noise(period=0.1)).connect("ramp", "sensor.u")
    signal = tl.Signal(X, X)
    with pytest.raises(tl.ModelError, match=r"Name the input that it feeds: sensor\.u"):
        tl.fit(rig, Experiment({"sensor.y": signal}, inputs={name: signal}), {"sensor.mean": (-1, 1)})


def test_chains_start_far_apart_on_a_thin_bent_ridge_and_so_disagree():
    time = np.linspace(0, 5, 100)
    measured = tl.Signal(time, 2 * np.exp(-time) + np.random.default_rng(0).normal(0, 1e-5, 100))
    fit = tl.fit(lambda time, a, b: (a * a + b) * np.exp(-time), tl.Experiment(measured), {"a": (-2, 2), "b": (-5, 5)})
    with pytest.warns(ConvergenceWarning):
        posterior = tl.sample_posterior(fit, 880)
    assert np.ptp(posterior.interval("a")) > 0.3 and posterior.rhat["a"] > 1.5
