"""The general library: sources, maths, routing, logic, dynamics, control, scores and faults."""

from twinloop.blocks.general.integrators import Integrator, Lag
from twinloop.blocks.general.maths import Gain, Sum
from twinloop.blocks.general.noise import Noise, WhiteNoise
from twinloop.blocks.general.nonlinear import Saturation
from twinloop.blocks.general.pid import PID, ContinuousPID, SampledPID
from twinloop.blocks.general.sources import Constant, Sine, Step
from twinloop.blocks.general.tables import Playback

__all__ = [
    "PID",
    "Constant",
    "ContinuousPID",
    "Gain",
    "Integrator",
    "Lag",
    "Noise",
    "Playback",
    "SampledPID",
    "Saturation",
    "Sine",
    "Step",
    "Sum",
    "WhiteNoise",
]
