"""Black-box identification of dynamic plants as NARX models. docs/identification.md is the guide."""

from twinloop.studies.identification.immune import Blend, Winner
from twinloop.studies.identification.lags import Lags
from twinloop.studies.identification.methods import LsSvm, Neural
from twinloop.studies.identification.polynomials import Linear, Polynomial
from twinloop.studies.identification.prediction import free_run, free_run_error, one_step
from twinloop.studies.identification.recordings import Recording
from twinloop.studies.identification.selection import Identification, identify, identify_inverse
from twinloop.studies.identification.splits import Folds

__all__ = [
    "Blend",
    "Folds",
    "Identification",
    "Lags",
    "Linear",
    "LsSvm",
    "Neural",
    "Polynomial",
    "Recording",
    "Winner",
    "free_run",
    "free_run_error",
    "identify",
    "identify_inverse",
    "one_step",
]
