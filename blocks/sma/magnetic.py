"""A magnetic shape memory actuator: a Ni-Mn-Ga crystal in the gap of a coil's core, against a return spring."""

import math

from twinloop.block import Block
from twinloop.blocks.kernels.scalars import check_sampled, clip, first_time
from twinloop.fields import Alarm, Array, Derived, Input, Memory, Output, Param, Wired

MU_0 = 4e-7 * math.pi
_AT_LEAST_ZERO = (0.0, math.inf)
_STEPS_PER_TIME_CONSTANT = 6.0
_MAX_SUBSTEPS = 64
_MAX_ITERATIONS = 60
_SETTLED = 1e-13
_LONGEST_MOVE = 0.25
_MIN_SHARE = 1e-3
"""What is left of a constant that its temperature slope would take below zero."""


def _saturating(field: float, knee: float) -> float:
    """M/M_s."""
    return min(field / knee, 1.0)


def _coenergy(field: float, knee: float) -> float:
    """∫ M/M_s dH."""
    return 0.5 * field * field / knee if field < knee else field - 0.5 * knee


class MagneticSmaActuator(Block):
    """position = l·ε₀·z: a Ni-Mn-Ga crystal that a coil's field lengthens and a spring pushes back, in m and N.

        |σ_mag − σ − k_z·(z − ½)| ≤ σ_tw,   σ_mag = (μ₀/ε₀)·∫(M_e − M_h)dH,   b·t·σ = F₀ + k_s·position + force
        B = μ₀·(H + z·M_e + (1 − z)·M_h),   N·i = H·t + B·gap/μ₀,   v = R·i + d(N·l·b·B)/dt
        C·dT/dt = R·i² + σ_tw·ε₀·l·b·t·|dz/dt| − G·(T − T∞)

    The share z of the long variant moves only as far as keeps the first line true. Wire `voltage` or `current`; its
    mean over each period shows at the period's end. Wire `applied_force`, `applied_position` or neither. With
    `applied_position` the crystal is also elastic, so that it can drive a `Mass`. At t = 0 the coil is off and cold.
    No measured record has validated it.
    """

    period = 1e-4
    between_jumps = "smooth"
    holds_outputs = False
    length: Param[float] = Param(0.02, "m", positive=True, doc="l, along the stroke")
    width: Param[float] = Param(2.5e-3, "m", positive=True, doc="b")
    thickness: Param[float] = Param(1e-3, "m", positive=True, doc="t, along the field")
    twinning_strain: Param[float] = Param(0.06, "1", bounds=(0.0, 1.0), positive=True, doc="ε₀")
    twinning_stress: Param[float] = Param(0.5e6, "Pa", bounds=_AT_LEAST_ZERO, doc="σ_tw")
    hardening: Param[float] = Param(0.6e6, "Pa", positive=True, doc="k_z")
    modulus: Param[float] = Param(2e9, "Pa", positive=True, doc="E, used with `applied_position`")
    anisotropy: Param[float] = Param(1.67e5, "J/m**3", positive=True, doc="K_u")
    saturation: Param[float] = Param(514e3, "A/m", positive=True, doc="M_s")
    easy_field: Param[float] = Param(30e3, "A/m", positive=True, doc="H_e, which saturates the long variant")
    initial_fraction: Param[float] = Param(0.0, "1", bounds=(0.0, 1.0), doc="z before the load is put on")
    turns: Param[float] = Param(200.0, "1", positive=True, doc="N")
    coil_resistance: Param[float] = Param(3.0, "ohm", positive=True, doc="R at the reference temperature")
    gap: Param[float] = Param(0.3e-3, "m", bounds=_AT_LEAST_ZERO, doc="all the air in the field's path")
    preload: Param[float] = Param(2.0, "N", bounds=_AT_LEAST_ZERO, doc="F₀, of the return spring at position 0")
    stiffness: Param[float] = Param(1000.0, "N/m", bounds=_AT_LEAST_ZERO, doc="k_s, of the return spring")
    ambient_temperature: Param[float] = Param(295.0, "K", positive=True, doc="T at t = 0, and T∞ unless wired")
    heat_capacity: Param[float] = Param(20.0, "J/K", positive=True, doc="C, of coil, core and crystal together")
    conductance: Param[float] = Param(0.2, "W/K", positive=True, doc="G")
    reference_temperature: Param[float] = Param(295.0, "K", positive=True, doc="at which R, σ_tw and K_u are given")
    resistance_coefficient: Param[float] = Param(0.0039, "1/K", doc="of the coil; copper's")
    twinning_slope: Param[float] = Param(0.0, "Pa/K", doc="dσ_tw/dT")
    anisotropy_slope: Param[float] = Param(0.0, "J/(m**3*K)", doc="dK_u/dT")
    austenite_start: Param[float] = Param(318.15, "K", positive=True, doc="above it the run warns")

    voltage: float = Input("V", group="drive", averaged="mean")
    current: float = Input("A", group="drive", averaged="mean")
    applied_force: float = Input("N", default=0.0, doc="a load that pushes against the stroke")
    applied_position: float = Input("m", default=0.0, doc="where a body or a clamp holds the rod")
    ambient: float = Input("K", default=295.0, averaged="mean")
    by_voltage: bool = Wired("voltage")
    by_force: bool = Wired("applied_force")
    by_position: bool = Wired("applied_position")
    ambient_wired: bool = Wired("ambient")
    position: float = Output("m")
    force: float = Output("N", doc="with which the rod pushes, beyond what the return spring takes")
    long_fraction: float = Output("1", doc="z")
    coil_current: float = Output("A")
    flux_linkage: float = Output("Wb", doc="N·l·b·B")
    field: float = Output("A/m", doc="H in the crystal")
    temperature: float = Output("K")

    area: float = Derived("m**2")
    linkage_per_field: float = Derived(doc="μ₀·N·l·b")
    substeps: int = Derived()
    substep: float = Derived("s")
    implicitness: float = Derived(doc="½ for the trapezoidal rule, and more where that would ring")

    fraction: float = Memory(0.0, "1", bounds=(0.0, 1.0))
    inner_field: float = Memory(0.0, "A/m")
    magnetisation: float = Memory(0.0, "A/m")
    kelvin: float = Memory(0.0, "K")
    shown: Array = Memory(shape=4, doc="those four at the last sample, since a step may be taken ahead of time")
    at_sample: bool = Memory(True)
    overheated: float = Alarm("the crystal passed austenite_start, where a real one stops moving. Drive it less")
    last_position: float = Memory(0.0, "m")
    begun: bool = Memory(False)
    too_coarse: float = Alarm(
        "the rod moved a quarter of its stroke within one period, too fast for the coil's back voltage to follow. "
        "Give a shorter period"
    )

    def check(self) -> None:
        check_sampled(self.sampled)
        blocking = self.anisotropy / self.twinning_strain + 0.5 * self.hardening - self.twinning_stress
        if not blocking > 0.0:
            raise ValueError(
                f"twinning_stress is {self.twinning_stress / 1e6:g} MPa, and no field can overcome more than "
                f"{(blocking + self.twinning_stress) / 1e6:.3g} MPa. Lower it, or check anisotropy's unit."
            )

    def prepare(self) -> None:
        self.area = self.width * self.thickness
        self.linkage_per_field = MU_0 * self.turns * self.length * self.width
        quickest = self.linkage_per_field * self.turns / ((self.thickness + self.gap) * self.coil_resistance)
        self.substeps = 1 + int(min(_STEPS_PER_TIME_CONSTANT * self.period / quickest, _MAX_SUBSTEPS - 1.0))
        self.substep = self.period / self.substeps
        self.implicitness = max(0.5, 1.0 - 0.5 * quickest / self.substep)

    def start(self) -> None:
        self.fraction, self.kelvin = self.initial_fraction, self.ambient_temperature

    def at_temperature(self, value: float, slope: float, kelvin: float) -> float:
        """A constant that is linear in the temperature."""
        return max(value + slope * (kelvin - self.reference_temperature), _MIN_SHARE * value)

    def hard_field(self, kelvin: float) -> float:
        """H_K, which saturates the short variant."""
        anisotropy = self.at_temperature(self.anisotropy, self.anisotropy_slope, kelvin)
        return self.easy_field + 2.0 * anisotropy / (MU_0 * self.saturation)

    def magnetic_stress(self, field: float, hard_field: float) -> float:
        """σ_mag."""
        difference = _coenergy(abs(field), self.easy_field) - _coenergy(abs(field), hard_field)
        return MU_0 * self.saturation * difference / self.twinning_strain

    def amperes(self, field: float, magnetisation: float) -> float:
        """i."""
        return (field * (self.thickness + self.gap) + magnetisation * self.gap) / self.turns

    def stress_line(self) -> tuple[float, float]:
        """σ at z = 0 under the present load, and its slope in z."""
        if self.by_position:  # Position 0 is where the preload alone leaves the short variant.
            squeeze = self.modulus * self.applied_position / self.length
            return self.preload / self.area - squeeze, self.modulus * self.twinning_strain
        spring = self.stiffness * self.length * self.twinning_strain
        return (self.preload + self.applied_force) / self.area, spring / self.area

    def field_for(self, drive: float, share: float, fraction: float, hard_field: float) -> tuple[float, float]:
        """H ≥ 0 for which H + share·M = drive, and the slope in H of that sum."""
        long, short = share * self.saturation * fraction, share * self.saturation * (1.0 - fraction)
        steep, gentle = 1.0 + long / self.easy_field + short / hard_field, 1.0 + short / hard_field
        if drive < steep * self.easy_field:
            return drive / steep, steep
        if drive - long < gentle * hard_field:
            return (drive - long) / gentle, gentle
        return drive - long - short, 1.0

    def settle(self, drive: float, share: float) -> None:
        """Move z, H and M together until H + share·M = drive and the twin boundaries rest. Newton's, in a bracket."""
        hard, z = self.hard_field(self.kelvin), self.fraction
        friction = self.at_temperature(self.twinning_stress, self.twinning_slope, self.kelvin)
        stress, stress_slope = self.stress_line()
        low, high, held, field, gain = -math.inf, math.inf, 0.0, 0.0, 0.0
        for iteration in range(_MAX_ITERATIONS):
            field, permeability = self.field_for(abs(drive), share, z, hard)
            gain = self.saturation * (_saturating(field, self.easy_field) - _saturating(field, hard))
            push = self.magnetic_stress(field, hard) - stress - stress_slope * z - self.hardening * (z - 0.5)
            held = clip(push, -friction, friction) if iteration == 0 else held
            slope = MU_0 * share * gain * gain / (self.twinning_strain * permeability) + stress_slope + self.hardening
            low, high = (z, high) if push > held else (low, z)
            trial = clip(z + (push - held) / slope, 0.0, 1.0)
            if not abs(trial - z) > _SETTLED:
                break
            z = trial if low < trial < high else 0.5 * (low + high)
        self.kelvin += (
            friction * self.twinning_strain * self.area * self.length * abs(z - self.fraction) / self.heat_capacity
        )
        self.fraction, self.inner_field = z, math.copysign(field, drive)
        self.magnetisation = math.copysign(self.saturation * _saturating(field, hard) + z * gain, drive)

    def step_coil(self, resistance: float) -> float:
        """Integrate the flux over a period, and return the mean of i²."""
        late, early = self.implicitness * self.substep, (1.0 - self.implicitness) * self.substep
        per_field = self.linkage_per_field + late * resistance * self.amperes(1.0, 0.0)
        share = (self.linkage_per_field + late * resistance * self.amperes(0.0, 1.0)) / per_field
        squares = 0.0
        for _ in range(self.substeps):
            before = self.amperes(self.inner_field, self.magnetisation)
            linkage = self.linkage_per_field * (self.inner_field + self.magnetisation)
            self.settle((linkage + self.substep * self.voltage - early * resistance * before) / per_field, share)
            after = self.amperes(self.inner_field, self.magnetisation)
            squares += ((early * before + late * after) / self.substep) ** 2
        return squares / self.substeps

    def sense(self, t: float) -> None:
        self.at_sample = True

    def visible(self) -> tuple[float, float, float, float]:
        """z, H, M and T at the latest sample."""
        if self.at_sample:
            return self.fraction, self.inner_field, self.magnetisation, self.kelvin
        return self.shown[0], self.shown[1], self.shown[2], self.shown[3]

    def record(self, t: float, node: int) -> None:
        self.shown[0], self.shown[1], self.shown[2], self.shown[3] = self.visible()
        self.at_sample = False

    def yielded(self, fraction: float, field: float, kelvin: float) -> float:
        """Where the present load takes z in this field."""
        stress, stress_slope = self.stress_line()
        friction = self.at_temperature(self.twinning_stress, self.twinning_slope, kelvin)
        push = self.magnetic_stress(field, self.hard_field(kelvin)) - stress + 0.5 * self.hardening
        slope = stress_slope + self.hardening
        return clip(clip(fraction, (push - friction) / slope, (push + friction) / slope), 0.0, 1.0)

    def output(self, t: float) -> None:
        fraction, field, magnetisation, kelvin = self.visible()
        self.field, self.temperature, self.coil_current = field, kelvin, self.amperes(field, magnetisation)
        self.flux_linkage = self.linkage_per_field * (field + magnetisation)
        # The boundaries give way between samples too, or a moving body would meet the elastic crystal.
        z = self.yielded(fraction, field, kelvin)
        if self.by_position:  # The field follows them. If held, it would push too far, and friction would keep that.
            share = self.gap / (self.thickness + self.gap)
            field = self.field_for(abs(field + share * magnetisation), share, z, self.hard_field(kelvin))[0]
            z = self.yielded(fraction, field, kelvin)
        self.long_fraction = z
        if self.by_position:
            self.position = self.applied_position
            stress, stress_slope = self.stress_line()
            spring = self.preload + self.stiffness * self.applied_position
            self.force = self.area * (stress + stress_slope * z) - spring
        else:
            self.position, self.force = self.length * self.twinning_strain * z, self.applied_force

    def update(self, t: float) -> None:
        if self.by_force and self.by_position:
            raise ValueError("applied_force and applied_position are both wired. Keep one: the other is an output.")
        copper = self.coil_resistance * self.resistance_coefficient
        resistance = self.at_temperature(self.coil_resistance, copper, self.kelvin)
        if self.by_voltage and self.by_position:
            moved = abs(self.applied_position - self.last_position) / (self.length * self.twinning_strain)
            self.too_coarse = first_time(self.too_coarse, t, self.begun and moved > _LONGEST_MOVE)
            self.last_position, self.begun = self.applied_position, True
        if self.by_voltage:
            square = self.step_coil(resistance)
        else:
            path = self.thickness + self.gap
            self.settle(self.turns * self.current / path, self.gap / path)
            square = self.current**2
        air = self.ambient if self.ambient_wired else self.ambient_temperature
        steady = air + resistance * square / self.conductance
        self.kelvin -= (steady - self.kelvin) * math.expm1(-self.period * self.conductance / self.heat_capacity)
        self.overheated = first_time(self.overheated, t, self.kelvin > self.austenite_start)
