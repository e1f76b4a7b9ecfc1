import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

import twinloop as tl
from twinloop.studies.calibration.noise import Errors
from twinloop.studies.data.series import Series

X = np.linspace(0, 1, 400)
FREE = {"slope": (-50, 50), "offset": (-50, 50)}
pytestmark = pytest.mark.filterwarnings("ignore::twinloop.studies.calibration.ConvergenceWarning")


def line(x, slope=1.0, offset=1.0):
    return slope * x + offset


def run(seed, slope=2.0, wave=0.1):
    """A line with a wave that the model lacks, and a noise of 0.01."""
    noise = np.random.default_rng(seed).normal(0, 0.01, len(X))
    return {"y": tl.Signal(X, slope * X + wave * np.sin(25 * X) + noise, "mm")}


@pytest.fixture(scope="module")
def posterior():
    runs = [run(seed, slope) for seed, slope in enumerate((1.9, 2.0, 2.1))]
    return tl.sample_posterior(tl.fit(line, runs, FREE, test=run(3, 2.05)), 16_000, chains=16)


def test_a_wrong_model_keeps_the_least_squares_and_its_limits_cover_another_run(posterior):
    fit, (limits,) = posterior.fit, posterior.predict()
    assert posterior.mean == pytest.approx(fit.params, abs=0.005)
    assert limits.rms < 1.05 * fit.test_rms["y"] and limits.coverage > 0.95 and limits.width < 6 * fit.test_rms["y"]
    assert posterior.converged and len(posterior.warnings) == 1 and "systematic" in str(posterior)


def test_the_draws_spread_the_predictions_by_what_leaving_out_a_run_adds():
    runs = [run(seed, slope, 0.3) for seed, slope in enumerate((1.7, 2.0, 2.3))]
    fit, y = tl.fit(line, runs, FREE), np.array([each["y"].values for each in runs])
    left_out = [y[k] - np.polyval(np.polyfit(X, np.delete(y, k, 0).mean(axis=0), 1), X) for k in range(3)]
    draws = tl.sample_posterior(fit, 16_000, chains=16).draw(4000)
    spread = line(X[:, None], **draws).var(axis=1).mean()
    assert spread == pytest.approx(np.mean(np.square(left_out)) - fit.rms["y"] ** 2, rel=0.1)


def test_each_output_has_its_own_temperature_whatever_its_unit():
    clean, found = 3 * X + np.random.default_rng(5).normal(0, 0.1, len(X)), []
    for size in (1.0, 1e6):

        def both(x, slope=1.0, offset=1.0, gain=1.0, size=size):
            return {"y": size * line(x, slope, offset), "z": gain * x}

        data = {"y": tl.Signal(X, size * run(0)["y"].values), "z": tl.Signal(X, clean)}
        posterior = tl.sample_posterior(tl.fit(both, data, FREE | {"gain": (0, 9)}), 16_000, chains=16)
        found.append([each.temperature for each in posterior.noise_models])
        assert posterior.samples["gain"].std() == pytest.approx(0.1 / np.linalg.norm(X), rel=0.1)
        assert posterior.interval("slope")[0] < 2 < posterior.interval("slope")[1]
    assert found[0][0] > 20 and found[0][1] == 1 and found[1] == pytest.approx(found[0], rel=1e-3)


def test_a_sensor_gets_only_the_white_part(posterior):
    (std,) = set(posterior.with_noise({"sensor.std": "y"}).draw(5)["sensor.std"])
    assert std.endswith(" mm") and float(std.split()[0]) == pytest.approx(0.01, rel=0.1)
    assert posterior.interval("noise(y)") == pytest.approx([posterior.fit.rms["y"]] * 2, rel=0.01)


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9])
def test_the_correlation_time_is_that_of_an_autoregression(correlation):
    residuals = lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=100_000))
    halves = [Series(name, "y", "", np.arange(50_000.0), residuals[:50_000]) for name in "ab"]
    expected = (1 + correlation) / (1 - correlation)
    assert Errors(halves, 0).correlation_time(residuals) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ([run(0)], {}, "One run cannot show"),
        ([run(0, 1.0), run(1, 3.0)], {}, "runs predict each other poorly"),
        ([run(0, 3.0, 0.0)], {}, "cover only"),
        ([run(0)], {"priors": {"slope": stats.norm(3, 0.01)}}, "times the fit's error"),
    ],
)
def test_doubts_are_told_and_saved(runs, options, message, tmp_path):
    posterior = tl.sample_posterior(tl.fit(line, runs, FREE, test=run(9)), 1000, **options)
    assert any(message in each for each in posterior.warnings)
    assert tl.load(posterior.save(tmp_path / "posterior.h5")).warnings == posterior.warnings


def test_a_ridge_is_sampled_within_its_bounds_and_named_if_it_is_cut(tmp_path):
    fit = tl.fit(lambda x, a=1.0, b=1.0: a * b * x, run(0, wave=0.0), {"a": (0.1, 10), "b": (0.2, 20)})
    assert "right, which the data cannot show" in tl.sample_posterior(fit, 400, free="a").warnings[-1]
    assert "a" in tl.sample_posterior(fit, 8000, chains=16).set_by_bounds
    endless = tl.fit(lambda x, a=1.0, b=1.0: a * b * x, run(0, wave=0.0), ["a", "b"])
    assert any("Give them bounds" in each for each in tl.sample_posterior(endless, 2000, chains=16).warnings)


def test_a_surrogate_reaches_both_ends_of_a_thin_hyperbola():
    """On the ridge a·b = 2 the density of a is 1/a, from 2/9 to 9."""
    data = {"y": tl.Signal(X[::4], 2 * X[::4] + np.random.default_rng(0).normal(0, 0.05, 100))}
    fit = tl.fit(lambda x, a=1.0, b=1.0: a * b * x, data, {"a": (0, 9), "b": (0, 9)})
    shares = np.log(tl.sample_posterior(fit, 6400, chains=32).samples["a"] * 4.5) / np.log(40.5)
    assert np.quantile(shares, [0.025, 0.975]) == pytest.approx([0.025, 0.975], abs=0.02)
    assert np.quantile(shares, [0.25, 0.5, 0.75]) == pytest.approx([0.25, 0.5, 0.75], abs=0.07)


def test_bent_chains_resume_exactly(tmp_path):
    def curved(x, a=1.0, b=1.0, c=1.0, d=1.0):
        return (a + b * b) * x + c + d**3

    fit, path = tl.fit(curved, run(0, wave=0.3), dict.fromkeys("abcd", (-3, 3))), tmp_path / "chains.h5"
    assert tl.sample_posterior(fit, 920, chains=16, out=path).state.screen
    resumed, whole = tl.sample_posterior(fit, 1300, resume=path), tl.sample_posterior(fit, 1300, chains=16)
    assert np.array_equal(resumed.state.points, whole.state.points)


def test_a_tempered_value_that_the_data_leave_open_is_spread_over_its_decades():
    fit = tl.fit(lambda x, slope=1.0, idle=1.0: slope * x, run(0), {"slope": (-9, 9), "idle": (1e-2, 1e2)})
    idle = tl.sample_posterior(fit, 16_000, chains=16).samples["idle"]
    assert np.log10(np.quantile(idle, [0.25, 0.5, 0.75])) == pytest.approx([-1, 0, 1], abs=0.15)
    idle = tl.sample_posterior(fit, 16_000, chains=16, priors={"idle": stats.uniform(0, 100)}).samples["idle"]
    assert np.median(idle) == pytest.approx(50, abs=4)


def test_a_notebook_shows_tables_and_warnings(posterior):
    assert all("<td>slope</td>" in each._repr_html_() for each in (posterior, posterior.fit))
    assert 'class="warning"' in posterior._repr_html_()
