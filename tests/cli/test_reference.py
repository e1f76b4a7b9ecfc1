import re

import pytest

import twinloop as tl
from twinloop.blocks import Backlash, HeatedSmaWire, Preisach, SampledPID, Sum
from twinloop.cli import reference


def test_the_index_links_every_block_once():
    index = reference.page().partition("\n## ")[0]
    names = [cls.__name__ for members in reference.library().values() for cls in members]
    assert sorted(re.findall(r"\[(\w+)\]\(#", index)) == sorted(names)


def test_a_group_of_ports_is_shown_as_the_ports_that_a_user_wires():
    assert [row[:2] for row in reference.field_rows(Sum)][-3:] == [("u1", "input"), ("u2", "input"), ("y", "output")]
    assert ("u", "input") in [row[:2] for row in reference.field_rows(Preisach)]


def test_entries_leave_out_what_is_said_elsewhere_or_means_nothing_to_a_user():
    assert "[PID](#pid)" in reference.block_markdown(SampledPID)
    assert "| `kp` |" not in reference.block_markdown(SampledPID)
    assert "| `node0` |" not in reference.block_markdown(Backlash)


def test_a_word_finds_the_blocks_that_it_describes():
    with pytest.raises(tl.ModelError, match=r"describes: .*Filter"):
        reference.find("notch")


def test_a_default_is_what_the_block_then_has():
    rows = {row[0]: row for row in reference.field_rows(HeatedSmaWire)}
    for name in ("prestrain", "cooling_rate", "heating_gain", "latent_heat", "convection", "specific_heat"):
        assert float(rows[name][3]) == pytest.approx(getattr(HeatedSmaWire(), name), rel=1e-5)
    assert "worked out" in rows["prestrain"][4] and "worked out" not in rows["specific_heat"][4]
