"""A recurrent network over a whole record, on its own outputs, and its Jacobian through the recurrence."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from twinloop.blocks.neural.network import forward
from twinloop.blocks.neural.recurrent import RecurrentNetwork, recall
from twinloop.fields import Array
from twinloop.solvers import compile_function
from twinloop.studies.learning.networks import _SLOPES, backpropagate
from twinloop.studies.learning.samples import Scaling

_NUMBERS_AT_ONCE = 1 << 19


@compile_function
def _run(weights: Array, sizes: Any, taps: Any, units: Array, first: int, activation: int) -> None:
    for row in range(first, len(units)):
        recall(units[row], sizes[0] - len(taps), taps, units, row)
        forward(weights, sizes, units[row], activation)


@compile_function
def _chain(total: Array, gains: Array, loops: Any, first: int) -> None:
    """Add to each fed-back unit's derivatives what reaches it from the earlier values in its first layer."""
    for row in range(first, len(total)):
        for unit in range(total.shape[1]):
            own = total[row, unit]
            for i in range(len(loops)):
                gain, past = gains[row - first, unit, i], total[row - loops[i, 1], loops[i, 0]]
                for w in range(len(own)):
                    own[w] += gain * past[w]


class Unrolled:
    """The shape and scaling of a network, run with any weights over rows of unscaled inputs."""

    def __init__(self, network: RecurrentNetwork) -> None:
        self._sizes, self._code = network.sizes.tolist(), network.activation_code
        self._taps = np.array(network.taps)
        self._depth = int(self._taps[:, 1].max(initial=0))
        self._scaling = Scaling(network.input_offset, network.input_scale)
        self._rest = self._scaling.apply(network.rest_input)
        # Only hidden units and outputs depend on the weights. Number those that are fed back from 0.
        self._loops = self._taps[self._taps[:, 0] >= self._sizes[0]]
        self._loops[:, 0] -= self._sizes[0]
        self._loops[self._loops[:, 0] >= self._sizes[1], 0] -= sum(self._sizes[2:-1])

    def outputs(self, weights: Array, inputs: Array) -> Array:
        """The scaled outputs."""
        return self._units(weights, inputs)[:, -self._sizes[-1] :]

    def jacobians(self, weights: Array, inputs: Array) -> Iterator[tuple[slice, Array, Array]]:
        """Stretches of rows, each with its scaled outputs and their derivatives by the weights."""
        (fan_in, width, *_, outputs), depth = self._sizes, self._depth
        units, fed = self._units(weights, inputs), slice(fan_in - len(self._loops), fan_in)
        first_layer = weights[: width * (fan_in + 1)].reshape(width, -1)
        stretch = max(_NUMBERS_AT_ONCE // ((width + outputs) * len(weights)), depth, 1)
        carried = np.zeros((depth, width + outputs, len(weights)))
        for begin in range(0, len(units), stretch):
            part = units[begin : begin + stretch]
            total = np.zeros((depth + len(part), *carried.shape[1:]))
            total[:depth] = carried
            gains = np.empty((len(part), width + outputs, len(self._loops)))
            slopes = np.broadcast_to(_SLOPES[self._code](part[:, fan_in : fan_in + width]), (len(part), width))
            gains[:, :width] = slopes[:, :, None] * first_layer[:, fed]
            with_bias = np.column_stack([part[:, :fan_in], np.ones(len(part))])
            for unit in range(width):
                total[depth:, unit, unit * (fan_in + 1) : (unit + 1) * (fan_in + 1)] = slopes[:, [unit]] * with_bias
            for output in range(outputs):
                total[depth:, width + output], by_input = backpropagate(weights, self._sizes, part, self._code, output)
                gains[:, width + output] = by_input[:, fed]
            _chain(total, gains, self._loops, depth)
            carried = total[len(part) :]
            yield slice(begin, begin + stretch), part[:, -outputs:], total[depth:, width:]

    def _units(self, weights: Array, inputs: Array) -> Array:
        units = np.zeros((self._depth + len(inputs), sum(self._sizes)))
        units[: self._depth, : inputs.shape[1]] = self._rest
        units[self._depth :, : inputs.shape[1]] = self._scaling.apply(inputs)
        _run(np.array(weights), np.array(self._sizes), self._taps, units, self._depth, self._code)
        return units[self._depth :]
