"""Training and scoring networks on whole records."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from twinloop.blocks.neural.network import NeuralNetwork, weight_count
from twinloop.blocks.neural.recurrent import RecurrentNetwork, layout
from twinloop.errors import ModelError
from twinloop.fields import Array
from twinloop.studies.learning.marquardt import MOST_WEIGHTS, levenberg_marquardt
from twinloop.studies.learning.networks import predict, train_network
from twinloop.studies.learning.records import Record
from twinloop.studies.learning.recurrence import Unrolled
from twinloop.studies.learning.samples import Scaling, as_rows, paired_rows

_HELD_OUT_ONE_IN = 5
_ADDED_WEIGHT = 0.05


def train_feedforward(
    records: Sequence[Record],
    hidden: Sequence[int] = (5,),
    *,
    validation: Sequence[Record] | None = None,
    **options: Any,
) -> NeuralNetwork:
    """`train_network` on records, stopped early by whole ones: `validation`, or else one in five of `records`."""
    training, held_out = _split(records, validation)
    return train_network(*_joined(training), hidden, validation=_joined(held_out), **options)


def train_recurrent(
    records: Sequence[Record],
    hidden: Sequence[int] = (5,),
    *,
    input_delays: int | Sequence[int] = 1,
    hidden_delays: int = 1,
    output_delays: int = 1,
    validation: Sequence[Record] | None = None,
    penalty: float = 0.01,
    epochs: int = 60,
    seed: int = 0,
    **options: Any,
) -> RecurrentNetwork:
    """Train through the recurrence, on the network's own outputs and never on the targets' past.

    It starts from `train_feedforward`, which takes the other `options`, with small weights on the delayed entries.
    `input_delays` is the longest delay of every input, or of each. The block has the records' period, and takes the
    mean of their first rows as the input before the start.
    """
    training, held_out = _split(records, validation)
    count, outputs = training[0].inputs.shape[1], training[0].targets.shape[1]
    periods = {record.period for record in (*training, *held_out)}
    if len(periods) > 1 or None in periods:
        raise ModelError("A recurrent network needs records that share one period. Give period= when reading them.")
    delays = np.full(count, input_delays) if np.ndim(input_delays) == 0 else np.asarray(input_delays)
    if delays.shape != (count,):
        raise ModelError(f"There are {count} inputs, but input_delays is {input_delays}. Give one delay, or one each.")
    try:
        sizes, _ = layout(delays, hidden, outputs, hidden_delays, output_delays)
    except (TypeError, ValueError) as error:
        raise ModelError(f"Cannot build the network: {error}") from None
    if weight_count(sizes) > MOST_WEIGHTS:
        raise ModelError(f"The network has {weight_count(sizes):,} weights; at most {MOST_WEIGHTS:,} can be trained.")
    plain = train_feedforward(training, hidden, validation=held_out, penalty=penalty, seed=seed, **options)
    first, rest = np.split(plain.weights, [hidden[0] * (count + 1)])
    first = first.reshape(hidden[0], -1)
    added = np.random.default_rng(seed).uniform(-_ADDED_WEIGHT, _ADDED_WEIGHT, (hidden[0], sizes[0] - count))
    shared = {name: value for name, value in plain.settings.items() if name not in ("sizes", "weights", "period")}
    network = RecurrentNetwork(
        input_delays=delays,
        hidden=hidden,
        outputs=outputs,
        hidden_delays=hidden_delays,
        output_delays=output_delays,
        weights=np.concatenate([np.hstack([first[:, :-1], added, first[:, -1:]]).ravel(), rest]),
        rest_input=np.mean([record.inputs[0] for record in training], axis=0),
        period=periods.pop(),
        **shared,
    )
    return _descend(network, training, held_out, penalty, epochs)


def free_run(network: NeuralNetwork | RecurrentNetwork, inputs: ArrayLike) -> Array:
    """What the block would give for a record's rows of inputs, starting from rest."""
    if not isinstance(network, RecurrentNetwork):
        return predict(network, inputs)
    rows = as_rows(inputs, "The input", len(network.input_delays))
    return network.output_offset + network.output_scale * Unrolled(network).outputs(network.weights, rows)


def mean_squared_error(network: NeuralNetwork | RecurrentNetwork, records: Sequence[Record]) -> float:
    """The free-run error over all rows and targets, in the targets' units squared."""
    errors = [
        free_run(network, record.inputs) - as_rows(record.targets, "The target", network.sizes[-1])
        for record in _checked(records, "scored")
    ]
    return float(np.mean(np.concatenate(errors) ** 2))


def _descend(
    network: RecurrentNetwork, training: list[Record], held_out: list[Record], penalty: float, epochs: int
) -> RecurrentNetwork:
    unrolled, scaled = Unrolled(network), Scaling(network.output_offset, network.output_scale).apply

    def residuals(weights: Array, records: list[Record] = training) -> Array:
        return np.concatenate([unrolled.outputs(weights, each.inputs) - scaled(each.targets) for each in records])

    def jacobians(weights: Array) -> Iterator[tuple[Array, Array]]:
        for record in training:
            for rows, outputs, jacobian in unrolled.jacobians(weights, record.inputs):
                yield (outputs - scaled(record.targets[rows])).ravel(), jacobian.reshape(-1, len(weights))

    def held_out_error(weights: Array) -> float:
        return float(np.mean(residuals(weights, held_out) ** 2))

    with np.errstate(over="ignore", invalid="ignore"):  # A trial step may be unstable; it is then refused.
        descent = levenberg_marquardt(
            residuals, jacobians, network.weights, penalty=penalty, epochs=epochs, validation=held_out_error
        )
    return network.replace(weights=descent.weights)


def _checked(records: Sequence[Record], role: str) -> list[Record]:
    checked = []
    for number, record in enumerate([records] if isinstance(records, Record) else records):
        if not isinstance(record, Record):
            raise ModelError(f"Expected records, not {record!r:.60}. Make them with read_records.")
        try:
            checked.append(Record(*paired_rows(record.inputs, record.targets), record.period))
        except ModelError as error:
            raise ModelError(f"In {role} record {number}: {error}") from None
    if not checked:
        raise ModelError(f"There are no {role} records. Give at least one.")
    return checked


def _split(records: Sequence[Record], validation: Sequence[Record] | None) -> tuple[list[Record], list[Record]]:
    training = _checked(records, "training")
    if validation is not None:
        held_out = _checked(validation, "validation")
    elif len(training) < 2:
        raise ModelError(
            "Training holds whole records out to know when to stop, so it needs at least two, and got one. "
            "Record another experiment, or give validation=."
        )
    else:
        held = slice(min(len(training), _HELD_OUT_ONE_IN) // 2, None, _HELD_OUT_ONE_IN)
        held_out = training[held]
        del training[held]
    widths = {(each.inputs.shape[1], each.targets.shape[1]) for each in (*training, *held_out)}
    if len(widths) > 1:
        raise ModelError(
            f"The records differ in their numbers of inputs and targets: {sorted(widths)}. Make them agree."
        )
    return training, held_out


def _joined(records: list[Record]) -> tuple[Array, Array]:
    return np.concatenate([each.inputs for each in records]), np.concatenate([each.targets for each in records])
