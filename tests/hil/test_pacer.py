import itertools

import pytest
from fakes import Time
from hypothesis import given
from hypothesis import strategies as st

from twinloop import ModelError
from twinloop.hil import Pacer


def starts(work, rate_factor=1.0, period=0.01):
    """When each step starts, if each takes the time given."""
    time = Time(look=1e-6)
    pacer, times = time.pacer(rate_factor), []
    pacer.begin(period)
    for step, seconds in enumerate(work):
        pacer.wait(step * period)
        times.append(time.seconds)
        time.sleep(seconds)
    return pacer, [each - times[0] for each in times]


@pytest.mark.parametrize("rate_factor", [0.05, 1.0, 4.0])
def test_deadlines_are_absolute_at_any_rate_factor(rate_factor):
    pacer, times = starts([0.001] * 200, rate_factor)
    assert times == pytest.approx([step * 0.01 / rate_factor for step in range(200)], abs=3e-6)
    assert (pacer.steps, pacer.overruns) == (200, 0)


def test_a_stall_is_measured_and_the_schedule_slips_by_it():
    pacer, times = starts([0.0, 0.045, 0.0, 0.0])
    assert times == pytest.approx([0.0, 0.01, 0.055, 0.065], abs=5e-6)
    assert (pacer.overruns, pacer.overruns_in_a_row) == (1, 0)
    assert pacer.worst_lateness == pytest.approx(0.035, abs=5e-6)
    assert pacer.percentile(99) == pytest.approx(0.035)
    assert pacer.percentile(75) <= 2e-6


@given(st.lists(st.floats(0.0, 0.05), min_size=2, max_size=30))
def test_steps_never_come_in_a_burst(work):
    _, times = starts(work)
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) >= 0.005 - 5e-6


@pytest.mark.parametrize("rate_factor", [0, -1.0, float("nan"), float("inf"), "2"])
def test_a_bad_rate_factor_is_refused(rate_factor):
    with pytest.raises(ModelError, match="rate_factor"):
        Pacer(rate_factor)
