"""What Brinson's and Lagoudas's models share: four temperatures and two slopes."""

from twinloop.blocks.sma.material import Material
from twinloop.fields import Param, added

MAX_ITERATIONS = 100


class PhaseDiagram(Material):
    """Base of the models that are independent of rate."""

    martensite_finish: Param[float] = added(Param(324.7, "K", positive=True, doc="M_f at no stress; not in the HEM"))
    martensite_start: Param[float] = added(Param(334.8, "K", positive=True, doc="M_s, likewise"))
    austenite_start: Param[float] = added(Param(340.6, "K", positive=True, doc="A_s, likewise"))
    austenite_finish: Param[float] = added(Param(355.8, "K", positive=True, doc="A_f, likewise"))
    martensite_slope: Param[float] = added(Param(7.46e6, "Pa/K", positive=True, doc="C_M; not in the HEM"))
    austenite_slope: Param[float] = added(Param(7.46e6, "Pa/K", positive=True, doc="C_A; not in the HEM"))

    def as_new(self, temperature: float, forward: bool) -> float:
        """The temperature at which new wire would transform as this does now."""
        if self.trained == 0.0:
            return temperature
        shift = self.forward_drop / self.martensite_slope if forward else self.reverse_drop / self.austenite_slope
        return temperature - self.trained * shift
