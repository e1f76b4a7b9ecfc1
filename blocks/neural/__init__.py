"""Neural networks and kernel machines."""

from twinloop.blocks.neural.importing import from_sklearn
from twinloop.blocks.neural.network import NeuralNetwork
from twinloop.blocks.neural.recurrent import RecurrentNetwork

__all__ = ["NeuralNetwork", "RecurrentNetwork", "from_sklearn"]
