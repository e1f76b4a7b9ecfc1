"""The code that runs a graph. It is compiled like a block, and also runs as plain Python."""
