"""The parts behind `trim` and `linearise`: each block is probed on its own, and the wires are added as algebra."""
