import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import twinloop as tl
from twinloop.blocks import (
    CandidateController,
    HeatingTag,
    NeuralNetwork,
    PwmCurrentDriver,
    ResistanceFilter,
    SmaSpring,
    spring_bench,
)
from twinloop.blocks.spring.control import CANDIDATES
from twinloop.blocks.spring.plant import GRAM_FORCE as GF

BENCH = tl.Scenario(spring=spring_bench())
STUB = CandidateController(changes=np.tile(600 * GF * (CANDIDATES - 0.02), (2, 1)))
CONTROLLER_INPUTS = ("reference", "estimate", "preload", "tag", "ready")


class Broken(tl.Block):
    y: float = tl.Output(finite=False)

    def output(self, t):
        self.y = math.nan


def heated(*holds, bench=BENCH, **options):
    with tl.Simulation(bench, inputs=["spring.current"], **options) as sim:
        for current, seconds in holds:
            sim["spring.current"] = current
            sim.step(seconds)
        return sim.result()


def answers(block, inputs, rows, *outputs, broken=None):
    """The block's outputs at successive hits, as plain Python. The `broken` input is NaN."""
    paths, found, scenario = [f"block.{name}" for name in inputs], [], tl.Scenario(block=block)
    if broken:
        scenario.add(broken=Broken()).connect("broken", f"block.{broken}")
    with tl.Simulation(scenario, inputs=paths, compiled=False) as sim:
        for row in rows:
            for path, value in zip(paths, np.atleast_1d(row), strict=True):
                sim[path] = value
            found.append([sim[f"block.{name}"] for name in outputs])
            sim.step(block.period)
    return np.array(found).T


def command(reference, estimate, ready=1.0, block=STUB, tag=1.0):
    return answers(block, CONTROLLER_INPUTS, [(reference * GF, estimate * GF, 200 * GF, tag, ready)], "command").item()


@pytest.mark.parametrize(
    ("holds", "expected"),
    [
        ([(0.0, 5)], (25, 0.1293, 198.8258, 2.5483)),
        ([(0.25, 2)], (43.8949, 0.3890, 239.4704, 2.4721)),
        ([(0.25, 60)], (72.4146, 0.9676, 343.6198, 2.2759)),
        ([(0.25, 60), (0.15, 60)], (42.9297, 0.5871, 273.0107, 2.3906)),
        ([(0.15, 60)], (43.5673, 0.3791, 237.8545, 2.4756)),
    ],
)
def test_worked_values_of_the_plant(holds, expected):
    final = heated(*holds).final
    celsius, fraction = final["spring.coil.temperature"] - 273.15, final["spring.coil.austenite"]
    found = (celsius, fraction, final["spring.coil.force"] / GF, final["spring.coil.resistance"])
    assert found == pytest.approx(expected, abs=5.1e-5)


@given(st.lists(st.floats(-0.1, 0.5), min_size=1, max_size=5))
def test_the_fraction_stays_between_0_and_1(currents):
    fraction = heated(*((current, 10) for current in currents))["spring.coil.austenite"].values
    assert fraction.min() > 0
    assert fraction.max() < 1


@given(st.floats(0.08, 0.2))
def test_force_is_higher_after_cooling_than_after_heating(current):
    cooled, warmed = heated((0.25, 60), (current, 60)), heated((current, 60))
    assert cooled.final["spring.coil.force"] > warmed.final["spring.coil.force"] + GF


def test_switched_and_averaged_pwm_agree():
    holds = (0.21, 10), (0.12, 10)
    averaged, switched = heated(*holds), heated(*holds, bench=tl.Scenario(spring=spring_bench(switched=True)))
    force = averaged["spring.force"]
    assert np.abs(switched["spring.force"].at(force.time) - force.values).max() < 0.3 * GF
    assert list(switched["spring.driver.current"].values[:101]) == [0.3] * 49 + [0.0] * 51 + [0.3]
    assert switched["spring.valid"].values.all()
    assert averaged["spring.driver.duty"].values[0] == pytest.approx(0.49)


def test_a_finer_step_barely_moves_the_force():
    fine = heated((0.25, 2), bench=BENCH.with_params({"spring.coil.period": 1e-4}))
    assert fine.final["spring.coil.force"] / GF == pytest.approx(239.26, abs=0.005)


def test_a_wired_ambient_replaces_the_parameter():
    (temperature,) = answers(SmaSpring(latent_heat=0), ("current", "ambient"), [(0, 288.15)] * 3, "temperature")
    assert temperature == pytest.approx(288.15 + 10 * (1 - 0.01 / 4) ** np.arange(3))


def test_readings_are_noisy_and_need_a_pulse():
    run = heated((0.02, 30), (0.0, 1))
    noise = (run["spring.resistance"].values - run["spring.coil.resistance"].values)[:3001]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.03), abs=0.002)
    assert list(run["spring.valid"].values[3000:3002]) == [1, 0]
    assert np.ptp(run["spring.resistance"].values[3000:]) == 0


def test_worked_values_of_the_filter_and_a_missing_reading():
    block, readings = ResistanceFilter(settling=0, readings=1), [2.6, 2.57, 2.63, 2.54, 9.0, 2.6]
    change, variance = answers(block, ["reading", "valid"], [(m, float(m < 9)) for m in readings], "change", "variance")
    assert 2.6 + change[1:5] == pytest.approx([2.584992, 2.600022, 2.584958, 2.584958], abs=5e-7)
    assert variance[2:5] / 9e-4 == pytest.approx([0.500278, 0.333950, 0.250971], abs=5e-7)
    assert variance[5] - variance[4] == pytest.approx(1e-6)
    assert not answers(block, ["valid"], [1.0, 1.0], "change", "ready", broken="reading").any()


def test_start_up_averages_500_readings_and_the_gain_settles():
    bench = BENCH.copy().add(filter=ResistanceFilter()).connect("spring.resistance", "filter.reading")
    run = heated((0.02, 40), bench=bench)
    assert run.final["filter.baseline"] == pytest.approx(run["spring.resistance"].values[2500:3000].mean(), abs=1e-12)
    assert list(run["filter.ready"].at([29.98, 30.0])) == [0, 1]
    assert not run["filter.change"].between(0, 29.99).values.any()
    assert run.final["filter.variance"] / 9e-4 == pytest.approx(0.0327824, abs=5e-8)


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [(250, 0.1031915), (249, 0.1051915), (245, 0.1281915), (262, 0.0431915), (220, 0.25), (150, 0.25)],
)
def test_worked_values_of_the_controller(estimate, expected):
    assert command(250, estimate) == pytest.approx(expected, abs=5e-8)


@pytest.mark.parametrize(("error", "alpha"), [(1, 0.002), (5, 0.005), (20, 0.01), (30, 0.015), (100, 0.02)])
def test_each_band_has_its_gain(error, alpha):
    gentle = STUB.replace(gains=STUB.gains / 100)
    assert command(250, 250 - error, block=gentle) - CANDIDATES[119] == pytest.approx(alpha * error / 100)


@given(st.floats(1, 1e4), st.floats(-1e4, 1e4))
def test_the_command_stays_in_range(reference, estimate):
    assert 0.02 <= command(reference, estimate) <= 0.25


def test_the_controller_waits_for_start_up_and_breaks_ties_low():
    assert command(300, 200, ready=0.0) == 0.02
    assert command(250, 250, block=STUB.replace(changes=np.zeros((2, 330)))) == 0.02


def test_the_controller_tabulates_a_network_for_each_tag():
    controller = CandidateController.of(NeuralNetwork(sizes=[2, 1], weights=[600, -6, -12], output_scale=GF))
    found = [command(250, 250, block=controller, tag=tag) for tag in (1, -1)]
    assert found == pytest.approx([68 / 600, 56 / 600], abs=0.00035)


def test_a_bad_input_stops_the_run():
    with pytest.raises(tl.SimulationError, match="reference must be above 0") as stop:
        command(0, 200)
    assert stop.value.run.final["block.command"] == 0.02
    with pytest.raises(tl.SimulationError, match="an input is NaN") as stop:
        answers(STUB, ["reference", "preload", "tag"], [(3.0, 2.0, 1.0)], broken="estimate")
    assert stop.value.run.final["block.command"] == 0.02


def test_the_tag_is_the_sign_of_the_latest_change():
    (tag,) = answers(HeatingTag(), ["u"], [-3, -3, -4, -4, 1, 1], "y")
    assert list(tag) == [1, 1, -1, -1, 1, 1]


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: SmaSpring(period=0.1), "at most 0.01"),
        (lambda: SmaSpring(extension="5 mm"), "slack"),
        (lambda: SmaSpring(half_widths=[]), "empty"),
        (lambda: PwmCurrentDriver(switched=True), "period=0.0001"),
        (lambda: ResistanceFilter(noise=0), "above 0"),
        (lambda: STUB.replace(changes=np.zeros(330)), "two rows"),
        (lambda: STUB.replace(currents=CANDIDATES[::-1]), "rises"),
        (lambda: STUB.replace(gains=[1, 2]), "5 bands"),
        (lambda: CandidateController.of(NeuralNetwork(sizes=[1, 1], weights=[1, 0])), "must map two"),
    ],
)
def test_bad_settings_are_refused(make, text):
    with pytest.raises(tl.ModelError, match=text):
        make()
