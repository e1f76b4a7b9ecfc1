"""Delta dynamics by virtual work: M(q)·q̈ + c(q, q̇) + G(q) + τ_f(q̇) = τ + Jᵀ·F.

Half of each rod pair's mass sits at the elbow and half at the platform, for inertia and gravity alike.
"""

from typing import NamedTuple

from twinloop.blocks.neural.exponential import fast_tanh
from twinloop.blocks.robots.kinematics import Linkage, Pose, bends, drift, jacobian_columns, levers, rods
from twinloop.blocks.robots.vectors import (
    Vector,
    add,
    combine,
    dot,
    multiply,
    project,
    scale,
    solve_symmetric,
    subtract,
)


class Inertia(NamedTuple):
    """The lumped masses and friction: what each joint turns, and what the platform carries."""

    joint: float
    mass: float
    weight: float
    arm_moment: float
    viscous: float
    coulomb: float
    sharpness: float
    """1/ω₀."""


def friction(inertia: Inertia, speeds: Vector) -> Vector:
    """τ_f = b·q̇ + τ_c·tanh(q̇/ω₀)."""
    ratios = scale(speeds, inertia.sharpness)
    signs = fast_tanh(ratios[0]), fast_tanh(ratios[1]), fast_tanh(ratios[2])
    return add(scale(speeds, inertia.viscous), scale(signs, inertia.coulomb))


def joint_torques(
    linkage: Linkage, inertia: Inertia, pose: Pose, speeds: Vector, accelerations: Vector, force: Vector
) -> Vector:
    """Inverse dynamics: the torques that give these joint accelerations, with `force` acting on the platform."""
    columns = jacobian_columns(linkage, pose)
    needed = scale(add(combine(columns, accelerations), drift(linkage, pose, speeds)), inertia.mass)
    from_rods = subtract(needed, add(force, (0.0, 0.0, inertia.weight)))
    arms = subtract(scale(accelerations, inertia.joint), scale(pose.cos, inertia.arm_moment))
    return add(add(arms, friction(inertia, speeds)), project(columns, from_rods))


def forward_dynamics(
    linkage: Linkage, inertia: Inertia, pose: Pose, speeds: Vector, torques: Vector, force: Vector, hand_mass: float
) -> tuple[Vector, Vector]:
    """The accelerations of the joints and of the platform, which carries `hand_mass` in x and y.

    It solves for the pulls in the rods that keep the arms and the platform together, which is quicker than forming M.
    """
    links, b = rods(linkage, pose), levers(linkage, pose)
    level, turning = 1.0 / (inertia.mass + hand_mass), 1.0 / inertia.joint
    mobility = level, level, 1.0 / inertia.mass
    free_arms = scale(subtract(add(torques, scale(pose.cos, inertia.arm_moment)), friction(inertia, speeds)), turning)
    free_platform = multiply(mobility, add(force, (0.0, 0.0, inertia.weight)))
    stretching = subtract(subtract(project(links, free_platform), multiply(b, free_arms)), bends(linkage, pose, speeds))
    moves = multiply(mobility, links[0]), multiply(mobility, links[1]), multiply(mobility, links[2])
    turns = scale(b, turning)
    diagonal = add((dot(links[0], moves[0]), dot(links[1], moves[1]), dot(links[2], moves[2])), multiply(b, turns))
    opposite = dot(links[1], moves[2]), dot(links[0], moves[2]), dot(links[0], moves[1])
    pulls = solve_symmetric(diagonal, opposite, stretching)
    return add(free_arms, multiply(turns, pulls)), subtract(free_platform, combine(moves, pulls))
