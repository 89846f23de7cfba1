"""Losses, metrics and gains, and the fixed point in which they are summed."""
