import numpy as np
import pytest

from twinloop.studies.optimise.marquardt import levenberg_marquardt
from twinloop.studies.optimise.search import minimise, usual_candidates
from twinloop.studies.optimise.swarm import particle_swarm


def test_marquardt_finds_the_ridge_solution_and_never_climbs():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(30, 4)), random.normal(size=30)
    pieces = (slice(0, 10), slice(10, 30))
    found = levenberg_marquardt(
        lambda w: a @ w - b, lambda w: ((a[rows] @ w - b[rows], a[rows]) for rows in pieces), np.ones(4), penalty=2.0
    )
    assert found.weights == pytest.approx(np.linalg.solve(a.T @ a + 2 * np.eye(4), a.T @ b), abs=1e-7)
    assert np.all(np.diff(found.costs) < 0)


def test_swarm_stays_in_its_box_and_passes_over_nan():
    def cost(point):
        return np.nan if point[0] < 0.2 else np.sum((point - [0.6, 2.0]) ** 2)

    position, _ = particle_swarm(cost, np.zeros(2), np.ones(2), iterations=30)
    assert position == pytest.approx([0.6, 1.0], abs=0.01)


@pytest.mark.parametrize("size", [2, 5, 20, 40])
def test_the_search_finds_the_floor_of_a_slanted_valley_and_knows_when_it_has_not(size):
    random = np.random.default_rng(size)
    mixing, centre = np.linalg.qr(random.normal(size=(size, size)))[0] * np.geomspace(1, 10, size), random.random(size)

    def costs(points):
        return np.where(points[:, 0] > centre[0] + 0.1, 1e300, 1 + np.square((points - centre) @ mixing).sum(axis=1))

    found = minimise(lambda points, _: costs(points), np.zeros(size), budget := usual_candidates(size, 300), 0)
    assert found.cost == pytest.approx(1, abs=2e-3) and found.converged and found.tried <= budget
    assert not minimise(lambda points, _: costs(points), np.zeros(size), 10 + 4 * size, 0).converged


@pytest.mark.parametrize("constant", [0.0, 1e6, -1e6])
@pytest.mark.parametrize("size", [2, 8])
def test_a_constant_in_the_cost_does_not_end_the_search_early(constant, size):
    centre, weights = np.linspace(0.2, 0.7, size), np.geomspace(1, 30, size)

    def costs(points, _):
        return constant + np.square(np.cumsum(points - centre, axis=1)) @ weights

    found = minimise(costs, np.zeros(size), usual_candidates(size, 300), 0)
    assert found.converged and found.point == pytest.approx(centre, abs=3e-3)


def bowl(points, centre):
    return 1 + np.square(points - centre).sum(axis=1)


@pytest.mark.parametrize(
    "draft",
    [
        lambda points: bowl(points, 0.3) * (1 + 1e-5),
        lambda points: bowl(points, 0.31) + 1e-3,
        lambda points: bowl(points, 0.9),
        lambda points: bowl(points, 0.3) + 1e-3 * np.sin(1e7 * points.sum(axis=1)),
        lambda points: np.full(len(points), 1e300),
    ],
    ids=["close", "biased", "misleading", "noisy", "failing"],
)
def test_the_result_is_of_the_true_cost_whatever_its_drafts_say(draft):
    def costs(points, accuracy):
        return draft(points) if accuracy.rtol else bowl(points, 0.3)

    found = minimise(costs, np.zeros(8), budget := usual_candidates(8, 300), 0)
    assert found.cost == bowl(found.point[np.newaxis], 0.3)[0] == pytest.approx(1, abs=1e-6)
    assert found.converged and found.tried <= budget


@pytest.mark.parametrize("size", [6, 50])
@pytest.mark.parametrize(
    "cost, share",
    [
        (lambda away: abs(away).mean(axis=1), 0.02),
        (lambda away: np.square(away).mean(axis=1) + 1e-4 * (1 + np.sin(1e7 * away.sum(axis=1))), 0.1),
        (
            lambda away: (
                1 - np.exp(-np.square(away[:, :2]).sum(axis=1) / 0.01) - np.exp(-400 * (away[:, 0] + 0.5) ** 2) / 2
            ),
            0.01,
        ),
    ],
    ids=["kinked", "noisy", "starting in the shallower well"],
)
def test_many_dimensions_need_no_smooth_bowl(cost, share, size):
    start = np.full(size, 0.1)
    found = minimise(lambda points, _: cost(points - 0.6), start, usual_candidates(size, 300), 0)
    assert found.cost < share * cost(start[np.newaxis] - 0.6)[0]


def test_ripples_do_not_hide_the_bottom_of_a_bowl_in_many_dimensions():
    centre = np.linspace(0.25, 0.75, 20)

    def costs(points, _):
        away = 10 * (points - centre)
        return np.sum(away**2 + 1 - np.cos(2 * np.pi * away), axis=1)

    found = minimise(costs, np.full(20, 0.1), usual_candidates(20, 300), 0)
    assert found.converged and found.point == pytest.approx(centre, abs=1e-3)
