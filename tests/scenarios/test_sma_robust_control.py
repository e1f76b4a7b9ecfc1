from collections import Counter

import numpy as np
import pytest

import twinloop as tl
from twinloop.blocks import PID, LimitedController, SlidingMode
from twinloop.scenarios import sma_bending, sma_robust_control
from twinloop.scenarios.job import Job

NAMES = ("pid", "sliding_mode", "h_infinity")


@pytest.fixture(scope="module")
def contest(tmp_path_factory):
    """The figures, their folder, and what each contender was tuned with."""
    out, calls = tmp_path_factory.mktemp("contest"), []

    def watched(loop, until, **options):
        calls.append({"loop": loop, "until": until, **options})
        return tl.tune(loop, until, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sma_robust_control, "tune", watched)
        return sma_robust_control.run(Job(out, quick=True)), out, calls


def scored(out, name):
    """The scores of each draw, and then of the true arm, from the logged signals alone."""
    traces, true = tl.load(out / f"{name}.h5").traces, tl.load(out / f"{name}_true_arm.h5")
    angle, volts, heat = (
        np.vstack([traces[path], true[path].values])[:, :-1] for path in ("arm.angle", "root.y", "arm.temperature")
    )
    error = np.degrees(angle - true["reference.y"].values[:-1])
    mean, chatter = np.abs(error).mean(axis=1), np.sqrt(np.mean(np.diff(volts) ** 2, axis=1))
    return {
        "mean_error_deg": mean,
        "sine_rms_deg": np.sqrt(np.mean(error[:, 3000:] ** 2, axis=1)),
        "chatter_V": chatter,
        "peak_temperature_K": heat.max(axis=1),
        "cost": mean + chatter,
    }


def test_the_figures_come_from_the_logs(contest):
    figures, out, _ = contest
    costs = {}
    for name in NAMES:
        scores = scored(out, name)
        for score, values in scores.items():
            assert figures[name][score] == pytest.approx(np.median(values[:-1]))
        costs[name] = scores["cost"][:-1]
        assert figures[name]["worst_cost"] == pytest.approx(costs[name].max())
        assert figures[name]["true_arm_cost"] == pytest.approx(scores["cost"][-1])
        assert figures[name]["failed"] == 0 and figures[name]["sine_rms_deg"] < 3
    best, second, _ = sorted(NAMES, key=lambda name: np.median(costs[name]))
    assert figures["best"] == best
    assert np.mean(figures["lead_in_cost_95"]) == pytest.approx(np.mean(costs[second] - costs[best]))
    assert figures["h_infinity"]["gamma"] < 1


def test_all_meet_the_same_draws_after_the_same_tuning_on_another_reference(contest):
    _, out, calls = contest
    draws = [tl.load(out / f"{name}.h5").draws["arm.cooling_rate"] for name in NAMES]
    assert np.ptp(draws, axis=0).max() == 0 < np.ptp(draws[0])
    budgets = Counter()
    for call in calls:
        budgets[type(call["loop"]["controller"])] += call["candidates"]
        assert np.degrees(call["loop"]["reference"].values[[0, 400, 800]]) == pytest.approx([33, 51, 40])
        assert call["cost"]({"error.y": np.radians(40), "chatter.y": 0.5, "sine_error.y": 0, "hottest.y": 0}) == 2.5
    assert list(budgets.values()) == [48] * 3
    assert len({(call["until"], call["members"], call["seed"], id(call["vary"])) for call in calls}) == 1


def test_on_the_reference_all_three_command_what_the_nominal_plant_needs():
    # ẏ = 0.02·command − 0.05·y − 0.2, with gains so low that only the model and the rate are left.
    limits = {"period": 0.01, "unit": "V**2"}
    sliding = SlidingMode(order=1, least_gain=0.02, most_gain=0.02, stiffness=0.05, bias=-0.2, drift_bound=1, **limits)
    model = sma_robust_control.nominal_inverse(sliding)
    contenders = [
        (sliding, {"controller.surface_rate": 1e-12, "controller.layer_rate": 1e-12}),
        (PID(kp=0.0, **limits), model),
        (LimitedController(A=[[0.0]], B=[0.0], C=[0.0], tracking=[0.0], **limits), model),
    ]
    for controller, params in contenders:
        loop = sma_robust_control.loop_with(controller).disconnect("controller.measurement")
        run = tl.simulate(loop.connect("reference", "controller.measurement"), sma_bending.UNTIL, params=params)
        angle, command = run["reference.y"].values[3000:], run["controller.command"].values[3000:]
        assert command[1:-1] == pytest.approx((np.gradient(angle, 0.01) + 0.05 * angle + 0.2)[1:-1] / 0.02, abs=1e-3)
