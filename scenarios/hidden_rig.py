"""A virtual SMA rig in place of a laboratory's. Only its samples leave it: no fit imports this truth."""

import numpy as np

import twinloop as tl
from twinloop import hil
from twinloop.blocks import Sine, SmaBendingActuator
from twinloop.blocks.sma.presets import TEMPERATURES

_OFF_THE_DATA_SHEET = ("cooling_rate", "heating_gain", "latent_heat", "prestrain", "bending_stiffness")
_PERIOD = 0.001
"""A real arm moves between samples, so this one takes ten steps for each of the model's."""


def truth(seed: int) -> tuple[SmaBendingActuator, float, float]:
    """An arm within 15% of the data sheet, a delay of 15 to 40 ms, and a sensor's noise of 0.1° to 0.3°."""
    random, stock = np.random.default_rng(seed), SmaBendingActuator(period=_PERIOD)
    arm = stock.replace(**{name: getattr(stock, name) * random.uniform(0.85, 1.15) for name in _OFF_THE_DATA_SHEET})
    return arm, random.uniform(0.015, 0.04), random.uniform(0.1, 0.3)


def unlike_the_model(arm: SmaBendingActuator, seed: int) -> tl.Scenario:
    """That arm with Brinson's model for an even seed or Lagoudas's for an odd one, and other things that no fit frees.

    Its transformation is up to 4 K off, and its wire's offset up to 5%. Its room is up to 3 K off, and wanders by 1 K.
    """
    random = np.random.default_rng([seed, 1])
    arm = arm.replace(model="lagoudas" if seed % 2 else "brinson")
    shift, offset = random.uniform(-4.0, 4.0), arm.offset * random.uniform(0.95, 1.05)
    arm = arm.replace(offset=offset, **{name: getattr(arm, name) + shift for name in TEMPERATURES})
    mean, phase = arm.ambient_temperature + random.uniform(-3.0, 3.0), random.uniform(0.0, 2.0 * np.pi)
    room = Sine(amplitude=1.0, frequency=1 / 200, phase=phase, offset=mean, unit="K", period=_PERIOD)
    return tl.Scenario(arm=arm, room=room).connect("room", "arm.ambient")


def hidden_rig(rig: hil.Rig, seed: int = 0, *, model_error: bool = False) -> hil.VirtualRig:
    """The far end of a rig with an `arm`. It keeps to the loop's time, so a busy computer changes nothing.

    With `model_error`, no values of the stock arm's parameters reproduce it.
    """
    arm, delay, noise = truth(seed)
    plant = unlike_the_model(arm, seed) if model_error else tl.Scenario(arm=arm)
    return hil.VirtualRig(plant, rig, lockstep=True, delay=delay, noise={"arm.angle": f"{noise} deg"}, seed=seed)
