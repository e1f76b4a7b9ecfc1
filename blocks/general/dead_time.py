"""Dead time, from a history of the input that is as accurate as the solver's own steps."""

import math

import numpy as np

from twinloop.blocks.general.quartics import LAST_NODE, Quartic, Tracing, is_level, slope_at, value_at
from twinloop.blocks.general.tables import check_grid
from twinloop.blocks.kernels.scalars import INSTANT, TINY, clip, later, locate
from twinloop.fields import Array, Input, Memory, Option, Output, Param, Ring, StartTime, Table, added, from_start
from twinloop.ticks import slack

# A row of history is one step: its span, the time of the next jump or kink after it, and its quartic.
_BEGAN, _LENGTH, _NEXT_EDGE, _QUARTIC = 0, 1, 2, 3
_JUMP = 1e-9
_KINK = 0.01
_ROWS_PER_STEP = 4
_FINEST_SHARE = 1e-3


class History(Tracing):
    """Base of the blocks that read their input's past. With a period, the past is the line between the samples."""

    elementwise = True
    u: float = Input("{x}")
    y: float = Output("{x}")
    rows: Array = Ring(_QUARTIC + 5)
    count: int = Memory(0, doc="rows written")
    oldest: int = Memory(0, doc="the first row still needed")
    cursor: int = Memory(0, doc="a row near the one being read")
    # Nearly every read is of the cursor's row. A copy spares finding it, which lanes must do one member at a time.
    cursor_from: float = added(Memory(math.inf, "s", doc="when the cursor's row began"))
    cursor_until: float = added(Memory(math.inf, "s", doc="when the next one did"))
    cursor_length: float = added(Memory(0.0, "s"))
    cursor_quartic: Array = added(Memory(0.0, shape=5))
    since_edge: int = Memory(0, doc="the first row that no jump or kink follows yet")
    origin: float = from_start(Memory(0.0, "s", doc="when the history starts"))
    newest: float = Memory(0.0, "s", doc="when it ends")
    started: float = StartTime()

    def crowded(self) -> bool:
        return self.count - self.oldest + 2 > len(self.rows)

    def longest_lag(self) -> float:
        """How far back it may read."""
        raise NotImplementedError

    def ring_rows(self, step: float) -> int:
        """The rows that exported C needs at a fixed step. A continuous block's steps may be split at jumps."""
        return math.ceil(self.longest_lag() / (self.period or step / 4)) + 8

    def cell(self, row: int, column: int) -> float:
        """One number of one row."""
        return float(self.rows[row % len(self.rows), column])

    def quartic(self, row: int) -> Quartic:
        """The input during one row."""
        rows, k = self.rows, row % len(self.rows)
        return rows[k, 3], rows[k, 4], rows[k, 5], rows[k, 6], rows[k, 7]

    def row_at(self, when: float) -> int:
        """The last row that began by `when`, or else the oldest."""
        if self.cursor_from <= when < self.cursor_until:
            return self.cursor
        row = max(self.cursor, self.oldest)
        while row > self.oldest and self.cell(row, _BEGAN) > when:
            row -= 1
        while row + 1 < self.count and self.cell(row + 1, _BEGAN) <= when:
            row += 1
        return row

    def recalled(self, when: float, margin: float) -> float:
        """The recorded input at `when`; a jump up to `margin` later counts as past."""
        if self.cursor_from <= when + margin < self.cursor_until:
            began, length, c = self.cursor_from, self.cursor_length, self.cursor_quartic
            piece = c[0], c[1], c[2], c[3], c[4]
        else:
            row = self.row_at(when + margin)
            began, length, piece = self.cell(row, _BEGAN), self.cell(row, _LENGTH), self.quartic(row)
        return value_at(piece, clip((when - began) / max(length, TINY), 0.0, 1.0))

    def bridged(self, t: float, when: float) -> float:
        """The input at `when`, which may lie between the end of the history and the present."""
        if self.count == 0 or when >= t:
            return self.u
        if when <= self.newest + slack(t):
            return self.recalled(when, slack(t))
        last = value_at(self.quartic(self.count - 1), 1.0)
        return last + (self.u - last) * (when - self.newest) / (t - self.newest)

    def forgotten(self, t: float, lag: float) -> bool:
        """Whether the history is dropped that far back. Past times, which a constraint tries, do not count."""
        if self.oldest == 0 or t - lag + slack(t) >= self.cursor_from:
            return False
        return t - lag < self.cell(self.oldest, _BEGAN) - slack(self.newest) and t + slack(t) >= self.newest

    def edge_after(self, when: float) -> float:
        """The first known jump or kink of the input after `when`; its start counts as one."""
        if when < self.origin:
            return self.origin
        return self.cell(self.row_at(when), _NEXT_EDGE) if self.count > 0 else math.inf

    def span_ahead(self, when: float) -> float:
        """A step that covers only a few rows from `when`, so that it cannot skip what the input's steps resolved."""
        row = self.row_at(when) + _ROWS_PER_STEP
        return max(self.cell(row, _BEGAN) - when, 1e4 * slack(when)) if row < self.count else math.inf

    def breaks(self, piece: Quartic, length: float) -> bool:
        """Whether a new row starts with a jump or a kink."""
        earlier, earlier_length = self.quartic(self.count - 1), self.cell(self.count - 1, _LENGTH)
        shorter = min(length, earlier_length)
        before = slope_at(earlier, 1.0) * shorter / earlier_length
        after = piece[1] * shorter / length
        noise = _JUMP * (abs(piece[0]) + abs(before) + abs(after))
        # A step that ends at any block's jump is read up to an instant early.
        drift = abs(before) / shorter * 2.0 * (INSTANT + slack(self.newest))
        jump = abs(piece[0] - value_at(earlier, 1.0)) > noise + drift
        return jump or abs(after - before) > _KINK * (abs(before) + abs(after)) + noise

    def append(self, piece: Quartic, began: float, ended: float) -> None:
        """Add one row, or lengthen the last if the input is still held."""
        if self.count == 0:
            self.origin = began
        elif is_level(piece) and is_level(self.quartic(self.count - 1)) and piece[0] == self.quartic(self.count - 1)[0]:
            self.rows[(self.count - 1) % len(self.rows), _LENGTH] = ended - self.cell(self.count - 1, _BEGAN)
            self.newest = ended
            return
        elif not self.sampled and self.breaks(piece, ended - began):
            for row in range(max(self.since_edge, self.oldest), self.count):
                self.rows[row % len(self.rows), _NEXT_EDGE] = began
            self.since_edge = self.count
        k = self.count % len(self.rows)
        self.rows[k, _BEGAN], self.rows[k, _LENGTH], self.rows[k, _NEXT_EDGE] = began, ended - began, math.inf
        for power in range(5):
            self.rows[k, _QUARTIC + power] = piece[power]
        self.count += 1
        self.newest = ended

    def move_cursor(self, when: float) -> None:
        """To the row that holds `when`."""
        self.cursor_from = math.inf
        row = self.cursor = self.row_at(when)
        self.cursor_from, self.cursor_length = self.cell(row, _BEGAN), self.cell(row, _LENGTH)
        self.cursor_until = self.cell(row + 1, _BEGAN) if row + 1 < self.count else math.inf
        piece = self.quartic(row)
        for power in range(5):
            self.cursor_quartic[power] = piece[power]

    def remember(self, t: float, node: int, lag: float, keep: float) -> None:
        """Record one node. The block now reads `lag` seconds back, and never more than `keep`."""
        if self.sampled:
            began, earlier = (self.newest, self.node0) if self.count > 0 else (t, self.u)
            self.append((earlier, self.u - earlier, 0.0, 0.0, 0.0), began, t)
            self.node0 = self.u
        elif node == LAST_NODE and t - self.step_began > 4.0 * slack(t):  # Slivers between events hold only rounding.
            self.append(self.traced(self.u), self.step_began, t)
        else:
            self.gather(t, node, self.u)
            return
        self.move_cursor(t - lag + 4.0 * slack(t))  # A step that ends at a jump is recorded just before it.
        needed_from = self.step_began - keep if not self.sampled else t - keep
        while self.oldest + 1 < self.count and self.cell(self.oldest + 1, _BEGAN) < needed_from:
            self.oldest += 1


class _Delaying(History):
    """Base of the dead times, whose input before the start is `initial`, or else `history`."""

    history: Table[Array] = added(Table((), "{x}", doc="the input before the start; straight lines join its values"))
    history_times: Table[Array] = added(Table((), "s", doc="their times, counted from the start, and so up to 0"))
    has_history: Option[bool] = added(Option(False, derive=lambda block: bool(np.size(block.history))))

    def check(self) -> None:
        if np.size(self.history) or np.size(self.history_times):
            check_grid("history_times", self.history_times, np.shape(self.history), fewest=1)
            if self.history_times[-1] > 0.0:
                raise ValueError("history_times go above 0. Count them back from the start, as in (-2, -1, 0).")

    def beginning(self) -> float:
        """When it first saw its input."""
        return max(self.first_hit, self.started) if self.sampled else self.started

    def earlier(self, when: float, initial: float) -> float:
        """The input before that."""
        if self.has_history:
            k = locate(self.history_times, when - self.started)
            following = min(k + 1, len(self.history) - 1)
            share = (when - self.started - self.history_times[k]) / max(
                self.history_times[following] - self.history_times[k], TINY
            )
            return float(self.history[k] + clip(share, 0.0, 1.0) * (self.history[following] - self.history[k]))
        return initial


def _direct(block: "DeadTime") -> bool:
    """Whether the output needs the present input, or may come to when a process changes the delay."""
    return bool(np.any(np.equal(block.delay, 0.0) | np.less(block.delay, block.period)) or np.any(block.longest))


class DeadTime(_Delaying):
    """y(t) = u(t − delay), and `initial` or `history` while that is before the start. It may close a loop.

    The delay is never rounded, and jumps arrive as jumps. Steps are at most half of it.
    """

    between_jumps = "linear"
    delay: Param[float] = Param(1.0, "s", bounds=(0.0, math.inf))
    initial: Param[float] = Param(0.0, "{x}")
    longest: Param[float] = Param(
        0.0, "s", bounds=(0.0, math.inf), doc="history to keep, if a process changes the delay"
    )
    direct: Option[bool] = Option(False, derive=_direct)

    def output(self, t: float) -> None:
        when = t - self.delay
        if self.forgotten(t, self.delay):
            raise ValueError(
                "the delay was raised beyond the history that was kept. Set `longest` to its largest value."
            )
        if when + slack(t) < self.beginning():
            self.y = self.earlier(when, self.initial)
        elif self.direct:
            self.y = self.bridged(t, when)
        else:
            self.y = self.recalled(when, slack(t))

    def record(self, t: float, node: int) -> None:
        self.remember(t, node, self.delay, max(self.delay, self.longest))

    def longest_lag(self) -> float:
        return float(np.max(np.maximum(self.delay, self.longest)))

    def next_jump(self, t: float) -> float:
        when = t - self.delay + slack(t)
        if self.has_history:
            k = locate(self.history_times, when - self.started)
            for row in range(k, min(k + 3, len(self.history))):
                if (kink := later(t, self.started + self.history_times[row] + self.delay)) < math.inf:
                    return kink
        return later(t, self.edge_after(when) + self.delay)

    def max_step(self, t: float) -> float:
        # Half, so that a jump is known to be in the history before the step that would end at its arrival.
        return 0.5 * self.delay if self.delay > 0.0 and not self.sampled else math.inf

    def advised_step(self, t: float) -> float:
        return self.span_ahead(t - self.delay) if not self.sampled else math.inf


class VariableDeadTime(_Delaying):
    """y(t) = u(t − delay(t)), and `initial` while that is before the start. The delay is an input, 0 to `longest`.

    Jumps are located as they arrive. A delay under 0.2% of `longest` is interpolated linearly within the step.
    """

    between_jumps = "smooth"
    longest: Param[float] = Param(unit="s", positive=True, doc="the largest delay, which sets the history kept")
    initial: Param[float] = Param(0.0, "{x}")
    delay: float = Input("s")
    smooth_from: float = Memory(-math.inf, "s", doc="start of the stretch without jumps that is being read")

    def smooth_until(self) -> float:
        """The end of that stretch."""
        return self.edge_after(self.smooth_from)

    def output(self, t: float) -> None:
        when = t - self.delay
        if self.sampled:
            self.y = self.earlier(when, self.initial) if when + slack(t) < self.beginning() else self.bridged(t, when)
        elif self.smooth_from < 0.0 and (t > self.started or when < self.started):
            self.y = self.earlier(when, self.initial)
        else:
            self.y = self.bridged(t, clip(when, self.smooth_from, self.smooth_until() - 4.0 * slack(t)))

    def record(self, t: float, node: int) -> None:
        if not -slack(t) <= self.delay <= self.longest + slack(t):
            raise ValueError("its delay input is negative or above `longest`. Limit the signal, or raise `longest`.")
        self.remember(t, node, self.delay, self.longest)

    def longest_lag(self) -> float:
        return float(np.max(self.longest))

    def guard(self, t: float) -> float:
        if self.sampled:
            return 1.0
        when = t - self.delay + slack(t)
        return min(when - self.smooth_from, self.smooth_until() - when - TINY)

    def reset(self, t: float) -> None:
        when = t - self.delay + slack(t)
        if when < self.smooth_from:
            self.smooth_from = -math.inf if when < self.started or self.oldest == 0 else self.cell(self.oldest, _BEGAN)
        while self.smooth_until() <= when:
            self.smooth_from = self.smooth_until()

    def max_step(self, t: float) -> float:
        return max(0.5 * self.delay, _FINEST_SHARE * self.longest) if not self.sampled else math.inf

    def advised_step(self, t: float) -> float:
        return self.span_ahead(t - self.delay) if not self.sampled else math.inf
