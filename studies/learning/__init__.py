"""Regression shared by the identified models: networks, LS-SVMs and the searches that train them."""
