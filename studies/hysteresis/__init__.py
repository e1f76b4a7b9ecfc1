"""Fitting, comparing and inverting hysteresis models. docs/hysteresis.md is the guide."""

from twinloop.blocks.hysteresis.inverses import invert
from twinloop.studies.hysteresis.comparison import Comparison, Score, compare_hysteresis
from twinloop.studies.hysteresis.densities import monotone
from twinloop.studies.hysteresis.fitting import MODELS, fit_hysteresis
from twinloop.studies.hysteresis.prediction import predict, rmse
from twinloop.studies.hysteresis.records import Record

__all__ = [
    "MODELS",
    "Comparison",
    "Record",
    "Score",
    "compare_hysteresis",
    "fit_hysteresis",
    "invert",
    "monotone",
    "predict",
    "rmse",
]
