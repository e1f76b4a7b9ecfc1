import ast
import re
from pathlib import Path

import numpy as np
import pytest

import twinloop as tl
from twinloop.scenarios import lab_workflow, sma_embedded
from twinloop.scenarios.hidden_rig import hidden_rig, truth, unlike_the_model
from twinloop.scenarios.job import Job

JOBS_OWN = {None, "out", "seed", "progress", "iterations", "members", "candidates", "steps", "model_error"}


def test_the_rig_achieves_what_was_predicted_from_its_log_alone(tmp_path):
    job = Job(tmp_path, quick=True, seed=1)
    figures = lab_workflow.run(job)
    low, high = figures["predicted_rms_low"], figures["predicted_rms_high"]
    assert low <= figures["achieved_rms"] <= high < figures["twin_residual_rms"]

    run = tl.load(tmp_path / "run.h5")
    angle = run["arm.angle"].between(10.0).to("deg")
    error = angle.values - run["target.y"].to("deg").at(angle.time)
    assert figures["achieved_rms"] == pytest.approx(np.sqrt(np.mean(error[:-1] ** 2)))
    step = 20 * 5 / 1024
    assert np.diff(np.unique(angle.values.round(9))).min() == pytest.approx(step)

    noise = np.hypot(truth(1)[2], step / np.sqrt(12))
    assert figures["estimated_noise"] == pytest.approx(noise, rel=0.08)
    drift = angle.values - run["arm_twin.angle"].to("deg").at(angle.time)
    assert figures["twin_residual_rms"] == pytest.approx(np.sqrt(np.mean(drift**2)), rel=1e-3)
    assert figures["twin_drifted"] and any("The twin drifted" in warning for warning in job.warnings)

    logs = [tl.load(tmp_path / f"{name}.h5") for name in ("model", "model_with_misfit")]
    errors = [np.degrees(log["arm.angle"].at(angle.time) - log["target.y"].at(angle.time)) for log in logs]
    allowance = np.sqrt(np.mean((errors[1] - errors[0]) ** 2))
    most = np.degrees(np.percentile(tl.load(tmp_path / "prediction.h5").final["error"], 95))
    assert high == pytest.approx(most + allowance, rel=1e-3)
    assert figures["pass_rate"] == tl.load(tmp_path / "robustness.h5").passed().mean()
    assert f"{figures['achieved_rms']:.3f}°" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_without_model_error_the_log_gives_the_true_values(tmp_path):
    job = Job(tmp_path, quick=True, seed=1)
    with hidden_rig(sma_embedded.rig(), 1) as bench:
        fit, _ = lab_workflow._calibrate(job, lab_workflow._excite(job, lab_workflow._data_sheet_arm(), bench))
    arm, delay, noise = truth(1)
    for path in fit.params.keys() - {"arm.lag.delay"}:
        assert fit.params[path] == pytest.approx(getattr(arm, path.rpartition(".")[2]), rel=0.02)
    assert fit.params["arm.lag.delay"] == pytest.approx(delay, abs=0.005)
    assert fit.test_rms["arm.angle"] == pytest.approx(np.hypot(noise, 20 * 5 / 1024 / np.sqrt(12)), rel=0.08)


@pytest.mark.parametrize(("seed", "model"), [(0, "brinson"), (1, "lagoudas")])
def test_the_rig_with_model_error_has_other_equations(seed, model):
    arm = truth(seed)[0]
    other = unlike_the_model(arm, seed)["arm"]
    assert (arm.model, other.model) == ("hem", model)
    assert other.offset != arm.offset and other.cooling_rate == arm.cooling_rate


def statements(code):
    """Those that compute something, without the arguments that a job chooses."""
    tree = ast.parse(code)
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        call.keywords = [each for each in call.keywords if each.arg not in JOBS_OWN]
    found = (ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Assign | ast.Expr | ast.Return))
    return {text.replace("job.out / ", "") for text in found if not text.startswith("print(")}


def test_the_tutorial_is_this_scenario():
    page = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8").partition("## 10.")[0]
    taught = statements("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)))
    assert len(taught) > 20
    assert taught - statements(Path(lab_workflow.__file__).read_text(encoding="utf-8")) == set()
