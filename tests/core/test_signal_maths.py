import datetime
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import twinloop as tl
from twinloop.units import registry

T = np.arange(0, 10, 0.01)
UNEVEN = np.cumsum(np.random.default_rng(0).uniform(0.002, 0.02, 900))


def steady(value, unit="", **options):
    return tl.Signal([0, 1], [value, value], unit, **options)


@given(
    st.sampled_from(["mm", "m", "N", "kN", "ms", "V", "mA", "N*m", "mm/s"]),
    st.sampled_from(["um", "inch", "N", "lbf", "s", "kV", "A"]),
    st.sampled_from([operator.add, operator.sub, operator.mul, operator.truediv]),
    st.booleans(),
)
def test_arithmetic_agrees_with_pint(left, right, operation, as_text):
    quantity, other = registry().Quantity, f"3 {right}" if as_text else steady(3, right)
    if operation in (operator.add, operator.sub) and not quantity(1, left).is_compatible_with(right):
        with pytest.raises(tl.ModelError, match="measure different things"):
            operation(steady(2, left), other)
        return
    found = operation(steady(2, left), other)
    assert found.values[0] == pytest.approx(operation(quantity(2, left), quantity(3, right)).m_as(found.unit))


def test_everyday_arithmetic():
    assert ((steady(12, "mm") / "0.24 m").unit, (steady(12, "mm") / "0.24 m").values[0]) == ("1", pytest.approx(0.05))
    assert (steady(500, "mA") ** 2 * "8 ohm").to("W").values[0] == pytest.approx(2)
    assert (steady(100) * "0.48 um").to("mm").values[0] == pytest.approx(0.048)
    assert (1 / steady(2, "ms")).to("Hz").values[0] == pytest.approx(500)
    assert (np.sqrt(4) * abs(-steady(2, "V")) - 1).to("mV").values[0] == 3000
    assert (tl.Signal([0], np.array([3], np.uint8)) - 5).values[0] == -2
    assert (tl.Signal([0, 1], [[1, 2], [3, 4]], "m") * tl.Signal([0, 1], [1, 10])).values.tolist() == [[1, 2], [30, 40]]
    with pytest.raises(tl.ModelError, match="shapes"):
        steady(1) + np.ones(3)
    with pytest.raises(tl.ModelError, match="combines with"):
        steady(1) + None


def test_numpy_still_gives_arrays():
    total = np.ones(2)
    same = total
    total += steady(2)
    assert same.tolist() == [3, 3] and np.max(steady(2)) == 2
    assert all(type(each) is np.ndarray for each in (total - steady(1), np.abs(steady(1))))


def test_temperatures_and_their_differences():
    hot, room = steady(70, "degC"), steady(68, "degF")
    rise = hot - room
    assert rise.to("K").values[0] == pytest.approx(50) == (hot - "20 degC").to("K").values[0]
    assert (room + rise).to("degC").values[0] == pytest.approx(70) == (rise + room).to("degC").values[0]
    assert ((hot + room) / 2).values[0] == pytest.approx(45)
    assert (hot - "5 K").to("degC").values[0] == pytest.approx(65)
    assert (hot - "293.15 K").values[0] == pytest.approx(50)
    assert (rise - "0.5 K").to("K").values[0] == pytest.approx(49.5)
    assert (rise / "2 W").to("K/W").values[0] == pytest.approx(25)
    assert tl.Signal(T, 2 * T, "degC").derivative().to("K/min").values == pytest.approx(120)
    for wrong in (
        lambda: rise.to("degC"),
        lambda: hot * "2 J/K",
        lambda: hot / room,
        lambda: hot**4,
        lambda: rise - room,
    ):
        with pytest.raises(tl.ModelError):
            wrong()


def test_two_clocks_meet_at_the_faster_ones_times():
    nine = datetime.datetime(2025, 3, 4, 9)
    slow = tl.Signal([0, 5, 10], [0, 5, 10], "V", origin=nine)
    fast = tl.Signal(T, np.sin(T), "A", origin=nine + datetime.timedelta(seconds=4))
    for power in (slow * fast, fast * slow):
        assert power.origin == nine and power.time[[0, -1]] == pytest.approx([4, 10])
        assert power.to("W").values == pytest.approx(power.time * np.sin(power.time - 4))
    both = tl.Signal([0, 2], [1, 2], held=True) + tl.Signal([1, 3], [10, 20], held=True)
    assert both.held and (both.time.tolist(), both.values.tolist()) == ([1, 2, 3], [11, 12, 22])
    with pytest.raises(tl.ModelError, match="share no times"):
        steady(1) + steady(1).shifted(5)


@given(st.floats(5.0, 49.0), st.floats(0.2, 3.0))
def test_resampling_stops_what_would_alias_and_keeps_the_rest(fast, slow):
    found = tl.Signal(T, np.sin(2 * np.pi * slow * T) + np.cos(2 * np.pi * fast * T)).resampled("100 ms")
    assert found.time == pytest.approx(0.1 * np.arange(100))
    assert found.values[12:-12] == pytest.approx(np.sin(2 * np.pi * slow * found.time[12:-12]), abs=2e-3)


@pytest.mark.parametrize("time", [T, UNEVEN])
@pytest.mark.parametrize("period", [0.003, 0.1, 4.0])
def test_resampling_keeps_a_line_to_its_ends(time, period):
    found = tl.Signal(time, 300 + 2 * time, "K").resampled(period)
    assert found.unit == "K" and found.values == pytest.approx(300 + 2 * found.time, abs=1e-6)


def test_resampling_averages_the_noise_at_the_ends_too():
    noise = np.random.default_rng(0).normal(size=(len(T), 50))
    assert tl.Signal(T, noise).resampled(0.5).values[[0, -1]].std() < 0.3


def test_a_pulse_train_keeps_its_mean():
    pwm = tl.Signal(np.sort(np.append(T, T + 0.003)), np.tile([10, 0], len(T)), "W", held=True)
    found = pwm.resampled(tl.Signal(np.arange(-1, 9.5, 0.5), np.zeros(21)))
    assert found.held and found.time[0] == 0 and found.values == pytest.approx(3)


@pytest.mark.parametrize("time", [T, UNEVEN])
def test_a_parabola_survives_smoothing_and_is_differentiated_exactly(time):
    values = 3 * time**2 + 1
    values[[0, 400]] = np.nan
    signal, known = tl.Signal(time, values, "mm"), ~np.isnan(values)
    assert signal.smoothed(0.5).values == pytest.approx(values, abs=1e-3, nan_ok=True)
    for rate in (signal.derivative(), signal.derivative("500 ms")):
        assert rate.unit == "mm/s" and rate.values[known] == pytest.approx(6 * time[known], abs=2e-3)


def test_smoothing_is_savitzky_golay():
    from scipy.signal import savgol_filter

    noise = np.random.default_rng(0).normal(size=len(T))
    assert tl.Signal(T, noise).smoothed(0.2).values == pytest.approx(savgol_filter(noise, 21, 2))
    assert tl.Signal(T, noise).derivative(0.2).values == pytest.approx(savgol_filter(noise, 21, 2, 1, 0.01))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.resampled(0), "above 0"),
        (lambda s: s.resampled(1e-12), "makes over"),
        (lambda s: s.resampled("10 Hz"), "not a time"),
        (lambda s: s.smoothed(0.01), "four samples"),
        (lambda s: s.smoothed(11), "whole signal"),
        (lambda s: s.between(20).derivative(), "two times"),
        (lambda s: tl.Signal(T[::-1], T).derivative(), "backwards"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(tl.ModelError, match=message):
        call(tl.Signal(T, T))


def test_a_gap_hides_no_sample_beside_it():
    np.testing.assert_array_equal(tl.Signal([0, 1, 2], [1.0, np.nan, 3.0]).at([0.0, 0.5, 2.0]), [1.0, np.nan, 3.0])


def test_units_that_cancel_leave_a_plain_number():
    assert (steady(11, "m") * (1 / steady(2, "mm")) + 1).values[0] == pytest.approx(5501)
    assert (steady(2, "kHz") * "3 s" + 1).values[0] == pytest.approx(6001)
