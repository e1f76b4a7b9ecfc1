"""First guesses of an SMA bending actuator's thermal constants, from one step of voltage."""

import math

import numpy as np

from twinloop.blocks import SmaBendingActuator
from twinloop.errors import ModelError
from twinloop.signals import Signal


def guess_from_step(arm: SmaBendingActuator, angle: Signal, voltage: float, switched_off: float) -> dict[str, float]:
    """`cooling_rate` and `heating_gain`, from the angle as a `voltage` is held until it settles, then switched off.

    h = ln((θ₁ − θ₂)/(θ₂ − θ₃))/Δt from three stretches of the fall, and γ = h·(T − T∞)/v², where T is the temperature
    at which the arm's other parameters hold the settled angle. Latent heat slows the fall, so both come out low.
    """
    angle = angle.to("rad") if angle.unit else angle
    heated, falling = angle.between(stop=switched_off), angle.between(switched_off)
    if len(heated) < 10 or len(falling) < 10 or not voltage:
        raise ModelError(f"A step test needs a voltage, and ten samples each before and after {switched_off:g} s.")
    settled, rest = (float(each.values[-max(len(each) // 10, 1) :].mean()) for each in (heated, falling))
    remaining = (falling.values - rest) / (settled - rest if settled > rest else math.nan)
    begin, end = (float(falling.time[np.argmax(remaining < share)]) for share in (0.8, 0.1))
    interval = (end - begin) / 3
    first, second, third = falling.at(begin + interval * np.linspace(0, 3, 300).reshape(3, -1)).mean(axis=1)
    if not first - second > second - third > 0:
        raise ModelError("The angle does not fall and level off after the switch. Record until the arm is at rest.")
    cooling_rate = math.log((first - second) / (second - third)) / interval

    stress = settled * arm.bending_stiffness / (arm.offset * math.pi * arm.diameter**2 / 4 * arm.length)
    loop_width = np.average(arm.loop_medians * np.exp(arm.loop_shapes**2 / 2), weights=arm.loop_weights)
    temperature = arm.transition_temperature + (stress - arm.transition_stress + loop_width) / arm.stress_slope
    heating_gain = cooling_rate * float(temperature - arm.ambient_temperature) / voltage**2
    return {"cooling_rate": cooling_rate, "heating_gain": heating_gain}
