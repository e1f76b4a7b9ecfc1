import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import twinloop as tl
from twinloop.blocks import DeltaGeometry, PointToPoint
from twinloop.studies import robots
from twinloop.studies.robots import Status, forward_kinematics, inverse_kinematics, jacobian, pose_status


def random_robot(seed):
    """A geometry, and points throughout its workspace that are not singular."""
    random = np.random.default_rng(seed)
    size = 10 ** random.uniform(-2, 1)
    base, platform, arm, rod = size * random.uniform([0.1, 0.0, 0.15, 0.5], [0.3, 0.15, 0.4, 0.9])
    azimuths = random.permutation(np.radians([0, 120, 240])) + random.uniform(-0.3, 0.3, 3) + random.uniform(0, 7)
    geometry = DeltaGeometry(
        base_radius=base, platform_radius=platform, arm_length=arm, rod_length=rod, azimuths=azimuths
    )
    points = size * random.uniform([-1, -1, 0], [1, 1, 1.4], (5000, 3))
    return geometry, points[pose_status(points, geometry) == Status.REGULAR], size


@given(st.integers(0, 10**6))
def test_round_trips_and_the_jacobian_for_random_geometries(seed):
    geometry, points, size = random_robot(seed)
    angles = inverse_kinematics(points, geometry)
    assert len(points) > 10
    assert np.abs(forward_kinematics(angles, geometry) - points).max() < 1e-12 * size
    assert np.abs(robots.rod_errors(angles, points, geometry)).max() < 1e-14 * size
    ahead, behind = (forward_kinematics(angles[:, None] + step * np.eye(3), geometry) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(jacobian(angles, geometry), (ahead - behind).mT / 2e-6, rtol=1e-5, atol=1e-7 * size)


def test_the_standard_robot_has_a_pose_throughout_its_joint_range():
    grid = np.stack(np.meshgrid(*[np.radians(np.linspace(-40, 90, 27))] * 3), axis=-1)
    points = forward_kinematics(grid)
    assert np.abs(inverse_kinematics(points) - grid).max() < 1e-11
    assert pose_status(points).max() <= Status.SERIAL_SINGULAR
    expected = np.array([[0, 0, 0.447214], [0.116518, 0.072731, 0.576117]])
    assert forward_kinematics([[0, 0, 0], [0.2, 0.5, 0.8]]) == pytest.approx(expected, abs=1e-6)


def test_the_size_of_the_standard_workspace():
    z = np.arange(0, 1, 1e-4)
    on_axis = z[pose_status(np.outer(z, [0, 0, 1])) < Status.OUT_OF_RANGE]
    assert (on_axis[0], on_axis[-1]) == pytest.approx((0.333, 0.830), abs=1e-3)
    radius, turn = np.meshgrid(np.arange(0, 0.5, 5e-4), np.radians(np.arange(0, 120)))
    for depth, widest in ((0.45, 0.415), (0.55, 0.369), (0.65, 0.297)):
        disc = np.stack([radius * np.cos(turn), radius * np.sin(turn), np.full_like(turn, depth)], axis=-1)
        assert radius[pose_status(disc) >= Status.OUT_OF_RANGE].min() == pytest.approx(widest, abs=1.5e-3)


@pytest.mark.parametrize(
    ("point", "status", "message"),
    [
        ((0, 0, 0.9), Status.UNREACHABLE, "out of reach of legs 0, 1 and 2"),
        ((0, 0, 0.2), Status.UNREACHABLE, "out of reach of legs 0, 1 and 2"),
        ((0.5, 0, 0.65), Status.UNREACHABLE, "out of reach of legs 1 and 2"),
        ((-0.3, 0, 0.65), Status.OUT_OF_RANGE, r"needs leg 0 at 9\d.\d°"),
        ((0, 0, -0.5), Status.UNREACHABLE, "z points down"),
        ((np.nan, 0, 0.5), Status.UNREACHABLE, "not a finite point"),
        ((np.inf, 0, 0.5), Status.UNREACHABLE, "not a finite point"),
    ],
)
def test_a_bad_point_is_named_with_its_legs(point, status, message):
    assert pose_status(point) == status
    with pytest.raises(tl.ModelError, match=f"Point 1 of 2: .*{message}"):
        inverse_kinematics([(0, 0, 0.5), point])


def test_bad_angles_are_named():
    with pytest.raises(tl.ModelError, match="no point to meet"):
        forward_kinematics((0, 0, 0), DeltaGeometry(rod_length=0.35))
    with pytest.raises(tl.ModelError, match="singular"):
        jacobian((0, 0, 0), DeltaGeometry(rod_length=0.40002))
    with pytest.raises(tl.ModelError, match="not finite"):
        forward_kinematics((0, np.nan, 0))
    with pytest.raises(tl.ModelError, match=r"shape \(3, 2\)"):
        forward_kinematics(np.zeros((3, 2)))


def test_a_path_that_leaves_the_workspace_is_refused_with_the_time_and_the_leg():
    path = PointToPoint(points=[[0, 0, 0.65], [-0.4, 0, 0.65]], dwell=1.0)
    robots.check_path(path, 1.3)
    # It is 0.075 m along at 1.15 s, then at 1 m/s reaches the edge at 0.297 m.
    with pytest.raises(tl.ModelError, match=r"t = 1\.37\d s: .* leg 0"):
        robots.check_path(path, 2.0)


@pytest.mark.parametrize(
    ("point", "semi_axes", "degrees", "area"),
    [
        ((0, 0, 0.45), (4.3387, 4.3387), None, 59.139),
        ((0.2, 0, 0.45), (4.4184, 3.5185), 0, 48.840),
        ((-0.2, 0, 0.45), (4.4629, 3.5761), 90, 50.139),
        ((0.1, 0.15, 0.45), (4.4780, 3.6470), 151.72, 51.307),
        ((0, 0, 0.65), (2.8136, 2.8136), None, 24.870),
        ((0.2, 0, 0.65), (3.2178, 2.4876), 0, 25.148),
        ((-0.2, 0, 0.65), (3.0811, 2.6181), 90, 25.342),
        ((0.1, 0.15, 0.65), (3.0527, 2.6275), 153.23, 25.199),
    ],
)
def test_force_ellipses(point, semi_axes, degrees, area):
    found = robots.force_map(point)
    here = np.abs(found.points - point).sum(axis=1).argmin()
    assert found.semi_axes[here] == pytest.approx(semi_axes, abs=1e-4)
    assert found.areas[here] == pytest.approx(area, abs=1e-3)
    assert degrees is None or abs(np.sin(found.angles[here] - np.radians(degrees))) < 2e-4


def test_every_axis_on_a_tilted_plane_takes_a_torque_of_one():
    found = robots.force_map((0.05, 0, 0.55), (1, 2, 2))
    assert np.abs((found.points - found.origin) @ (1, 2, 2)).max() < 1e-12
    transposed = jacobian(inverse_kinematics(found.points)).mT
    major = found.semi_axes[:, :1] * np.column_stack([np.cos(found.angles), np.sin(found.angles)]) @ found.basis
    forces = np.concatenate([found.ellipsoids, major[..., None]], axis=2)
    assert np.linalg.norm(transposed @ forces, axis=1) == pytest.approx(1.0)
    with pytest.raises(tl.ModelError, match="no grid point in the workspace"):
        robots.force_map((0, 0, 450))


def test_a_geometry_is_recovered_from_exact_poses():
    geometry, points, _ = random_robot(1)
    angles = inverse_kinematics(points, geometry)
    fit = robots.fit_geometry(angles, points, geometry.replace(arm_length=geometry.arm_length * 1.2))
    assert fit.geometry.linkage()[:3] == pytest.approx(geometry.linkage()[:3])
    with pytest.raises(tl.ModelError, match="do not fix the geometry"):
        robots.fit_geometry(np.zeros((5, 3)), np.tile((0, 0, 0.45), (5, 1)))


def test_the_geometry_of_a_real_robot_leaves_the_known_residual(shared):
    angles, points = (
        np.vstack([np.load(file) for file in sorted((shared / "data/delta-robot").glob(f"{name}_history*"))])
        for name in ("theta", "ee")
    )
    start = DeltaGeometry(azimuths=np.radians([270, 30, 150]))
    fit = robots.fit_geometry(np.radians(angles), points * (0.01, 0.01, -0.01), start)
    assert round(100 * fit.residual, 3) <= 0.080
    assert fit.geometry.linkage()[:3] == pytest.approx((0.022, 0.314, 0.587), abs=1e-3)


def test_an_animation_moves_and_overwrites_nothing(tmp_path):
    angles = tl.Signal([0, 0.21], [[0, 0, 0], [10, 30, 50]], "deg")
    with Image.open(robots.animate(angles, tmp_path / "run.gif")) as image:
        first = np.array(image.convert("L"))[100:]
        image.seek(4)
        assert image.n_frames == 5
        assert (np.array(image.convert("L"))[100:] != first).sum() > 1000
    with pytest.raises(tl.FileError, match="exists"):
        robots.animate(angles, tmp_path / "run.gif")
