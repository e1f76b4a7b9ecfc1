"""Virtual devices: a plant behind each driver's real protocol, on loopback or a pty."""
