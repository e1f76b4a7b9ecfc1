import importlib
from pathlib import Path

import pytest

from twinloop.studies.identification import identify


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    return importlib.import_module("public_records").BENCHMARKS


def test_silverbox_beats_the_best_published_result(shared, benchmarks):
    silverbox = benchmarks["silverbox"](shared)
    model = identify(silverbox.train, method=silverbox.polynomial, **silverbox.options).model
    assert silverbox.errors(model)[0] < 0.301
