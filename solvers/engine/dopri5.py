"""The Dormand–Prince 5(4) pair, which hands over to the implicit solver when the model is stiff."""

import math

import numpy as np

from twinloop.errors import SimulationError
from twinloop.fields import Array
from twinloop.solvers.engine.control import OK, REJECTED, STEP_FAILED
from twinloop.solvers.engine.error_control import ErrorControl
from twinloop.solvers.engine.integrator import System
from twinloop.solvers.engine.part import Cell, Constant, Scratch
from twinloop.solvers.engine.radau import RadauIIA

STAGES = 7
TABLEAU = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
    ]
)
NODES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
# Kutta's 3/8 rule, in the places of stages 0 to 3 and 6. Its error estimate is of third order.
_SHORT_TABLEAU = np.zeros((STAGES, STAGES))
_SHORT_TABLEAU[[1, 2, 3, 6], :4] = np.array([[8, 0, 0, 0], [-8, 24, 0, 0], [24, -24, 24, 0], [3, 9, 9, 3]]) / 24
_SHORT_NODES = np.array([0, 1 / 3, 2 / 3, 1, 0, 0, 1])
_SHORT_ERROR = np.array([1 / 24, -1 / 8, 1 / 8, 1 / 8, 0, 0, -1 / 6])
_ERROR_TO_TRY_SHORT, _MOST_SHORT_ERROR = 1e-4, 0.25
_APART = TABLEAU[6] - TABLEAU[5]
# With the values and rates at both ends, this term makes the interpolant fourth order.
_QUARTIC = np.array(
    [
        -12715105075 / 11282082432,
        0,
        87487479700 / 32700410799,
        -10690763975 / 1880347072,
        701980252875 / 199316789632,
        -1453857185 / 822651844,
        69997945 / 29380423,
    ]
)
# Unevenly spaced, so that rounding errors do not cancel too.
_SPACING = 0.618
_NUDGES = np.array([1, 1 + _SPACING, 2 + _SPACING, -1, -1 - _SPACING, -2 - _SPACING])
_FIFTH_DIFFERENCE = np.array([0.0, 1, -5, 10, -10, 5, -1])
_STATE_NUDGE, _TIME_NUDGE, _ROUNDING = 1e-11, 1e-13, 1e-15
_SAFETY, _MOST_GROWTH = 0.8, 8.0
_MOST_STEPS_LEFT, _FEWEST_STEPS_TO_STALL = 1e9, 100_000
# The model counts as stiff once this many steps had |h·λ| above 0.6, if many more are still to come.
_STIFF_STEPS, _LARGE, _STEPS_WORTH_SWITCHING = 60, 0.6, 1000
_STEPS_BETWEEN_WEIGHINGS = 8
"""While none has looked stiff."""


def _step_ratio(error: float) -> float:
    """A fourth root serves as well as the fifth, and processors have an instruction for it."""
    return _SAFETY / math.sqrt(math.sqrt(error))


class DormandPrince(ErrorControl):
    """The last stage is at the step's end, so it serves the interpolant too."""

    fallback = RadauIIA
    stage_rates: Array = Scratch(float, STAGES, "padded_states")
    steps_taken: int = Cell(int)
    may_shorten: int = Constant()
    """Whether it is sampled, and no rate can hide a ripple between the evenly spaced stages of a short step."""
    short: int = Cell(int)
    """Whether sample instants keep the steps so short that a method of fourth order meets the tolerance."""
    was_short: int = Cell(int)

    def absorb(self, j: int, rate: float, stage: int, h: float) -> None:
        self.stage_rates[stage, j] = rate

    def mixture(self, weights: np.ndarray, stages: int, j: int) -> float:
        total = -0.0  # Adding this is exact, so it compiles to nothing.
        for stage in range(stages):
            if weights[stage] != 0.0:
                total += weights[stage] * self.stage_rates[stage, j]
        return total

    def stage(self, tableau: np.ndarray, nodes: np.ndarray, stage: int, h: float) -> None:
        weights, newest = tableau[stage], stage - 1
        for j in range(self.states):
            if stage == STAGES - 1:
                self.x[0, j] = self.x_start[j] + h * self.mixture(weights, stage, j)
            else:  # Only one operation waits for the newest rate.
                known = self.x_start[j] + h * self.mixture(weights, newest, j) if newest else self.x_start[j]
                self.x[0, j] = known + (h * weights[newest]) * self.stage_rates[newest, j]
        self.rates(min(self.t + nodes[stage] * h, self.latest), stage, h)

    def short_step(self) -> bool:
        """Try to reach `end` with two stages fewer."""
        h, fine = self.end - self.t, True
        self.stage(_SHORT_TABLEAU, _SHORT_NODES, 1, h)
        self.stage(_SHORT_TABLEAU, _SHORT_NODES, 2, h)
        self.stage(_SHORT_TABLEAU, _SHORT_NODES, 3, h)
        self.stage(_SHORT_TABLEAU, _SHORT_NODES, 6, h)
        for j in range(self.states):
            fine &= abs(h * self.mixture(_SHORT_ERROR, STAGES, j)) < _MOST_SHORT_ERROR * self.tolerance(j)
        return self.worse_of_pair(0.0 if fine else 1.0) == 0.0

    def step(self) -> int:
        if self.switch_count >= _STIFF_STEPS:
            self.implicit, self.switch_count = 1 - self.implicit, 0
        self.update_atol()
        self.steps_taken += 1
        if self.implicit:
            return self.fall_back()
        limit, rejected, self.rejected = self.end, self.rejected, 0
        self.keep_start()
        self.rates(self.t, 0, 0.0)
        if self.may_shorten:
            self.was_short = self.short and limit - self.t < self.step_size and self.short_step()
            if self.was_short:
                return OK
        h = self.try_step(limit)
        self.stage(TABLEAU, NODES, 1, h)
        self.stage(TABLEAU, NODES, 2, h)
        self.stage(TABLEAU, NODES, 3, h)
        self.stage(TABLEAU, NODES, 4, h)
        self.stage(TABLEAU, NODES, 5, h)
        self.stage(TABLEAU, NODES, 6, h)
        error = self.worse_of_pair(self.error(h))
        if error > 1.0:
            # At the shortest step, only a jump that nobody announced can be left to cross.
            shortest = self.step_size <= self.shortest_step()
            if not shortest or error == math.inf:
                return STEP_FAILED if shortest or self.failure[0] else self.reject(error, limit)
        # A step that was cut short says nothing against a longer one. In a sampled loop, that is every step.
        if error >= _SAFETY**4 or self.end < limit or self.step_size <= 1.05 * h or rejected:
            growth = _step_ratio(max(error, (_SAFETY / _MOST_GROWTH) ** 4))
            proposal = h * (min(growth, 1.0) if rejected else growth)
            self.step_size = max(proposal, self.step_size if growth > 1.0 else self.shortest_step())
        if self.may_shorten and self.may_switch:
            self.short = error < _ERROR_TO_TRY_SHORT and (self.end == self.arrival or self.end > self.latest)
        weighs = self.switch_count > 0 or self.steps_taken % _STEPS_BETWEEN_WEIGHINGS == 0
        if self.may_switch and weighs and self.end < self.arrival:
            self.weigh_stiffness(h)
        return OK

    def reject(self, error: float, limit: float) -> int:
        h = self.end - self.t
        self.step_size = max(h * max(_step_ratio(error), 0.1), self.shortest_step())
        if self.measures_noise():
            for j in range(self.states):
                self.allow(j, h * self.rate[j])
        for j in range(self.states):
            self.x[0, j] = self.x_start[j]
        self.end, self.rejected = limit, 1
        return REJECTED

    def examine_step(self) -> int:
        """Measure each rate's noise, by differences that cancel what is smooth."""
        rates, h, crawling = self.stage_rates, self.end - self.t, self.is_crawling()
        for probe in range(len(_NUDGES)):
            along = h * probe / (len(_NUDGES) - 1)
            for j in range(self.states):
                nudge = self.x_start[j] * _STATE_NUDGE * _NUDGES[probe] * (1.0 + j % 7 / 7)
                self.x[0, j] = self.x_start[j] + (nudge if not crawling else along * rates[1, j] if probe else 0.0)
            time = self.t + (along if crawling else self.t * _TIME_NUDGE * _NUDGES[probe])
            self.rates(min(time, self.latest), 1 + probe, 0.0)
        for j in range(self.states):
            if crawling:
                roughness = abs(self.mixture(_FIFTH_DIFFERENCE, STAGES, j))
                spread = abs(rates[6, j] - rates[1, j]) + abs(rates[4, j] - rates[3, j])
                self.rate[j] = roughness if roughness > 0.1 * spread else 0.0
            else:  # Of the two sides, one is free of any true jump.
                above = (rates[2, j] - rates[1, j]) - _SPACING * (rates[3, j] - rates[2, j])
                below = (rates[5, j] - rates[4, j]) - _SPACING * (rates[6, j] - rates[5, j])
                self.rate[j] = min(abs(above), abs(below))
        return OK

    def tolerance(self, j: int) -> float:
        return float(self.state_atol[j] + self.rtol * max(abs(self.x_start[j]), abs(self.x[0, j])))

    def error(self, h: float) -> float:
        worst, failed = 0.0, False
        for j in range(self.states):
            error = abs(h * self.mixture(_ERROR, STAGES, j)) / self.tolerance(j)
            failed |= not (error + abs(self.x[0, j]) < math.inf)
            worst = error if error > worst else worst
        return math.inf if failed else worst

    def weigh_stiffness(self, h: float) -> None:
        """The last two stages share a time, so their difference estimates h·λ."""
        change = distance = 0.0
        for j in range(self.states):
            weight = 1.0 / self.tolerance(j)
            change += ((self.stage_rates[6, j] - self.stage_rates[5, j]) * weight) ** 2
            rounding = _ROUNDING * abs(self.x[0, j]) / h  # All that parts them once a model is at rest.
            distance += ((abs(self.mixture(_APART, STAGES, j)) + rounding) * weight) ** 2
        remaining = self.horizon / self.tick_rate - self.t
        self.count_for_switch(change > _LARGE**2 * distance and remaining > _STEPS_WORTH_SWITCHING * h)

    def sag(self, j: int) -> float:
        first, middle, last = self.stage_rates[0, j], self.stage_rates[2, j], self.stage_rates[6, j]
        return (
            math.inf if self.implicit else float(max(abs(last - first), abs(middle - first)) * (self.end - self.t) / 8)
        )

    def fit(self) -> None:
        if self.implicit:  # That solver fits its own.
            return
        h = self.end - self.t
        for j in range(self.states):
            change = self.x[0, j] - self.x_start[j]
            first, last = h * self.stage_rates[0, j], h * self.stage_rates[6, j]
            quartic = 0.0 if self.was_short else h * self.mixture(_QUARTIC, STAGES, j)
            self.polynomial[0, j] = first
            self.polynomial[1, j] = 3 * change - 2 * first - last + quartic
            self.polynomial[2, j] = first + last - 2 * change - 2 * quartic
            self.polynomial[3, j] = quartic

    def attend(self, system: System) -> None:
        RadauIIA(system).equip(system)

    def has_fallen_back(self) -> bool:
        return len(RadauIIA(self._memory).order) > 0

    def check_progress(self, system: System, mean_step: float) -> None:
        t, count = self.t, self.states
        far = self.horizon / self.tick_rate - t > _MOST_STEPS_LEFT * mean_step
        if (
            far
            and self.steps_taken > _FEWEST_STEPS_TO_STALL
            and max(mean_step, self.step_size / 100) <= 2e-9 * max(t, 1.0)
        ):
            spread = (
                np.ptp(self.stage_rates, axis=0)[:count] / (self.state_atol + self.rtol * abs(self.x_start))[:count]
            )
            raise SimulationError(
                f"The solver has stalled at t = {t:.9g} s, where the rate of "
                f"{system.state_name(int(np.argmax(spread)))} keeps jumping. "
                "Give the block a guard and a mode for its discontinuity, smooth it, or use RK4. "
                "If that rate is only rounding noise, give the solver an atol above it."
            )
