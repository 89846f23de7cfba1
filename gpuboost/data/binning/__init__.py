"""Turning a matrix of floats into bins."""
