"""A driver and a clock that the tests steer."""

from dataclasses import dataclass

from twinloop.hil import Actuator, Channel, Driver, Pacer, Rig, Sensor


@dataclass(kw_only=True)
class Fake(Driver):
    """`levels` are its inputs and `written` its outputs so far. The calls named in `broken` raise."""

    period: float = 0.01

    def __post_init__(self):
        super().__post_init__()
        self.levels, self.written, self.calls, self.broken = {}, [], [], set()

    @property
    def cutoff(self):
        return 1e6

    def channel(self, name, output):
        if name == "pwm":
            return Channel(0.0, 1.0, pwm=True, sensing_duty=0.04)
        return Channel(-100.0, 100.0, pulsed=name.startswith("pulsed"))

    def _call(self, name):
        self.calls.append(name)
        if name in self.broken:
            raise OSError(f"{name} is broken")

    def open(self, inputs, outputs):
        self._call("open")
        self._inputs = inputs

    def arm(self, highest):
        self._call("arm")

    def read(self):
        self._call("read")
        return [self.levels.get(name, 1.0) for name in self._inputs]

    def write(self, values):
        self._call("write")
        self.written.append(list(values))

    def close(self):
        self._call("close")


class Time:
    """A clock on which only sleeping and looking take time."""

    def __init__(self, look=0.0):
        self.seconds, self._look = 100.0, look

    def now(self):
        self.seconds += self._look
        return self.seconds

    def sleep(self, seconds):
        self.seconds += seconds

    def pacer(self, rate_factor=1.0):
        self._look = self._look or 5e-6
        return Pacer(rate_factor, now=self.now, sleep=self.sleep)


def fake_rig(sensor=(), actuator=(), **settings):
    """One device, which stands in for `plant` with its ports u and y."""
    return Rig(
        devices={"box": Fake()},
        sensors={"plant.y": Sensor(**{"channel": "in", "min": -50, "max": 50} | dict(sensor))},
        actuators={"plant.u": Actuator(**{"channel": "out", "min": 0, "max": 6, "safe": 0} | dict(actuator))},
        **settings,
    )
