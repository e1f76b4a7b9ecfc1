import numpy as np
import pytest

import twinloop as tl
from twinloop.scenarios import hysteresis_compensation, msma_comparison, preisach_comparison
from twinloop.scenarios.job import Job


@pytest.fixture(scope="module")
def preisach(tmp_path_factory):
    out = tmp_path_factory.mktemp("preisach")
    return preisach_comparison.run(Job(out, quick=True)), out


@pytest.fixture(scope="module")
def msma(tmp_path_factory):
    out = tmp_path_factory.mktemp("msma")
    return msma_comparison.run(Job(out, quick=True)), out


@pytest.mark.parametrize(("test", "suffix"), [("minor_loops", ""), ("reversal_curves", "_reversal_curves")])
def test_the_preisach_errors_recompute_from_the_logs(preisach, test, suffix):
    figures, out = preisach
    run = tl.load(out / f"{test}.h5")
    for name, mean in (
        figures[f"mean_error{suffix}"] | {"default_fit": figures[f"mean_error{suffix}_default_fit"]}
    ).items():
        errors = np.abs(run[f"{name}.y"].values - run["beam.deflection"].values)
        assert mean == pytest.approx(errors.mean())
        assert mean < 0.6
        assert name == "default_fit" or figures[f"max_error{suffix}"][name] == pytest.approx(errors.max())
    assert (out / "everett.png").exists()


def test_the_cells_are_those_that_best_predict_a_record_that_is_no_test(preisach):
    figures, out = preisach
    training, run = preisach_comparison.falling_branches(tl.load(out / "training.h5")), tl.load(out / "validation.h5")
    assert figures["training_points"] == sum(map(len, training)) == 153
    assert set(preisach_comparison.VALIDATION) & set(np.concatenate([*preisach_comparison.TESTS.values()])) == {20}
    validation = tl.Experiment(run["sensor.y"], inputs=run["temperature.y"])

    def error(cells):
        model = tl.fit(tl.HysteresisModel("shirley", cells=cells), training).block
        return np.abs(tl.predict(model, validation)[0].residuals).mean()

    assert figures["cells"]["shirley"] == min(preisach_comparison.QUICK_CELLS, key=error)
    assert len(tl.load(out / "shirley.h5").weights) == figures["cells"]["shirley"]


@pytest.mark.parametrize(("prefix", "log"), [("", "case"), ("unseen_", "unseen")])
def test_the_msma_errors_recompute_from_the_logs(msma, prefix, log):
    figures, out = msma
    for number, (name, found) in enumerate(figures[f"{prefix}rmse_um"].items(), start=1):
        run = tl.load(out / f"{log}_{number}.h5")
        for model in ("kp_static", "kp", "lssvm", *(["lssvm_feedback"] if prefix else [])):
            errors = run[f"{model}.y"].values[:-1] - 1e6 * run["sensor.y"].values[1:]
            assert found[model] == pytest.approx(np.linalg.norm(errors) / np.sqrt(len(errors)))
            assert figures[f"{prefix}max_um"][name][model] == pytest.approx(np.abs(errors).max())
            assert {source for port, source in run.setup.wires.items() if port.startswith(f"{model}.")} == {"supply.y"}


def test_kp_has_its_dynamics_and_as_many_weights_as_the_kernel_model(msma):
    figures, out = msma
    static, kp, lssvm = (tl.load(out / f"{name}.h5") for name in ("kp_static", "kp", "lssvm"))
    assert kp.filtered and not static.filtered
    assert np.tri(len(kp.weights)).sum() == len(lssvm.coefficients)
    assert figures["rmse_um"]["10 Hz"]["kp"] < 0.01 * 300  # Of the stroke, in µm.
    for case in figures["max_um"].values():
        assert 28 < case["paper_gain_percent"] < 72


@pytest.mark.parametrize("name", msma_comparison.CASES)
def test_no_cycle_of_an_msma_test_repeats_one_of_its_training(name):
    case = msma_comparison.CASES[name]
    train, test = (each.reshape(-1, round(1000 * case.cycle)).max(axis=1) for each in case.currents())
    assert np.abs(np.subtract.outer(train, test)).min() > 0.01
    assert test.max() < train.max()


def test_the_inverse_cuts_the_tracking_error_threefold(tmp_path):
    figures = hysteresis_compensation.run(Job(tmp_path, quick=True))
    for plant in ("sma", "msma"):
        assert figures["rms_pid"][plant] >= 3 * figures["rms_compensated"][plant]
