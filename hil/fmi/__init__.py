"""FMI 2 and 3 co-simulation. FMPy reads, loads and starts an FMU; the compiled loop then calls it directly."""
