"""Robustness studies: ensembles of one scenario, and their analysis. docs/studies.md is the guide."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
