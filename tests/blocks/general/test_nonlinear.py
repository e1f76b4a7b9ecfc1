import math

import numpy as np
import pytest

import twinloop as tl
from twinloop import blocks as b

FINE = np.linspace(0.0, 3.0, 300_001)


@pytest.fixture(scope="module")
def run(wired):
    rig = wired(
        sine=b.Sine(frequency=0.9),
        time=b.Time(),
        pulse=b.Pulse(time=0.5, width=1.0),
        third=b.Constant(value=0.3),
        duty=b.Ramp(slope=0.5, before=-0.25),
        clipped=(b.Saturation(lower=-0.25, upper=0.5), "sine"),
        zone=(b.DeadZone(lower=-0.25, upper=0.5), "sine"),
        play=(b.Backlash(width=0.6), "sine"),
        slewed=(b.RateLimit(rising=2.0, falling=4.0), "pulse"),
        chasing=(b.RateLimit(rising=4.0), "sine"),
        relay=(b.Relay(lower=-0.5, upper=0.5, on=2.0), "sine"),
        stairs=(b.Quantiser(step=0.4), "time"),
        pwm=(b.PWM(frequency=10.0, high=6.0), "duty"),
        rubbing=(b.Friction(coulomb=2.0, static=3.0, viscous=4.0, stribeck_speed=0.3), "third"),
        sawing=(b.LimitedIntegrator(upper=0.2, reset_on="either"), {"u": "third", "trigger": "pulse"}),
        paused=(b.LimitedIntegrator(reset_on="high"), {"u": "third", "trigger": "pulse", "restart": "time"}),
        **{f"{name}_area": (b.Integrator(), name) for name in ("play", "slewed", "chasing", "stairs", "pwm")},
    )
    return tl.simulate(rig, until=3.0)


def followed(rule):
    """The area under a recursion on the sine, stepped every 10 µs."""
    level, levels = 0.0, []
    for value in np.sin(math.tau * 0.9 * FINE).tolist():
        levels.append(level := rule(level, value))
    return np.trapezoid(levels, FINE)


def test_saturation_and_dead_zone_split_the_signal(run):
    assert np.array_equal(run["clipped"].values, np.clip(run["sine"].values, -0.25, 0.5))
    np.testing.assert_allclose(run["clipped"].values + run["zone"].values, run["sine"].values, atol=1e-15)


def test_backlash_turns_at_the_peaks(run):
    expected = followed(lambda level, u: min(max(level, u - 0.3), u + 0.3))
    assert run.final["play_area.y"] == pytest.approx(expected, abs=1e-6)


def test_rate_limit(run):
    assert run["slewed"].at([0.5, 0.75, 1.0, 1.5, 1.625, 1.75]) == pytest.approx([0, 0.5, 1, 1, 0.5, 0], abs=1e-9)
    assert run.final["slewed_area.y"] == pytest.approx(0.875, abs=1e-9)
    expected = followed(lambda level, u: min(max(u, level - 4e-5), level + 4e-5))
    assert run.final["chasing_area.y"] == pytest.approx(expected, abs=1e-4)


def test_relay_switches_at_its_thresholds(run, resets):
    assert resets(run, "relay") == pytest.approx([(1 / 12 + k / 2) / 0.9 for k in range(6)], abs=1e-12)


def test_quantiser_steps_are_located(run, resets):
    assert resets(run, "stairs")[:7] == pytest.approx(0.2 + 0.4 * np.arange(7), abs=1e-12)
    assert run.final["stairs_area.y"] == pytest.approx(0.16 * sum(range(8)), abs=1e-10)


def test_a_sampled_quantiser_forgives_rounding(wired):
    rig = wired(u=b.Constant(value=[0.3, 0.39, -0.01]), y=(b.Quantiser(step=0.1, rounding="down", period=1.0), "u"))
    assert tl.simulate(rig, until=1.0).final["y.y"] == pytest.approx([0.3, 0.3, -0.1])


def test_pwm_delivers_each_cycles_duty(run):
    duties = np.clip(0.05 * np.arange(30) - 0.25, 0, 1)
    assert run.final["pwm_area.y"] == pytest.approx(0.6 * duties.sum(), abs=1e-9)
    assert not [event for event in run.events if event.source == "pwm"]


class PeakingPwm(b.PWM):
    peak: float = tl.Memory()

    def record(self, t, node):
        if node == 0 and self.cycle_at(t) != self.cycle:
            self.cycle, self.duty = self.cycle_at(t), self.u
        if node == 4:
            self.peak = max(self.peak, self.u)


@pytest.mark.parametrize("kind", [b.PWM, PeakingPwm])
def test_pwm_keeps_its_duty_while_the_input_falls_within_the_pulse(kind, wired):
    rig = wired(
        duty=b.Sine(frequency=20.0, amplitude=0.4, offset=0.5),
        pwm=(kind(frequency=10.0), "duty"),
        area=(b.Integrator(), "pwm"),
    )
    final = tl.simulate(rig, 1.0).final
    assert final["area.y"] == pytest.approx(0.5, abs=1e-12)
    if kind is PeakingPwm:  # Its own `record` is not bound by its parent's promise.
        assert final["pwm.peak"] == pytest.approx(0.9, abs=0.01)


def test_friction_follows_the_stribeck_curve(run):
    assert run.final["rubbing.y"] == pytest.approx(2 + math.exp(-1) + 1.2)


def test_integrator_resets(run):
    assert run["sawing"].at([0.5, 1.0, 1.4, 1.5, 2.0, 3.0]) == pytest.approx([0, 0.15, 0.2, 0, 0.15, 0.2], abs=1e-9)
    assert run["paused"].at([1.0, 1.5, 3.0]) == pytest.approx([0.5, 0.5, 0.95], abs=1e-9)


def test_a_mass_sticks_slides_and_stops_dead(wired, resets):
    force = b.Playback(time=[0, 1, 2], values=[0.9, 3.0, -0.5], interpolation="previous")
    run = tl.simulate(wired(force=force, mass=(b.SlidingMass(mass=2.0), "force")), until=5.0)
    assert resets(run, "mass") == pytest.approx([1.0, 2 + 4 / 3], abs=1e-9)
    assert run.final["mass.position"] == pytest.approx(0.5 + 2 / 3, abs=1e-9)
    assert run.final["mass.velocity"] == 0.0


def test_a_rate_limiter_leaves_a_sine_exactly_where_that_outruns_it():
    """1 − cos(t) reaches the rate of 0.5 at t = π/6, and the output then rises along that tangent."""
    rig = tl.Scenario(u=b.Sine(frequency=1 / math.tau, phase=-math.pi / 2, offset=1.0), limit=b.RateLimit(rising=0.5))
    run = tl.simulate(rig.connect("u", "limit"), 100.0, log_times=[2.0])
    assert run["limit.y"].values[0] == pytest.approx(1 - math.sqrt(0.75) + 0.5 * (2 - math.pi / 6), abs=1e-7)
