"""A layered network that also sees its past inputs, hidden values and outputs."""

from typing import Any

import numpy as np

from twinloop.block import Block
from twinloop.blocks.neural.network import ACTIVATIONS, check_layers, forward
from twinloop.fields import Array, Input, Memory, Option, Output, Param, Table, Workspace

LONGEST_DELAY = 1000


def layout(input_delays: Any, hidden: Any, outputs: int, hidden_delays: int, output_delays: int) -> tuple[Any, Any]:
    """The sizes of the layers, and a (unit, delay) pair for each entry of the first that follows the present inputs.

    Units are numbered through all the layers, as `forward` stores them.
    """
    if np.ndim(input_delays) != 1 or not np.size(input_delays):
        raise ValueError("input_delays must list the longest delay of each input, such as [2, 0, 0].")
    if np.ndim(hidden) != 1 or not np.size(hidden) or min(*hidden, outputs) < 1:
        raise ValueError("hidden must list the units of at least one layer, such as [5], and no layer may be empty.")
    if not all(0 <= delay <= LONGEST_DELAY for delay in (*input_delays, hidden_delays, output_delays)):
        raise ValueError(f"every delay must be from 0 to {LONGEST_DELAY} samples.")
    first = len(input_delays) + sum(input_delays) + hidden[0] * hidden_delays + outputs * output_delays
    taps = [(unit, delay + 1) for unit, longest in enumerate(input_delays) for delay in range(longest)]
    taps += [(first + unit, delay + 1) for delay in range(hidden_delays) for unit in range(hidden[0])]
    taps += [(first + sum(hidden) + unit, delay + 1) for delay in range(output_delays) for unit in range(outputs)]
    return np.array([first, *hidden, outputs], dtype=np.int64), np.array(taps, dtype=np.int64).reshape(-1, 2)


def recall(units: Array, inputs: int, taps: Any, history: Array, row: int) -> None:
    """Fill in the delayed entries of the first layer, for the sample that belongs in `row` of a ring of past units."""
    for i in range(len(taps)):
        past = row - taps[i, 1]
        units[inputs + i] = history[past if past >= 0 else past + len(history), taps[i, 0]]


def _layout(block: Any) -> tuple[Any, Any]:
    return layout(block.input_delays, block.hidden, block.outputs, block.hidden_delays, block.output_delays)


def _inputs(block: Any) -> int:
    return len(block.input_delays)


class RecurrentNetwork(Block):
    """y(k) = output_offset + output_scale·N(a(k)), where N is a layered network with a linear last layer.

    a(k) holds, in order: the scaled inputs (u − input_offset)/input_scale; each of those in turn at delays 1, 2, …;
    the first hidden layer at delays 1, 2, …; and N's own outputs at delays 1, 2, …. Before t = 0, and while `running`
    is not above 0, past inputs are `rest_input` and past units are 0.
    """

    input_delays: Table[Any] = Table(dtype=np.int64, doc="the longest delay of each input, in periods")
    hidden: Table[Any] = Table(dtype=np.int64, doc="the number of units in each hidden layer")
    outputs: Option[int] = Option(1)
    hidden_delays: Option[int] = Option(0)
    output_delays: Option[int] = Option(0)
    weights: Param[Array] = Param(doc="layer by layer and unit by unit, each unit's bias last")
    activation: Option[str] = Option("tanh", choices=ACTIVATIONS, doc="of the hidden layers")
    input_offset: Param[Array] = Param(0.0, shape=_inputs)
    input_scale: Param[Array] = Param(1.0, shape=_inputs, positive=True)
    output_offset: Param[Array] = Param(0.0, shape="outputs")
    output_scale: Param[Array] = Param(1.0, shape="outputs")
    rest_input: Param[Array] = Param(0.0, shape=_inputs)
    activation_code: Option[int] = Option(derive=lambda block: ACTIVATIONS.index(block.activation))
    sizes: Table[Any] = Table(dtype=np.int64, derive=lambda block: _layout(block)[0])
    taps: Table[Any] = Table(dtype=np.int64, derive=lambda block: _layout(block)[1])
    u: Array = Input(shape=_inputs)
    running: float = Input("1", default=1.0)
    y: Array = Output(shape="outputs")
    history: Array = Memory(0.0, shape=lambda s: (s.taps[:, 1].max(initial=1), s.sizes.sum()))
    row: int = Memory(0)
    units: Array = Workspace(shape=lambda s: s.sizes.sum())

    def check(self) -> None:
        check_layers(_layout(self)[0], self.weights)

    def forget(self) -> None:
        """Put the history at rest."""
        for row in range(len(self.history)):
            for i in range(len(self.units)):
                self.history[row, i] = 0.0
            for i in range(len(self.rest_input)):
                self.history[row, i] = (self.rest_input[i] - self.input_offset[i]) / self.input_scale[i]

    def start(self) -> None:
        self.forget()

    def output(self, t: float) -> None:
        for i in range(len(self.u)):
            self.units[i] = (self.u[i] - self.input_offset[i]) / self.input_scale[i]
        recall(self.units, len(self.u), self.taps, self.history, self.row)
        begin = forward(self.weights, self.sizes, self.units, self.activation_code)
        for i in range(len(self.y)):
            self.y[i] = self.output_offset[i] + self.output_scale[i] * self.units[begin + i]

    def update(self, t: float) -> None:
        if self.running > 0.0:
            for i in range(len(self.units)):
                self.history[self.row, i] = self.units[i]
            self.row = (self.row + 1) % len(self.history)
        else:
            self.forget()
