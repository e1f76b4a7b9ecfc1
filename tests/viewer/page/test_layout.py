import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from viewed import rig

import twinloop as tl
from twinloop.blocks import Constant, Gain
from twinloop.checking import check
from twinloop.results.schematic import Schematic
from twinloop.viewer.page.layout import Box, lay_out
from twinloop.viewer.page.levels import MAX_BOXES, draw_level, levels_of


def segments(wire):
    """Each as its left, top, right and bottom."""
    for x, y, way, to in re.findall(r"M([\d.]+) ([\d.]+)([HV])([\d.]+)", wire.path):
        x, y, to = float(x), float(y), float(to)
        yield (min(x, to), y, max(x, to), y) if way == "H" else (x, min(y, to), x, max(y, to))


def overlap(one, other, margin=0.0):
    return all(one[k] < other[k + 2] + margin and other[k] < one[k + 2] + margin for k in (0, 1))


def schematic(scenario):
    return Schematic.of_scenario(scenario, check(scenario))


@given(st.lists(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 1)), max_size=3), min_size=1, max_size=12))
def test_wires_join_their_ports_and_pass_through_no_box(feeds):
    wires = {f"{k}.u{n}": f"{j % len(feeds)}.y{m}" for k, own in enumerate(feeds) for n, (j, m) in enumerate(own)}
    boxes = [
        Box("b" * (1 + 3 * k), "", {f"{k}.u{n}": "u" for n in range(len(own))}, {f"{k}.y{m}": "y" for m in (0, 1)})
        for k, own in enumerate(feeds)
    ]
    drawing = lay_out(boxes, wires)

    frames = [(box.x, box.y, box.x + box.width, box.y + box.height) for box in boxes]
    assert not any(overlap(*pair) for pair in itertools.combinations(frames, 2))
    for wire in drawing.wires:
        lines, source = list(segments(wire)), boxes[int(wire.source.partition(".")[0])]
        assert not any(overlap(line, frame) for line in lines for frame in frames)
        assert all(line[2] <= drawing.width and line[3] <= drawing.height for line in lines)
        reached = [(source.x + source.width, source.port_y(wire.source)) * 2]
        for _ in lines:
            reached += [line for line in lines if line not in reached and any(overlap(line, r, 0.1) for r in reached)]
        for target in (target for target, feeder in wires.items() if feeder == wire.source):
            box = boxes[int(target.partition(".")[0])]
            assert any(line[2:] == (box.x, box.port_y(target)) for line in reached)


def test_a_nested_scenario_is_one_box_with_its_own_ports_and_opens_to_its_blocks():
    described = schematic(tl.Scenario(bench=rig()))
    assert set(levels_of(described)) == {"", "bench", "bench.plant"}
    boxes = {box.title: box for box in draw_level(described, "bench").boxes}
    assert boxes.keys() == {"source", "plant", "size"} and boxes["plant"].style == "nested"
    assert [*boxes["plant"].inputs.values(), *boxes["plant"].outputs.values()] == ["drive", "angle"]
    inside = draw_level(described, "bench.plant")
    assert [box.title for box in sorted(inside.boxes, key=lambda box: box.x)] == [
        "bench.source.y",
        "lag",
        "bench.size.u",
    ]
    assert [wire.source for wire in inside.wires] == ["bench.source.y", "bench.plant.lag.y"]


def test_the_longest_chain_is_drawn_and_a_longer_one_refused():
    scenario = tl.Scenario(g0=Constant())
    for k in range(1, MAX_BOXES):
        scenario.add(**{f"g{k}": Gain(gain=1.0)}).connect(f"g{k - 1}", f"g{k}")
    assert len(draw_level(schematic(scenario), "").wires) == MAX_BOXES - 1
    with pytest.raises(tl.ModelError, match="at most 300 blocks"):
        draw_level(schematic(scenario.add(more=Constant())), "")


def test_a_schematic_survives_json():
    described = schematic(rig())
    assert Schematic.from_json(json.loads(json.dumps(described.to_json()))) == described
