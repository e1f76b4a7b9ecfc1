"""The classical Runge–Kutta method, with each stage as a single pass over the states."""

import math

from twinloop.solvers.engine.state import NOT_FINITE, OK, SUSPECT, Engine

_AUDIT_STEPS = 64
_FEW_STATES = 16
# RK4 is stable for every decaying mode with |h·λ| below 2.6.
_SUSPICIOUS = 2.5


class FixedStep(Engine):
    """Rows 1 to 3 of `x` hold x + h·k₁/2, x + h·k₂/2 and x + h·k₃, from which the slopes follow."""

    def absorb(self, j: int, rate: float, stage: int, h: float) -> None:
        x = self.x
        if self.states <= _FEW_STATES:  # Then latency matters, and not traffic to memory.
            total = self.x_end[j] + 2 * rate if stage else rate
            if stage < 3:
                self.x_end[j] = total
                x[stage + 1, j] = x[0, j] + (h if stage == 2 else h / 2) * rate
            else:
                x[0, j] = (x[0, j] + (h / 6) * self.x_end[j]) + (h / 6) * rate
        elif stage < 2:
            x[stage + 1, j] = x[0, j] + (h / 2) * rate
        elif stage == 2:
            x[3, j] = x[0, j] + h * rate
        else:
            start = x[0, j]
            earlier = (x[1, j] - start) + 2 * (x[2, j] - start) + (x[3, j] - start)
            x[0, j] = (start + earlier * (1 / 3)) + (h / 6) * rate

    def step(self) -> int:
        t, h = self.t, self.end - self.t
        self.audit_in -= 1
        audit = self.audit_in < 0 or self.target == self.horizon
        if audit or self.dense:
            self.keep_start()
        self.rates(t, 0, h)
        self.rates(min(t + h / 2, self.latest), 1, h)
        self.rates(min(t + h / 2, self.latest), 2, h)
        self.rates(min(self.end, self.latest), 3, h)
        if self.lanes == 1 and (audit or self.states <= _FEW_STATES):
            for j in range(self.states):
                if not math.isfinite(self.x[0, j]):
                    return NOT_FINITE
        return self.audit() if audit else OK

    def audit(self) -> int:
        """Estimate |h·λ| from the two stages that share a time. Python checks a suspicion properly."""
        self.audit_in = _AUDIT_STEPS
        x, change, distance = self.x, self.audit_sizes[0], self.audit_sizes[1]
        for group in range(len(change)):
            change[group] = distance[group] = 0.0
        for j in range(self.states):
            start, group = self.x_start[j], self.lane_of[j] if self.lanes > 1 else 0
            noise = 1e-13 * (abs(start) + abs(x[3, j]))
            change[group] = max(change[group], abs((x[3, j] - start) - 2 * (x[2, j] - start)) - noise)
            distance[group] = max(distance[group], abs(x[2, j] - x[1, j]))
        suspect = False
        for group in range(len(change)):
            suspect |= change[group] > _SUSPICIOUS * distance[group] and self.poison[group % self.lanes] == 0.0
        if suspect:
            self.audit_after -= 1
            if self.audit_after < 0 or self.target == self.horizon:
                return SUSPECT
        return OK

    def fit(self) -> None:
        x = self.x
        for j in range(self.states):
            start = self.x_start[j]
            first, middle = 2 * (x[1, j] - start), 2 * (x[2, j] - start) + (x[3, j] - start)
            last = 6 * (x[0, j] - start) - first - 2 * middle
            self.polynomial[0, j] = first
            self.polynomial[1, j] = middle - 1.5 * first - 0.5 * last
            self.polynomial[2, j] = (first - middle + last) * (2 / 3)
