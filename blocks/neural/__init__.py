"""Neural networks and kernel machines."""

from twinloop.blocks.neural.network import NeuralNetwork

__all__ = ["NeuralNetwork"]
