"""Delta kinematics at one pose: the plain functions behind both the blocks and the array functions.

The origin is the centre of the base and z points down. A joint angle of zero is an arm pointing straight out,
and a positive one turns it down. Nothing here raises; a status says what is wrong.
"""

import math
from typing import NamedTuple

from twinloop.blocks.robots.trigonometry import angle_of, cos_sin
from twinloop.blocks.robots.vectors import (
    Triad,
    Vector,
    add,
    cofactors,
    combine,
    cross,
    dot,
    multiply,
    scale,
    subtract,
)

REGULAR, SERIAL_SINGULAR, PARALLEL_SINGULAR, OUT_OF_RANGE, UNREACHABLE = range(5)
SINGULAR_BELOW = 0.05
_ROUNDING = 1e-12
_TINY = 1e-300


class Linkage(NamedTuple):
    """A robot's dimensions. `radius` is the base's less the platform's; `cos` and `sin` are of the legs' azimuths."""

    radius: float
    arm: float
    rod: float
    cos: Vector
    sin: Vector
    lowest: float
    highest: float


class Pose(NamedTuple):
    """Joint angles, with their cosines and sines, and the platform's position. It means nothing unless it `exists`."""

    angles: Vector
    cos: Vector
    sin: Vector
    position: Vector
    volume: float
    """The determinant of the rods."""
    exists: bool


def solve_leg(linkage: Linkage, leg: int, point: Vector) -> tuple[float, float, bool]:
    """The cosine and sine of the angle, elbow outward, at which one leg reaches a point, and whether it does."""
    x, y, z = point
    outward = x * linkage.cos[leg] + y * linkage.sin[leg] - linkage.radius
    sideways = y * linkage.cos[leg] - x * linkage.sin[leg]
    square = outward * outward + z * z
    along = (square + sideways * sideways + linkage.arm**2 - linkage.rod**2) * (0.5 / linkage.arm)
    room = square - along * along
    across = math.sqrt(max(room, 0.0))
    factor = 1.0 / (square + _TINY)
    reaches = (room >= -2 * _ROUNDING * square) & (square < math.inf) & (square > 0.0) & (z > 0.0)
    return (outward * along + z * across) * factor, (z * along - outward * across) * factor, reaches


def pose_at_point(linkage: Linkage, point: Vector) -> Pose:
    """Inverse kinematics. A point that only the robot's mirror assembly could reach has no pose."""
    cos0, sin0, first = solve_leg(linkage, 0, point)
    cos1, sin1, second = solve_leg(linkage, 1, point)
    cos2, sin2, third = solve_leg(linkage, 2, point)
    cos, sin = (cos0, cos1, cos2), (sin0, sin1, sin2)
    joints = _elbows(linkage, cos, sin)
    normal = cross(subtract(joints[1], joints[0]), subtract(joints[2], joints[0]))
    volume = dot(subtract(point, joints[0]), normal)
    angles = angle_of(cos0, sin0), angle_of(cos1, sin1), angle_of(cos2, sin2)
    return Pose(angles, cos, sin, point, volume, first & second & third & (volume * normal[2] >= 0.0))


def pose_at_angles(linkage: Linkage, angles: Vector) -> Pose:
    """Forward kinematics: of the two points that are a rod's length from all three elbows, the lower."""
    cos0, sin0 = cos_sin(angles[0])
    cos1, sin1 = cos_sin(angles[1])
    cos2, sin2 = cos_sin(angles[2])
    cos, sin = (cos0, cos1, cos2), (sin0, sin1, sin2)
    joints = _elbows(linkage, cos, sin)
    e, f = subtract(joints[1], joints[0]), subtract(joints[2], joints[0])
    normal = cross(e, f)
    area = dot(normal, normal)
    bisector = scale(subtract(scale(f, dot(e, e)), scale(e, dot(f, f))), 0.5)
    room = linkage.rod**2 * area - dot(bisector, bisector)
    volume = math.copysign(math.sqrt(abs(room)), normal[2])
    offset = scale(add(cross(bisector, normal), scale(normal, volume)), 1.0 / (area + _TINY))
    exists = (room >= 0.0) & (area > (_ROUNDING * linkage.rod**2) ** 2)
    return Pose(angles, cos, sin, add(joints[0], offset), volume, exists)


def elbows(linkage: Linkage, pose: Pose) -> Triad:
    """Where the elbows are, each moved inward by the platform's radius."""
    return _elbows(linkage, pose.cos, pose.sin)


def rods(linkage: Linkage, pose: Pose) -> Triad:
    """The vector along each rod, from the elbow to the platform."""
    joints = elbows(linkage, pose)
    return subtract(pose.position, joints[0]), subtract(pose.position, joints[1]), subtract(pose.position, joints[2])


def levers(linkage: Linkage, pose: Pose) -> Vector:
    """bᵢ = sᵢ·∂Eᵢ/∂qᵢ, which is zero when leg i is stretched or folded."""
    return _along_swing(linkage, pose, _beyond_shoulders(linkage, pose), pose.position[2])


def platform_velocity(linkage: Linkage, pose: Pose, speeds: Vector) -> Vector:
    """ṗ = J·q̇."""
    return _from_rods(linkage, pose, multiply(levers(linkage, pose), speeds))


def jacobian_columns(linkage: Linkage, pose: Pose) -> Triad:
    """The platform's velocity for a unit speed of each joint."""
    inverse, b = cofactors(rods(linkage, pose)), scale(levers(linkage, pose), 1.0 / pose.volume)
    return scale(inverse[0], b[0]), scale(inverse[1], b[1]), scale(inverse[2], b[2])


def bends(linkage: Linkage, pose: Pose, speeds: Vector) -> Vector:
    """wᵢ in sᵢ·p̈ − bᵢ·q̈ᵢ = wᵢ, which says that rod i keeps its length."""
    velocity = platform_velocity(linkage, pose, speeds)
    along_arms = add(multiply(_beyond_shoulders(linkage, pose), pose.cos), scale(pose.sin, pose.position[2]))
    following = _along_swing(linkage, pose, _outward(linkage, velocity), velocity[2])
    turning = multiply(speeds, subtract(scale(following, 2.0), scale(multiply(along_arms, speeds), linkage.arm)))
    square = dot(velocity, velocity)
    return subtract(turning, (square, square, square))


def drift(linkage: Linkage, pose: Pose, speeds: Vector) -> Vector:
    """a₀ in p̈ = J·q̈ + a₀: the platform's acceleration while the joints keep their speeds."""
    return _from_rods(linkage, pose, bends(linkage, pose, speeds))


def serial_measure(linkage: Linkage, pose: Pose) -> float:
    """From 0, with a leg stretched or folded, to 1."""
    b = levers(linkage, pose)
    return min(abs(b[0]), abs(b[1]), abs(b[2])) / (linkage.arm * linkage.rod)


def parallel_measure(linkage: Linkage, pose: Pose) -> float:
    """From 0, with the rods in one plane, to 1, with them at right angles."""
    return abs(pose.volume) / linkage.rod**3 if pose.exists else 0.0


def joint_margin(linkage: Linkage, angles: Vector) -> float:
    """How far the nearest joint is inside its range."""
    least, most = min(angles[0], angles[1], angles[2]), max(angles[0], angles[1], angles[2])
    return min(least - linkage.lowest, linkage.highest - most) + _ROUNDING


def status_of(linkage: Linkage, pose: Pose) -> int:
    """The gravest thing that is wrong with a pose, or REGULAR."""
    if not pose.exists:
        return UNREACHABLE
    if joint_margin(linkage, pose.angles) < 0.0:
        return OUT_OF_RANGE
    if parallel_measure(linkage, pose) < SINGULAR_BELOW:
        return PARALLEL_SINGULAR
    return SERIAL_SINGULAR if serial_measure(linkage, pose) < SINGULAR_BELOW else REGULAR


def _in_leg_plane(linkage: Linkage, leg: int, outward: float, down: float) -> Vector:
    return outward * linkage.cos[leg], outward * linkage.sin[leg], down


def _elbows(linkage: Linkage, cos: Vector, sin: Vector) -> Triad:
    return (
        _in_leg_plane(linkage, 0, linkage.radius + linkage.arm * cos[0], linkage.arm * sin[0]),
        _in_leg_plane(linkage, 1, linkage.radius + linkage.arm * cos[1], linkage.arm * sin[1]),
        _in_leg_plane(linkage, 2, linkage.radius + linkage.arm * cos[2], linkage.arm * sin[2]),
    )


def _outward(linkage: Linkage, a: Vector) -> Vector:
    """A vector's part along each leg's azimuth."""
    return add(scale(linkage.cos, a[0]), scale(linkage.sin, a[1]))


def _beyond_shoulders(linkage: Linkage, pose: Pose) -> Vector:
    return subtract(_outward(linkage, pose.position), (linkage.radius, linkage.radius, linkage.radius))


def _along_swing(linkage: Linkage, pose: Pose, outward: Vector, down: float) -> Vector:
    """A vector's product with each elbow's velocity at unit joint speed."""
    return scale(subtract(scale(pose.cos, down), multiply(pose.sin, outward)), linkage.arm)


def _from_rods(linkage: Linkage, pose: Pose, products: Vector) -> Vector:
    """The vector that has these products with the rods."""
    return combine(cofactors(rods(linkage, pose)), scale(products, 1.0 / pose.volume))
