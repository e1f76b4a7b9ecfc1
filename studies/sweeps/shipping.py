"""Sends an ensemble to another process, with the user's own code, which that process may be unable to import."""

import functools
import io
import pickle
import sys
import threading
import types
from typing import Any

from twinloop.errors import ModelError
from twinloop.studies.sweeps.batch import Batch
from twinloop.studies.sweeps.draws import Draws
from twinloop.studies.sweeps.ensemble import Ensemble
from twinloop.studies.sweeps.hashes import is_users

_UNPACKING = threading.Lock()


def pack(ensemble: Ensemble) -> bytes:
    """The ensemble as bytes. Classes and functions that are not installed travel as code, not by name."""
    import cloudpickle

    registered = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            owned = isinstance(value, type | types.FunctionType)
            module = sys.modules.get(value.__module__) if owned else value
            if is_users(module) and module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                registered.append(module)
            return super().reducer_override(value)

    packed = io.BytesIO()
    try:
        Pickler(packed).dump(ensemble)
    except (pickle.PicklingError, TypeError) as error:
        raise ModelError(
            f"The scenario cannot be sent to other processes: {error}. "
            "Make such objects in a block's open(), or run it here with workers=1."
        ) from error
    finally:
        for module in registered:
            cloudpickle.unregister_pickle_by_value(module)
    return packed.getvalue()


def run_packed(packed: bytes, draws: Draws) -> Batch:
    """What a worker does with each chunk."""
    with _UNPACKING:
        ensemble = _unpack(packed)
    return ensemble.run(draws)


@functools.lru_cache(maxsize=2)
def _unpack(packed: bytes) -> Ensemble:
    ensemble: Ensemble = pickle.loads(packed)
    return ensemble
