"""Dead times in a linear model: exact where a clock holds what enters or samples what leaves, and else by Padé."""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from twinloop.block import Timing
from twinloop.errors import ModelError
from twinloop.solvers.linear.equations import Equations, Role, between, common_period, reached
from twinloop.solvers.linear.probes import MOST_STATES, Probe
from twinloop.ticks import exact_seconds

_USUAL_PADE = 6
"""Its phase is right to 0.2° up to the frequency at which the delay is a whole cycle."""


def add_dead_times(
    equations: Equations, probes: Sequence[Probe], inputs: Sequence[int], outputs: Sequence[int], pade: int | None
) -> None:
    """Add them to the equations of all other blocks. With `pade`, those without a period are all approximated."""
    waiting = list(probes)
    while waiting:  # One that is exact may give its neighbours a clock.
        clocks = _Clocks(equations, waiting, inputs, outputs)
        exact = [probe for probe in waiting if _add_exact(equations, probe, None if pade else clocks)]
        if not exact:
            break
        waiting = [probe for probe in waiting if all(probe is not each for each in exact)]
    for probe in waiting:
        _add_pade(equations, probe, pade or _USUAL_PADE)


class _Clocks:
    """When the signals between the inputs and the outputs change, and when they are read."""

    def __init__(
        self, equations: Equations, waiting: Sequence[Probe], inputs: Sequence[int], outputs: Sequence[int]
    ) -> None:
        self._variables, self._ends = list(equations.variables), {*inputs, *outputs}
        gaps, delayed = Equations(self._variables), [probe.outputs[0] for probe in waiting]
        gaps.add(delayed, [probe.inputs[0] for probe in waiting], 1.0)
        unknowns = np.flatnonzero([each.role is Role.UNKNOWN for each in self._variables])
        gaps.add(unknowns, np.roll(unknowns, 1), 1.0)  # Any residual may be the one that decides an unknown.
        self._links = abs(equations.matrix()) + gaps.matrix()
        self._on_path = between(self._links, inputs, outputs)
        self._follows = np.array([each.role is Role.SIGNAL and not each.timing for each in self._variables])
        self._follows[[*delayed, *outputs]] = False
        timings = {self._variables[index].timing for index in np.flatnonzero(self._on_path)}
        self._period = common_period([timing for timing in timings if timing])

    def holding(self, signal: int) -> Timing | None:
        """The one clock at whose hits alone a signal changes, if there is one."""
        return self._shared(reached((self._links * self._follows[:, None]).T, [signal]))

    def sampling(self, signal: int) -> Timing | None:
        """The one clock at whose hits alone a signal is read, if there is one."""
        return self._shared(reached(self._links * self._follows, self._links[:, [signal]].nonzero()[0].tolist()))

    def _shared(self, found: NDArray[np.bool_]) -> Timing | None:
        """A discrete model's inputs change, and its outputs are read, at each multiple of its period."""
        indices = set(np.flatnonzero(found & ~self._follows & self._on_path).tolist())
        clocks = {self._variables[index].timing for index in indices - self._ends}
        if not clocks:
            return Timing(self._period, Fraction(0)) if self._period else None
        clock = clocks.pop()
        return None if clocks or (clock and clock.first_hit % clock.period and self._ends & indices) else clock


def _add_exact(equations: Equations, probe: Probe, clocks: _Clocks | None) -> bool:
    """Add one if that needs no approximation, and say whether."""
    name, timing, delay = probe.label, probe.node.block.timing, exact_seconds(float(probe.setting("delay")))
    source, output = int(probe.inputs[0]), int(probe.outputs[0])
    if not delay:
        equations.add(output, source, 1.0)
        return True
    if timing:  # It reads the line between two hits.
        hits, share = divmod(delay / timing.period, 1)
        if hits >= MOST_STATES:
            raise ModelError(
                f"{name} is a dead time of {MOST_STATES:,} periods or more, each of which would be a state. "
                "Take its period away to have it approximated, or measure it with frequency_response."
            )
        past = equations.past(source, int(hits) + 1, name, timing)
        equations.add(output, past[-2:], [float(1 - share), float(share)])
        return True
    # A held signal comes out held too, but late. Sampling the output is sampling the input, but early.
    for clock, shift in ((clocks.holding(source), delay), (clocks.sampling(output), -delay)) if clocks else ():
        if clock and delay / clock.period < MOST_STATES:
            own = Timing(clock.period, (clock.first_hit + shift) % clock.period) if delay % clock.period else clock
            equations.variables[output] = equations.variables[output]._replace(timing=own)
            equations.add(output, equations.past(source, delay // clock.period, name, own)[-1], 1.0)
            return True
    return False


def _add_pade(equations: Equations, probe: Probe, order: int) -> None:
    import control

    source, output, delay = int(probe.inputs[0]), int(probe.outputs[0]), float(probe.setting("delay"))
    # Made for a delay of `order` seconds and then rescaled in time, which keeps the coefficients moderate.
    unit = control.ss(control.tf(*control.pade(order, order)), method="scipy")
    states = np.array([equations.new(f"{probe.label}_pade[{k}]", Role.STATE) for k in range(order)])
    equations.add(states[:, None], [*states, source], np.hstack([unit.A, unit.B]) * order / delay)
    equations.add(output, [*states, source], np.hstack([unit.C, unit.D])[0])
