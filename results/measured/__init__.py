"""Measured files, as instruments and spreadsheets save them, read into signals with units."""

from twinloop.results.measured.measurements import Measurements
from twinloop.results.measured.reading import read

__all__ = ["Measurements", "read"]
