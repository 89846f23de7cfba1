"""Losses and metrics. Importing a module of objectives registers them."""

from gpuboost.objectives import classification, custom, regression  # noqa: F401
