import math

import numpy as np
import pytest

import twinloop as tl
from twinloop import blocks as b

WINDOW = {"begin": 1.0, "end": 2.5}
FAULTS = {
    "stuck": (b.Stuck(**WINDOW), lambda t: 2.0),
    "bias": (b.Bias(offset="500 mV", **WINDOW), lambda t: t + 1.5),
    "scale": (b.Scale(factor=0.25, **WINDOW), lambda t: (t + 1) / 4),
    "drift": (b.Drift(rate=2.0, **WINDOW), lambda t: 3 * t - 1),
    "dropout": (b.Dropout(value=-1.0, **WINDOW), lambda t: -1.0),
    "holding": (b.Dropout(hold=True, **WINDOW), lambda t: 2.0),
    "latency": (b.Latency(delay=1.25, **WINDOW), lambda t: np.maximum(t - 0.25, 1.0)),
}


@pytest.fixture(scope="module")
def rig(wired):
    return wired(
        ramp=b.Ramp(before=1.0, unit="V"),
        lossy=(b.Dropout(probability=0.3, interval=0.001), "ramp"),
        jitter=(b.Jitter(spread=0.02, interval=0.002), "ramp"),
        **{name: (fault, "ramp") for name, (fault, _) in FAULTS.items()},
    )


@pytest.fixture(scope="module")
def run(rig):
    return tl.simulate(rig, until=4.0, log_period=0.001)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_acts_only_in_its_window(run, name):
    t, k = run[name].time, np.arange(4001)
    expected = np.where((k >= 1000) & (k < 2500), FAULTS[name][1](t), t + 1)
    np.testing.assert_allclose(run[name].values, expected, rtol=0, atol=1e-12)


def test_dropout_loses_its_share(run):
    assert np.mean(run["lossy"].values == 0) == pytest.approx(0.3, abs=0.03)


def test_jitter_holds_readings_of_random_age(run):
    readings = run["jitter"].values
    ages = (run["ramp"].values - readings)[20::2]
    assert readings[:-1:2] == pytest.approx(readings[1::2], abs=1e-8)
    assert 0 <= ages.min() <= ages.max() <= 0.02
    assert (ages.mean(), ages.std()) == pytest.approx((0.01, 0.02 / math.sqrt(12)), rel=0.05)


def test_a_process_starts_and_ends_an_inserted_fault(wired):
    rig = wired(t=b.Time(), area=(b.Integrator(), "t")).insert("t", stuck=b.Stuck(begin=math.inf))

    @rig.process
    def saboteur(env):
        yield env.timeout(1.0)
        env["stuck.begin"] = env.now
        yield env.timeout(1.0)
        env["stuck.end"] = env.now

    assert tl.simulate(rig, until=3.0).final["area.y"] == pytest.approx(4.0, abs=1e-12)
