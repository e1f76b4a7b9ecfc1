import math

import numpy as np
import pytest

import twinloop as tl
from twinloop.scenarios import sma_bending, sma_robustness
from twinloop.scenarios.job import Job


def test_tuning_mends_all_but_what_is_out_of_reach(tmp_path):
    figures = sma_robustness.run(Job(tmp_path, quick=True))
    assert 0.3 < figures["pass_rate"] < figures["pass_rate_tuned"]
    assert 0 < figures["out_of_reach"] <= 1 - figures["pass_rate_tuned"] < figures["out_of_reach"] + 0.05
    assert "out of reach" in (tmp_path / "report.html").read_text("utf-8")

    # The scores are those of sma-bending itself, which works them out from its log.
    study = tl.load(tmp_path / "default.h5")
    params = {path: values[5] for path, values in study.draws.items()}
    alone = sma_bending.figures(tl.simulate(sma_bending.build(), sma_bending.UNTIL, params=params, member=5))
    assert math.degrees(study.final["tracking.rms"][5]) == pytest.approx(alone["rms_error_deg"], rel=1e-3)
    assert math.degrees(study.final["tracking.peak"][5]) == pytest.approx(alone["peak_error_deg"], rel=1e-9)

    unreachable = sma_robustness.out_of_reach(sma_robustness.build(), vary=dict(study.draws))
    assert not np.any(unreachable & (study.passed() | tl.load(tmp_path / "tuned.h5").passed()))
