import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parent))


@pytest.fixture(scope="session")
def simavr(tmp_path_factory):
    """The command that runs the firmware."""
    import avr

    return avr.build(tmp_path_factory.mktemp("avr"))
