"""Random numbers as pure functions of a key and an index, so that no run depends on call order."""

import hashlib
import math

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FIRST = np.uint64(0xBF58476D1CE4E5B9)
_SECOND = np.uint64(0x94D049BB133111EB)
_ULP = 2.0**-53


def _mix(bits: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND
    return bits ^ (bits >> np.uint64(31))


def uniform(key: np.uint64, index: int) -> float:
    """Draw number `index` of the stream `key`, uniform on the open interval (0, 1)."""
    bits = _mix(_mix(np.uint64(np.int64(index)) * _GOLDEN) ^ key)
    return float(np.int64(bits >> np.uint64(11)) | 1) * _ULP


def normal(key: np.uint64, index: int) -> float:
    """Draw number `index` of the stream `key`, standard normal."""
    radius = math.sqrt(-2.0 * math.log(uniform(key, 2 * index)))
    return radius * math.cos(math.tau * uniform(key, 2 * index + 1))


def stream_key(seed: int, member: int, path: str) -> int:
    """The key of one field's stream in one ensemble member."""
    return int.from_bytes(hashlib.blake2b(f"{seed}/{member}/{path}".encode(), digest_size=8).digest(), "little")
