"""From a user's table, in any library, to a matrix of floats."""
