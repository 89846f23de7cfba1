"""From a matrix of floats to bins."""
