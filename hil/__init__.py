"""Hardware in the loop: real-time pacing, devices under one guard, virtual rigs and FMUs.

Names load on first use. `__init__.pyi` lists them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
