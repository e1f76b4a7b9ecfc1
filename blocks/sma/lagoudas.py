"""The model of Lagoudas and others (2012), in tension."""

import math

from twinloop.blocks.kernels.roots import Bracket, narrowed, next_try
from twinloop.blocks.sma.material import Point, Surroundings
from twinloop.blocks.sma.phase_diagram import MAX_ITERATIONS, PhaseDiagram
from twinloop.fields import Array, Derived, Param, added

_TOLERANCE = 1e-10
"""In the fraction of martensite."""
_SETTLED_STRESS = 1e3
"""After a Newton step of this many Pa, the next would be below 0.1 Pa."""


def _hardening(martensite: float, rising: float, falling: float) -> float:
    if rising == 1.0 and falling == 1.0:
        return martensite
    return float(0.5 * (1.0 + martensite**rising - (1.0 - martensite) ** falling))


class Lagoudas(PhaseDiagram):
    """ε = σ·(1/E_A + ξ·ΔS) + ε_t, where ξ moves just enough to keep both driving forces Φ from rising above 0.

    dε_t = H(σ)·dξ while martensite forms, and ε_t/ξ is held while it reverts. H saturates at `recoverable_strain`.
    """

    minimum_strain: Param[float] = added(Param(0.0, "1", bounds=(0.0, 1.0), doc="H_min, in Lagoudas's model"))
    saturation_rate: Param[float] = added(Param(5e-8, "1/Pa", positive=True, doc="k, in Lagoudas's model"))
    critical_stress: Param[float] = added(Param(0.0, "Pa", bounds=(0.0, math.inf), doc="σ_crit, in Lagoudas's model"))
    calibration_stress: Param[float] = added(
        Param(172e6, "Pa", positive=True, doc="σ_cal, at which Lagoudas's model has the given slopes")
    )
    hardening_exponents: Param[Array] = added(
        Param((1.0,) * 4, "1", bounds=(0.0, 1.0), positive=True, shape=4, doc="n₁ to n₄, in Lagoudas's model")
    )
    entropy: float = added(Derived("Pa/K", doc="s₀"))
    asymmetry: float = added(Derived("1", doc="D"))
    forward_hardening: float = added(Derived("Pa", doc="a₁"))
    reverse_hardening: float = added(Derived("Pa", doc="a₂"))

    def check_lagoudas(self) -> None:
        """Refuse constants that do not fit together."""
        if self.minimum_strain > self.recoverable_strain:
            raise ValueError(
                f"minimum_strain is {self.minimum_strain:g}, but must not exceed recoverable_strain, "
                f"{self.recoverable_strain:g}, at which it saturates."
            )
        strain, slope = self.transformation_strain(self.calibration_stress)
        softening = 1.0 / self.martensite_modulus - 1.0 / self.austenite_modulus
        if not min(strain, strain + self.calibration_stress * (slope + softening)) > 0.0:
            raise ValueError(
                "transforming at calibration_stress would not lengthen the wire, so the slopes cannot hold there. "
                "Give a calibration_stress above critical_stress, or a larger recoverable_strain."
            )

    def prepare_lagoudas(self) -> None:
        """The constants that give the phase diagram its slopes at σ_cal."""
        strain, slope = self.transformation_strain(self.calibration_stress)
        plain = strain + self.calibration_stress * slope
        whole = (plain + self.calibration_stress * self.extra_compliance) / (
            self.martensite_slope + self.austenite_slope
        )
        self.entropy = -2.0 * self.martensite_slope * self.austenite_slope * whole
        self.asymmetry = (self.martensite_slope - self.austenite_slope) * whole / plain
        self.forward_hardening = self.entropy * (self.martensite_finish - self.martensite_start)
        self.reverse_hardening = self.entropy * (self.austenite_start - self.austenite_finish)

    def transformation_strain(self, stress: float) -> tuple[float, float]:
        """H(σ) and its slope."""
        if stress < self.critical_stress:
            return self.minimum_strain, 0.0
        decay = math.exp(-self.saturation_rate * (stress - self.critical_stress))
        short = (self.recoverable_strain - self.minimum_strain) * decay
        return self.recoverable_strain - short, self.saturation_rate * short

    def driving_force(self, forward: bool, at: Point, strain: float) -> float:
        """Φ_f or Φ_r, for the transformation strain that goes with it. a₃, u₀ and Y sum to s₀·M_s or s₀·A_f."""
        n, elastic = self.hardening_exponents, 0.5 * self.extra_compliance * at.stress * at.stress
        if forward:
            drive = (1.0 - self.asymmetry) * at.stress * strain + elastic
            drive += self.entropy * (self.as_new(at.temperature, True) - self.martensite_start)
            return drive - self.forward_hardening * _hardening(at.martensite, n[0], n[1])
        drive = (1.0 + self.asymmetry) * at.stress * strain + elastic
        drive += self.entropy * (self.as_new(at.temperature, False) - self.austenite_finish)
        return self.reverse_hardening * _hardening(at.martensite, n[2], n[3]) - drive

    def moved(self, forward: bool, around: Surroundings, martensite: float, strain: float) -> tuple[Point, float]:
        """The point with this much martensite, and its Φ. `strain` is ε_t/ξ in reverse, and else H before the step."""
        formed = (martensite - self.martensite_fraction) / self.recoverable_strain
        if not forward:
            point = self.balanced(around, martensite, martensite * strain / self.recoverable_strain)
            return point, self.driving_force(False, point, strain)
        if not around.held:
            free = self.balanced(around, martensite, self.oriented_fraction).stress
            relief = (martensite - self.martensite_fraction) / (around.compliance + self.compliance(martensite))
            strain = self.strain_while_relaxing(free, relief)
        point = self.balanced(around, martensite, self.oriented_fraction + formed * strain)
        return point, self.driving_force(True, point, strain)

    def strain_while_relaxing(self, free: float, relief: float) -> float:
        """H(σ) where σ = free − relief·H(σ). H is concave above σ_crit, so Newton's method from below converges."""
        if free - relief * self.minimum_strain <= self.critical_stress:
            return self.minimum_strain
        stress, strain = max(self.critical_stress, free - relief * self.recoverable_strain), 0.0
        for _ in range(MAX_ITERATIONS):
            strain, slope = self.transformation_strain(stress)
            step = (free - relief * strain - stress) / (1.0 + relief * slope)
            stress, strain = stress + step, strain + slope * step
            if not step > _SETTLED_STRESS:
                break
        return strain

    def solve_lagoudas(self, around: Surroundings) -> Point:
        """One step: elastic, or else back to Φ = 0."""
        start = self.martensite_fraction
        point, strain, force = self.balanced(around, start, self.oriented_fraction), 0.0, 0.0
        if start < 1.0:
            strain = self.transformation_strain(point.stress)[0]
            force = self.driving_force(True, point, strain)
        forward = force > 0.0
        if start > 0.0 and not forward:
            strain = self.recoverable_strain * self.oriented_fraction / start
            force = self.driving_force(False, point, strain)
        if not force > 0.0:
            return point
        n = self.hardening_exponents
        gentlest = self.forward_hardening * (n[0] + n[1]) if forward else self.reverse_hardening * (n[2] + n[3])
        stiffness = 0.5 * gentlest - self.entropy * around.latent_heat  # Φ falls at least about this fast.
        x = min(start + force / stiffness, 1.0) if forward else max(start - force / stiffness, 0.0)
        bracket, end = Bracket(start, force, start, force), 1.0 if forward else 0.0
        for _ in range(MAX_ITERATIONS):
            point, force = self.moved(forward, around, x, strain)
            bracket = narrowed(bracket, x, force)
            bracketed = (force > 0.0) != (bracket.far_value > 0.0)
            width = abs(x - bracket.far) if bracketed else abs(x - end)
            if not min(abs(force) / stiffness, width) > _TOLERANCE:
                break
            x = next_try(bracket) if bracketed else end
        return point
