"""Measurements count only while the inputs were being logged."""

import datetime

import numpy as np
import pytest

import twinloop as tl
from twinloop.blocks import Gain

NINE = datetime.datetime(2025, 3, 4, 9)
RIG = tl.Scenario(heater=Gain(gain=1.0))


def two_logs(**options):
    """A camera runs for 100 s and sees other tests. The supply, with a gain of 3, is logged from 20 s to 60 s."""
    time, logged = np.arange(0.0, 100.0, 2.0), np.arange(41.0)
    seen = np.where((time >= 20) & (time <= 60), 3 * (time - 20), 500.0)
    drive = tl.Signal(logged, logged, origin=NINE + datetime.timedelta(seconds=20))
    return tl.Experiment({"heater.y": tl.Signal(time, seen, origin=NINE)}, inputs={"heater.u": drive}, **options)


def test_a_fit_and_its_holdout_keep_to_the_span_of_the_input():
    fit = tl.fit(RIG, two_logs(), {"heater.gain": (0.1, 10)}, holdout=0.25, starts=1)
    assert fit.params["heater.gain"] == pytest.approx(3.0)
    assert [each.time[[0, -1]].tolist() for each in (*fit.fitted, *fit.held_out)] == [[20, 50], [52, 60]]
    assert fit.test_rms["heater.y"] < 1e-4


def test_a_transform_still_sees_the_whole_record():
    (series,) = tl.predict(RIG, two_logs(transform={"heater.y": lambda y: 3 * y + len(y) - 50}))
    assert series.time[[0, -1]].tolist() == [20, 60] and series.rms < 1e-9


def test_held_inputs_keep_their_clock_and_last_beyond_their_end():
    (series,) = tl.predict(RIG, two_logs(hold_inputs=True))
    np.testing.assert_allclose(series.predicted, np.minimum(np.arange(0.0, 80.0, 2.0), 40))


def test_a_schedule_stands_for_all_time():
    measured = {"heater.y": tl.Signal(np.arange(6.0), [1, 1, 2, 3, 3, 3])}
    (series,) = tl.predict(RIG, tl.Experiment(measured, inputs={"heater.u": tl.Signal([1, 3], [1.0, 3.0])}))
    assert len(series.time) == 6 and series.rms < 1e-12


def test_logs_that_share_no_times_are_refused():
    time = np.arange(30.0)
    apart = tl.Experiment({"heater.y": tl.Signal(time, time)}, inputs={"heater.u": tl.Signal(time + 100, time)})
    with pytest.raises(tl.ModelError, match="share no times"):
        tl.predict(RIG, apart)
