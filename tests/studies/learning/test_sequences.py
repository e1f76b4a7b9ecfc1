import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import twinloop as tl
from twinloop.blocks import NeuralNetwork, Playback, RecurrentNetwork, Step
from twinloop.blocks.neural.network import weight_count
from twinloop.blocks.neural.recurrent import layout
from twinloop.results.block_files import save_block
from twinloop.studies.learning import recurrence
from twinloop.studies.learning.records import Record, read_records
from twinloop.studies.learning.sequences import free_run, mean_squared_error, train_feedforward, train_recurrent

PAPER = {"input_delays": [2, 0, 0, 0], "hidden": [5], "outputs": 1, "hidden_delays": 2, "output_delays": 1}
DEEP = {"input_delays": [1, 3], "hidden": [3, 4], "outputs": 2, "hidden_delays": 1, "output_delays": 3}


def sines(count):
    return 0.5 * np.sin(np.arange(count) + 1)


def network(shape, seed=0, **settings):
    weights = np.random.default_rng(seed).uniform(-0.5, 0.5, weight_count(layout(**shape)[0]))
    return RecurrentNetwork(**shape, weights=weights, period=0.1, **settings)


def jacobian(net, rows):
    return np.concatenate([part for _, _, part in recurrence.Unrolled(net).jacobians(net.weights, rows)])


def lagged(seed, rows=120):
    u = np.repeat(np.random.default_rng(seed).uniform(-1, 1, rows // 10), 10)
    u[0] = 0.0
    return {"u": u, "y": lfilter([0.2], [1, -0.8], np.tanh(2 * u))}


def records(count):
    return read_records([lagged(seed) for seed in range(count)], "u", "y", period=0.1)


def test_worked_values_of_the_feedforward_networks():
    sensor, model = NeuralNetwork(sizes=[4, 5, 1], weights=sines(31)), NeuralNetwork(sizes=[2, 5, 1], weights=sines(21))
    assert free_run(sensor, [[0.2, -0.1, 0.1, 1]]).item() == pytest.approx(-0.34456824, abs=5e-9)
    assert free_run(model, [[0.5, -1]]).item() == pytest.approx(0.39518701, abs=5e-9)


def test_worked_values_of_the_recurrent_network():
    # The worked values have each delay beside its input, and the bias before the fed-back entries.
    first = sines(96)[:90].reshape(5, 18)[:, [0, 3, 4, 5, 1, 2, *range(7, 18), 6]]
    net = RecurrentNetwork(**PAPER, weights=[*first.ravel(), *sines(96)[90:]], rest_input=1.0, period=0.1)
    rows = np.array([[d, -0.1, 0.1, 1] for d in (0.8, 0.5, 0.2)])
    assert free_run(net, rows).ravel() == pytest.approx([0.48303751, 0.23442766, 0.44138191], abs=5e-9)
    assert jacobian(net, rows)[:, 0, 0] == pytest.approx([0.01672896, -0.01741922, 0.01438253], abs=5e-9)
    assert jacobian(net, rows)[:, 0, -1] == pytest.approx([1, 1.19937484, 1.20825729], abs=5e-9)


@pytest.mark.parametrize(
    ("shape", "activation"),
    [(PAPER, "tanh"), (DEEP, "logistic"), (DEEP | {"hidden_delays": 0}, "relu"), (DEEP, "identity")],
)
def test_the_jacobian_matches_central_differences_across_stretches(shape, activation, monkeypatch):
    monkeypatch.setattr(recurrence, "_NUMBERS_AT_ONCE", 700)
    net = network(shape, activation=activation)
    rows, run = np.random.default_rng(1).normal(size=(30, len(net.input_delays))), recurrence.Unrolled(net).outputs
    steps = 1e-6 * np.eye(len(net.weights))
    differences = [(run(net.weights + step, rows) - run(net.weights - step, rows)) / 2e-6 for step in steps]
    assert np.abs(jacobian(net, rows) - np.stack(differences, axis=-1)).max() < 1e-7


@given(st.integers(0, 1000))
def test_without_its_delayed_weights_it_is_feedforward(seed):
    net, rows = network(PAPER, seed), np.random.default_rng(seed).normal(size=(10, 4))
    first, rest = net.weights[:90].reshape(5, 18).copy(), net.weights[90:]
    first[:, 4:-1] = 0
    plain = NeuralNetwork(sizes=[4, 5, 1], weights=[*first[:, [0, 1, 2, 3, -1]].ravel(), *rest])
    assert free_run(net.replace(weights=[*first.ravel(), *rest]), rows) == pytest.approx(free_run(plain, rows))


def test_a_saved_block_runs_as_it_was_scored_once_it_is_running(tmp_path):
    net = network(DEEP, input_offset=[1, 2], input_scale=3, output_scale=[2, 5], output_offset=7, rest_input=[4, -1])
    rows = np.random.default_rng(2).normal(size=(25, 2))
    scenario = tl.Scenario(
        rows=Playback(time=np.arange(25) / 10, values=rows, interpolation="previous"),
        start=Step(time=0.5),
        net=tl.load(save_block(net, tmp_path / "net.h5")),
    )
    run = tl.simulate(scenario.connect("rows", "net").connect("start", "net.running"), 2.4)
    assert run["net.y"].values[5:] == pytest.approx(free_run(net, rows[5:]), abs=1e-12)


def test_training_from_files_learns_a_lag_that_no_feedforward_network_can(tmp_path):
    for seed in range(7):
        columns = np.column_stack([np.arange(120) / 10, *lagged(seed).values()])
        np.savetxt(tmp_path / f"{seed}.csv", columns, delimiter=",", header="time [s],u [V],y [mm]", comments="")
    *seen, unseen = read_records(sorted(tmp_path.iterdir()), "u", {"y": "m"})
    assert unseen.targets.ravel() == pytest.approx(1e-3 * lagged(6)["y"])
    net = train_recurrent(seen, (4,), penalty=1e-4)
    assert net.period == 0.1
    assert mean_squared_error(net, [unseen]) < 1e-3 * unseen.targets.var()
    assert mean_squared_error(train_feedforward(seen), [unseen]) > 0.1 * unseen.targets.var()


def test_signals_are_sampled_in_the_first_sources_units():
    time = np.linspace(0, 4, 41)
    sources = [{"u": tl.Signal(time, time, unit), "y": tl.Signal(time[::5], 2 * time[::5])} for unit in ("mm", "m")]
    first, second = read_records(sources, "u", "y", begin=3.0)
    assert (first.period, list(first.targets.ravel())) == (0.5, [6, 7, 8])
    assert second.inputs == pytest.approx(1000 * first.inputs)


def test_a_saved_run_keeps_its_held_signals_held(tmp_path):
    run = tl.simulate(tl.Scenario(step=Step(time=1.0, period=1.0)), 2.0, compiled=False)
    (record,) = read_records(run.save(tmp_path / "run.h5"), "step.y", "step.y", period=0.5)
    assert list(record.inputs.ravel()) == [0, 0, 1, 1, 1]


@pytest.mark.parametrize(("row", "text"), [("1,2,", "column 'y' holds NaN in row 1"), (",2,3", "the time is missing")])
def test_a_gap_in_a_file_is_named(tmp_path, row, text):
    (tmp_path / "gap.csv").write_text(f"time,u,y\n0,1,2\n{row}\n2,3,4\n")
    with pytest.raises(tl.ModelError, match=f"gap.csv: {text}"):
        read_records(tmp_path / "gap.csv", "u", "y")


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: train_recurrent(records(1)), "at least two"),
        (lambda: train_feedforward(records(1)), "at least two"),
        (lambda: train_feedforward([]), "no training records"),
        (lambda: train_feedforward([lagged(0), lagged(1)]), "read_records"),
        (lambda: train_feedforward([*records(2), Record([1, np.nan], [1, 2])]), "record 2: The input holds NaN"),
        (lambda: train_feedforward([*records(2), Record(np.ones((2, 2)), [1, 2])]), "differ"),
        (lambda: train_recurrent(read_records([lagged(0), lagged(1)], "u", "y")), "share one period"),
        (lambda: train_recurrent(records(2), input_delays=[1, 1]), "1 inputs"),
        (lambda: train_recurrent(records(2), output_delays=-1), "from 0 to 1000"),
        (lambda: train_recurrent(records(2), input_delays=1.5), "Cannot build"),
        (lambda: train_recurrent(records(2), (80,)), "at most 5,000"),
        (lambda: read_records([lagged(0)], "u", "Y"), "record 0: there is no column 'Y'. Did you mean 'y'"),
        (lambda: read_records([{"u": [1, 2, 3], "y": [1, 2]}], "u", "y"), "3, 2 rows"),
        (lambda: read_records([{"u": tl.Signal([0, 1], [0, 1])}], "u", "u", period=1e-9), "10,000,000"),
        (lambda: free_run(network(PAPER), np.ones((5, 3))), "3 columns"),
        (lambda: network(PAPER).replace(hidden_delays=1), "71 weights"),
    ],
)
def test_bad_input_is_refused(make, text):
    with pytest.raises(tl.ModelError, match=text):
        make()
