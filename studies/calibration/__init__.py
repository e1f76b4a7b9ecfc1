"""Calibration: from measurements to parameters with honest intervals. docs/calibration.md is the guide."""

from twinloop.studies.calibration.experiments import Experiment
from twinloop.studies.calibration.fits import Fit, load_fit
from twinloop.studies.calibration.fitting import fit
from twinloop.studies.calibration.limits import Limits
from twinloop.studies.calibration.posteriors import Posterior, load_posterior
from twinloop.studies.calibration.sampling import ConvergenceWarning, sample_posterior

__all__ = [
    "ConvergenceWarning",
    "Experiment",
    "Fit",
    "Limits",
    "Posterior",
    "fit",
    "load_fit",
    "load_posterior",
    "sample_posterior",
]
