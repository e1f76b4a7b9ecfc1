"""Kalman filters and predictive controllers."""

from twinloop.blocks.estimation.kalman import KalmanFilter
from twinloop.blocks.estimation.linear_mpc import LinearMpc
from twinloop.blocks.estimation.nonlinear_mpc import NonlinearMpc
from twinloop.blocks.estimation.observer import ExtendedKalmanFilter, UnscentedKalmanFilter
from twinloop.blocks.estimation.preview import Preview

__all__ = ["ExtendedKalmanFilter", "KalmanFilter", "LinearMpc", "NonlinearMpc", "Preview", "UnscentedKalmanFilter"]
