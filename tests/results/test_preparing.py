import contextlib
import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import twinloop as tl
from twinloop.results import from_pandas, to_pandas


def events(t):
    return np.sin(0.05 * t**2) + np.tanh(t - 12) + np.sin(0.9 * t)


@settings(max_examples=25)
@given(st.floats(-500, 500), st.sampled_from([3.0, -0.01]))
def test_the_lag_between_two_rates_is_found_within_a_sample(lag, gain):
    fast, slow = np.arange(0, 30, 0.01), np.arange(4, 34, 0.13)
    noisy = gain * (events(slow) + np.random.default_rng(0).normal(0, 0.02, len(slow))) + 7
    assert tl.find_lag(tl.Signal(slow + lag, noisy), tl.Signal(fast, events(fast))) == pytest.approx(lag, abs=0.02)


def test_a_clock_that_is_an_hour_out_is_corrected():
    time, nine = np.arange(0, 30, 0.1), datetime.datetime(2025, 3, 4, 9)
    right = tl.Signal(time, events(time), origin=nine)
    wrong = tl.Signal(time, events(time + 2), origin=nine + datetime.timedelta(hours=1))
    assert (lag := tl.find_lag(wrong, right)) == pytest.approx(3598, abs=0.01)
    assert np.abs(wrong.shifted(-lag) - right).max() < 0.02


def test_a_lag_is_never_guessed():
    time, noise = np.arange(0, 30, 0.1), np.random.default_rng(0).normal(size=(2, 300))
    late, wave = tl.Signal(time, np.sin(time - 0.4)), tl.Signal(time, np.sin(time))
    with pytest.raises(tl.ModelError, match="signals repeat"):
        tl.find_lag(late, wave)
    assert tl.find_lag(late, wave, within="1.5 s") == pytest.approx(0.4, abs=0.005)
    for unlike in (noise, np.ones((2, 300))):
        with pytest.raises(tl.ModelError, match="not alike"):
            tl.find_lag(*(tl.Signal(time, each) for each in unlike))


@pytest.mark.parametrize("noise", [0.0, 0.005, 0.03])
@pytest.mark.parametrize("shape", [lambda t: t / 100, lambda t: np.exp(-t / 30)])
def test_a_shape_that_is_like_itself_at_every_lag_has_none(shape, noise):
    time, errors = np.arange(0, 100, 0.05), np.random.default_rng(0).normal(0, noise, (2, 2000))
    with pytest.raises(tl.ModelError, match=r"wide range of lags|not alike"):
        tl.find_lag(tl.Signal(time, shape(time - 3) + errors[0]), tl.Signal(time, shape(time) + errors[1]))


def test_unrelated_drifts_seldom_have_a_lag_but_one_noisy_step_has():
    time, random, lags = np.arange(0, 100, 0.05), np.random.default_rng(0), []
    for walks in random.normal(size=(100, 2, 2000)).cumsum(axis=2):
        with contextlib.suppress(tl.ModelError):
            lags.append(tl.find_lag(*(tl.Signal(time, each) for each in walks)))
    assert len(lags) < 10  # About 30 pairs correlate by 0.7 at some lag.
    late = tl.Signal(time, (time > 33) + random.normal(0, 0.2, 2000))
    assert tl.find_lag(late, tl.Signal(time, 1.0 * (time > 30))) == pytest.approx(3, abs=0.1)


@settings(max_examples=40)
@given(st.floats(0, 2 * np.pi), st.sampled_from([0.0, 0.01]))
def test_ellipses_have_their_area_wherever_the_record_begins(phase, noise):
    time = np.arange(0, 4.3, 0.002)
    angle, errors = 2 * np.pi * time + phase, np.random.default_rng(0).normal(0, noise, len(time))
    found = tl.cycles(tl.Signal(time, 3 * np.sin(angle), "N"), tl.Signal(time, 2 * np.cos(angle) + errors, "mm"))
    frame = found.to_pandas()
    assert len(found) in (3, 4) and frame.attrs["units"]["area"] in ("N*mm", "mm*N")
    assert frame["area"].to_numpy() == pytest.approx(6 * np.pi, rel=0.02)
    assert frame["stroke"].to_numpy() == pytest.approx(6, rel=1e-3)


def thermal(hottest, first=1):
    time = np.arange(1201) / 400
    temperature = 20 + (hottest - 20) * (0.5 - first * 0.5 * np.cos(2 * np.pi * time))
    middle = np.where(np.gradient(temperature) > 0, 80, 55)
    strain = 4 * expit((middle - temperature) / 2.5) + 0.002 * temperature
    return tl.cycles(tl.Signal(time, strain, "%"), tl.Signal(time, temperature, "degC"))


@pytest.mark.parametrize("first", [1, -1])
def test_a_logistic_transformation_has_its_tangents_corners_two_scales_from_its_middle(first):
    found = thermal(120, first)
    assert len(found) == 3 and "austenite_start [degC]" in repr(found) and "<td" in found._repr_html_()
    assert all(each.transformation == pytest.approx((75, 85, 60, 50), abs=0.3) for each in found)
    assert len(found.plot().axes[0].lines) == 3


def parallelograms(noise, spoil=lambda stroke, temperature: None):
    time, random = np.arange(0, 4000, 0.1), np.random.default_rng(0)
    temperature = 20 + 200 * np.abs((time / 100 + 0.5) % 1 - 0.5)
    stroke = 8 * np.clip((temperature - np.where(time % 100 < 50, 70, 40)) / 20, 0, 1)
    stroke, temperature = random.normal([stroke, temperature], [[8 * noise], [40 * noise]])
    spoil(stroke, temperature)
    return tl.cycles(tl.Signal(time, stroke, "mm"), tl.Signal(time, temperature, "degC"))


@pytest.mark.parametrize("glitch", [20, 850, -200])
def test_noise_and_glitches_do_not_change_what_a_cycle_measures(glitch):
    def spoil(stroke, temperature):
        stroke[2700] = temperature[1400] = glitch

    found = parallelograms(0.025, spoil)
    assert len(found) == 40
    assert np.mean([(each.stroke, each.area) for each in found], axis=0) == pytest.approx((8, 240), rel=0.04)
    assert np.mean([each.transformation for each in found], axis=0) == pytest.approx((70, 90, 60, 40), abs=0.5)


def test_noise_is_not_taken_for_cycles():
    with pytest.raises(tl.ModelError, match="cannot be told from noise"):
        parallelograms(0.5)


def test_an_unfinished_transformation_has_no_temperatures():
    assert np.isnan(thermal(83)[0].transformation[:2]).all()
    with pytest.raises(tl.ModelError, match="no whole cycle"):
        tl.cycles(*[tl.Signal(range(9), range(9))] * 2)


def test_a_measured_wire_transforms_hotter_under_more_stress(shared):
    found = []
    for stress in (50, 100, 150, 200):
        data = tl.read(shared / f"data/flexinol-isobaric/filtered_data_{stress}MPa.txt", rate=1, units={0: "degC"})
        (cycle,) = tl.cycles(data[1], data[0])
        found.append(cycle.transformation)
        assert cycle.stroke == pytest.approx(np.ptp(data.values(1)), rel=0.02)
    slopes = np.polyfit([50, 100, 150, 200], np.reshape(found, (4, 2, 2)).mean(axis=2), 1)[0]
    assert np.all((1 / slopes > 5) & (1 / slopes < 12))  # Clausius–Clapeyron, in MPa/K, as is usual for NiTi.


def test_signals_come_back_from_pandas():
    nine = datetime.datetime(2025, 3, 4, 9)
    signals = {
        "load": tl.Signal([0, 1, 2], [1.0, 2, 3], "N", origin=nine),
        "volts": tl.Signal([0, 1, 2], [5.0, 0, 5], "V", held=True, origin=nine),
        "heat": tl.Signal([0.5, 1.5], [20.0, 21], "degC", origin=nine),
    }
    for name, back in from_pandas(to_pandas(signals)).items():
        own = signals[name]
        assert (back.unit, back.held, back.origin) == (own.unit, own.held, nine)
        assert back.at(own.time).tolist() == own.values.tolist()


def test_frames_as_people_build_them(tmp_path):
    dates = pd.date_range("2025-03-04 09:00", periods=3, freq="250ms")
    plain = pd.DataFrame({"Load [N]": [1, None, 3], "note": list("abc")})
    for frame in (
        plain.set_index(dates),
        plain.assign(Time=dates - dates[0]),
        plain.assign(**{"Time (ms)": [0, 250, 500]}),
        plain.set_index(dates)["Load [N]"],
    ):
        ((name, load),) = from_pandas(frame).items()
        assert (name, load.unit, load.time.tolist(), load.values.tolist()) == ("Load", "N", [0, 0.5], [1, 3])
    for counted in (plain, plain.iloc[[0, 2, 1]], pd.DataFrame({"Load": [1, None, 3, 4]}).dropna()):
        with pytest.raises(tl.ModelError, match="no times"):
            from_pandas(counted)
    assert from_pandas(plain.set_index(pd.Index([0, 2, 4], name="time")))["Load"].time.tolist() == [0, 4]
    (tmp_path / "log.csv").write_text("Time (s),Load (N)\n0,1\n2,3\n")
    assert to_pandas(tl.read(tmp_path / "log.csv")).to_dict() == {"Load": {0: 1, 2: 3}}
