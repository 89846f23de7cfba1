"""Losses and metrics. Importing a module of objectives registers them."""

from gpuboost.objectives import aft, classification, cox, custom, normal, ranking, regression  # noqa: F401
