import importlib
from pathlib import Path

import pytest

from twinloop.studies.identification import Polynomial, identify


@pytest.fixture
def benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    return importlib.import_module("public_records").BENCHMARKS


def test_silverbox_beats_the_published_polynomial_narx_even_unrefined(shared, benchmarks):
    silverbox = benchmarks["silverbox"](shared)
    model = identify(silverbox.train, method=Polynomial(refinement=0), **silverbox.options).model
    assert silverbox.errors(model)[0] < 0.640
