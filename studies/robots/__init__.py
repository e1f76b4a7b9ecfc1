"""The Delta robot over arrays: kinematics, path checks, force maps and pictures. docs/delta-robot.md is the guide."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
