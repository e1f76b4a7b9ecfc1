import pytest

import twinloop as tl
from twinloop.scenarios import sma_calibration
from twinloop.scenarios.job import Job


def test_the_first_guesses_lead_to_the_noise_floor_and_honest_limits(tmp_path):
    job = Job(tmp_path, quick=True)
    figures = sma_calibration.run(job)
    assert figures["sse_fitted"] < figures["sse_initial"] / 1000
    assert figures["residual_rms_deg"] == pytest.approx(figures["noise_deg"], rel=0.1)
    assert 0.92 <= figures["observation_coverage"] <= 0.98
    assert figures["narrow_intervals"] >= 5 and 0 < figures["truths_covered"] <= 1
    assert not figures["converged"] and "have not converged" in job.warnings[0]
    ridges = [set(each.direction) for each in tl.load(tmp_path / "fit.h5").unidentified]
    assert any({"arm.offset", "arm.bending_stiffness"} <= each for each in ridges)
    assert (tmp_path / "report.html").exists()
