"""Running a model over a record, in free run."""

from collections.abc import Sequence

import numpy as np

from twinloop.blocks.general import Playback
from twinloop.blocks.hysteresis import KernelHysteresis
from twinloop.blocks.hysteresis.base import Hysteresis
from twinloop.errors import ModelError, listing
from twinloop.fields import Array
from twinloop.results.run import Run
from twinloop.scenario import Scenario
from twinloop.solvers.simulation import simulate
from twinloop.studies.hysteresis.records import Record, Records, as_records, counted, initial_settings


def replay(model: Hysteresis, record: Record, log: Sequence[str] = ("model.y",)) -> Run:
    """Simulate the model, named "model", on a record's inputs, one sample a hit and one hit past the last."""
    if not isinstance(model, Hysteresis):
        raise ModelError(f"Give a hysteresis block, such as fit_hysteresis returns, not {model!r:.60}.")
    if set(model.extras) != set(record.extras):
        raise ModelError(
            f"The model's further inputs are [{listing(model.extras)}], but those of {record.name} are "
            f"[{listing(record.extras)}]. Give the same ones."
        )
    dynamic = model.filtered or isinstance(model, KernelHysteresis)
    if dynamic and (record.uneven or abs((record.period or model.period) / model.period - 1) > 1e-3):
        raise ModelError(
            f"The model depends on rate and takes a sample every {model.period:g} s, but {record.name} does not. "
            "Resample the record."
        )
    changes = initial_settings(record.initial)
    if isinstance(model, KernelHysteresis) and model.feedback:
        changes["initial_output"] = record.y[0]
    rig, time = Scenario(model=model.replace(**changes)), np.arange(len(record.u)) * model.period
    for port, values in {"u": record.u, **record.extras}.items():
        source = Playback(
            time=time, values=values, unit=record.units[port], interpolation="previous", period=model.period
        )
        rig.add(**{f"recorded_{port}": source}).connect(f"recorded_{port}", f"model.{port}")
    return simulate(rig, len(time) * model.period, log=list(log))


def response(run: Run, record: Record) -> Array:
    """The output of a `replay` at the rows that count, in the record's unit."""
    signal = run["model.y"]
    signal = signal.to(record.units["y"]) if signal.unit and record.units["y"] else signal
    return np.array(signal.values[record.begin : len(record.u)])


def predict(model: Hysteresis, records: Records) -> Array:
    """The model's output for the records, joined end to end. It sees only their inputs.

    A model with output feedback starts from a record's first output, and from then on hears only itself.
    """
    return np.concatenate([response(replay(model, record), record) for record in as_records(records)])


def rmse(model: Hysteresis, records: Records) -> float:
    """The root-mean-square error of `predict`, in the unit of the output."""
    return float(np.sqrt(np.mean((predict(model, records) - counted(as_records(records), "y")) ** 2)))
