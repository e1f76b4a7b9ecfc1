import json

import numpy as np
import pytest
from typer.testing import CliRunner

import twinloop as tl
from twinloop import hil
from twinloop.blocks.spring.plant import GRAM_FORCE as GF
from twinloop.cli.main import app
from twinloop.scenarios import spring_self_sensing as spring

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
    result = CliRunner().invoke(app, ["run", "spring-self-sensing", "--json", "--out", str(out)])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout), out


@pytest.fixture(scope="module")
def loop(outcome):
    return spring.build(tl.load(outcome[1] / "sensor.h5"), tl.load(outcome[1] / "model.h5"))


def test_the_figures_meet_their_targets(outcome):
    figures, out = outcome
    assert figures["sensor_mse"] <= 12
    assert figures["model_mse"] <= 2.5
    assert figures["force_error_gf"] <= min(2.5, figures["uncorrected_force_error_gf"] / 2)
    assert figures["sensor_mse_best"] <= 3
    assert {"run.png", "cycle.png", "unseen.png", "best.h5"} <= {path.name for path in out.iterdir()}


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
    real, simulated = hil.simulate(brief, 4.0, rig=rig, virtual=True), tl.simulate(brief, 4.0)
    assert real.wall_time >= 4.0
    assert simulated["spring.force"].values[-1] > 220 * GF
    assert real["spring.force"].values[-1] == pytest.approx(simulated["spring.force"].values[-1], abs=10 * GF)
    assert real.final["filter.baseline"] == pytest.approx(2.548, abs=0.03)
