"""Turning a user's table, of any library, into a matrix of floats."""
