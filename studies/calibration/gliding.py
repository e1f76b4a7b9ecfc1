"""Steps along a surrogate's ridge whose length does not depend on how thin it is.

The points (z, c(z)), with c the surrogate's components, make a surface on which the ridge is as wide as it is long.
A step goes along a tangent, and Newton's method brings it back to the surface along the normal. This is the random walk
of Zappa, Holmes-Cerfon and Goodman (2018), on the lifted manifold of Au, Graham and Thiery (2023).
"""

import math
from typing import NamedTuple

import numpy as np

from twinloop.fields import Array
from twinloop.studies.calibration.surrogates import Surrogate

_STRIDES = (0.2, 2.5)
"""The least and most, in standard deviations. Bends need short ones."""
_NEWTON_STEPS, _TOLERANCE = 5, 1e-5


class _Place(NamedTuple):
    z: Array
    components: Array
    jacobian: Array
    """By point, coordinate and component."""

    @classmethod
    def of(cls, surrogate: Surrogate, z: Array) -> "_Place":
        columns, jacobian = surrogate.linearised(z)
        return cls(z, columns[:, :-1], jacobian[..., :-1])

    def along(self, z: Array, components: Array) -> Array:
        """The products of a displacement with the tangents here."""
        return np.asarray(z + (self.jacobian @ components[..., None])[..., 0])

    def solved(self, other: "_Place", products: Array) -> tuple[Array, Array]:
        """The step at the other place that has these products with the tangents here, and the log determinant."""
        matrices = np.eye(self.z.shape[1]) + self.jacobian @ other.jacobian.swapaxes(1, 2)
        log_determinants = np.linalg.slogdet(matrices)[1]
        matrices[~np.isfinite(log_determinants)] = np.nan
        return np.asarray(np.linalg.solve(matrices, products[..., None])[..., 0], float), log_determinants

    def stepped(self, surrogate: Surrogate, products: Array, stride: Array) -> tuple[Array, Array]:
        """Where a step ends, or NaN if nowhere; and the log of its density, but for a factor that is the same back."""
        step, log_determinants = self.solved(self, products)
        log_density, z = -0.5 * (log_determinants + np.vecdot(step, products) / stride**2), self.z + step
        for _ in range(_NEWTON_STEPS):
            there = _Place.of(surrogate, z)
            step = self.solved(there, products - self.along(z - self.z, there.components - self.components))[0]
            z = z + step
        return np.where(np.abs(step).max(axis=1, keepdims=True) < _TOLERANCE, z, np.nan), log_density


@np.errstate(all="ignore")  # A step that diverges is refused.
def glided(surrogate: Surrogate, z: Array, random: np.random.Generator) -> tuple[Array, Array]:
    """A trial for each point, and the log of how much likelier the proposal back is: -inf if it has none."""
    shortest, longest = np.log(_STRIDES)
    here, stride = _Place.of(surrogate, z), np.exp(random.uniform(shortest, longest, len(z))) / math.sqrt(z.shape[1])
    products = here.along(random.standard_normal(z.shape), random.standard_normal(here.components.shape))
    trials, forth = here.stepped(surrogate, stride[:, None] * products, stride)
    there = _Place.of(surrogate, trials)
    returns, back = there.stepped(surrogate, there.along(z - trials, here.components - there.components), stride)
    return trials, np.where(np.abs(returns - z).max(axis=1) < _TOLERANCE, back - forth, -np.inf)
