"""Delayed Rejection Adaptive Metropolis (Haario, Laine, Mira and Saksman, 2006).

The chains step together, so that their trial points make one ensemble, and they pool what they learn about the
proposal. The proposal and the random numbers follow from the seed and the steps so far, so resuming changes nothing.

A random walk needs about five iterations for each dimension to forget where it was. So some steps are jumps instead:
Metropolis–Hastings proposals from a Student's t fitted to the steps so far, which forget at once. Their share of the
steps is the share of them that is accepted, so it is high for a nearly Gaussian posterior. Where it is low, most
steps are screened on a surrogate instead.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinloop.fields import Array
from twinloop.studies.calibration.screening import Screen, learned
from twinloop.studies.calibration.students import Student, square_root
from twinloop.studies.calibration.surrogates import Target

Density = Callable[[Array], Array]
"""For each row of points, a row that starts with the log density, -inf to reject, and may go on with notes to keep."""

_ADAPTATION_INTERVAL = 100
_SECOND_TRY = 0.2
_TARGET_ACCEPTANCE = 0.25
_GUESS_WEIGHT = 20
"""The first covariance counts as this many iterations for each dimension, and halves with as many moves."""
_JUMP_SHARES = (0.05, 0.85)
_BENT = 0.3
"""The share of jumps accepted below which a surrogate is worth learning."""
_MOST_SCREENED = 40
"""In more dimensions, no affordable number of simulations fixes a surrogate."""
_FIRST_SURROGATE, _SECOND_SURROGATE, _SURROGATE_GROWTH = 800, 4000, 4
"""In iterations. Each falls within the warm-up of the default chains that are four times as long."""
_UNSCREENED = 0.1
"""The share of steps that ignore the surrogate, and so can reach what it wrongly rules out."""
JUMPED, NOT_JUMPED, SCREENED, NOT_SCREENED = 3, -1, 4, -2


@dataclasses.dataclass(eq=False)
class Chains:
    """Rows 1 to `steps` are the steps taken by each chain, and row 0 is where it began."""

    points: Array
    """By step, chain and coordinate."""
    notes: Array
    """What the density returned for each point."""
    stages: NDArray[np.int8]
    """Which try was accepted at each step: 1, 2, or 0 for neither; or else one of JUMPED to NOT_SCREENED."""
    first_covariance: Array
    seed: int
    steps: int = 0
    jumps: bool = True
    screen: Screen | None = None
    trained: int = 0
    """The iterations at which a surrogate was last learned."""

    @classmethod
    def begin(cls, density: Density, starts: Array, covariance: Array, seed: int, *, jumps: bool = True) -> "Chains":
        """One chain at each row of `starts`."""
        stages = np.zeros((1, len(starts)), np.int8)
        return cls(starts[None].copy(), density(starts)[None], stages, covariance, seed, jumps=jumps)

    def resized(self, steps: int) -> "Chains":
        """A copy with room for exactly `steps` steps, at least those taken."""
        arrays: list[Any] = []
        for each in (self.points, self.notes, self.stages):
            arrays.append(np.zeros((steps + 1, *each.shape[1:]), each.dtype))
            arrays[-1][: self.steps + 1] = each[: self.steps + 1]
        return dataclasses.replace(self, points=arrays[0], notes=arrays[1], stages=arrays[2])


class _Proposal:
    """The mean and covariance of all steps so far, a factor that steers the first try's acceptance, and how to jump."""

    def __init__(self, chains: Chains) -> None:
        size = chains.points.shape[2]
        self._origin = chains.points[0].mean(axis=0)
        self._guess, self._guess_weight = chains.first_covariance, _GUESS_WEIGHT * size
        self._count = self._moves = self._updates = 0
        self._sum, self._squares = np.zeros(size), np.zeros((size, size))
        self.scale, self._jump_acceptance = 2.4 / math.sqrt(size), 0.5

    def learn(self, points: Array, stages: NDArray[np.int8]) -> None:
        moved = points.reshape(-1, len(self._origin)) - self._origin
        self._count += len(moved)
        self._moves += int(np.count_nonzero(stages > 0))
        self._sum += moved.sum(axis=0)
        self._squares += moved.T @ moved
        self._updates += 1
        jumps = (stages == JUMPED) | (stages == NOT_JUMPED)
        if (walks := (stages >= 0) & (stages <= 2)).any():
            self.scale *= math.exp(2 * self._updates**-0.6 * (np.mean(stages[walks] == 1) - _TARGET_ACCEPTANCE))
        if jumps.any():
            accepted = float(np.mean(stages[jumps] == JUMPED))
            self._jump_acceptance += (accepted - self._jump_acceptance) * 2 / (self._updates + 1)

    @property
    def jump_share(self) -> float:
        return float(np.clip(self._jump_acceptance, *_JUMP_SHARES))

    def student(self) -> Student:
        weight = self._guess_weight * 0.5 ** (self._moves / self._guess_weight)
        scatter = self._squares - np.outer(self._sum, self._sum) / max(self._count, 1)
        covariance = (scatter + weight * self._guess) / (self._count + weight)
        return Student(self._origin + self._sum / max(self._count, 1), square_root(covariance))


def _train(chains: Chains, target: Target, proposal: _Proposal) -> None:
    """Learn a surrogate if the jumps have failed, and again as the iterations grow."""
    count, size = chains.points.shape[1:]
    due = max(_SECOND_SURROGATE, _SURROGATE_GROWTH * chains.trained) if chains.trained else _FIRST_SURROGATE
    if chains.steps * count >= due and size <= _MOST_SCREENED and (chains.screen or proposal.jump_share < _BENT):
        visited = chains.points[chains.steps // 4 : chains.steps + 1].reshape(-1, size)
        if len(np.unique(visited, axis=0)) > 2 * size:
            random = np.random.default_rng([chains.seed, 5, chains.steps])
            chains.screen, chains.trained = learned(target, visited, proposal.student(), random), chains.steps * count


def advance(
    chains: Chains, density: Density, after_block: Callable[[], None] = lambda: None, target: Target | None = None
) -> None:
    """Step until the chains are full. However this ends, `chains.steps` counts only whole steps.

    With a `target`, a bent density gets a surrogate.
    """
    last, (count, size) = len(chains.points) - 1, chains.points.shape[1:]
    length, proposal = max(_ADAPTATION_INTERVAL // count, 25), _Proposal(chains)
    for block, first in enumerate(range(1, last + 1, length)):
        end = min(first + length, last + 1)
        if chains.steps + 1 < end:
            if target and chains.jumps and chains.steps + 1 == first:
                _train(chains, target, proposal)
            random = np.random.default_rng([chains.seed, 0, block])
            wide, narrow = random.standard_normal((2, length, count, size))
            narrow *= _SECOND_TRY
            # The log of the ratio of the densities of proposing the first try from the second, and from the start.
            reverse = (0.5 * (np.square(wide) - np.square(wide - narrow)).sum(axis=2)).tolist()
            chance = (-random.standard_exponential((length, count, 2))).tolist()
            student = proposal.student()
            kinds = random.random(length)
            jumping = kinds < (_UNSCREENED / 2 if chains.screen else proposal.jump_share * chains.jumps)
            landings = student.draw(length * count, random).reshape(length, count, size)
            wide, narrow = (each @ (proposal.scale * student.root) for each in (wide, narrow))
            steps = np.arange(chains.steps + 1 - first, end - first)
            # Where a jump lands does not depend on where it starts, so all of a block's make one large ensemble.
            if (jumps := steps[jumping[steps]]).size:
                landed = dict(
                    zip(jumps, density(landings[jumps].reshape(-1, size)).reshape(len(jumps), count, -1), strict=True)
                )
            for k in steps:
                if jumping[k]:
                    both = np.vstack([chains.points[chains.steps], landings[k]])
                    here, there = student.log_density(both).reshape(2, -1)
                    _decide(chains, landings[k], landed[k], here - there, chance[k], (JUMPED, NOT_JUMPED))
                elif chains.screen and kinds[k] > _UNSCREENED:
                    own = np.random.default_rng([chains.seed, 4, chains.steps])
                    trials, back = chains.screen.wandered(chains.points[chains.steps], own)
                    _decide(chains, trials, density(trials), back, chance[k], (SCREENED, NOT_SCREENED))
                else:
                    _walk(chains, density, wide[k], narrow[k], reverse[k], chance[k])
            after_block()
        proposal.learn(chains.points[first:end], chains.stages[first:end])


def _decide(
    chains: Chains, trials: Array, found: Array, reverse: Array, chance: list[list[float]], stages: tuple[int, int]
) -> None:
    """One Metropolis–Hastings step. `reverse` is the log of how much likelier the proposal back is."""
    points, notes, step = chains.points[chains.steps], chains.notes[chains.steps], chains.steps + 1
    accepted = found[:, 0] - notes[:, 0] + reverse >= [each[0] for each in chance]
    chains.points[step] = np.where(accepted[:, None], trials, points)
    chains.notes[step] = np.where(accepted[:, None], found, notes)
    chains.stages[step] = np.where(accepted, *stages)
    chains.steps = step


def _walk(
    chains: Chains, density: Density, wide: Array, narrow: Array, reverse: list[float], chance: list[list[float]]
) -> None:
    step = chains.steps + 1
    points, notes, stages = chains.points[step], chains.notes[step], chains.stages[step]
    points[:], notes[:] = chains.points[step - 1], chains.notes[step - 1]
    trials = points + wide
    found = density(trials)
    now, first, refused = notes[:, 0].tolist(), found[:, 0].tolist(), []
    for chain, value in enumerate(first):
        if chance[chain][0] <= value - now[chain]:
            points[chain], notes[chain], stages[chain] = trials[chain], found[chain], 1
        else:
            refused.append(chain)
    if refused:
        trials = (points + narrow).take(refused, axis=0)
        found = density(trials)
        for k, (chain, second) in enumerate(zip(refused, found[:, 0].tolist(), strict=True)):
            if second > first[chain]:  # Otherwise the reverse move would have stopped at its first try.
                refusals = math.expm1(first[chain] - second) / math.expm1(first[chain] - now[chain])
                if chance[chain][1] <= second - now[chain] + reverse[chain] + math.log(refusals):
                    points[chain], notes[chain], stages[chain] = trials[k], found[k], 2
    chains.steps = step
