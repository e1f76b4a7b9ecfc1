"""Running a graph: the order of calls, compilation, integrators, events and linearisation."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
