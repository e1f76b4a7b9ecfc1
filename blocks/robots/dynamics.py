"""Delta dynamics by virtual work: M(q)·q̈ + c(q, q̇) + G(q) + τ_f(q̇) = τ + Jᵀ·F.

Half of each rod pair's mass sits at the elbow and half at the platform, for inertia and gravity alike.
"""

from typing import NamedTuple

from twinloop.blocks.neural.exponential import fast_tanh
from twinloop.blocks.robots.kinematics import Linkage, Pose, drift, jacobian_columns
from twinloop.blocks.robots.vectors import (
    Triad,
    Vector,
    add,
    combine,
    dot,
    invert,
    multiply,
    project,
    scale,
    subtract,
)


class Inertia(NamedTuple):
    """Lumped masses and friction. `mass` is what the platform carries along x, y and z, and `weight` its weight."""

    joint: float
    mass: Vector
    weight: float
    arm_moment: float
    viscous: float
    coulomb: float
    coulomb_speed: float


def friction(inertia: Inertia, speeds: Vector) -> Vector:
    """τ_f = b·q̇ + τ_c·tanh(q̇/ω₀)."""
    ratios = scale(speeds, 1.0 / inertia.coulomb_speed)
    signs = fast_tanh(ratios[0]), fast_tanh(ratios[1]), fast_tanh(ratios[2])
    return add(scale(speeds, inertia.viscous), scale(signs, inertia.coulomb))


def mass_matrix(inertia: Inertia, columns: Triad) -> Triad:
    """M = I_a·1 + Jᵀ·diag(mass)·J, from the Jacobian's columns."""
    return (
        add(project(columns, multiply(inertia.mass, columns[0])), (inertia.joint, 0.0, 0.0)),
        add(project(columns, multiply(inertia.mass, columns[1])), (0.0, inertia.joint, 0.0)),
        add(project(columns, multiply(inertia.mass, columns[2])), (0.0, 0.0, inertia.joint)),
    )


def platform_acceleration(linkage: Linkage, pose: Pose, speeds: Vector, accelerations: Vector) -> Vector:
    """p̈ = J·q̈ + a₀."""
    columns = jacobian_columns(linkage, pose)
    return add(combine(columns, accelerations), drift(linkage, pose, speeds, combine(columns, speeds)))


def joint_torques(
    linkage: Linkage, inertia: Inertia, pose: Pose, speeds: Vector, accelerations: Vector, force: Vector
) -> Vector:
    """Inverse dynamics: the torques that give these joint accelerations, with `force` acting on the platform."""
    needed = multiply(inertia.mass, platform_acceleration(linkage, pose, speeds, accelerations))
    from_rods = subtract(needed, add(force, (0.0, 0.0, inertia.weight)))
    arms = subtract(scale(accelerations, inertia.joint), scale(pose.cos, inertia.arm_moment))
    return add(add(arms, friction(inertia, speeds)), project(jacobian_columns(linkage, pose), from_rods))


def joint_accelerations(
    linkage: Linkage, inertia: Inertia, pose: Pose, speeds: Vector, torques: Vector, force: Vector
) -> Vector:
    """Forward dynamics."""
    spare = subtract(torques, joint_torques(linkage, inertia, pose, speeds, (0.0, 0.0, 0.0), force))
    return combine(invert(mass_matrix(inertia, jacobian_columns(linkage, pose))), spare)


def energy(linkage: Linkage, inertia: Inertia, pose: Pose, speeds: Vector) -> float:
    """Kinetic and potential energy, the latter from the plane of the base."""
    kinetic = 0.5 * dot(speeds, project(mass_matrix(inertia, jacobian_columns(linkage, pose)), speeds))
    return kinetic - inertia.arm_moment * (pose.sin[0] + pose.sin[1] + pose.sin[2]) - inertia.weight * pose.position[2]
