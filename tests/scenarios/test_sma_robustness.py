import math

import numpy as np
import pytest

import twinloop as tl
from twinloop.scenarios import sma_bending, sma_robustness
from twinloop.scenarios.job import Job


def test_no_member_passes_overheated_and_tuning_cools_them(tmp_path):
    figures = sma_robustness.run(Job(tmp_path, quick=True))
    for name, suffix in (("default", ""), ("tuned", "_tuned")):
        study = tl.load(tmp_path / f"{name}.h5")
        assert study.traces["arm.temperature"][:][study.passed()].max() <= 390
        assert figures[f"pass_rate{suffix}"] == study.passed().mean() > 0.7
        assert figures[f"overheated{suffix}"] == np.mean(study.final["hottest.y"] > 390)
    assert figures["overheated_tuned"] < 0.02 and figures["overheated"] > 0.1
    assert 0 < figures["out_of_reach"] <= 1 - figures["pass_rate_tuned"]
    assert "out of reach" in (tmp_path / "report.html").read_text("utf-8")

    # The scores are those of sma-bending itself, which works them out from its log.
    study = tl.load(tmp_path / "default.h5")
    params = {path: values[5] for path, values in study.draws.items()}
    alone = sma_bending.figures(tl.simulate(sma_bending.build(), sma_bending.UNTIL, params=params, member=5))
    assert math.degrees(study.final["tracking.rms"][5]) == pytest.approx(alone["rms_error_deg"], rel=1e-3)
    assert math.degrees(study.final["tracking.peak"][5]) == pytest.approx(alone["peak_error_deg"], rel=1e-9)
    assert study.final["hottest.y"][5] == pytest.approx(alone["peak_temperature_K"], rel=1e-9)

    unreachable = sma_robustness.out_of_reach(sma_robustness.build(), study.draws)
    assert unreachable.mean() == figures["out_of_reach"]
    assert not np.any(unreachable & (study.passed() | tl.load(tmp_path / "tuned.h5").passed()))
