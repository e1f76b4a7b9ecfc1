import json

import numpy as np
import pytest
from typer.testing import CliRunner

import twinloop as tl
from twinloop import hil
from twinloop.blocks import HelicalSmaSpring, SmaSpring
from twinloop.blocks.spring.plant import GRAM_FORCE as GF
from twinloop.cli.main import app
from twinloop.scenarios import spring_self_sensing as spring
from twinloop.scenarios.spring_batch import batch, rest_force

DEVICES = {
    "Arduino": (hil.Arduino(port="virtual", timeout=1.0, watchdog=2.0), "pwm", "voltage", "current", "a2"),
    "NI": (
        hil.NI(card="Dev1", period=0.01, pulsed=["ai0", "ai1"], timeout=1.0, accept_no_watchdog=True),
        *("ctr0", "ai0", "ai1", "ai2"),
    ),
}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    out = tmp_path_factory.mktemp("spring")
    result = CliRunner().invoke(app, ["run", "spring-self-sensing", "--quick", "--json", "--out", str(out)])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout), out


@pytest.fixture(scope="module")
def loop(outcome):
    return spring.build(tl.load(outcome[1] / "sensor.h5"), tl.load(outcome[1] / "model.h5"))


def held_error(time, force):
    """The mean error in gf over the last 20 s of each hold."""
    holds = zip((50, 90, 130, 170, 210), (230, 270, 310, 280, 240), strict=True)
    return np.mean([np.abs(force[(time >= t) & (time < t + 20)] / GF - level).mean() for t, level in holds])


@pytest.mark.parametrize(("prefix", "log"), [("", "run"), ("uncorrected_", "uncorrected")])
def test_the_force_errors_recompute_from_the_logs(outcome, prefix, log):
    figures, out = outcome
    force, study = tl.load(out / f"{log}.h5")["spring.force"], tl.load(out / f"{prefix}batch.h5")
    assert figures[f"{prefix}force_error_gf"] == pytest.approx(held_error(force.time, force.values), rel=1e-3)
    errors = [held_error(study.time, each) for each in study.traces["spring.coil.force"]]
    assert figures[f"{prefix}force_error_gf_trained"] == pytest.approx(np.mean(errors[:2]), rel=1e-3)
    spread = np.percentile(errors[2:], [0, 50, 100])
    assert list(figures[f"{prefix}force_error_gf_unseen"].values()) == pytest.approx(spread, rel=1e-3)


def test_the_squared_errors_recompute_from_the_tables(outcome):
    figures, out = outcome

    def errors(table, network):
        rows = np.genfromtxt(out / f"{table}.csv", delimiter=",", names=True)
        return ((rows[f"{network}_gf"] - rows["load_cell_gf"]) ** 2).reshape(-1, 293).mean(axis=1)

    for name in ("sensor", "model", "recurrent"):
        assert figures[f"{name}_mse"] == pytest.approx(errors("cycles", name).mean(), rel=1e-5)
        assert figures[f"{name}_mse_unseen"]["max"] == pytest.approx(errors("unseen_cycles", name).max(), rel=1e-5)
    for name in ("steps", "power", "best"):
        assert figures[f"sensor_mse_{name}"] == pytest.approx(errors("unseen_steps", name).mean(), rel=1e-5)
    assert figures["sensor_mse"] <= 12
    assert {"run.png", "batch.png", "cycle.png", "unseen.png", "best.h5"} <= {path.name for path in out.iterdir()}


def test_both_loops_meet_the_same_physical_springs_and_some_lie_beyond_those_of_training(outcome, loop):
    sensed, blind = (tl.load(outcome[1] / f"{prefix}batch.h5").draws for prefix in ("", "uncorrected_"))
    assert isinstance(loop["spring.coil"], HelicalSmaSpring)
    for path in ("spring.coil.austenite_resistivity", "spring.coil.convection_factor", "spring.coil.diameter"):
        assert list(sensed[path]) == list(blind[path])
        assert len(set(sensed[path])) == 12
    trained, unseen = np.split(sensed["spring.coil.diameter"], [2])
    assert unseen.min() < trained.min() or unseen.max() > trained.max()
    assert np.ptp(sensed["spring.coil.austenite_resistivity"]) > 0.03 * batch(1)[0].austenite_resistivity


def test_the_loop_takes_another_spring(outcome):
    networks = (tl.load(outcome[1] / f"{name}.h5") for name in ("sensor", "model"))
    assert spring.build(*networks, SmaSpring())["preload"].value == rest_force(SmaSpring())
    assert rest_force(SmaSpring()) == pytest.approx(198.8 * GF, rel=0.005)


def test_the_loop_starts_at_the_least_current_and_has_no_load_cell(outcome):
    run = tl.load(outcome[1] / "run.h5")
    assert set(run["controller.command"].between(0, 29.9).values) == {0.02}
    assert [source for source in run.setup.wires.values() if source.startswith("spring.coil")] == [
        "spring.coil.resistance"
    ]


def test_an_unreachable_reference_holds_the_most_current(loop):
    run = tl.simulate(loop, 90.0, params={"reference.values": np.full(5, 400 * GF)})
    assert set(run["controller.command"].between(30).values) == {0.25}


@pytest.mark.parametrize("driver", DEVICES)
def test_the_same_loop_runs_in_real_time_on_a_virtual_rig(loop, driver):
    device, pwm, voltage, current, cell = DEVICES[driver]
    rig = hil.Rig(
        devices={"device": device},
        actuators={"spring.current": hil.Actuator(channel=pwm, gain=0.3, average="rms", min=0, max=0.25, safe=0)},
        sensors={
            "spring.resistance": hil.Sensor(channel=voltage, over=current, gain=2.5, min=1.5, max=3.5),
            "spring.force": hil.Sensor(channel=cell, unit="gf", gain=100, min=0, max=450),
        },
        longest_stall=2.0,
        late_steps=1000,
    )
    brief = loop.with_params({"filter.settling": 0.2, "filter.readings": 80})
    real, simulated = hil.simulate(brief, 8.0, rig=rig, virtual=True), tl.simulate(brief, 8.0)
    assert real.wall_time >= 8.0
    assert simulated["spring.force"].values[-1] > 215 * GF
    assert real["spring.force"].values[-1] == pytest.approx(simulated["spring.force"].values[-1], abs=10 * GF)
    assert real.final["filter.baseline"] == pytest.approx(simulated["spring.coil.resistance"].values[0], abs=0.03)
