import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import twinloop as tl
from twinloop.blocks import AnalogInput, AnalogOutput, Constant, Playback

CARDS = tl.Scenario(
    volts=Constant(value=0.0, unit="V"),
    coarse=AnalogInput(card="PCI-1711", period=0.01),
    fine=AnalogInput(card="PCI-1716", period=0.01),
    usb=AnalogInput(card="USB-6212", period=0.01),
    out=AnalogOutput(card="PCI-1711", low=0, high=5, period=0.01),
).connect("volts", "coarse", "fine", "usb", "out")


def converted(volts):
    return tl.simulate(CARDS, 0.0, params={"volts.value": volts}).final


def test_the_worked_values():
    final = converted(1.2345)
    values = [final[f"{name}.y"] for name in ("coarse", "fine", "usb", "out")]
    assert values == pytest.approx([1.2353516, 1.2344360, 1.2346344, 1.2341309], abs=5e-8)


@given(st.floats(-12.0, 12.0))
def test_a_value_is_within_half_a_step_or_else_flagged_at_the_end_of_the_range(volts):
    final = converted(volts)
    for name, low, high, bits in (("coarse", -10, 10, 12), ("usb", -10.5, 10.5, 16), ("out", 0, 5, 12)):
        step = (high - low) / 2**bits
        assert final[f"{name}.clipped"] == (abs(final[f"{name}.y"] - volts) > step / 2)
        assert abs(final[f"{name}.y"] - np.clip(volts, low, high - step)) <= step / 2


def test_channels_have_their_delay_and_their_own_noise():
    card = AnalogInput(card="PCI-1716", channels=2, delay=3, noise="10 mV", period=0.001)
    source = Playback(time=[0.0, 0.01], values=[[1.0, -1.0], [2.0, -2.0]], unit="V", interpolation="previous")
    values = tl.simulate(tl.Scenario(source=source, card=card).connect("source", "card"), 5.0)["card.y"].values
    assert np.round(values[:15, 0]).tolist() == [0] * 3 + [1] * 10 + [2] * 2
    assert values[15:].std(axis=0) == pytest.approx([0.01, 0.01], rel=0.05)
    assert abs(np.corrcoef(values[15:].T)[0, 1]) < 0.05


def test_a_delay_breaks_an_algebraic_loop():
    rig = tl.Scenario(card=AnalogInput(card="PCI-1711", delay=1, period=0.01)).connect("card.y", "card.u")
    assert tl.simulate(rig, 0.1).final["card.y"] == 0


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        (AnalogInput, {"low": 0}, "no input range of 0 to 10 V"),
        (AnalogOutput, {"low": -5, "high": 5}, "no output range of -5 to 5 V"),
        (AnalogOutput, {"low": 0, "high": 5, "channels": 3}, "has 2 analog outputs"),
        (AnalogInput, {"channels": 11, "period": 1e-4}, "period of at least 0.00011 s"),
        (AnalogInput, {"card": "PCI-1712"}, "Did you mean"),
        (AnalogInput, {"period": None}, "needs a period"),
    ],
)
def test_what_the_card_lacks_is_refused(kind, settings, message):
    with pytest.raises(tl.ModelError, match=message):
        kind(**{"card": "PCI-1711", "period": 0.01} | settings)
