"""The quickest move from rest to rest within limits on speed, acceleration and jerk."""

import math

from twinloop.blocks.robots.vectors import Vector


def plan(distance: float, speed: float, acceleration: float, jerk: float) -> Vector:
    """When the acceleration stops rising, when it starts to fall, and when braking begins. The move lasts their sum."""
    if distance <= 0.0:
        return 0.0, 0.0, 0.0
    rise = min(acceleration / jerk, math.sqrt(speed / jerk), (distance / (2.0 * jerk)) ** (1.0 / 3.0))
    peak = jerk * rise
    fall = max(rise, min(speed / peak, math.sqrt(rise * rise / 4.0 + distance / peak) - rise / 2.0))
    return rise, fall, distance / (peak * fall)


def duration(times: Vector) -> float:
    return times[0] + times[1] + times[2]


def progress(times: Vector, t: float) -> Vector:
    """The share of the distance covered `t` after the start, and its first two derivatives."""
    rise, fall, brake = times
    total = duration(times)
    if t <= 0.0 or t >= total:
        return (0.0 if t <= 0.0 else 1.0), 0.0, 0.0
    since = min(t, total - t)  # The second half mirrors the first.
    share, rate, curvature = 0.0, 0.0, 0.0
    for start, sign in ((0.0, 1.0), (rise, -1.0), (fall, -1.0), (rise + fall, 1.0)):
        elapsed, jerk = max(since - start, 0.0), sign / (rise * fall * brake)
        share += jerk * elapsed**3 / 6.0
        rate += jerk * elapsed**2 / 2.0
        curvature += jerk * elapsed
    return (share, rate, curvature) if since == t else (1.0 - share, rate, -curvature)
