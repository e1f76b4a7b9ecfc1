import json

from typer.testing import CliRunner

import twinloop as tl
from twinloop.cli.main import app


def test_the_loop_runs_in_real_time_on_a_virtual_arduino_and_ends_off(tmp_path):
    result = CliRunner().invoke(app, ["run", "sma-bending-hil", "--json", "--out", str(tmp_path)])
    assert result.exit_code == 0, result.output
    figures, run = json.loads(result.stdout), tl.load(tmp_path / "run.h5")
    assert run.wall_time >= figures["duration_s"] >= 10
    assert figures["travel_deg"] >= 20
    assert figures["final_output_V"] == 0
    lateness = run["guard.lateness"].values
    assert figures["overruns"] == (lateness > 0.005).sum()
    assert figures["lateness_p99_us"] <= 1.01e6 * lateness.max()
    # The plant runs on while a busy machine stalls the loop, so such a run truly differs more.
    assert figures["rms_difference_deg"] < (1 if lateness.sum() < 0.3 else 10)
    assert (tmp_path / "run.png").exists()
